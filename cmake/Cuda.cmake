# Finds the CUDA toolkit for this project's own programs. CANON_CUDA is AUTO, ON or OFF.
set(CANON_HAS_CUDA OFF)
set(CANON_USES_NVCC OFF)
if(NOT CANON_CUDA)
  return()
endif()

find_package(CUDAToolkit 12.2 QUIET)
if(CUDAToolkit_FOUND AND NOT CANON_CUDA STREQUAL "AUTO")
  include(${CMAKE_CURRENT_LIST_DIR}/PythonCublas.cmake)
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT TARGET CUDA::cublas)
  if(NOT CANON_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "CANON_CUDA is on, but there is no CUDA toolkit of 12.2 or later with nvcc and cuBLAS")
  endif()
  message(STATUS "No CUDA toolkit, so building for the CPU alone")
  return()
endif()

set(CANON_HAS_CUDA ON)

# The emulator needs only the toolkit's headers.
if(CANON_SANITIZED OR NOT CANON_NVCC)
  return()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80)  # With PTX, which the driver of a newer card compiles once.
endif()
enable_language(CUDA)
set(CANON_USES_NVCC ON)
