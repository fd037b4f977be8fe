keel_add_kernels(conformance SOURCE conformance.cl FORMATS bundle compressed code_objects ptx)
keel_add_kernels(other SOURCE other.cl)

# keel/channel_kernel.h compiles in each language, to acquires and releases at system scope.
function(channel_header_test name expected compiler)
  add_test(NAME channel_header.${name}
           COMMAND "${compiler}" ${ARGN} "-I${PROJECT_SOURCE_DIR}/include"
                   "${CMAKE_CURRENT_SOURCE_DIR}/channel_header.cu" -o /dev/stdout)
  set_tests_properties(channel_header.${name} PROPERTIES LABELS kernels
    PASS_REGULAR_EXPRESSION "${expected}" FAIL_REGULAR_EXPRESSION "error|warning")
endfunction()

set(amd_fences "buffer_invl2.*buffer_wbl2")
set(ptx_fences "ld\\.acquire\\.sys.*st\\.release\\.sys")
if(KEEL_HAVE_KERNELS)
  set(flags -S -O2 -Wall -nogpulib)
  channel_header_test(opencl ${amd_fences} "${KEEL_CLANG}" ${flags} -x cl -cl-std=CL2.0
                      --target=amdgcn-amd-amdhsa -mcpu=gfx90a)
  list(APPEND flags -nogpuinc --cuda-device-only)
  channel_header_test(hip ${amd_fences} "${KEEL_CLANG}" ${flags} -x hip --offload-arch=gfx90a)
  channel_header_test(cuda ${ptx_fences} "${KEEL_CLANG}" ${flags} -x cuda --offload-arch=sm_70
                      -Wno-unknown-cuda-version)
endif()
find_program(KEEL_NVCC nvcc PATHS /usr/local/cuda/bin)
if(KEEL_NVCC)
  channel_header_test(nvcc ${ptx_fences} "${KEEL_NVCC}" -ptx -arch=sm_75 -allow-unsupported-compiler)
endif()
