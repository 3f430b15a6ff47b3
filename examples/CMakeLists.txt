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
foreach(example kernel_in_block own_memory sweep tutorial)
  canon_program(${example} ${example}.cpp)
  target_compile_options(${example} PRIVATE -O0)
endforeach()
foreach(example dilated_canon finetune_canon)
  canon_program(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE light_program)
endforeach()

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
