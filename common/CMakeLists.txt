target_sources(keel_objects PRIVATE
  batch.c
  callback.c
  channel.c
  copy.c
  deferred.c
  device.c
  error.c
  event.c
  fault.c
  gpu.c
  image.c
  launch.c
  line.c
  lock.c
  marker.c
  module.c
  operation.c
  pointer.c
  range_map.c
  region.c
  registration.c
  span.c
  stream.c
  submit.c
  thread.c
  ticket.c
  trace.c
  trace_json.c
  wait.c)
target_include_directories(keel_objects PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")

pkg_check_modules(KEEL_IMAGE_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL libelf libzstd zlib)
target_link_libraries(keel_objects PUBLIC PkgConfig::KEEL_IMAGE_LIBRARIES)

add_subdirectory(pool)
add_subdirectory(rdma)
