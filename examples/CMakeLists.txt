find_package(CLI11 2.1 REQUIRED)

add_library(light_example INTERFACE)
if(CANON_SANITIZED)
  target_compile_options(light_example INTERFACE -O0)
else()
  target_compile_options(light_example INTERFACE ${CANON_LIGHT_OPTIMIZATION})
endif()
target_link_libraries(light_example INTERFACE CLI11::CLI11)

add_library(subcommands OBJECT cli/main.cpp cli/info.cpp cli/logits.cpp cli/models.cpp cli/time.cpp)
target_compile_options(subcommands PRIVATE ${CANON_FLAGS})
set_target_properties(subcommands PROPERTIES UNITY_BUILD ON)
target_include_directories(subcommands PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(subcommands PRIVATE light_example canon_playground_command)
foreach(library canon_playground canon_playground_command)
  target_compile_options(${library} PRIVATE ${CANON_FLAGS})
  target_link_libraries(${library} PRIVATE light_example)
endforeach()
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/command/flags.cpp DIRECTORY .. PROPERTIES COMPILE_OPTIONS -O0)

canon_add_playground(canon_command cli/hand_over.cpp)
target_compile_options(canon_command PRIVATE ${CANON_FLAGS})
set_target_properties(canon_command PROPERTIES OUTPUT_NAME canon)
target_link_libraries(canon_command PRIVATE subcommands)

if(CANON_USES_NVCC)
  canon_program(canon-cuda cli/learners_cuda.cpp cli/logits_cuda.cpp)
  set_target_properties(canon-cuda PROPERTIES UNITY_BUILD ON INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
  target_link_libraries(canon-cuda PRIVATE subcommands light_example canon::cuda_compiled)

  add_executable(embed_cuda embed_cuda.cu)
  target_compile_options(embed_cuda PRIVATE ${CANON_CUDA_FLAGS})
  target_link_libraries(embed_cuda PRIVATE canon::cuda_compiled)
endif()

if(CANON_SANITIZED)
  return()
endif()

canon_program(demo demo.cpp)
canon_program(custom_mixer custom_mixer.cpp)
foreach(example own_memory sweep)
  canon_program(${example} ${example}.cpp)
  target_compile_options(${example} PRIVATE -O0)
endforeach()
canon_program(finetune_canon finetune_canon.cpp)
target_link_libraries(finetune_canon PRIVATE light_example)

canon_add_playground(own_playground own_playground/own_playground.cpp)
target_compile_options(own_playground PRIVATE ${CANON_FLAGS} -O0)

# As a program without exceptions would build it. It runs one operation, so only that kernel is compiled.
add_executable(decoding_loop decoding_loop.cpp)
target_compile_options(decoding_loop PRIVATE ${CANON_FLAGS} -O0 -fno-exceptions -fno-rtti)
target_link_libraries(decoding_loop PRIVATE canon::canon)

# The README's example, built as a user would: from the headers alone.
add_executable(embed embed.cpp)
target_compile_options(embed PRIVATE ${CANON_FLAGS})
target_link_libraries(embed PRIVATE canon::canon)
