# An archive, so that a program takes only the parts that it uses, and may have its own main.
add_library(keel_test_support STATIC check.c costs.c fixture.c hold.c main.c process.c runner.c)
target_include_directories(keel_test_support PUBLIC . "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(keel_test_support PUBLIC PkgConfig::CMOCKA Threads::Threads ${CMAKE_DL_LIBS})

configure_file(on.in "${KEEL_ON_PLATFORM}" @ONLY)
configure_file(run-on-hardware ../run-on-hardware COPYONLY)
configure_file(leaks.supp leaks.supp COPYONLY)
configure_file(races.supp races.supp COPYONLY)
