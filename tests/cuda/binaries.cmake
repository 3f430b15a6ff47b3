# Checks what nvcc made, which needs no card. Spills are already errors when it compiles.
#   -DOBJECTS=every object that nvcc built  -DNM=...  -DKEPT=the directory of the kernels' intermediate files

execute_process(COMMAND ${NM} ${OBJECTS} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(symbols MATCHES "Eigen" OR NOT symbols MATCHES "run_on_cuda")
  message(FATAL_ERROR "Eigen has reached a file that nvcc compiles, or these are not the kernels' objects")
endif()

if(symbols MATCHES "run_on_cpu")
  message(FATAL_ERROR "a file that nvcc compiles has a CPU kernel, so the link order could choose its slower copy")
endif()

# There must be `count` kernels whose mangled name matches `name`, and each must match all of ARGN.
function(expect count name)
  set(found ${kernels})
  list(FILTER found INCLUDE REGEX "^[^\n]*${name}")
  list(LENGTH found actual)
  if(NOT actual EQUAL count)
    message(FATAL_ERROR "${file}: ${actual} kernels match ${name}, not ${count}")
  endif()
  foreach(kernel IN LISTS found)
    foreach(instruction IN LISTS ARGN)
      if(NOT kernel MATCHES "${instruction}")
        message(FATAL_ERROR "${file}: no ${instruction} in a kernel that matches ${name}")
      endif()
    endforeach()
  endforeach()
endfunction()

file(GLOB files ${KEPT}/*.ptx)
if(NOT files)
  message(FATAL_ERROR "there is no PTX in ${KEPT}")
endif()
foreach(file IN LISTS files)
  file(STRINGS ${file} lines REGEX "\\.entry|(ld|st)\\.global")
  string(REGEX REPLACE "[];[\\]" "\n" ptx "${lines}")
  string(REPLACE ".entry " ";" kernels "${ptx}")
  list(FILTER kernels EXCLUDE REGEX "^[^\n]*7Rotated")  # It takes four channels at a time in any type.

  # Canon alone and after a norm, forward and backward.
  set(wide "(\\.nc)?\\.(v4\\.[fub]32|v2\\.[ub]64)")
  expect(2 "8convolveI[^\n]*11WriteOutput" "ld\\.global${wide}" "st\\.global${wide}")
  expect(2 "17convolve_backwardI[^\n]*UlllE_E" "ld\\.global${wide}" "st\\.global${wide}")
endforeach()
