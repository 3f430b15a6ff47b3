// How large the gradient is at each depth.
#pragma once

#include <canon/inspect/host_values.hpp>
#include <canon/inspect/tensor_place.hpp>
#include <canon/train/backprop.hpp>

namespace canon::inspect {

/// For each block, the norm of the gradient of the batch's loss over that block's trained parameters. Memory tables are
/// left out.
template <class T, class Device>
std::vector<double> gradient_norms(std::type_identity_t<ModelRef<T, Device>> model,
                                   const Parameters<T, Device>& weights, const Batch& batch) {
  const auto layer_of = [](const ParamEntry& entry) { return detail::place_of(entry.slices[0].name).layer; };
  Gradients<T, Device> gradients(
      weights, [&](const ParamEntry& entry) { return entry.role != Role::Table && layer_of(entry) >= 0; });
  Backprop<T, Device>(model, weights, {.group_tokens = 2048}).backward(batch, gradients);
  std::vector<double> norms;
  for (Index i = 0; const ParamEntry& entry : model.layout().params()) {
    const View<const Accum<T>> gradient = gradients[Param{i++}];
    if (!gradient) continue;
    const Index layer = layer_of(entry);
    norms.resize(std::max(std::ssize(norms), layer + 1));
    norms[layer] += detail::sum_of_squares(detail::host_values(weights.device(), gradient));
  }
  for (double& norm : norms) norm = std::sqrt(norm);
  return norms;
}

}  // namespace canon::inspect
