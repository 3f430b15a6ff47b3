// Products with a matrix for each expert. cuBLAS would need the sizes of their groups on the host.
#pragma once

#include <canon/cuda/experts/grouped.cuh>
#include <canon/cuda/experts/simple.cuh>

namespace canon::detail::gpu {

/// The experts' matrices, one below another.
template <class T>
View<const T> all_experts(const op::Weight& weight) {
  View<const T> all;
  op::Weight::for_runs(weight.slices, [&](Index first, const AnyView& run) {
    require(first == 0, "on CUDA, the weights of all experts must lie in one piece");
    all = weights_as<T>(run);
  });
  return all;
}

/// Whether the grouped kernels can take a call with these views.
template <class... T>
bool suits_grouped_products(const View<T>&... views) {
  constexpr Index most = Index{1} << 30;
  return ((allow_vectors<widest<T>>(views) && views.rows < most && views.cols < most) && ...) &&
         built_for_tensor_cores();
}

template <class T>
void experts_forward(const Launch& launch, const op::LinearForward<T>& op) {
  const View<const T> all = all_experts<T>(op.weight);
  if constexpr (sizeof(T) == 2) {
    const View<const T> bias_in_each_row{op.bias.data, op.y.rows, op.y.cols, 0};
    if (suits_grouped_products(op.x, all, op.y, bias_in_each_row)) {
      return multiply_groups<Orientation::Transposed>(
          launch, expert_forward, GroupedProduct<T>{.y = op.y, .x = op.x, .weights = all, .addend = bias_in_each_row},
          op.weight);
    }
  }
  simple_experts_forward(launch, op, all);
}

/// All but the gradient of the bias.
template <class T>
void experts_backward(const Launch& launch, const op::LinearBackward<T>& op) {
  const View<const T> all = op.dx ? all_experts<T>(op.weight) : View<const T>{};
  if constexpr (sizeof(T) == 2) {
    if (suits_grouped_products(op.x, all, op.dy, op.dx, op.dweight)) {
      const GroupedProduct<T> dx{.y = op.dx, .x = op.dy, .weights = all, .addend = op.add_to_dx ? op.dx : View<T>{}};
      if (op.dx) multiply_groups<Orientation::AsItIs>(launch, expert_dx, dx, op.weight);
      if (op.dweight) add_weight_gradients(launch, op);
      return;
    }
  }
  simple_experts_backward(launch, op, all);
}

}  // namespace canon::detail::gpu
