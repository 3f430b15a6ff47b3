# canon::playground and canon_add_playground. The installed package includes this file too.
if(TARGET canon_io AND NOT TARGET canon_playground)
  # The tasks, the trainer and the reports, built once with the flags of the project that uses them.
  set(canon_files chart comparison html_report inspection inspection_report ranks read_experiment read_task report
                  resource_limits resume_file run stored_settings summary task_presets variants)
  list(TRANSFORM canon_files REPLACE .+ "${CANON_KERNEL_SOURCES}/playground/\\0.cpp")
  canon_library(playground ${canon_files})
  canon_publish(playground)
  target_link_libraries(canon_playground PUBLIC canon::compiled canon::io)
  set_target_properties(canon_playground PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)  # They share their headers.
  set_source_files_properties(${CANON_KERNEL_SOURCES}/playground/chart.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  # The subcommands on top of them.
  set(canon_files data flags generate inspect output_guard train)
  list(TRANSFORM canon_files REPLACE .+ "${CANON_KERNEL_SOURCES}/command/\\0.cpp")
  canon_library(playground_command ${canon_files})
  set_target_properties(canon_playground_command PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  set_source_files_properties(${CANON_KERNEL_SOURCES}/command/flags.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(canon_playground_command PUBLIC canon::playground)
endif()

# Builds a program whose main calls canon::playground::run_command. Only this looks for CLI11 and MPI, so a project
# that just embeds a block needs neither. CANON_MPI is AUTO, ON or OFF.
function(canon_add_playground name)
  if(NOT TARGET canon_playground)
    message(FATAL_ERROR "canon_add_playground needs nlohmann/json 3.11 or later, which CMake did not find")
  endif()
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
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE canon_playground_command)
endfunction()
