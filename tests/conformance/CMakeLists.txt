# Tests of the public interface. They branch on capabilities, never on the backend, and run
# unchanged on hardware: tests/run-on-hardware runs every conformance_* program of this folder.

function(keel_conformance_test subject)
  keel_platform_test(conformance_${subject} SOURCES ${subject}.c ${ARGN})
endfunction()

