# Tests of the build: the compiler, the examples and the installed package. tests/CMakeLists.txt includes this file.

canon_tests(compiler compiler/compiler_test.cpp)
target_compile_definitions(compiler_tests PRIVATE CANON_COMPILE="'${CMAKE_CXX_COMPILER}' '-I${PROJECT_SOURCE_DIR}/include'")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_test(NAME "the kernels compile for AVX-512"
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -march=cooperlake -c ${PROJECT_SOURCE_DIR}/src/cpu_float.cpp -o avx512.o
                   -I${PROJECT_SOURCE_DIR}/include "-I$<JOIN:$<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
           COMMAND_EXPAND_LISTS)
endif()

add_test(NAME "example: embed" COMMAND embed)
add_test(NAME "example: custom_mixer" COMMAND custom_mixer)
set_tests_properties("example: custom_mixer" PROPERTIES PASS_REGULAR_EXPRESSION "0 2 0 3 0 1 0 2 0 3 0 1")
add_test(NAME "example: own_playground"
         COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:own_playground> -DWORK=${CMAKE_CURRENT_BINARY_DIR}/own_playground
                 -DEXAMPLE=${PROJECT_SOURCE_DIR}/examples/own_playground -P ${CMAKE_CURRENT_SOURCE_DIR}/playground/own.cmake)
add_test(NAME "the README shows embed.cpp"
         COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/compiler/readme.cmake)

if(CANON_INSTALL)
  set(prefix ${CMAKE_CURRENT_BINARY_DIR}/installed)
  add_test(NAME "install" COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
  add_test(NAME "another project finds the installed library"
           COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/compiler/consumer
                   ${CMAKE_CURRENT_BINARY_DIR}/consumer --build-generator ${CMAKE_GENERATOR}
                   --build-options -DCMAKE_PREFIX_PATH=${prefix} -DEigen3_DIR=${Eigen3_DIR} --test-command embed)
  # Building this would compile the kernels and the playground a second time, so it is only configured.
  add_test(NAME "another project adds a playground"
           COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR}/examples/own_playground -G ${CMAKE_GENERATOR}
                   -B ${CMAKE_CURRENT_BINARY_DIR}/own_project -DCMAKE_PREFIX_PATH=${prefix} -DEigen3_DIR=${Eigen3_DIR}
                   -Dnlohmann_json_DIR=${nlohmann_json_DIR} -DCLI11_DIR=${CLI11_DIR})
  set_tests_properties("install" PROPERTIES FIXTURES_SETUP installed LABELS compiler)
  set_tests_properties("another project finds the installed library" "another project adds a playground"
                       PROPERTIES FIXTURES_REQUIRED installed LABELS compiler)
endif()
