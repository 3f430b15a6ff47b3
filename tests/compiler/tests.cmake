# Tests of the build: the compiler, the examples and the installed package. tests/CMakeLists.txt includes this file.

find_tests(sources compiler)
canon_tests(compiler ${sources})
target_compile_definitions(compiler_tests PRIVATE
  CANON_COMPILE="'${CMAKE_CXX_COMPILER}' '-I${PROJECT_SOURCE_DIR}/include'"
  CANON_CMAKE="${CMAKE_COMMAND}"
  CANON_CONFIGURE="'-G${CMAKE_GENERATOR}' '-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}' '-DEigen3_DIR=${Eigen3_DIR}'"
  CANON_PLAYGROUND_PACKAGES="'-Dnlohmann_json_DIR=${nlohmann_json_DIR}' '-DCLI11_DIR=${CLI11_DIR}'"
  CANON_OWN_PLAYGROUND="$<TARGET_FILE:own_playground>"
  CANON_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  CANON_BINARY_DIR="${PROJECT_BINARY_DIR}"
  $<$<BOOL:${CANON_INSTALL}>:CANON_INSTALLS>)

set(with_libraries)
set(library_headers $<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>
                    $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>)
if(TARGET benchmark::benchmark)
  list(APPEND library_headers $<TARGET_PROPERTY:benchmark::benchmark,INTERFACE_INCLUDE_DIRECTORIES>)
  list(APPEND with_libraries CANON_HAS_BENCHMARK)
endif()
if(CANON_HAS_CUDA)
  list(APPEND with_libraries CANON_HAS_CUDA)
  list(APPEND library_headers ${CUDAToolkit_INCLUDE_DIRS})
endif()
# With -I, the compiler ignores a directory that is already one of the system's.
list(JOIN library_headers "$<SEMICOLON>" library_headers)
list(APPEND with_libraries CANON_LIBRARY_HEADERS="'-I$<JOIN:${library_headers},'\ '-I>'")
# Only this file needs them, so showing the toolkit to a build does not compile the others again.
set_property(SOURCE compiler/macros_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${with_libraries})

get_target_property(sealed_tables canon_compiled CANON_SEALED_TABLES)
if(sealed_tables)
  add_test(NAME "each table of kernels is sealed"
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJDUMP=${CMAKE_OBJDUMP} "-DTABLES=${sealed_tables}"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/compiler/sealed_tables.cmake)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The probe has the light optimisation of the benchmarks and uses AVX, whether or not they do on this processor.
  add_library(avx_probe OBJECT compiler/avx_probe.cpp)
  target_compile_options(avx_probe PRIVATE -mavx)
  target_link_libraries(avx_probe PRIVATE light_program)
  set(objects $<TARGET_OBJECTS:avx_probe> $<TARGET_OBJECTS:subcommands> $<TARGET_OBJECTS:canon_playground>)
  add_test(NAME "the command's code clears the upper halves of vector registers"
           COMMAND ${CMAKE_COMMAND} -DOBJDUMP=${CMAKE_OBJDUMP} "-DOBJECTS=${objects}"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/compiler/vzeroupper.cmake)
endif()

add_test(NAME "example: embed" COMMAND embed)
add_test(NAME "example: custom_mixer" COMMAND custom_mixer)
set_tests_properties("example: custom_mixer" PROPERTIES PASS_REGULAR_EXPRESSION "0 2 0 3 0 1 0 2 0 3 0 1")
add_test(NAME "example: own_playground"
         COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:own_playground> -DWORK=${CMAKE_CURRENT_BINARY_DIR}/own_playground
                 -DEXAMPLE=${PROJECT_SOURCE_DIR}/examples/own_playground -P ${CMAKE_CURRENT_SOURCE_DIR}/playground/own.cmake)
add_test(NAME "the README shows embed.cpp"
         COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/compiler/readme.cmake)
add_test(NAME "example: tutorial" COMMAND tutorial)
add_test(NAME "the tutorial shows tutorial.cpp"
         COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/compiler/tutorial.cmake)
