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
  /// Heads of values, each with its own state, decay and β. Neighbours share q and k, so it must be a multiple of
  /// `heads`. Zero means as many as those.
  Index value_heads = 0;
  Index value_dim = 0;      ///< Zero means expand_v · head_dim.
  bool plain_norm = false;  ///< The norm of the heads is not zero-centred, even if the model's other norms are.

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
    f("value_heads", options.value_heads);
    f("value_dim", options.value_dim);
    f("plain_norm", options.plain_norm);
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

  /// Registers the weights, and a state of head_dim × value_dim for each head of values.
  [[gnu::noinline]] GatedDeltaNet(const Scope& scope, const Options& options)
      : options_(options),
        heads_(detail::resolve_heads(scope, scope.width, {.count = options.heads, .size = options.head_dim},
                                     detail::has_released_size(scope.width) ? 128 : 64)),
        values_(resolve_values(scope)), in_(scope, heads_.count * heads_.size, heads_.count * heads_.size,
                                            values_.count * values_.size, options.conv, options.conv_taps),
        gates_(scope, {{"a_proj", values_.count}, {"b_proj", values_.count}}, scope.width),
        a_log_(scope.vector("A_log", values_.count, Init::log_of_uniform(0, 16))),
        step_bias_(scope.vector("dt_bias", values_.count, Init::step_size())),
        scan_(scope, {.heads = values_.count,
                      .key_dim = heads_.size,
                      .value_dim = values_.size,
                      .delta_rule = true,
                      .scale = 1 / std::sqrt(static_cast<double>(heads_.size))}),
        out_(output_scope(scope), values_.count, values_.size, options.output_gate, options.gate_rank) {
    // Equal layers get equal descriptions.
    const bool is_multiple = values_.size % heads_.size == 0 && values_.size / heads_.size <= max_repeats;
    options_.heads = heads_.count;
    options_.head_dim = heads_.size;
    options_.value_heads = values_.count == heads_.count ? 0 : values_.count;
    options_.expand_v = is_multiple ? values_.size / heads_.size : 1;
    options_.value_dim = is_multiple ? 0 : values_.size;
    options_.plain_norm = options.plain_norm && scope.zero_centered_norms;
    scope.record("plain_norm", options_.plain_norm);
  }

  /// Canon-B covers q, k and v, after the short convolution and the SiLU.
  Index site_width() const { return in_.width(); }
  /// The options with `heads` and `head_dim` filled in. `value_heads` and `value_dim` are zero if the others imply
  /// them.
  const Options& describe() const { return options_; }

  /// Maps [tokens, width] to the same shape. `site` is Canon-B, after which q and k are scaled to unit length.
  auto operator()(auto& ctx, auto x, const auto& site) const -> decltype(x) {
    return open_branch(ctx, x, site).finish(ctx);
  }
  // All of that but the last product.
  template <class T>
  detail::OpenBranch<T> open_branch(auto& ctx, Tensor<T> x, const auto& site) const {
    const detail::SharedInput<T> input(ctx, x, in_.first_map(), gates_, out_.first_map());
    const auto [q, k, v] = in_(ctx, input, site);
    const auto [a, b] = input.through(ctx, gates_).split(values_.count, values_.count);
    return out_(ctx, input, scan(ctx, ScanInputs<T>{.q = q, .k = k, .v = v, .a = a, .b = b}));
  }

 private:
  /// `a` gives each head's decay, and `b` its β.
  template <class T>
  struct ScanInputs {
    Tensor<T> q, k, v, a, b;
  };

  static constexpr op::Factor decay_rate = op::Factor::MinusExp;
  static constexpr Activation strength = Activation::Sigmoid;

  Heads resolve_values(const Scope& scope) const {
    const Index count = scope.check_size("value_heads", detail::or_default(options_.value_heads, heads_.count));
    scope.expect(count % heads_.count == 0, heads_.count, " heads do not divide ", count, " value_heads");
    const Index size = options_.value_dim != 0
                           ? scope.check_size("value_dim", options_.value_dim)
                           : heads_.size * scope.check_size("expand_v", options_.expand_v, max_repeats);
    return {.count = count, .size = size};
  }

  Scope output_scope(Scope scope) const {
    if (options_.plain_norm) scope.zero_centered_norms = false;
    return scope;
  }

  /// x / √(Σx² + 1e-6) for each head, as an RMS norm.
  op::Norm unit_length() const {
    const auto size = static_cast<double>(heads_.size);
    return {.eps = 1e-6 / size, .groups = heads_.count, .scale = 1 / std::sqrt(size)};
  }

  template <class T, class D>
  Tensor<T> scan(Context<T, D>& ctx, const ScanInputs<T>& in) const {
    if constexpr (detail::has_decoding_fusions<D>) {
      if (detail::may_fuse<detail::op::SoftplusForward, detail::op::ScaleHeadsForward, op::ActivationForward,
                           op::NormForward, op::ScanForward>(ctx))
        return fused_scan(ctx, in);
    }
    const auto g = scale_heads(ctx, softplus(ctx, in.a, step_bias_), a_log_, decay_rate);
    const auto beta = activate(ctx, in.b, strength);
    const auto q = rms_norm(ctx, in.q, {}, unit_length());
    return scan_(ctx, q, rms_norm(ctx, in.k, {}, unit_length()), in.v, g, beta);
  }

  /// The same steps as one operation.
  template <class T, class D>
  [[gnu::noinline]] Tensor<T> fused_scan(Context<T, D>& ctx, const ScanInputs<T>& in) const {
    const Tensor<T> y = ctx.tensor(in.v.rows(), in.v.cols());
    const Index mark = ctx.arena.used();
    const auto like = [&](const Tensor<T>& x) { return ctx.arena.template matrix<T>(x.rows(), x.cols()); };
    const View<T> step = like(in.a);
    const op::ScanTensors<T> made{.q = like(in.q), .k = like(in.k), .g = like(in.a), .beta = like(in.b)};
    ctx.run(detail::op::DeltaScanForward<T>{
        .step = {.x = in.a.view, .bias = ctx.weights[step_bias_], .y = step},
        .decay = {.x = step, .parameter = ctx.weights[a_log_], .y = made.g, .factor = decay_rate},
        .strength = {.x = in.b.view, .y = made.beta, .function = strength},
        .query = {.x = in.q.view, .y = made.q, .norm = unit_length()},
        .key = {.x = in.k.view, .y = made.k, .norm = unit_length()},
        .scan = scan_.fusable().forward(
            ctx, op::ScanTensors<const T>{.q = made.q, .k = made.k, .v = in.v.view, .g = made.g, .beta = made.beta},
            y.view)});
    ctx.arena.rewind(mark);
    return y;
  }

  Options options_;
  Heads heads_, values_;
  detail::QkvInput in_;
  Linear gates_;
  Param a_log_, step_bias_;
  Scan scan_;
  detail::GatedOutput out_;
};

namespace detail {
template <>
inline constexpr bool opens_branch<GatedDeltaNet> = true;
}  // namespace detail

}  // namespace canon
