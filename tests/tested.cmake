# The target `tested`, which `./run test` builds: the whole default build, but for the programs that no test runs.
add_custom_target(tested)

function(add_to_tested directory)
  get_directory_property(excluded DIRECTORY ${directory} EXCLUDE_FROM_ALL)
  if(excluded AND NOT directory STREQUAL PROJECT_SOURCE_DIR)
    return()
  endif()
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM targets tested bench bench_encode demo)
  foreach(target IN LISTS targets)
    get_target_property(excluded ${target} EXCLUDE_FROM_ALL)
    if(NOT excluded)
      add_dependencies(tested ${target})
    endif()
  endforeach()
  get_directory_property(subdirectories DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    add_to_tested(${subdirectory})
  endforeach()
endfunction()

# Once every target has been added.
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL add_to_tested ${PROJECT_SOURCE_DIR})
