#!/usr/bin/env bash
# Runs a job of ./run as if this machine had no CUDA toolkit: tools/without_cuda.sh ./run test
#
# It is not enough that CMake finds none, since some machines link the toolkit's headers into /usr/local/include. So each
# of those headers gets a stand-in that is an error to include, and that the compiler finds first.
set -euo pipefail

stand_ins=$(dirname "$(realpath "$0")")/../build/no-cuda-headers
nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
mkdir -p "$stand_ins"
for header in {"${nvcc%/bin/nvcc}",/usr/local/cuda}/include/{cuda*,cublas*,mma,{driver,library,vector}_types}.h; do
  if [[ -f $header ]]; then echo '#error "there is no CUDA toolkit in this build"' >"$stand_ins/${header##*/}"; fi
done

export CPLUS_INCLUDE_PATH=$stand_ins${CPLUS_INCLUDE_PATH:+:$CPLUS_INCLUDE_PATH}
export CANON_CMAKE_OPTIONS="${CANON_CMAKE_OPTIONS:-} -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
exec "$@"
