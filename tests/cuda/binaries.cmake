# Checks what nvcc made, which needs no card. tests/audit reads the machine code.
#   -DOBJECTS=every object that nvcc built  -DNM=...

execute_process(COMMAND ${NM} ${OBJECTS} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(symbols MATCHES "Eigen" OR NOT symbols MATCHES "run_on_cuda")
  message(FATAL_ERROR "Eigen has reached a file that nvcc compiles, or these are not the kernels' objects")
endif()

if(symbols MATCHES "run_on_cpu")
  message(FATAL_ERROR "a file that nvcc compiles has a CPU kernel, so the link order could choose its slower copy")
endif()
