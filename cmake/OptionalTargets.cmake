# The targets beside canon::canon. The installed package includes this file too.
include(${CMAKE_CURRENT_LIST_DIR}/Kernels.cmake)

# What makes canon::compiled fast in a project that sets no build type.
set(CANON_ALWAYS_OPTIMIZED)
if(CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  set(CANON_ALWAYS_OPTIMIZED -O2 -DNDEBUG)
endif()

# Gives the target canon_NAME its public name, canon::NAME.
#
# These targets are built in the project that uses them, and install(EXPORT) refuses a library that links such a target,
# even through an alias. It accepts an imported one, which find_package(canon) then makes again for that library's users.
# With no package to find, the name is an alias, so that the project can export canon_NAME along with its own targets.
function(canon_publish name)
  if(CANON_IN_OTHER_PROJECT AND CANON_HAS_PACKAGE)
    add_library(canon::${name} INTERFACE IMPORTED GLOBAL)
    target_link_libraries(canon::${name} INTERFACE canon_${name})
  else()
    add_library(canon::${name} ALIAS canon_${name})
  endif()
endfunction()

# Adds a library of canon's sources, which is built only if something links it. It takes the optimisation flags of the
# project that uses it, but not the warnings.
function(canon_library name)
  add_library(canon_${name} STATIC EXCLUDE_FROM_ALL ${ARGN})
  if(CANON_IN_OTHER_PROJECT)
    target_compile_options(canon_${name} PRIVATE -w)
  endif()
endfunction()

# canon::io, for checkpoints.
if(TARGET nlohmann_json::nlohmann_json AND NOT TARGET canon_io)
  add_library(canon_io INTERFACE)
  canon_publish(io)
  target_link_libraries(canon_io INTERFACE canon::canon nlohmann_json::nlohmann_json)
endif()

# canon::compiled has the CPU kernels for each instruction set, and sessions, trainers and layers in float. It keeps
# Eigen out of every other file.
if(NOT TARGET canon_compiled)
  canon_library(compiled ${CANON_KERNEL_SOURCES}/kernels/dispatch.cpp ${CANON_KERNEL_SOURCES}/instances.cpp)
  target_compile_options(canon_compiled BEFORE PRIVATE ${CANON_ALWAYS_OPTIMIZED})
  canon_add_kernel_tables(canon_compiled)
  canon_publish(compiled)
  set_target_properties(canon_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(canon_compiled PUBLIC canon::canon)
  target_compile_definitions(canon_compiled PUBLIC CANON_COMPILED_KERNELS)
endif()

# canon::benchmark, for <canon/testing/benchmark.hpp>. It is there if Google Benchmark was found before canon was.
if(TARGET benchmark::benchmark AND NOT TARGET canon_benchmark)
  canon_library(benchmark ${CANON_KERNEL_SOURCES}/benchmark_main.cpp)
  canon_publish(benchmark)
  target_link_libraries(canon_benchmark PUBLIC canon::compiled benchmark::benchmark)
endif()

# canon::cuda, for .cu files. It has no Eigen on its include path.
if(TARGET CUDA::cublas AND NOT TARGET canon_cuda)
  add_library(canon_cuda INTERFACE)
  canon_publish(cuda)
  target_include_directories(canon_cuda ${CANON_SYSTEM} INTERFACE ${CANON_INCLUDE_DIR})
  target_compile_features(canon_cuda INTERFACE cxx_std_20)
  if("cuda_std_20" IN_LIST CMAKE_CUDA_COMPILE_FEATURES)
    target_compile_features(canon_cuda INTERFACE cuda_std_20)
  else()  # CMake before 3.25.2 does not know that nvcc has it.
    target_compile_options(canon_cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  endif()
  target_compile_options(canon_cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda --expt-relaxed-constexpr>)
  target_link_libraries(canon_cuda INTERFACE CUDA::cublas CUDA::cudart_static)
endif()

# canon::cuda_compiled builds the CUDA kernels once, after which plain .cpp files can use the GPU.
if(TARGET canon_cuda AND CMAKE_CUDA_COMPILER_LOADED AND NOT TARGET canon_cuda_compiled)
  canon_library(cuda_compiled ${CANON_KERNEL_SOURCES}/kernels/cuda_float.cu ${CANON_KERNEL_SOURCES}/kernels/cuda_bf16.cu
                ${CANON_KERNEL_SOURCES}/kernels/cuda_f16.cu)
  canon_publish(cuda_compiled)
  # The back end needs sm_80, and a project that names no architecture gets nvcc's default, which is older.
  set(canon_architectures ${CMAKE_CUDA_ARCHITECTURES})
  list(FILTER canon_architectures EXCLUDE REGEX "^[1-7][0-9](-real|-virtual)?$")
  if(CMAKE_CUDA_ARCHITECTURES AND NOT canon_architectures)
    set(canon_architectures 80)
    message(STATUS "canon::cuda_compiled is for sm_80, since CMAKE_CUDA_ARCHITECTURES names nothing as recent")
  endif()
  if(canon_architectures)
    set_target_properties(canon_cuda_compiled PROPERTIES CUDA_ARCHITECTURES "${canon_architectures}")
  endif()
  # LibTorch's package turns this on, and CMake before 3.25.2 then refuses the C++20 that canon::cuda has a flag for.
  set_target_properties(canon_cuda_compiled PROPERTIES CUDA_STANDARD_REQUIRED OFF)
  set_target_properties(canon_cuda_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(canon_cuda_compiled PUBLIC canon::cuda)
  target_compile_definitions(canon_cuda_compiled PUBLIC CANON_COMPILED_CUDA_KERNELS)
endif()
