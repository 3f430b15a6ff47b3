# Somebody else's project, which names no CUDA architecture.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX CUDA)
add_subdirectory(${CANON_SOURCE} canon)

get_target_property(architectures canon_cuda_compiled CUDA_ARCHITECTURES)
message(STATUS "the kernels are for ${architectures}")

add_library(attention OBJECT attention.cu)
target_link_libraries(attention PRIVATE canon::cuda)
