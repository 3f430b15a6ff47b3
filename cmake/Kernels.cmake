# The tables of CPU kernels in canon::compiled, one for each instruction set and scalar. The installed package includes
# this file too.
set(CANON_ISAS all CACHE STRING "The instruction sets of canon::compiled: all, native, or a list such as baseline;avx2")

# Each set's flags. Those that start with -mno undo a project's own flags for a later set.
set(canon_avx2_features -march=x86-64 -mavx2 -mfma -mf16c -mbmi -mbmi2)
set(canon_avx512_features ${canon_avx2_features} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
set(canon_baseline_flags -march=x86-64 -mno-sse3 -mno-bmi -mno-bmi2)
set(canon_avx2_flags ${canon_avx2_features} -mno-avx512f -mno-avxvnni)
set(canon_avx2vnni_flags ${canon_avx2_features} -mno-avx512f -mavxvnni)
set(canon_avx512_flags ${canon_avx512_features} -mno-avx512vnni -mno-avx512bf16)
set(canon_avx512vnni_flags ${canon_avx512_features} -mavx512vnni -mno-avx512bf16)
set(canon_avx512bf16_flags ${canon_avx512_features} -mavx512vnni -mavx512bf16 -mno-amx-bf16)
set(canon_amx_flags ${canon_avx512_features} -mavx512vnni -mavx512bf16 -mamx-tile -mamx-bf16 -mamx-int8)
set(canon_neon_flags -march=armv8-a)
set(canon_neondot_flags -march=armv8.2-a+dotprod)
set(canon_neonbf16_flags -march=armv8.2-a+dotprod+bf16)

# A set with a parent has only the products in bf16 and in integers, and takes its other kernels from the parent.
set(canon_avx2vnni_parent avx2)
set(canon_avx512vnni_parent avx512)
set(canon_avx512bf16_parent avx512vnni)
set(canon_amx_parent avx512bf16)
set(canon_neondot_parent neon)
set(canon_neonbf16_parent neondot)

# Sets `result` to the last of the sets in ARGN that the building machine has.
function(canon_native_isa result)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null OUTPUT_VARIABLE macros ERROR_QUIET)
  set(avx2_macro __AVX2__)
  set(avx2vnni_macro __AVXVNNI__)
  set(avx512_macro __AVX512VL__)
  set(avx512vnni_macro __AVX512VNNI__)
  set(avx512bf16_macro __AVX512BF16__)
  set(amx_macro __AMX_BF16__)
  set(neondot_macro __ARM_FEATURE_DOTPROD)
  set(neonbf16_macro __ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  foreach(isa IN LISTS ARGN)
    if(NOT DEFINED ${isa}_macro OR macros MATCHES "#define ${${isa}_macro} ")
      set(${result} ${isa} PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

# Sets `result` to the sets that CANON_ISAS asks for, from the oldest to the best. It is empty where tables cannot be
# sealed, which needs ELF files and the GNU or LLVM tools.
function(canon_chosen_isas result)
  set(${result} "" PARENT_SCOPE)
  if(NOT CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR NOT CMAKE_OBJCOPY
     OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
    return()
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
    set(known baseline avx2 avx2vnni avx512 avx512vnni avx512bf16 amx)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND CMAKE_SYSTEM_NAME MATCHES "Linux|Android")
    set(known neon neondot neonbf16)
  else()
    return()
  endif()

  string(TOLOWER "${CANON_ISAS}" wanted)
  string(REGEX REPLACE "[-_]" "" wanted "${wanted}")
  string(REGEX MATCHALL "[^;, ]+" wanted "${wanted}")
  if(wanted STREQUAL "" OR wanted STREQUAL "all")
    set(wanted ${known})
  elseif(wanted STREQUAL "native")
    canon_native_isa(wanted ${known})
  endif()
  foreach(isa IN LISTS wanted)
    if(NOT isa IN_LIST known)
      list(JOIN known ", " known)
      message(FATAL_ERROR "CANON_ISAS has ${isa}, but must be all, native, or a list from ${known}")
    endif()
    while(DEFINED canon_${isa}_parent)
      set(isa ${canon_${isa}_parent})
      list(APPEND wanted ${isa})
    endwhile()
  endforeach()
  set(chosen)
  foreach(isa IN LISTS known)
    if(isa IN_LIST wanted)
      list(APPEND chosen ${isa})
    endif()
  endforeach()
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()

# Compiles one table, as the object library `table`. It is optimised in every build type.
function(canon_compile_table table scalar)
  add_library(${table} OBJECT EXCLUDE_FROM_ALL ${CANON_KERNEL_SOURCES}/kernels/table.cpp)
  target_link_libraries(${table} PRIVATE canon::canon)
  target_compile_definitions(${table} PRIVATE CANON_TABLE=${table} CANON_TABLE_SCALAR=${scalar})
  target_compile_options(${table} PRIVATE ${CANON_ALWAYS_OPTIMIZED} $<$<BOOL:${CANON_IN_OTHER_PROJECT}>:-w> ${ARGN})
  set_target_properties(${table} PROPERTIES POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
endfunction()

# Adds a table to `library` with its section groups dissolved, and all its other symbols made local. The linker would
# otherwise keep one copy of each inline function for the whole program, and that copy might have instructions which the
# processor lacks.
function(canon_seal_table library table)
  set(sealed ${CMAKE_CURRENT_BINARY_DIR}/canon_tables/$<CONFIG>/${table}.o)
  set(kept
      ${table}
      _ZTIN5canon5ErrorE _ZTSN5canon5ErrorE  # libc++ matches an exception by the address of its type.
      ___asan_globals_registered)            # With two of these, clang's ASan reports each variable as defined twice.
  list(TRANSFORM kept PREPEND --keep-global-symbol=)
  target_compile_options(${table} PRIVATE -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  add_custom_command(
    OUTPUT ${sealed}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${CMAKE_CURRENT_BINARY_DIR}/canon_tables/$<CONFIG>
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.group ${kept} $<TARGET_OBJECTS:${table}> ${sealed}
    DEPENDS ${table} $<TARGET_OBJECTS:${table}>
    COMMENT "Sealing ${table}"
    VERBATIM)
  target_sources(${library} PRIVATE ${sealed})
  set_property(TARGET ${library} APPEND PROPERTY CANON_SEALED_TABLES ${sealed})
endfunction()

# Gives `library` its tables, and lists their targets in its property CANON_TABLES.
function(canon_add_kernel_tables library)
  canon_chosen_isas(isas)
  foreach(scalar float double)
    set(tables)
    foreach(isa IN LISTS isas)
      set(table canon_kernels_${isa}_${scalar})
      if(NOT DEFINED canon_${isa}_parent)
        canon_compile_table(${table} ${scalar} ${canon_${isa}_flags})
      elseif(scalar STREQUAL "float")
        canon_compile_table(${table} ${scalar} ${canon_${isa}_flags} -DCANON_TABLE_HAS_ONLY_PRODUCTS)
      else()
        continue()
      endif()
      canon_seal_table(${library} ${table})
      list(APPEND tables ${table})
    endforeach()
    if(NOT isas)  # One table, for the set that the project's own flags choose.
      set(tables canon_kernels_${scalar})
      canon_compile_table(${tables} ${scalar})
      target_sources(${library} PRIVATE $<TARGET_OBJECTS:${tables}>)
    endif()
    set_property(TARGET ${library} APPEND PROPERTY CANON_TABLES ${tables})
    list(JOIN tables "," tables)
    string(TOUPPER ${scalar} scalar)
    target_compile_definitions(${library} PRIVATE CANON_${scalar}_TABLES=${tables})
  endforeach()
endfunction()
