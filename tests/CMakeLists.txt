find_package(Catch2 REQUIRED)
include(${Catch2_DIR}/Catch.cmake)

set(CANON_REFERENCE_DIR ${PROJECT_SOURCE_DIR}/../shared/reference
    CACHE PATH "Where the tests look for the authors' outputs, unless the environment variable of this name is set")

add_library(test_support STATIC support/main.cpp)
target_compile_features(test_support PUBLIC cxx_std_20)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_support PUBLIC CANON_COMMAND="${PROJECT_BINARY_DIR}/canon"
                                               CANON_DEFAULT_REFERENCE_DIR="${CANON_REFERENCE_DIR}"
                                               CANON_TRANSFORMERS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/reference/transformers")
if(CANON_SANITIZED)
  target_compile_definitions(test_support PUBLIC CANON_SANITIZED)
endif()
# The work is in the compiled kernels, so optimising the tests would only slow the build.
target_compile_options(test_support PUBLIC -O0)
if(Catch2_VERSION VERSION_LESS 3)
  set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)  # It holds only Catch2.
  target_compile_definitions(test_support PUBLIC CANON_CATCH2_V2)
  target_link_libraries(test_support PUBLIC Catch2::Catch2)
else()
  target_link_libraries(test_support PUBLIC Catch2::Catch2WithMain)
  # A prebuilt Catch2 may need the newer C++ runtime that lies beside it.
  target_link_directories(test_support PUBLIC $<TARGET_FILE_DIR:Catch2::Catch2>)
endif()

include(join_sources.cmake)

function(canon_tests label)
  set(sources ${ARGN})
  if(ARGC GREATER 2 AND NOT label STREQUAL simt)
    join_sources(${label}_tests sources)
  endif()
  canon_program(${label}_tests ${sources})
  target_link_libraries(${label}_tests PRIVATE test_support)
  if(label MATCHES "simt|gpu")
    set(prefix TEST_PREFIX "${label}: ")
  elseif(NOT label STREQUAL kernel)
    add_dependencies(${label}_tests canon_command)
  endif()
  catch_discover_tests(${label}_tests ${prefix} PROPERTIES LABELS ${label} SKIP_REGULAR_EXPRESSION "SKIPPED: ")
  # Catch2 2 takes a program that dies as it starts for one with no tests, and so CTest would pass.
  if(Catch2_VERSION VERSION_LESS 3)
    add_test(NAME "${label}_tests lists its tests" COMMAND ${label}_tests --list-tests)
    set_tests_properties("${label}_tests lists its tests" PROPERTIES LABELS ${label}
                         PASS_REGULAR_EXPRESSION "[1-9][0-9]* test case")
  endif()
endfunction()

# Sets `list` to every *_test.cpp in the folders of ARGN, so a new file joins its program by being there.
function(find_tests list)
  list(TRANSFORM ARGN APPEND /*_test.cpp)
  file(GLOB found RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${ARGN})
  set(${list} ${found} PARENT_SCOPE)
endfunction()

find_tests(sources cli core hazards io layers model train)
list(REMOVE_ITEM sources model/allocation_test.cpp)
canon_tests(unit ${sources} cpu/device_test.cpp)

find_tests(sources cpu)
list(REMOVE_ITEM sources cpu/device_test.cpp)
canon_tests(kernel ${sources})

canon_tests(allocation model/allocation_test.cpp)
canon_tests(reference reference/convolution_test.cpp reference/models_test.cpp)

find_tests(sources fuzz playground tasks)
canon_tests(playground ${sources} reference/tasks_test.cpp)
target_link_libraries(playground_tests PRIVATE canon::playground)
get_target_property(has_mpi canon_playground CANON_HAS_MPI)
target_compile_definitions(playground_tests PRIVATE CANON_MPIRUN="$<$<BOOL:${has_mpi}>:${MPIEXEC_EXECUTABLE}>"
                                                    CANON_EXPERIMENTS_DIR="${PROJECT_SOURCE_DIR}/experiments")

canon_program(save_again EXCLUDE_FROM_ALL python/save_again.cpp)
target_compile_options(save_again PRIVATE -O0)

if(TARGET canon_text)
  find_tests(sources text)
  canon_tests(text ${sources})
  target_include_directories(text_tests SYSTEM PRIVATE ${CANON_UTF8PROC_INCLUDE_DIR})
  target_link_libraries(text_tests PRIVATE canon::text ${CANON_UTF8PROC_LIBRARY})
endif()

if(CANON_HAS_CUDA)
  find_tests(sources cuda)
  join_sources(device_tests sources)
  add_library(device_tests OBJECT ${sources})
  target_compile_options(device_tests PRIVATE ${CANON_FLAGS})
  target_compile_definitions(device_tests PRIVATE CANON_COMPILED_CUDA_KERNELS CANON_PLAYGROUND_CUDA)
  target_include_directories(device_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(device_tests PRIVATE test_support compiled_io)
  if(CANON_SIMT)
    add_subdirectory(simt)
  endif()
  if(TARGET simt AND NOT CANON_SANITIZED)
    add_subdirectory(races EXCLUDE_FROM_ALL)
  endif()
  if(TARGET simt AND CANON_USES_NVCC)
    add_subdirectory(audit EXCLUDE_FROM_ALL)
  endif()
endif()
if(CANON_USES_NVCC)
  add_library(nvcc_layers OBJECT cuda/hybrid.cu cuda/fragments.cu)
  target_compile_options(nvcc_layers PRIVATE ${CANON_CUDA_FLAGS} -Xcompiler=-O0)
  target_link_libraries(nvcc_layers PRIVATE canon::cuda_compiled)
  canon_tests(gpu cuda/real_card.cpp)
  target_link_libraries(gpu_tests PRIVATE device_tests nvcc_layers canon::cuda_compiled)
  include(cuda/link_order.cmake)
  add_test(NAME "gpu: the example" COMMAND embed_cuda)
  set_tests_properties("gpu: the example" PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION "SKIPPED: ")
  add_test(NAME "a playground built with CUDA takes --device cuda"
           COMMAND own_playground_cuda train gated-conv --task copy-small --steps 2 --device cuda
                   --output ${CMAKE_CURRENT_BINARY_DIR}/own_playground_cuda)
  set_tests_properties("a playground built with CUDA takes --device cuda" PROPERTIES
                       PASS_REGULAR_EXPRESSION "accuracy|there is no (NVIDIA driver|CUDA card)")
  include(cuda/architectures.cmake)
  add_test(NAME "nvcc's code has no Eigen and no CPU kernel"
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
                   "-DOBJECTS=$<TARGET_OBJECTS:canon_cuda_compiled>;$<TARGET_OBJECTS:nvcc_layers>;$<TARGET_OBJECTS:embed_cuda>"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda/binaries.cmake)
endif()

# These test the build, so a sanitizer has nothing to add.
if(NOT CANON_SANITIZED)
  include(api/tests.cmake)
  if(TARGET canon_text)
    target_compile_definitions(api_tests PRIVATE CANON_HAS_TEXT)
    target_link_libraries(api_tests PRIVATE canon::text)
  endif()
  include(compiler/tests.cmake)
endif()

include(embedding.cmake)
include(tested.cmake)
