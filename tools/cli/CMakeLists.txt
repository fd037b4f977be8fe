pkg_check_modules(CJSON IMPORTED_TARGET libcjson)
if(NOT CJSON_FOUND)
  message(FATAL_ERROR "The keel command needs cJSON (Debian: libcjson-dev). Install it, or build "
                      "the library alone with -DKEEL_BUILD_TOOLS=OFF.")
endif()

add_executable(keel_cli
  info.c
  main.c
  options.c
  output.c
  plot.c
)
set_target_properties(keel_cli PROPERTIES OUTPUT_NAME keel)
target_include_directories(keel_cli PRIVATE .)
target_link_libraries(keel_cli PRIVATE keel PkgConfig::CJSON Threads::Threads ${CMAKE_DL_LIBS} m)
keel_product(keel_cli)
