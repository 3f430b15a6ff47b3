// The part of cuBLAS that the library calls, behind NVIDIA's own declarations.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <simt.hpp>

struct cublasContext {
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
};

namespace {

/// Column-major: element (r, c) is at r + c · leading.
struct Operand {
  const void* data;
  cudaDataType type;
  int64_t rows, cols, leading;

  bool is_valid() const {
    const std::size_t element = type == CUDA_R_32F ? 4 : 2;
    if (rows < 0 || cols < 0 || leading < std::max<int64_t>(1, rows)) return false;
    return rows * cols == 0 || simt::is_device_memory(data, ((cols - 1) * leading + rows) * element);
  }
  float operator()(int64_t r, int64_t c) const {
    if (type == CUDA_R_16BF) return static_cast<const __nv_bfloat16*>(data)[r + c * leading];
    if (type == CUDA_R_16F) return static_cast<const __half*>(data)[r + c * leading];
    return static_cast<const float*>(data)[r + c * leading];
  }
};

void write(void* data, cudaDataType type, int64_t index, float value) {
  if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(data)[index] = __float2bfloat16_rn(value);
  if (type == CUDA_R_16F) static_cast<__half*>(data)[index] = __float2half_rn(value);
  if (type == CUDA_R_32F) static_cast<float*>(data)[index] = value;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* cublasGetStatusString(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_EXECUTION_FAILED) return "the stream refused it, or another has its workspace";
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "invalid value";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {.stream = stream};  // This always goes back to the default workspace.
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0 || !simt::is_device_memory(workspace, bytes))
    return CUBLAS_STATUS_INVALID_VALUE;
  handle->workspace = workspace;
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) { return CUBLAS_STATUS_SUCCESS; }

/// C = alpha · op(A) · op(B) + beta · C, where op(A) is m × k and op(B) is k × n. With beta 0, C is not read.
cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m,
                               int64_t n, int64_t k, const void* alpha, const void* a_data, cudaDataType a_type,
                               int64_t lda, const void* b_data, cudaDataType b_type, int64_t ldb, const void* beta,
                               void* c_data, cudaDataType c_type, int64_t ldc, cublasComputeType_t compute,
                               cublasGemmAlgo_t /*algorithm*/) {
  if (compute != CUBLAS_COMPUTE_32F || a_type != b_type || (c_type != a_type && c_type != CUDA_R_32F))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (handle->workspace == nullptr) return CUBLAS_STATUS_NOT_SUPPORTED;  // The real one may allocate here.
  if (!simt::claim(handle->stream, handle->workspace)) return CUBLAS_STATUS_EXECUTION_FAILED;
  const bool plain_a = op_a == CUBLAS_OP_N;
  const bool plain_b = op_b == CUBLAS_OP_N;
  const Operand a{a_data, a_type, plain_a ? m : k, plain_a ? k : m, lda};
  const Operand b{b_data, b_type, plain_b ? k : n, plain_b ? n : k, ldb};
  const Operand c{c_data, c_type, m, n, ldc};
  if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
  const auto multiply = [=, scale = *static_cast<const float*>(alpha),
                         keep = *static_cast<const float*>(beta)]() -> const char* {
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m; ++i) {
        float total = 0;
        for (int64_t l = 0; l < k; ++l) total += (plain_a ? a(i, l) : a(l, i)) * (plain_b ? b(l, j) : b(j, l));
        write(c_data, c_type, i + j * ldc, scale * total + (keep != 0 ? keep * c(i, j) : 0));
      }
    }
    return nullptr;
  };
  return simt::enqueue(handle->stream, {.name = "cublas_product"}, multiply) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
