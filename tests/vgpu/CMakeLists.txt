if(NOT TARGET keel_vgpu)
  return()
endif()
add_dependencies(keel_stand_ins keel_vgpu)

if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/isa/CMakeLists.txt")
  add_subdirectory(isa)
endif()
