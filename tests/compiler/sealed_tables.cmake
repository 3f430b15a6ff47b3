# Each of TABLES must export its table and no code, run nothing when the program starts, and keep no state. A private
# copy of some inline function's static variable would not be the one that the rest of the program uses.
foreach(file IN LISTS TABLES)
  get_filename_component(table ${file} NAME_WE)
  execute_process(COMMAND ${NM} --defined-only --extern-only --format=posix ${file} OUTPUT_VARIABLE symbols
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "_ZT[IS]N5canon5ErrorE V[^\n]*\n" "" symbols "${symbols}")
  if(NOT symbols MATCHES "^${table} [DR][^\n]*\n$")
    message(FATAL_ERROR "${file} must export only ${table}, but has:\n${symbols}")
  endif()
  execute_process(COMMAND ${OBJDUMP} --section-headers ${file} OUTPUT_VARIABLE sections COMMAND_ERROR_IS_FATAL ANY)
  if(sections MATCHES " [.]group ")
    message(FATAL_ERROR "${file} has section groups, which the linker would merge with those of other files")
  elseif(sections MATCHES " [.](init_array|ctors|t?bss|tdata)[^ ]* +0*[1-9a-f]")
    message(FATAL_ERROR "${file} has a static initialiser or variable: ${CMAKE_MATCH_0}")
  endif()
endforeach()
