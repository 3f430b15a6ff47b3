# The Python module's libraries, and this project's own build of the LibTorch example. The target canon_layers leaves a
# module that can be imported in python/ of the build directory.
set(module ${PROJECT_BINARY_DIR}/python/canon_layers)
add_custom_target(canon_layers COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/canon_layers ${module})

# Python loads these after PyTorch, so they need no path to its libraries.
function(python_library file operators)
  add_library(${operators}_module MODULE EXCLUDE_FROM_ALL)
  target_link_libraries(${operators}_module PRIVATE ${operators})
  target_link_options(${operators}_module PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
  target_compile_options(${operators} PRIVATE ${CANON_FLAGS} ${CANON_LIGHT_OPTIMIZATION})
  set_target_properties(${operators}_module PROPERTIES OUTPUT_NAME ${file} LIBRARY_OUTPUT_DIRECTORY ${module}
                                                       SKIP_BUILD_RPATH ON)
  add_dependencies(canon_layers ${operators}_module)
  if(SKBUILD)
    install(FILES $<TARGET_FILE:${operators}_module> DESTINATION canon_layers)
  endif()
endfunction()

if(TARGET simt)
  canon_torch_operators(canon_torch_emulated tests/emulated.cpp simt_kernels simt)
  target_compile_definitions(canon_torch_emulated PRIVATE CANON_COMPILED_CUDA_KERNELS)
endif()
if(CANON_TORCH_EMULATED)
  set_target_properties(simt simt_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
  python_library(canon_torch canon_torch_emulated)
else()
  python_library(canon_torch canon_torch_cpu)
endif()
if(TARGET canon_torch_cuda)
  python_library(canon_torch_cuda canon_torch_cuda)
endif()

if(CANON_BUILD_EXAMPLES)
  add_executable(learn_taps EXCLUDE_FROM_ALL example/learn_taps.cpp)
  add_executable(libtorch_checks EXCLUDE_FROM_ALL tests/libtorch_checks.cpp)
  foreach(target learn_taps libtorch_checks)
    target_link_libraries(${target} PRIVATE canon::torch)
  endforeach()
  foreach(target canon_torch learn_taps libtorch_checks)  # They only call PyTorch, whose headers are slow to optimise.
    target_compile_options(${target} PRIVATE ${CANON_FLAGS} -O0)
  endforeach()
endif()
