if(CANON_USES_NVCC)
  add_executable(embed_cuda embed_cuda.cu)
  target_compile_options(embed_cuda PRIVATE ${CANON_CUDA_FLAGS})
  target_link_libraries(embed_cuda PRIVATE canon::cuda_compiled)
endif()

if(CANON_SANITIZED)
  return()
endif()

# From the headers alone it needs only its own kernels, for one instruction set, which makes a first build short.
canon_header_only_program(demo demo.cpp)

canon_program(custom_mixer custom_mixer.cpp)
foreach(example finetune_canon kernel_in_block own_memory sweep)
  canon_program(${example} ${example}.cpp)
  target_compile_options(${example} PRIVATE -O0)
endforeach()
# This one compiles the code for checkpoints itself, as a user's program does.
add_executable(tutorial tutorial.cpp)
target_compile_options(tutorial PRIVATE ${CANON_FLAGS} -O0)
target_link_libraries(tutorial PRIVATE canon::compiled canon::io)
canon_program(dilated_canon dilated_canon.cpp)
target_link_libraries(dilated_canon PRIVATE light_program)

if(TARGET canon_text)
  canon_program(serve_prompts serve_prompts.cpp)
  target_compile_options(serve_prompts PRIVATE -O0)
  target_link_libraries(serve_prompts PRIVATE canon::text)
endif()

canon_add_playground(own_playground own_playground/own_playground.cpp)
target_compile_options(own_playground PRIVATE ${CANON_FLAGS} -O0)

if(TARGET canon_playground_cuda)
  canon_add_playground(own_playground_cuda CUDA own_playground/own_playground.cpp)
  target_compile_options(own_playground_cuda PRIVATE ${CANON_FLAGS} -O0)
endif()

# As a program without exceptions would build it. It runs one operation, so only that kernel is compiled.
canon_header_only_program(decoding_loop decoding_loop.cpp)
target_compile_options(decoding_loop PRIVATE -O0 -fno-exceptions -fno-rtti)

# The README's example.
canon_program(embed embed.cpp)
