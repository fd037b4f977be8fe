# libcuda is loaded at run time through our own declarations, so nothing of NVIDIA's is needed here.
if(NOT KEEL_CUDA)
  return()
endif()

target_sources(keel_objects PRIVATE
  contents.c
  cubin.c
  device.c
  driver.c
  export.c
  fatbin.c
  gate.c
  marker.c
  memory.c
  module.c
  ptx.c
  queue.c
  remap.c
  replay.c
  table.c)
set_property(TARGET keel_objects APPEND PROPERTY KEEL_BACKENDS cuda_backend)
