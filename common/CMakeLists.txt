target_sources(keel_objects PRIVATE error.c lock.c)
target_include_directories(keel_objects PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")

foreach(directory pool rdma)
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${directory}/CMakeLists.txt")
    add_subdirectory(${directory})
  endif()
endforeach()
