# Some machines have nvcc but take cuBLAS from the Python packages that come with PyTorch. If the toolkit that was found
# lacks cuBLAS's header or its library, this makes CUDA::cublas from the package's.
find_path(toolkit_cublas_header cublas_v2.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
if(toolkit_cublas_header AND TARGET CUDA::cublas)
  return()
endif()

execute_process(COMMAND python3 -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                OUTPUT_VARIABLE nvidia_packages ERROR_QUIET)
find_file(python_cublas libcublas.so.${CUDAToolkit_VERSION_MAJOR} PATHS ${nvidia_packages}
          PATH_SUFFIXES cu${CUDAToolkit_VERSION_MAJOR}/lib cublas/lib NO_DEFAULT_PATH NO_CACHE)
if(NOT python_cublas)
  return()
endif()

message(STATUS "The CUDA toolkit has no cuBLAS to build with, so using ${python_cublas}")
get_filename_component(python_cublas_headers ${python_cublas}/../../include ABSOLUTE)
# The package may have other CUDA headers too, so it comes after the toolkit.
list(APPEND CUDAToolkit_INCLUDE_DIRS ${python_cublas_headers})
if(NOT TARGET CUDA::cublas)
  add_library(CUDA::cublas UNKNOWN IMPORTED)
endif()
set_target_properties(CUDA::cublas PROPERTIES IMPORTED_LOCATION ${python_cublas} INTERFACE_LINK_LIBRARIES ""
                                              INTERFACE_INCLUDE_DIRECTORIES "${CUDAToolkit_INCLUDE_DIRS}")
