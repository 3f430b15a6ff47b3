#pragma once

#include <canon/cuda/experts.cuh>
#include <canon/cuda/few_rows.cuh>
#include <canon/cuda/sums.cuh>
#include <canon/ops/linear.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(spread_bias);

template <class T>
inline constexpr cudaDataType cuda_type = std::same_as<T, float>  ? CUDA_R_32F
                                          : std::same_as<T, Bf16> ? CUDA_R_16BF
                                                                  : CUDA_R_16F;

template <class T>
struct Factor {
  View<const T> view;
  bool transposed = false;
};

/// c = a·b or c += a·b. cuBLAS is column-major, so it reads each matrix as its transpose and is asked for cᵀ = bᵀ·aᵀ.
template <class Out, class T>
void product(const Launch& launch, View<Out> c, const Factor<T>& a, const Factor<T>& b, bool add) {
  const Index depth = a.transposed ? a.view.rows : a.view.cols;
  if (c.size() == 0 || depth == 0) return;
  const Launch scope(launch.cuda(), launch.arena());  // It gives back any scratch that cuBLAS takes.
  cublasHandle_t blas = scope.cuda().blas(scope.arena());
  if (launch.is_measuring()) return;
  const auto leading = [](const auto& view) {
    return std::max(view.stride, view.cols);
  };  // One row may have any stride.
  const float alpha = 1;
  const float beta = add ? 1 : 0;
  check(cublasGemmEx_64(blas, b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                        c.cols, c.rows, depth, &alpha, b.view.data, cuda_type<T>, leading(b.view), a.view.data,
                        cuda_type<T>, leading(a.view), &beta, c.data, cuda_type<Out>, leading(c), CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT),
        "multiply");
}

/// The rows that have a matrix.
__device__ inline Index used_rows(const op::Weight& weight, Index rows) {
  return weight.groups != nullptr ? weight.groups[weight.experts] : rows;
}

/// y = x·Wᵀ or y += x·Wᵀ, without the bias.
template <class T>
void multiply_by_blas(const Launch& launch, const op::LinearForward<T>& op, bool add) {
  op::Weight::for_runs(op.weight.slices, [&](Index first, const AnyView& run) {
    product<T, T>(launch, op.y.columns(first, run.rows), {op.x}, {weights_as<T>(run), true}, add);
  });
}

/// Never in a dry run, since only cuBLAS may take scratch.
template <class T>
bool has_few_rows(const Launch& launch, const op::LinearForward<T>& op) {
  return !launch.is_measuring() && FewRowsProduct<T>::suits(op);
}

template <class T>
void kernel(const Launch& launch, const op::LinearForward<T>& op) {
  if (op.weight.groups != nullptr) return experts_forward(launch, op);
  if (has_few_rows(launch, op)) return FewRowsProduct<T>::run(launch, {&op, 1}, false);
  if (op.bias)
    launch.elements(spread_bias, op.y.rows, op.y.cols,
                    [=] __device__(Index r, Index c) { op.y(r, c) = op.bias(0, c); });
  multiply_by_blas(launch, op, static_cast<bool>(op.bias));
}

template <class T>
void kernel(const Launch& launch, const op::LinearBackward<T>& op) {
  add_column_sums(launch, op.dy.rows, op.dbias, [=] __device__(Index r, Index c) {
    return r < used_rows(op.weight, op.dy.rows) ? get(op.dy, r, c) : 0;
  });
  if (op.weight.groups != nullptr) return experts_backward(launch, op);
  op::Weight::for_runs(op.weight.slices, [&](Index first, const AnyView& run) {
    if (op.dx)
      product<T, T>(launch, op.dx, {op.dy.columns(first, run.rows)}, {weights_as<T>(run)}, op.add_to_dx || first > 0);
  });
  product<float, T>(launch, op.dweight, {op.dy, true}, {op.x}, true);
}

}  // namespace canon::detail::gpu
