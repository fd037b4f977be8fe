# The interpreter alone, on a bus that maps this process's memory one to one.
if(NOT KEEL_HAVE_KERNELS)
  return()
endif()

set(objects "")

# Builds <name>.co from a source. Further arguments go to clang.
function(isa_code_object name source)
  add_custom_command(
    OUTPUT ${name}.co
    COMMAND "${KEEL_CLANG}" --target=amdgcn-amd-amdhsa -mcpu=gfx90a ${ARGN}
            -c "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o ${name}.o
    COMMAND "${KEEL_LLD}" -shared --no-undefined ${name}.o -o ${name}.co
    DEPENDS ${source} formulas.h
    VERBATIM)
  set(objects ${objects} ${name}.co PARENT_SCOPE)
endfunction()

# -w: newer clangs warn of every local variable, in an unused copy that they make of each kernel.
set(opencl -x cl -cl-std=CL2.0 -cl-no-stdinc -nogpulib -w -ffp-contract=off
           -cl-fp32-correctly-rounded-divide-sqrt)
list(GET KEEL_CODE_OBJECT_VERSIONS -1 newest)
if(KEEL_CLANG_MAJOR LESS 15)
  set(flat_scratch -mllvm -amdgpu-enable-flat-scratch)
else()
  set(flat_scratch -Xclang -target-feature -Xclang +enable-flat-scratch)
endif()

# At -O0, clang 16 reloads spilled registers before it restores EXEC, which gives wrong results.
# 14 and 19 do not; the versions between are not trusted.
set(lowest -O0)
if(KEEL_CLANG_MAJOR GREATER 14 AND KEEL_CLANG_MAJOR LESS 19)
  set(lowest -O2)
endif()

isa_code_object(plain kernels.cl ${opencl} ${lowest} -mcode-object-version=4)
isa_code_object(flat-scratch kernels.cl ${opencl} -O1 -mcode-object-version=4 ${flat_scratch})
isa_code_object(optimised kernels.cl ${opencl} -O3 -mcode-object-version=${newest})
isa_code_object(assembly instructions.s)
add_custom_target(vgpu_isa_kernels DEPENDS ${objects})

keel_unit_test(vgpu_isa SOURCES arithmetic.c execution.c harness.c instructions.c random_code.c
               LIBRARIES keel_vgpu_isa m)
target_compile_options(vgpu_isa PRIVATE -ffp-contract=off)
add_dependencies(vgpu_isa vgpu_isa_kernels)
