// Gated DeltaNet: the state decays, and each token corrects what its key would read.
#pragma once

#include <canon/layers/policy.hpp>
#include <canon/layers/token_mixers/linear_parts.hpp>

namespace canon {

/// The defaults are the GDN2 recipe.
struct GatedDeltaNetOptions {
  Index heads = 0;          ///< Zero means as many as cover the width.
  Index head_dim = 0;       ///< Of keys. Zero means width / heads, or else at most 64, or 128 from a width of 2048.
  Index expand_v = 2;       ///< The size of a value over that of a key.
  bool conv = true;         ///< The short convolution b. The SiLU after it stays either way.
  Index conv_taps = 4;      ///< How many tokens that convolution weighs, the current one included.
  bool output_gate = true;  ///< The normed heads are multiplied by the SiLU of a projection of the input.
  Index gate_rank = 16;     ///< Zero means a full matrix.

  bool operator==(const GatedDeltaNetOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("heads", options.heads);
    f("head_dim", options.head_dim);
    f("expand_v", options.expand_v);
    f("conv", options.conv);
    f("conv_taps", options.conv_taps);
    f("output_gate", options.output_gate);
    f("gate_rank", options.gate_rank);
  }
};

/// Linear attention with the delta rule: each head's state decays, and each token corrects what its key would read.
class GatedDeltaNet {
 public:
  using Slot = TokenMixerSlot;           ///< It mixes along the sequence.
  using Options = GatedDeltaNetOptions;  ///< The heads, the convolution and the gate.
  static constexpr PolicyName name{.stored = "gated_delta_net",
                                   .type = "canon::GatedDeltaNet"};  ///< In configs and in C++.
  /// Matrices start normal, with a deviation of 0.02, and a gated MLP defaults to twice the width.
  static constexpr Recipe recipe = detail::linear_attention_recipe;

  /// Registers the weights, and a state of head_dim × (expand_v · head_dim) for each head.
  [[gnu::noinline]] GatedDeltaNet(const Scope& scope, const Options& options)
      : options_(options),
        heads_(detail::resolve_heads(scope, scope.width, {.count = options.heads, .size = options.head_dim},
                                     detail::has_released_size(scope.width) ? 128 : 64)),
        value_dim_(heads_.size * scope.check_size("expand_v", options.expand_v, max_repeats)),
        in_(scope, heads_.count * heads_.size, heads_.count * heads_.size, heads_.count * value_dim_, options.conv,
            options.conv_taps),
        gates_(scope, {{"a_proj", heads_.count}, {"b_proj", heads_.count}}, scope.width),
        a_log_(scope.vector("A_log", heads_.count, Init::log_of_uniform(0, 16))),
        step_bias_(scope.vector("dt_bias", heads_.count, Init::step_size())),
        scan_(scope, {.heads = heads_.count,
                      .key_dim = heads_.size,
                      .value_dim = value_dim_,
                      .delta_rule = true,
                      .scale = 1 / std::sqrt(static_cast<double>(heads_.size))}),
        out_(scope, heads_.count, value_dim_, options.output_gate, options.gate_rank) {
    options_.heads = heads_.count;
    options_.head_dim = heads_.size;
  }

  /// Canon-B covers q, k and v, after the short convolution and the SiLU.
  Index site_width() const { return in_.width(); }
  /// The options with `heads` and `head_dim` filled in.
  const Options& describe() const { return options_; }

  /// Maps [tokens, width] to the same shape. `site` is Canon-B, after which q and k are scaled to unit length.
  auto operator()(auto& ctx, auto x, const auto& site) const -> decltype(x) {
    const auto [q, k, v] = in_(ctx, x, site);
    const auto [a, b] = gates_(ctx, x).split(heads_.count, heads_.count);
    const auto g = scale_heads(ctx, softplus(ctx, a, step_bias_), a_log_, op::Factor::MinusExp);
    const auto beta = activate(ctx, b, Activation::Sigmoid);
    const auto unit_q = unit_length(ctx, q);
    return out_(ctx, x, scan_(ctx, unit_q, unit_length(ctx, k), v, g, beta));
  }

 private:
  /// x / √(Σx² + 1e-6) for each head, as an RMS norm.
  template <class T>
  Tensor<T> unit_length(auto& ctx, Tensor<T> x) const {
    const auto size = static_cast<double>(heads_.size);
    return rms_norm(ctx, x, {}, {.eps = 1e-6 / size, .groups = heads_.count, .scale = 1 / std::sqrt(size)});
  }

  Options options_;
  Heads heads_;
  Index value_dim_;
  detail::QkvInput in_;
  Linear gates_;
  Param a_log_, step_bias_;
  Scan scan_;
  detail::GatedOutput out_;
};

}  // namespace canon
