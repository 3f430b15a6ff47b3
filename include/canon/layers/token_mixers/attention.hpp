// Softmax attention.
#pragma once

#include <canon/layers/decoding.hpp>
#include <canon/layers/head_halves.hpp>
#include <canon/layers/key_value_sites.hpp>
#include <canon/layers/policy.hpp>
#include <canon/layers/positions/rope.hpp>

namespace canon {

/// An RMS norm for q and another for k, before Canon-B.
enum class QkNorm : std::uint8_t {
  None,     ///< Neither is normed.
  Whole,    ///< Over all heads together, as in the released Llama-Canon models.
  PerHead,  ///< Over each head, with a gain that the heads share.
};

/// The spellings of QkNorm.
template <>
inline constexpr std::array stored_names<QkNorm>{"none", "whole", "per_head"};

/// The heads of Attention, and what they see.
template <class PositionOptions>
struct AttentionOptions {
  Index heads = 0;                ///< Zero means as many as cover the width.
  Index kv_heads = 0;             ///< Zero means one for each query head.
  Index head_dim = 0;             ///< Zero means width / heads, or at most 64 if `heads` is zero too.
  Index window = 0;               ///< How many tokens a query sees, itself included. Zero means all.
  bool bias = false;              ///< On the projections of q, k, v and the output.
  QkNorm qk_norm = QkNorm::None;  ///< Whether q and k are normed, and over what.
  PositionOptions position{};     ///< Those of the position policy.
  bool output_bias = true;        ///< False leaves the output out of `bias`, as Qwen2 does.
  /// The heads' results are multiplied by the sigmoid of a projection of the input. As in Qwen3.5, that lies in
  /// `q_proj`, where each head's query is followed by its gate.
  bool output_gate = false;

  bool operator==(const AttentionOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("heads", options.heads);
    f("kv_heads", options.kv_heads);
    f("head_dim", options.head_dim);
    f("window", options.window);
    f("bias", options.bias);
    f("qk_norm", options.qk_norm);
    f("position", options.position);
    f("output_bias", options.output_bias);
    f("output_gate", options.output_gate);
  }

  /// The same options, for another position policy.
  template <class Other>
  AttentionOptions<Other> with_position(const Other& other) const {
    return {.heads = heads,
            .kv_heads = kv_heads,
            .head_dim = head_dim,
            .window = window,
            .bias = bias,
            .qk_norm = qk_norm,
            .position = other,
            .output_bias = output_bias,
            .output_gate = output_gate};
  }
};

/// The keys and values that attention keeps between calls.
struct KeyValueCache {
  State keys, values;  ///< Each has the key-value heads of the tokens that a query may still see.

  /// Registers both as state. A `window` of zero keeps every token.
  KeyValueCache(const Scope& scope, const Heads& heads, Index window)
      : keys(scope.cache(heads.kv_count, heads.size, window)), values(scope.cache(heads.kv_count, heads.size, window)) {
    scope.record("heads", heads.count);
    scope.record("kv_heads", heads.kv_count);
    scope.record("window", window);
  }
};

namespace detail {

[[gnu::noinline]] inline void record_position(const Scope& scope, const op::Rotation& rope, op::DistanceRule rule) {
  scope.record("alibi", rule.alibi);
  scope.record("masked_heads", rule.masked_heads);
  scope.record("rope_heads", rope.heads);
  if (rope.heads == 0) return;
  scope.record("rope_channels", rope.channels);
  scope.record("rope_theta", rope.theta);
  scope.record("rope_pairs", stored_name(rope.pairs));
  scope.record("rope_factor", rope.scaling.factor);
  scope.record("rope_amplitude", rope.scaling.amplitude);
  scope.record("rope_original_context", rope.scaling.original_context);
  if (rope.scaling.original_context == 0) return;
  scope.record("rope_low_frequency", rope.scaling.low_frequency);
  scope.record("rope_high_frequency", rope.scaling.high_frequency);
  scope.record("rope_blend", stored_name(rope.scaling.blend));
}

}  // namespace detail

/// Causal attention over this call's tokens and those in the cache.
template <class T, class D>
[[gnu::noinline]] Tensor<T> attend(Context<T, D>& ctx, Tensor<T> q, Tensor<T> k, Tensor<T> v, Index head_dim,
                                   op::DistanceRule rule, KeyValueCache cache) {
  const op::AttentionInputs<T> in{q.view, k.view, v.view, head_dim, rule, ctx.sequences};
  const Tensor<T> y = ctx.tensor(q.rows(), q.cols());
  const auto log_sum_exp = ctx.template saved<Accum<T>>(q.rows(), in.heads());
  ctx.run(op::AttentionForward<T>{in, y.view, log_sum_exp, ctx.state(cache.keys), ctx.state(cache.values),
                                  ctx.positions()});
  ctx.record([=](Tape<T, D>& tape) {
    tape.run(op::AttentionBackward<T>{in, y.view, log_sum_exp, tape.gradient(y), tape.overwrite(q), tape.overwrite(k),
                                      tape.overwrite(v)});
  });
  return y;
}

/// Causal softmax attention with the position policy P. Query heads may share keys and values in groups.
template <class P = Rope>
  requires(detail::expect_position<Position<P>>())
class Attention {
 public:
  using Slot = TokenMixerSlot;                            ///< It mixes along the sequence.
  using Options = AttentionOptions<typename P::Options>;  ///< The heads, with the options of P as `position`.
  static constexpr PolicyName name{.stored = "attention", .type = "canon::Attention"};  ///< In configs and in C++.

