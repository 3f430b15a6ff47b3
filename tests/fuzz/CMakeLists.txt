# The libFuzzer programs. The preset "fuzz" gives every file the sanitizers and the coverage counters.
foreach(target Safetensors Grammar Config Resume Experiment)
  string(TOLOWER ${target} name)
  add_executable(fuzz_${name} main.cpp)
  target_compile_definitions(fuzz_${name} PRIVATE CANON_FUZZ_HEADER="${name}.hpp" CANON_FUZZ_TARGET=${target}
                                                  CANON_COMMAND="")
  target_compile_options(fuzz_${name} PRIVATE ${CANON_FLAGS})
  target_include_directories(fuzz_${name} PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzz_${name} PRIVATE canon::compiled canon::io)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_libraries(fuzz_resume PRIVATE canon::playground)
target_link_libraries(fuzz_experiment PRIVATE canon::playground)
