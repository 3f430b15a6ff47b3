# What `./run races` builds and runs: the emulator's tests under TSan. None of it is built by default. Only the kernels have
# threads that could race, so the tests and the CPU's kernels are those that the build has already.
find_package(Boost REQUIRED COMPONENTS context)
add_emulator(simt_under_tsan)
target_compile_options(simt_under_tsan PUBLIC -O1 -g1 -fsanitize=thread)
target_link_options(simt_under_tsan PUBLIC -fsanitize=thread)

set(kernels ${PROJECT_SOURCE_DIR}/src/kernels/cuda_float.cu ${PROJECT_SOURCE_DIR}/src/kernels/cuda_bf16.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -O1)
add_library(race_kernels OBJECT ${kernels})
target_link_libraries(race_kernels PRIVATE simt_under_tsan)

# The linker keeps the first copy of an inline function, so race_kernels comes first. simt_kernels supplies F16.
canon_program(race_tests ../simt/orders.cpp)
set_source_files_properties(../simt/orders.cpp PROPERTIES COMPILE_DEFINITIONS CANON_SANITIZED)
target_link_libraries(race_tests PRIVATE race_kernels simt_under_tsan device_tests simt_layers test_support
                                         $<TARGET_FILE:simt_kernels>)
add_dependencies(race_tests simt_kernels)

canon_program(race_faults ../simt/faults.cpp)
target_link_libraries(race_faults PRIVATE simt_under_tsan)

# These tests exist only for `ctest -C races`.
add_test(NAME "races: scans" COMMAND race_tests "*scan*" CONFIGURATIONS races)
add_test(NAME "races: other kernels" COMMAND race_tests "~*scan*" "~*536*" "~[models]" CONFIGURATIONS races)
foreach(fault missing-barrier storage-reused harmless-race wait-without-barrier)
  add_test(NAME "races: ${fault}" COMMAND race_faults ${fault} forward CONFIGURATIONS races)
  set_tests_properties("races: ${fault}" PROPERTIES PASS_REGULAR_EXPRESSION "ThreadSanitizer: data race")
endforeach()
