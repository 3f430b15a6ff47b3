// Names for giving a CUDA call its stream, which were added after version 0.2. tests/cuda/streams_test.cpp runs them.
#ifdef CANON_HAS_CUDA
#include <canon/cuda.cuh>

static_assert(requires(const canon::Cuda gpu, cudaStream_t stream, canon::Arena scratch) {
  { gpu.on(stream) } -> std::same_as<canon::Cuda>;
  { gpu.blas(scratch) } -> std::same_as<cublasHandle_t>;
  gpu.switch_to(stream);
});
#endif
