# The programs of docs/examples, which check their own results. They link libkeel alone.
if(KEEL_HAVE_KERNELS)
  # No kernel is built for the GPU of rocr-minimal.
  set(platforms ${KEEL_PLATFORMS})
  list(REMOVE_ITEM platforms rocr-minimal)

  foreach(example runtime latency)
    set(source "${PROJECT_SOURCE_DIR}/docs/examples/${example}/${example}")
    set(name example_${example})
    keel_add_kernels(${name} SOURCE "${source}.cl")
    add_executable(${name} "${source}.c")
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
    target_link_libraries(${name} PRIVATE keel)
    add_dependencies(${name} ${name}_kernels keel_stand_ins)
    keel_platform_command(${name} COMMAND $<TARGET_FILE:${name}> "${KEEL_KERNEL_DIR}/${name}"
                          PLATFORMS ${platforms})
  endforeach()

  add_executable(example_first "${PROJECT_SOURCE_DIR}/docs/examples/first.c")
  set_target_properties(example_first PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(example_first PRIVATE keel)
  add_dependencies(example_first demo_kernels keel_stand_ins)
  set(run_first sh "${CMAKE_CURRENT_SOURCE_DIR}/first.sh" "${PROJECT_SOURCE_DIR}" $<TARGET_FILE:example_first>)
  keel_platform_command(example_first COMMAND ${run_first} "${KEEL_KERNEL_DIR}/demo.bundle" PLATFORMS rocr rocr6)
  keel_platform_command(example_first COMMAND ${run_first} "${KEEL_KERNEL_DIR}/demo.ptx" PLATFORMS cuda-server)
endif()
