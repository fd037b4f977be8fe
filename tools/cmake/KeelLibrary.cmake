# Links libkeel from keel_objects, once every backend has declared itself.

get_property(keel_backends TARGET keel_objects PROPERTY KEEL_BACKENDS)
set(declarations "")
set(entries "")
foreach(backend IN LISTS keel_backends)
  string(APPEND declarations "extern const struct backend ${backend};\n")
  string(APPEND entries "&${backend}, ")
endforeach()
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/backends.c" CONTENT
     "#include \"backend.h\"\n${declarations}const struct backend *const backends[] = {${entries}NULL};\n")
target_sources(keel_objects PRIVATE "${PROJECT_BINARY_DIR}/backends.c")

add_library(keel SHARED)
add_library(keel::keel ALIAS keel)
target_link_libraries(keel PRIVATE keel_objects)
target_include_directories(keel PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
# ROCr cannot drop a fault handler, so the code must outlive dlclose. Binding at load time keeps
# the dynamic linker off the first launch.
target_link_options(keel PRIVATE "LINKER:-z,nodelete" "LINKER:-z,now" "LINKER:-Bsymbolic-functions")
set_target_properties(keel PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
