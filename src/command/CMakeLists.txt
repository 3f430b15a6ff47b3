# The programs canon and canon-cuda. cmake/Playground.cmake has the subcommands that a user's own playground shares.
find_package(CLI11 2.1 REQUIRED)
canon_prepare_playground(canon)

# For programs that parse flags, and spend their time in canon::compiled.
add_library(light_program INTERFACE)
if(CANON_SANITIZED)
  target_compile_options(light_program INTERFACE -O0)
else()
  target_compile_options(light_program INTERFACE ${CANON_LIGHT_OPTIMIZATION})
endif()
target_link_libraries(light_program INTERFACE CLI11::CLI11)

add_library(subcommands OBJECT main.cpp info.cpp logits.cpp named_models.cpp time.cpp)
set_target_properties(subcommands PROPERTIES UNITY_BUILD ON)
target_include_directories(subcommands PUBLIC ..)
target_link_libraries(subcommands PUBLIC canon_playground_command)
foreach(library subcommands canon_playground canon_playground_command canon_playground_cuda)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE ${CANON_FLAGS})
    target_link_libraries(${library} PRIVATE light_program)
  endif()
endforeach()
set_source_files_properties(flags.cpp DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES COMPILE_OPTIONS -O0)

canon_program(canon_command hand_over.cpp)
set_target_properties(canon_command PROPERTIES OUTPUT_NAME canon)
target_link_libraries(canon_command PRIVATE subcommands)

if(CANON_USES_NVCC)
  canon_program(canon-cuda subcommands_cuda.cpp)
  set_target_properties(canon-cuda PROPERTIES INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
  target_link_libraries(canon-cuda PRIVATE subcommands light_program canon_playground_cuda)
endif()
