# Flags for this project's examples, tests and benchmarks. None of them reach a user's targets.
include(CheckCXXCompilerFlag)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(CANON_FLAGS -Wall -Wextra -Wpedantic -Wshadow)
if(CANON_WERROR)
  list(APPEND CANON_FLAGS -Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")  # It collects no garbage below 1 GiB, which leaves the code as it was.
  list(APPEND CANON_FLAGS --param=ggc-min-heapsize=1048576)
endif()
# Only programs that are built from the headers alone, and the benchmarks' peers, are built for the processor at hand.
set(CANON_NATIVE_FLAGS)
if(CANON_NATIVE)
  check_cxx_compiler_flag(-march=native CANON_HAS_MARCH_NATIVE)
  if(CANON_HAS_MARCH_NATIVE)
    set(CANON_NATIVE_FLAGS -march=native)
  endif()
endif()

get_target_property(CANON_TABLES canon_compiled CANON_TABLES)
foreach(target canon_compiled ${CANON_TABLES})
  target_compile_options(${target} PRIVATE ${CANON_FLAGS} $<$<BOOL:${CANON_SANITIZED}>:-O1>)
endforeach()

# For code that spends its time in the compiled kernels, where more would only slow the build. At plain -O1, g++ 12 leaves
# out vzeroupper, and on Intel processors the C library's arithmetic is then several times slower.
set(CANON_LIGHT_OPTIMIZATION -O1)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND CANON_LIGHT_OPTIMIZATION -fexpensive-optimizations)
endif()

# These checks of each pointer take much of a kernel's time to compile. ASan finds a pointer that leads nowhere.
set(CANON_KERNEL_SANITIZER_FLAGS)
if(CANON_SANITIZED)
  set(CANON_KERNEL_SANITIZER_FLAGS -fno-sanitize=null,alignment,object-size,vptr)
endif()
foreach(table IN LISTS CANON_TABLES)  # The kernels read no files to fuzz.
  target_compile_options(${table} PRIVATE ${CANON_KERNEL_SANITIZER_FLAGS} $<$<BOOL:${CANON_BUILD_FUZZERS}>:-fno-sanitize=all>)
endforeach()

set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")  # For host code. Device code is always optimised.
set(CANON_CUDA_FLAGS -Xcompiler=-Wall,-Wextra -Xptxas=-warn-spills,-warn-lmem-usage)
if(CANON_WERROR)
  list(APPEND CANON_CUDA_FLAGS -Werror=all-warnings -Xptxas=-Werror)
endif()
if(TARGET canon_cuda_compiled)
  target_compile_options(canon_cuda_compiled PRIVATE ${CANON_CUDA_FLAGS})
endif()

# canon::compiled and canon::io, with DynamicModel, configs and checkpoints built once for all of these programs.
add_library(compiled_io STATIC EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/src/io_instances.cpp)
target_compile_options(compiled_io PRIVATE ${CANON_FLAGS} ${CANON_LIGHT_OPTIMIZATION} $<$<BOOL:${CANON_SANITIZED}>:-O0>)
target_compile_definitions(compiled_io INTERFACE CANON_COMPILED_IO)
target_link_libraries(compiled_io PUBLIC canon::compiled canon::io)

function(canon_program name)
  add_executable(${name} ${ARGN})
  target_compile_options(${name} PRIVATE ${CANON_FLAGS})
  target_link_libraries(${name} PRIVATE compiled_io)
endfunction()

# A program that uses the headers alone, and so has the kernels of one instruction set.
function(canon_header_only_program name)
  add_executable(${name} ${ARGN})
  target_compile_options(${name} PRIVATE ${CANON_FLAGS} ${CANON_NATIVE_FLAGS})
  target_link_libraries(${name} PRIVATE canon::canon)
endfunction()
