# A project that names no architecture gets nvcc's default, which is older than the back end needs.
add_test(NAME "nvcc: a project that names no architecture gets kernels for sm_80, or the reason"
         COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/cuda/consumer
                 ${CMAKE_CURRENT_BINARY_DIR}/cuda_consumer --build-generator ${CMAKE_GENERATOR} --build-target attention
                 --build-options -DCANON_SOURCE=${PROJECT_SOURCE_DIR} -DEigen3_DIR=${Eigen3_DIR}
                 -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
set_tests_properties("nvcc: a project that names no architecture gets kernels for sm_80, or the reason" PROPERTIES
                     ENVIRONMENT CUDAARCHS=75
                     PASS_REGULAR_EXPRESSION "the kernels are for 80\n.*needs sm_80 or later.*CMAKE_CUDA_ARCHITECTURES")
