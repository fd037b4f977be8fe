# The pool's peers, where they are found. Each is a module that is never installed.

set(KEEL_PEERS_PREFIX "" CACHE PATH "An installation of the benchmarks' peers: UMF and VMA")

function(keel_pool_peer name source)
  add_library(keel_bench_${name} MODULE ${source})
  set_target_properties(keel_bench_${name} PROPERTIES PREFIX "" OUTPUT_NAME keel-bench-${name})
  target_include_directories(keel_bench_${name} SYSTEM PRIVATE ${ARGN})
  add_dependencies(keel_cli keel_bench_${name})
endfunction()

# This header first came with UMF 1.0, whose interface the peer uses.
find_path(KEEL_UMF_INCLUDE umf/experimental/ctl.h HINTS "${KEEL_PEERS_PREFIX}/include")
find_library(KEEL_UMF_LIBRARY umf HINTS "${KEEL_PEERS_PREFIX}/lib")
if(KEEL_UMF_INCLUDE AND KEEL_UMF_LIBRARY)
  keel_pool_peer(umf pool_umf.c "${KEEL_UMF_INCLUDE}")
  target_link_libraries(keel_bench_umf PRIVATE "${KEEL_UMF_LIBRARY}")
endif()

find_path(KEEL_VMA_INCLUDE vk_mem_alloc.h HINTS "${KEEL_PEERS_PREFIX}/include" PATH_SUFFIXES vma)
find_path(KEEL_VULKAN_INCLUDE vulkan/vulkan.h HINTS "${KEEL_PEERS_PREFIX}/include")
if(KEEL_VMA_INCLUDE AND KEEL_VULKAN_INCLUDE AND PROJECT_IS_TOP_LEVEL)
  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER AND NOT KEEL_SANITIZE)
    enable_language(CXX)
    keel_pool_peer(vma pool_vma.cpp "${KEEL_VMA_INCLUDE}" "${KEEL_VULKAN_INCLUDE}")
    set_target_properties(keel_bench_vma PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
  endif()
endif()
