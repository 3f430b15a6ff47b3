# Tests of canon inside another program that need a target of their own. tests/CMakeLists.txt includes this file in
# every build; with CANON_SANITIZED set, most examples are not built.

target_link_libraries(allocation_tests PRIVATE ${CMAKE_DL_LIBS})
if(CANON_SANITIZED)
  return()
endif()
# Its million tokens spend most of their time in the layers' own code.
set_source_files_properties(model/allocation_test.cpp PROPERTIES COMPILE_OPTIONS "${CANON_LIGHT_OPTIMIZATION}")

function(example_test name output)
  add_test(NAME "example: ${name}" COMMAND ${name})
  set_tests_properties("example: ${name}" PROPERTIES PASS_REGULAR_EXPRESSION "${output}")
endfunction()

add_dependencies(unit_tests dilated_canon)
if(TARGET serve_prompts)
  add_dependencies(text_tests serve_prompts)
endif()
example_test(decoding_loop "refused: CanonSites: slot 7 is not one of the 2 slots\ndecoding matches one pass")
example_test(own_memory "the restored slot repeats the draft")
example_test(kernel_in_block
             "^8 by 64\n8 by 192\n8 by 64\n8 by [0-9]+\n1 by 64\n1 by 192\n1 by 64\n1 by [0-9]+\nthe outputs match")
# Without positions or Canon, one layer of attention cannot tell which token came last.
example_test(sweep "NoPE +1[.][0-9]+ +0[.][0-4][0-9]+\nRoPE.*\nGLA")

if(TARGET simt_kernels)
  set_source_files_properties(../examples/embed_cuda.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -O0)
  canon_program(embed_simt ../examples/embed_cuda.cu)
  target_compile_definitions(embed_simt PRIVATE CANON_COMPILED_CUDA_KERNELS)
  target_link_libraries(embed_simt PRIVATE simt_kernels simt)
  add_test(NAME "simt: the example" COMMAND embed_simt)
  set_tests_properties("simt: the example" PROPERTIES LABELS simt)
endif()

canon_header_only_program(fast_math hazards/fast_math.cpp)
target_compile_options(fast_math PRIVATE -ffast-math)
target_link_options(fast_math PRIVATE -ffast-math)
add_test(NAME "a program built with -ffast-math" COMMAND fast_math)

canon_program(no_exceptions hazards/no_exceptions.cpp)
target_compile_options(no_exceptions PRIVATE -O0 -fno-exceptions)
add_test(NAME "without exceptions, a model's error goes to on_error" COMMAND no_exceptions)
add_test(NAME "without exceptions, a session's error goes to on_error" COMMAND no_exceptions session)
