# Tests of the public interface. They branch on capabilities, never on the backend, and run
# unchanged on hardware: tests/run-on-hardware runs every conformance_* program of this folder.

function(keel_conformance_test subject)
  keel_platform_test(conformance_${subject} SOURCES ${subject}.c ${ARGN})
endfunction()

if(NOT EXISTS "${PROJECT_SOURCE_DIR}/common/pool/CMakeLists.txt" OR NOT EXISTS "${PROJECT_SOURCE_DIR}/hsa/queue.c")
  return() # the library does not link yet
endif()

keel_conformance_test(arguments every_call.c)
keel_conformance_test(batches KERNELS other)
keel_conformance_test(channels)
keel_conformance_test(copies)
keel_conformance_test(device_lost)
keel_conformance_test(devices)
keel_conformance_test(events)
keel_conformance_test(guest driver.c every_call.c)
keel_conformance_test(memory)
keel_conformance_test(modules KERNELS other)
keel_conformance_test(streams)
keel_conformance_test(values)
keel_conformance_test(warm_paths)

pkg_check_modules(CJSON IMPORTED_TARGET libcjson)
if(CJSON_FOUND)
  keel_conformance_test(profiling KERNELS other LIBRARIES PkgConfig::CJSON)
else()
  keel_skipped_test(conformance_profiling "cJSON was not found (libcjson-dev)")
endif()
keel_conformance_test(pins LIBRARIES keel_test_registrar)
keel_conformance_test(regcache LIBRARIES keel_test_registrar)
keel_conformance_test(ipc LIBRARIES keel_test_registrar)
keel_conformance_test(pool)
keel_conformance_test(pool_order)
keel_conformance_test(pool_remap)
keel_conformance_test(pool_model)
