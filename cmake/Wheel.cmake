# When pip builds the Python module, PyTorch and Eigen come from the packages that pyproject.toml asks for.
find_package(Python REQUIRED COMPONENTS Interpreter)

# Sets `result` to where a file or folder of an installed package lies.
function(canon_locate result package path)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "from importlib.metadata import distribution; print(distribution('${package}').locate_file('${path}'), end='')"
    OUTPUT_VARIABLE location ERROR_QUIET)
  set(${result} "${location}" PARENT_SCOPE)
endfunction()

canon_locate(canon_python_torch torch torch)
if(NOT canon_python_torch)
  message(FATAL_ERROR "Building canon_layers needs the package torch")
endif()
set(CANON_TORCH_DIR ${canon_python_torch} CACHE PATH "" FORCE)

canon_locate(canon_python_eigen cmeel-eigen cmeel.prefix)
list(PREPEND CMAKE_PREFIX_PATH ${canon_python_eigen})
