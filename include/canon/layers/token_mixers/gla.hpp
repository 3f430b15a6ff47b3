// Gated linear attention: each key channel of the state decays at a rate of its own.
#pragma once

#include <canon/layers/policy.hpp>
#include <canon/layers/token_mixers/linear_parts.hpp>

namespace canon {

/// The defaults are the GLA5 recipe.
struct GlaOptions {
  Index heads = 0;          ///< Zero means keys of at most 64 channels, or of 128 from a width of 2048.
  Index kv_heads = 0;       ///< Zero means one for each query head.
  double expand_k = 1;      ///< The channels of q, over the width.
  double expand_v = 2;      ///< The channels of the output heads, over the width.
  bool conv = true;         ///< The short convolution b. The SiLU after it stays either way.
  Index conv_taps = 4;      ///< How many tokens that convolution weighs, the current one included.
  bool output_gate = true;  ///< The normed heads are multiplied by the SiLU of a projection of the input.
  Index gate_rank = 16;     ///< Zero means a full matrix.
  double min_log_decay = -detail::unlimited;  ///< A floor on the log of each token's decay. It cannot be positive.

  bool operator==(const GlaOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("heads", options.heads);
    f("kv_heads", options.kv_heads);
    f("expand_k", options.expand_k);
    f("expand_v", options.expand_v);
    f("conv", options.conv);
    f("conv_taps", options.conv_taps);
    f("output_gate", options.output_gate);
    f("gate_rank", options.gate_rank);
    f("min_log_decay", options.min_log_decay);
  }
};

/// Gated linear attention: each key channel of the state decays at a rate that depends on the token.
class Gla {
 public:
  using Slot = TokenMixerSlot;  ///< It mixes along the sequence.
  using Options = GlaOptions;   ///< The heads, the convolution and the gate.
  static constexpr PolicyName name{.stored = "gla", .type = "canon::Gla"};  ///< In configs and in C++.
  /// Matrices start normal, with a deviation of 0.02, and a gated MLP defaults to twice the width.
  static constexpr Recipe recipe = detail::linear_attention_recipe;
  /// The proportions of the GLA paper.
  static constexpr Options original{.heads = 4, .expand_k = 0.5, .expand_v = 1, .conv = false, .gate_rank = 0};

  /// Registers the weights, and a state of key size × value size for each head.
  [[gnu::noinline]] Gla(const Scope& scope, const Options& options)
      : options_(options), heads_(detail::resolve_heads(
                               scope, detail::expanded(scope, "expand_k", scope.width, options.expand_k),
                               {options.heads, options.kv_heads}, detail::has_released_size(scope.width) ? 128 : 64)),
        value_dim_(detail::resolve_heads(scope, detail::expanded(scope, "expand_v", scope.width, options.expand_v),
                                         {heads_.count})
                       .size),
        in_(scope, heads_.count * heads_.size, heads_.kv_count * heads_.size, heads_.kv_count * value_dim_,
            options.conv, options.conv_taps),
        decay_(scope / "gk_proj", heads_.kv_count * heads_.size, decay_rank),
        scan_(scope, {.heads = heads_.count,
                      .key_dim = heads_.size,
                      .value_dim = value_dim_,
                      .decay_per_channel = true,
                      .scale = 1 / std::sqrt(static_cast<double>(heads_.size))}),
        out_(scope, heads_.count, value_dim_, options.output_gate, options.gate_rank) {
    scope.expect(options.min_log_decay <= 0, "min_log_decay is ", options.min_log_decay, ", but cannot be positive");
    scope.record("min_log_decay", options.min_log_decay);
    options_.heads = heads_.count;
    options_.kv_heads = heads_.kv_count;
  }

  /// Canon-B covers q, k and v, after the short convolution and the SiLU.
  Index site_width() const { return in_.width(); }
  /// The options with `heads` and `kv_heads` filled in.
  const Options& describe() const { return options_; }

  /// Maps [tokens, width] to the same shape. `site` is Canon-B, which the decay and the gate bypass.
  auto operator()(auto& ctx, auto x, const auto& site) const -> decltype(x) {
    return open_branch(ctx, x, site).finish(ctx);
  }
  // All of that but the last product.
  template <class T>
  detail::OpenBranch<T> open_branch(auto& ctx, Tensor<T> x, const auto& site) const {
    const detail::SharedInput<T> input(ctx, x, in_.first_map(), decay_.first_map(), out_.first_map());
    const auto [q, k, v] = in_(ctx, input, site);
    // ln σ(z) / 16, as a softplus.
    const auto g =
        softplus(ctx, decay_(ctx, input), {},
                 {.inner = -1, .outer = -1 / decay_divisor, .high = -decay_divisor * options_.min_log_decay});
    return out_(ctx, input, scan_(ctx, q, k, v, g));
  }

 private:
  static constexpr Index decay_rank = 16;
  static constexpr double decay_divisor = 16;

  Options options_;
  Heads heads_;
  Index value_dim_;
  detail::QkvInput in_;
  detail::LowRank decay_;
  Scan scan_;
  detail::GatedOutput out_;
};

namespace detail {
template <>
inline constexpr bool opens_branch<Gla> = true;
}  // namespace detail

}  // namespace canon
