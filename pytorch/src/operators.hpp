// The list of operators. A backward one takes the gradient of the result and then the forward one's arguments, and
// returns the gradients of the first of those, in their order. That of an argument that was left out is empty.
#pragma once

#include "delta_rule.hpp"
#include "fusions.hpp"

namespace canon_layers::detail {

void define_operators(auto& library) {
  const auto define_both = [&](const std::string& name, const std::string& arguments, const std::string& results,
                               const std::string& gradients) {
    library.def((name + "_forward(" + arguments + ") -> " + results).c_str());
    library.def((name + "_backward(Tensor dy, " + arguments + ") -> " + gradients).c_str());
  };
  const std::string options = "Tensor? cu_seqlens, bool residual, bool silu";
  const std::string convolution = "Tensor weight, Tensor? bias, " + options;
  const std::string three = "(Tensor, Tensor, Tensor)";
  const std::string four = "(Tensor, Tensor, Tensor, Tensor)";

  define_both("canon", "Tensor x, Tensor weight, Tensor? bias, Tensor? history, " + options, "Tensor", four);
  library.def(
      "canon_update(Tensor x, Tensor(a!) state, Tensor weight, Tensor? bias, bool residual, bool silu) -> Tensor");
  define_both("norm_canon", "Tensor x, Tensor gain, " + convolution + ", float eps", "Tensor", four);
  define_both("canon_rotate",
              "Tensor x, " + convolution +
                  ", int query_heads, int key_heads, int head_dim, int rope_dim, float theta, bool interleaved",
              "Tensor", three);
  define_both("canon_gate", "Tensor x, " + convolution, "Tensor", three);
  define_both(
      "gated_delta_rule",
      "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor? initial_state, Tensor? cu_seqlens, float scale",
      "(Tensor, Tensor)", "(Tensor, Tensor, Tensor, Tensor, Tensor)");
}

/// A Backend is made from the input of a call, and has `run(operation)`. Its `Scalars` are the types of its kernels,
/// and its `ConvolutionScalars` those of the bare convolution.
template <class Backend>
void implement_operators(auto& library) {
  library.impl("canon_forward", TORCH_BOX(&canon_forward<Backend>));
  library.impl("canon_backward", TORCH_BOX(&canon_backward<Backend>));
  library.impl("canon_update", TORCH_BOX(&canon_update<Backend>));
  library.impl("norm_canon_forward", TORCH_BOX(&norm_canon_forward<Backend>));
  library.impl("norm_canon_backward", TORCH_BOX(&norm_canon_backward<Backend>));
  library.impl("canon_rotate_forward", TORCH_BOX(&canon_rotate_forward<Backend>));
  library.impl("canon_rotate_backward", TORCH_BOX(&canon_rotate_backward<Backend>));
  library.impl("canon_gate_forward", TORCH_BOX(&canon_gate_forward<Backend>));
  library.impl("canon_gate_backward", TORCH_BOX(&canon_gate_backward<Backend>));
  library.impl("gated_delta_rule_forward", TORCH_BOX(&gated_delta_rule_forward<Backend>));
  library.impl("gated_delta_rule_backward", TORCH_BOX(&gated_delta_rule_backward<Backend>));
}

}  // namespace canon_layers::detail
