# What `./run gpu-audit` builds: the audit, and the tests of what it relies on. None of it is built by default.
set(CANON_CUTLASS_INCLUDE_DIR "" CACHE PATH "CUTLASS's headers, for checking the emulator's fragment layouts")

# The compiler reports each access to the hooks in simt_counting. It must keep the accesses as they are written.
add_library(simt_counting STATIC ../simt/access_hooks.cpp)
target_compile_options(simt_counting PRIVATE ${CANON_FLAGS})
target_link_libraries(simt_counting PUBLIC simt)
set(counted ${PROJECT_SOURCE_DIR}/src/kernels/cuda_bf16.cu ../simt/checks/known_kernels.cpp)
set_source_files_properties(${counted} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-O1;-fsanitize=thread;-DSIMT_COUNTED")

# Its own kernels in bf16 come before those of simt_kernels, which supplies the rest.
file(GLOB workloads CONFIGURE_DEPENDS *.cpp)
list(TRANSFORM workloads REPLACE .+ "#include \"\\0\"\n")
string(JOIN "" workloads ${workloads})
set(joined ${CMAKE_CURRENT_BINARY_DIR}/workloads.cpp)  # They share their headers, so they are compiled as one.
file(CONFIGURE OUTPUT ${joined} CONTENT "${workloads}")
canon_program(gpu_audit ${joined} ${PROJECT_SOURCE_DIR}/src/kernels/cuda_bf16.cu)
set_source_files_properties(${joined} PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS CANON_COMPILED_CUDA_KERNELS)
target_link_libraries(gpu_audit PRIVATE simt_counting simt_kernels)

# The build has every type for its own architecture. The limits are meant for an H100, so this adds bf16 for that.
configure_file(${PROJECT_SOURCE_DIR}/src/kernels/cuda_bf16.cu for_sm90.cu COPYONLY)
add_library(kernels_for_sm90 STATIC ${CMAKE_CURRENT_BINARY_DIR}/for_sm90.cu)
set_target_properties(kernels_for_sm90 PROPERTIES CUDA_ARCHITECTURES 90-real ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(kernels_for_sm90 PRIVATE ${CANON_CUDA_FLAGS})
target_link_libraries(kernels_for_sm90 PRIVATE canon::cuda)

if(CANON_CUTLASS_INCLUDE_DIR)
  # Apart from the emulator, whose headers hide some of the toolkit's.
  add_library(cute_layouts OBJECT ../simt/checks/cute_layouts.cpp)
  target_compile_features(cute_layouts PRIVATE cxx_std_20)
  target_include_directories(cute_layouts SYSTEM PRIVATE ${CANON_CUTLASS_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS}
                                                         ${CUDAToolkit_TARGET_DIR}/include/cccl)

  file(GLOB checks CONFIGURE_DEPENDS ../simt/checks/*_test.cpp)
  canon_program(gpu_audit_checks ${checks} ../simt/checks/known_kernels.cpp)
  target_link_libraries(gpu_audit_checks PRIVATE test_support simt_counting cute_layouts)
endif()
