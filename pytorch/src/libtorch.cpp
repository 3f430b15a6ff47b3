// Calls the operators from C++, with their gradients. The stable ABI has no autograd, so this file uses LibTorch's own
// headers, and is no part of the Python module.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include <canon/core/error.hpp>
#include <canon_layers/libtorch.hpp>

#include "linked.hpp"

namespace canon_layers {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using OptionalTensor = std::optional<Tensor>;
using Values = std::vector<c10::IValue>;

Values call(const std::string& name, Values arguments) {
  detail::link_cpu_operators();
#ifdef CANON_LAYERS_HAS_CUDA
  detail::link_cuda_operators();
#endif
  const at::AutoDispatchBelowAutograd no_autograd;
  c10::Dispatcher::singleton().findSchemaOrThrow(("canon_layers::" + name).c_str(), "").callBoxed(arguments);
  return arguments;
}

/// A pair of operators, `name`_forward and `name`_backward.
struct Operator {
  std::string name;
  std::int64_t inputs;  ///< How many of its first arguments have gradients: 3 or 4.
  Values settings;      ///< Its other arguments.

  /// An undefined tensor is one that was left out.
  Values arguments(const variable_list& tensors) const {
    Values all;
    for (std::int64_t i = 0; i < inputs; ++i) all.push_back(tensors[i].defined() ? tensors[i] : c10::IValue());
    all.insert(all.end(), settings.begin(), settings.end());
    return all;
  }
};

struct CanonLayers : torch::autograd::Function<CanonLayers> {
  static Tensor forward(AutogradContext* context, const Operator& op, const Tensor& x, const Tensor& second,
                        const OptionalTensor& third, const OptionalTensor& fourth) {
    const variable_list tensors{x, second, third.value_or(Tensor()), fourth.value_or(Tensor())};
    context->save_for_backward(tensors);
    context->saved_data = {
        {"name", op.name}, {"inputs", op.inputs}, {"settings", c10::ivalue::Tuple::create(op.settings)}};
    return call(op.name + "_forward", op.arguments(tensors))[0].toTensor();
  }

  static variable_list backward(AutogradContext* context, const variable_list& dy) {
    canon::require(!at::GradMode::is_enabled(), "canon_layers has no second derivatives");
    const Operator op{.name = context->saved_data["name"].toStringRef(),
                      .inputs = context->saved_data["inputs"].toInt(),
                      .settings = context->saved_data["settings"].toTupleRef().elements().vec()};
    const variable_list tensors = context->get_saved_variables();
    Values arguments = op.arguments(tensors);
    arguments.insert(arguments.begin(), dy[0]);
    const Values results = call(op.name + "_backward", arguments);
    variable_list gradients(1 + tensors.size());  // The Operator has none.
    for (std::int64_t i = 0; i < op.inputs; ++i) {
      if (tensors[i].defined()) gradients[1 + i] = results[i].toTensor();
    }
    return gradients;
  }
};

Tensor as_matrix(const Tensor& weight) { return weight.dim() == 3 ? weight.squeeze(1) : weight; }

Values settings_of(const Options& options, std::initializer_list<c10::IValue> more = {}) {
  Values settings{options.cu_seqlens, options.residual, options.silu};
  settings.insert(settings.end(), more);
  return settings;
}

}  // namespace

Tensor canon_forward(const Tensor& x, const Tensor& weight, const Options& options, const OptionalTensor& history) {
  const Operator op{.name = "canon", .inputs = 4, .settings = settings_of(options)};
  return CanonLayers::apply(op, x, as_matrix(weight), options.bias, history);
}

Tensor canon_update(const Tensor& x, const Tensor& state, const Tensor& weight, const Options& options) {
  canon::require(!options.cu_seqlens, "canon_update takes no cu_seqlens");
  return call("canon_update", {x, state, as_matrix(weight), options.bias, options.residual, options.silu})[0]
      .toTensor();
}

Tensor norm_canon(const Tensor& x, const Tensor& gain, double eps, const Tensor& weight, const Options& options) {
  const Operator op{.name = "norm_canon", .inputs = 4, .settings = settings_of(options, {eps})};
  return CanonLayers::apply(op, x, gain, OptionalTensor(as_matrix(weight)), options.bias);
}

Tensor canon_rotate(const Tensor& x, const Tensor& weight, const Rotation& rotation, const Options& options) {
  const Operator op{.name = "canon_rotate",
                    .inputs = 3,
                    .settings = settings_of(options, {rotation.query_heads, rotation.key_heads, rotation.head_dim,
                                                      rotation.rope_dim, rotation.theta, rotation.interleaved})};
  return CanonLayers::apply(op, x, as_matrix(weight), options.bias, OptionalTensor());
}

Tensor canon_gate(const Tensor& x, const Tensor& weight, const Options& options) {
  const Operator op{.name = "canon_gate", .inputs = 3, .settings = settings_of(options)};
  return CanonLayers::apply(op, x, as_matrix(weight), options.bias, OptionalTensor());
}

}  // namespace canon_layers
