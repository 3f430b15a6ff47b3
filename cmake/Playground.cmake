# canon::playground and canon_add_playground. The installed package includes this file too.
if(TARGET canon_io AND NOT TARGET canon_playground)
  # The tasks, the trainer and the reports, built once with the flags of the project that uses them.
  set(canon_files chart comparison heat_map html_report inspection inspection_report paired_intervals ranks read_corpus
                  read_experiment read_task report resource_limits resume_file run starting_weights stored_settings
                  summary tap_profile task_presets variants)
  list(TRANSFORM canon_files REPLACE .+ "${CANON_KERNEL_SOURCES}/playground/\\0.cpp")
  canon_library(playground ${canon_files})
  canon_publish(playground)
  target_link_libraries(canon_playground PUBLIC canon::compiled canon::io)
  target_include_directories(canon_playground PRIVATE ${CANON_KERNEL_SOURCES})
  set_target_properties(canon_playground PROPERTIES CANON_SOURCES ${CANON_KERNEL_SOURCES})
  set_target_properties(canon_playground PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)  # They share their headers.
  set_source_files_properties(${CANON_KERNEL_SOURCES}/playground/chart.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  # The subcommands on top of them.
  set(canon_files data eval fine_tune fine_tune_data flags generate inspect output_guard train)
  list(TRANSFORM canon_files REPLACE .+ "${CANON_KERNEL_SOURCES}/command/\\0.cpp")
  canon_library(playground_command ${canon_files})
  set_target_properties(canon_playground_command PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  set_source_files_properties(${CANON_KERNEL_SOURCES}/command/flags.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(canon_playground_command PUBLIC canon::playground)
  target_include_directories(canon_playground_command PRIVATE ${CANON_KERNEL_SOURCES})
endif()

# Training on a card.
if(TARGET canon_playground AND TARGET canon_cuda_compiled AND NOT TARGET canon_playground_cuda)
  canon_library(playground_cuda ${CANON_KERNEL_SOURCES}/command/learners_cuda.cpp)
  target_include_directories(canon_playground_cuda PRIVATE ${CANON_KERNEL_SOURCES})
  target_link_libraries(canon_playground_cuda PUBLIC canon::playground canon::cuda_compiled)
endif()

# Only this looks for CLI11 and MPI, so a project that just embeds a block needs neither. CANON_MPI is AUTO, ON or OFF.
function(canon_prepare_playground name)
  get_target_property(ready canon_playground CANON_READY)
  if(NOT ready)
    set_target_properties(canon_playground PROPERTIES CANON_READY ON)
    find_package(CLI11 2.1 REQUIRED)
    target_link_libraries(canon_playground_command PRIVATE CLI11::CLI11)
    set(MPI_CXX_SKIP_MPICXX ON)
    if(NOT DEFINED CANON_MPI OR CANON_MPI STREQUAL "AUTO")
      find_package(MPI QUIET COMPONENTS CXX)
    elseif(CANON_MPI)
      find_package(MPI REQUIRED COMPONENTS CXX)
    endif()
    if(MPI_CXX_FOUND AND (NOT DEFINED CANON_MPI OR CANON_MPI))
      target_link_libraries(canon_playground PRIVATE MPI::MPI_CXX)
      target_compile_definitions(canon_playground PRIVATE CANON_HAS_MPI)
      set_target_properties(canon_playground PROPERTIES CANON_HAS_MPI ON)
    else()
      message(STATUS "No MPI, so ${name} will train in one process")
    endif()
  endif()
endfunction()

# canon_add_playground(NAME [CUDA] SOURCE...) builds a program whose main calls canon::playground::run_command. With
# CUDA, its models also run under --device cuda.
function(canon_add_playground name)
  cmake_parse_arguments(PARSE_ARGV 1 given CUDA "" "")
  if(NOT TARGET canon_playground)
    message(FATAL_ERROR "canon_add_playground needs nlohmann/json 3.11 or later, which CMake did not find")
  elseif(given_CUDA AND NOT TARGET canon_playground_cuda)
    message(FATAL_ERROR "canon_add_playground with CUDA needs that language to be enabled before canon is found")
  endif()
  canon_prepare_playground(${name})
  get_target_property(sources canon_playground CANON_SOURCES)
  add_executable(${name} ${given_UNPARSED_ARGUMENTS} ${sources}/command/run_command.cpp)
  target_link_libraries(${name} PRIVATE canon_playground_command)
  if(given_CUDA)
    target_compile_definitions(${name} PRIVATE CANON_PLAYGROUND_CUDA)
    target_link_libraries(${name} PRIVATE canon_playground_cuda)
  endif()
endfunction()