  /// Registers the four projections, any norms of q and k, and the cache.
  [[gnu::noinline]] Attention(const Scope& scope, const Options& options)
      : options_(options),
        heads_(detail::resolve_heads(scope, scope.width, Heads{options.heads, options.kv_heads, options.head_dim})),
        position_(scope, heads_, options.position), cache_(scope, heads_, options.window),
        query_and_gate_(options.output_gate ? Linear(scope, "q_proj", 2 * q_width(), scope.width, options.bias)
                                            : Linear()),
        in_(scope, input_slices(), scope.width, options.bias),
        out_(scope, "o_proj", scope.width, q_width(), options.bias && options.output_bias,
             scope.output_init(q_width())) {
    scope.expect(options.window >= 0 && options.window < Index{1} << 48, "window is ", options.window,
                 ", but must be a number of tokens, or 0 for all");
    if (options.qk_norm != QkNorm::None) {
      const auto norm = [&](const char* tensor, Index heads) {
        const Index groups = options.qk_norm == QkNorm::PerHead ? heads : 1;
        return RmsNorm(scope, tensor, heads * heads_.size / groups, groups);
      };
      q_norm_ = norm("q_norm", heads_.count);
      k_norm_ = norm("k_norm", heads_.kv_count);
    }
    detail::record_position(scope, position_.rotation(), position_.rule());
    scope.count({.flops_per_key = static_cast<double>(4 * q_width()), .window = options.window});
  }

  /// Canon-B covers q, k and v, after their norms and before the rotation.
  Index site_width() const { return q_width() + 2 * key_value_width(); }
  /// The channels of Canon-K, and of Canon-V. Both come before the norms.
  Index key_value_width() const { return heads_.kv_count * heads_.size; }

  /// The options with every default filled in.
  auto describe() const {
    auto resolved = options_.with_position(describe_position());
    resolved.heads = heads_.count;
    resolved.kv_heads = heads_.kv_count;
    resolved.head_dim = heads_.size;
    resolved.output_bias = options_.output_bias || !options_.bias;
    return resolved;
  }

  /// Maps [tokens, width] to the same shape. `site` is Canon-B.
  auto operator()(auto& ctx, auto x, const auto& site) const -> decltype(x) {
    return open_branch(ctx, x, site).finish(ctx);
  }
  // All of that but the last product.
  template <class T>
  detail::OpenBranch<T> open_branch(auto& ctx, Tensor<T> x, const auto& site) const {
    const op::Rotation rotation = position_.rotation();
    const op::QkRotation both{rotation, heads_.count, rotation.heads * heads_.kv_count / heads_.count};
    const Projections<T> in = project(ctx, x, site);
    const auto [q, k, v] = split(detail::site_then_rotate(ctx, site, in.qkv, both));
    op::DistanceRule rule = position_.rule();
    rule.window = options_.window;
    const Tensor<T> heads = attend(ctx, q, k, v, heads_.size, rule, cache_);
    return {.hidden = in.gate ? glu(ctx, in.gate, heads, Activation::Sigmoid) : heads, .output = &out_};
  }

 private:
  template <class T>
  struct Projections {
    Tensor<T> qkv;     ///< Side by side, after any norms.
    Tensor<T> gate{};  ///< Absent if there is none.
  };

  auto describe_position() const {
    if constexpr (detail::Added<P>) {
      return options_.position;
    } else {
      return position_.describe();
    }
  }

  Index q_width() const { return heads_.count * heads_.size; }

  auto split(auto qkv) const { return qkv.split(q_width(), key_value_width(), key_value_width()); }

  std::vector<Slice> input_slices() const {
    std::vector<Slice> slices{{"k_proj", key_value_width()}, {"v_proj", key_value_width()}};
    if (!options_.output_gate) slices.insert(slices.begin(), {"q_proj", q_width()});
    return slices;
  }

  template <class T, class Site>
  Projections<T> project(auto& ctx, Tensor<T> x, const Site& site) const {
    const Tensor<T> projected = in_(ctx, x);
    bool is_ready = !q_norm_;
    if constexpr (detail::CarriesKeyValueSites<Site>) is_ready = is_ready && !site.has_key_or_value();
    if (!query_and_gate_) return {.qkv = is_ready ? projected : joined(ctx, split(projected), site)};
    const auto [q, gate] = detail::halves_of_heads(ctx, query_and_gate_(ctx, x), heads_.size);
    const auto [k, v] = projected.split(key_value_width(), key_value_width());
    return {.qkv = joined(ctx, std::array{q, k, v}, site), .gate = gate};
  }

  /// q, k and v in one new tensor, each through its own site and its norm if it has them.
  template <class T, class Site>
  Tensor<T> joined(auto& ctx, const std::array<Tensor<T>, 3>& parts, [[maybe_unused]] const Site& site) const {
    auto [q, k, v] = parts;
    if constexpr (detail::CarriesKeyValueSites<Site>) {
      k = site.key(ctx, k);
      v = site.value(ctx, v);
    }
    const Tensor<T> qkv = ctx.tensor(q.rows(), site_width());
    const auto [new_q, new_k, new_v] = split(qkv);
    q_norm_ ? q_norm_(ctx, q, new_q) : copy(ctx, q, new_q);
    k_norm_ ? k_norm_(ctx, k, new_k) : copy(ctx, k, new_k);
    copy(ctx, v, new_v);
    return qkv;
  }

  Options options_;
  Heads heads_;
  P position_;
  KeyValueCache cache_;
  Linear query_and_gate_, in_, out_;  // With a gate, `in_` gives only k and v.
  RmsNorm q_norm_, k_norm_;
};

namespace detail {
template <class P>
inline constexpr bool opens_branch<Attention<P>> = true;
}  // namespace detail

}  // namespace canon
