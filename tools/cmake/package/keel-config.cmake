# Defines keel::keel and keel::static; and, if Keel was built with libibverbs, keel::verbs and
# keel::verbs_static. Each of those names may be asked for as a component.

include("${CMAKE_CURRENT_LIST_DIR}/keel-targets.cmake")

foreach(_keel_component IN LISTS keel_FIND_COMPONENTS)
  if(TARGET keel::${_keel_component})
    set(keel_${_keel_component}_FOUND TRUE)
  else()
    set(keel_${_keel_component}_FOUND FALSE)
    if(keel_FIND_REQUIRED_${_keel_component})
      set(keel_FOUND FALSE)
      set(keel_NOT_FOUND_MESSAGE "This installation of Keel has no keel::${_keel_component}")
    endif()
  endif()
endforeach()
