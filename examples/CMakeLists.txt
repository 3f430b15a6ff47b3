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
foreach(example own_memory sweep tutorial)
  canon_program(${example} ${example}.cpp)
  target_compile_options(${example} PRIVATE -O0)
endforeach()
canon_program(finetune_canon finetune_canon.cpp)
target_link_libraries(finetune_canon PRIVATE light_program)

canon_add_playground(own_playground own_playground/own_playground.cpp)
target_compile_options(own_playground PRIVATE ${CANON_FLAGS} -O0)

# As a program without exceptions would build it. It runs one operation, so only that kernel is compiled.
canon_header_only_program(decoding_loop decoding_loop.cpp)
target_compile_options(decoding_loop PRIVATE -O0 -fno-exceptions -fno-rtti)

# The README's example.
canon_program(embed embed.cpp)
