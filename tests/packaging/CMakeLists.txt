# Somebody else's project, which .ci/packaging copies out of the checkout and builds. It takes Keel
# from the git URL in FETCH_FROM, or else from an installation.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES C CXX)

if(FETCH_FROM)
  include(FetchContent)
  FetchContent_Declare(keel GIT_REPOSITORY "${FETCH_FROM}" GIT_TAG main)
  FetchContent_MakeAvailable(keel)
else()
  find_package(keel 0.1 REQUIRED COMPONENTS verbs)
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_EXTENSIONS OFF)
configure_file(user.c user.cpp COPYONLY)

function(add_user name library)
  foreach(source user.c "${CMAKE_CURRENT_BINARY_DIR}/user.cpp")
    string(REGEX MATCH "[a-z]+$" language "${source}")
    add_executable(${name}_${language} "${source}")
    target_compile_options(${name}_${language} PRIVATE -Wall -Wextra -Wpedantic -Werror)
    target_compile_definitions(${name}_${language} PRIVATE ${ARGN})
    target_link_libraries(${name}_${language} PRIVATE ${library})
  endforeach()
endfunction()

add_user(user_shared keel::keel)
add_user(user_static keel::static)
add_user(user_shared_verbs keel::verbs WITH_VERBS)
add_user(user_static_verbs keel::verbs_static WITH_VERBS)
