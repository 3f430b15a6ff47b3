// What the linear token mixers are made of: the short convolution, the scan and the gated output.
#pragma once

#include <canon/layers/decoding.hpp>
#include <canon/layers/heads.hpp>
#include <cmath>
#include <vector>

namespace canon {

/// A mixer's own convolution, which the paper calls b: silu(conv(x)), with no residual.
class ShortConv {
 public:
  ShortConv() = default;
  /// Each part is stored as `name.weight` and, with `bias`, as `name.bias`.
  [[gnu::noinline]] ShortConv(const Scope& scope, const std::vector<Slice>& parts, Index taps, Init init,
                              bool bias = false) {
    ParamEntry weights{.role = Role::Taps, .depth = scope.check_size("conv_taps", taps, max_repeats)};
    ParamEntry biases{.role = Role::Vector};
    Index width = 0;
    for (const Slice& part : parts) {
      weights.slices.push_back({part.name + ".weight", part.size, init});
      biases.slices.push_back({part.name + ".bias", part.size, init});
      width += part.size;
    }
    conv_.taps = scope.param(std::move(weights));
    if (bias) conv_.options.bias = scope.param(std::move(biases));
    conv_.options.silu = true;
    conv_.history = scope.state(taps - 1, width);
    scope.count({.flops = static_cast<double>(2 * taps * width)});
  }

  /// False if it was built with no arguments, and so has no convolution.
  explicit operator bool() const { return static_cast<bool>(conv_.taps); }
  // What a fusion can run in this layer's place, or null if there is no convolution.
  const detail::Conv* fusable() const { return conv_.taps ? &conv_ : nullptr; }

  /// If there is no convolution, the SiLU alone.
  auto operator()(auto& ctx, auto x) const {
    return conv_.taps ? conv(ctx, x, conv_.taps, conv_.history, conv_.options) : activate(ctx, x, Activation::Silu);
  }

 private:
  detail::Conv conv_;
};

namespace detail {

/// The form and state of a scan, and the operation that they make.
struct Recurrence {
  op::ScanForm form;
  State state;

  template <class T, class D>
  op::ScanForward<T> forward(const Context<T, D>& ctx, const op::ScanTensors<const T>& in, View<T> y) const {
    const Index checkpoints = op::first_checkpoint(ctx.sequences.count(), y.rows);
    return {.in = in,
            .form = form,
            .y = y,
            .sequences = ctx.sequences,
            .state = ctx.recurrent_state(state),
            .checkpoints = ctx.template saved<Accum<T>>(checkpoints * form.state_rows(), form.value_dim)};
  }
};

}  // namespace detail

/// The recurrence of ops/scan.hpp, with its state.
class Scan {
 public:
  /// Registers the recurrent state that each sequence keeps between calls.
  Scan(const Scope& scope, const op::ScanForm& form)
      : recurrence_{.form = form, .state = scope.recurrent_state(form.state_rows(), form.value_dim)} {
    scope.record("heads", form.heads);
    scope.record("key_dim", form.key_dim);
    scope.count({.flops = (form.delta_rule ? 6 : 4) * static_cast<double>(form.state_rows() * form.value_dim)});
  }

  /// `g` is the log-decay. `beta` may be absent.
  template <class T, class D>
  [[gnu::noinline]] Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> q, Tensor<T> k, Tensor<T> v, Tensor<T> g,
                                         Tensor<T> beta = {}) const {
    const Tensor<T> y = ctx.tensor(q.rows(), recurrence_.form.heads * recurrence_.form.value_dim);
    const op::ScanTensors<const T> in{.q = q.view, .k = k.view, .v = v.view, .g = g.view, .beta = beta.view};
    const op::ScanForward<T> op = recurrence_.forward(ctx, in, y.view);
    ctx.run(op);
    ctx.record([=](Tape<T, D>& tape) {
      tape.run(op::ScanBackward<T>{
          op.in,
          op.form,
          tape.gradient(y),
          op.sequences,
          op.checkpoints,
          {tape.overwrite(q), tape.overwrite(k), tape.overwrite(v), tape.overwrite(g), tape.overwrite(beta)}});
    });
    return y;
  }

  // What a fusion can run in this layer's place.
  const detail::Recurrence& fusable() const { return recurrence_; }

 private:
  detail::Recurrence recurrence_;
};

namespace detail {

/// The initial values and proportions of GLA5 and GDN2.
inline constexpr Recipe linear_attention_recipe{Recipe::Matrices::Normal, 0.02, 2};
inline constexpr Recipe mamba_recipe{Recipe::Matrices::FanIn, 0.1, 2};

/// floor(width × ratio), for an option that is such a ratio.
inline Index expanded(const Scope& scope, const char* option, Index width, double ratio) {
  const double size = std::floor(static_cast<double>(width) * ratio);
  scope.expect(size >= 1 && size <= max_dimension, option, " is ", ratio, ", which gives ", size, " channels");
  return static_cast<Index>(size);
}

/// Two maps through `rank` channels, the second with a bias. Their product starts with the recipe's deviation.
class LowRank {
 public:
  LowRank() = default;
  LowRank(const Scope& scope, Index outputs, Index rank) {
    const Init init = Init::normal(std::sqrt(scope.recipe.deviation / std::sqrt(static_cast<double>(rank))));
    down_ = Linear(scope, "0", rank, scope.width, false, init);
    up_ = Linear(scope, "1", outputs, rank, true, init);
  }

  explicit operator bool() const { return static_cast<bool>(down_); }
  const Linear& first_map() const { return down_; }
  template <class T>
  Tensor<T> operator()(auto& ctx, const SharedInput<T>& x) const {
    return up_(ctx, x.through(ctx, down_));
  }

 private:
  Linear down_, up_;
};

/// The input end of GLA and Gated DeltaNet: q, k and v side by side, after their convolution and SiLU.
class QkvInput {
 public:
  QkvInput(const Scope& scope, Index q, Index k, Index v, bool has_conv, Index conv_taps)
      : widths_{q, k, v}, in_(scope, {{"q_proj", q}, {"k_proj", k}, {"v_proj", v}}, scope.width) {
    if (!has_conv) return;
    conv_ = ShortConv(scope, {{"q_conv1d", q}, {"k_conv1d", k}, {"v_conv1d", v}}, conv_taps,
                      Init::normal(scope.recipe.deviation));
  }

  Index width() const { return widths_[0] + widths_[1] + widths_[2]; }
  const Linear& first_map() const { return in_; }
  template <class T>
  std::array<Tensor<T>, 3> operator()(auto& ctx, const SharedInput<T>& x, const auto& site) const {
    return detail::conv_then_site(ctx, conv_, site, x.through(ctx, in_)).split(widths_[0], widths_[1], widths_[2]);
  }

 private:
  std::array<Index, 3> widths_;
  Linear in_;
  ShortConv conv_;
};

/// Their output end: a norm for each head, then the gate, then the projection.
class GatedOutput {
 public:
  GatedOutput(const Scope& scope, Index heads, Index size, bool gated, Index rank)
      : norm_(scope, "o_norm", size, heads),
        out_(scope, "o_proj", scope.width, heads * size, false, scope.output_init(heads * size)) {
    if (!gated) return;
    if (rank == 0) {
      gate_ = Linear(scope, "g_proj", heads * size, scope.width);
    } else {
      low_rank_gate_ = LowRank(scope / "g_proj", heads * size, scope.check_size("gate_rank", rank));
    }
  }

  /// What the gate applies to the mixer's input. It has no parameters if there is no gate.
  const Linear& first_map() const { return gate_ ? gate_ : low_rank_gate_.first_map(); }

  /// `x` is the mixer's input.
  template <class T>
  OpenBranch<T> operator()(auto& ctx, const SharedInput<T>& x, Tensor<T> heads) const {
    const auto gate = [&] { return gate_ ? x.through(ctx, gate_) : low_rank_gate_(ctx, x); };
    return {.hidden = first_map() ? detail::norm_then_gate(ctx, norm_, heads, gate) : norm_(ctx, heads),
            .output = &out_};
  }

 private:
  RmsNorm norm_;
  Linear out_, gate_;
  LowRank low_rank_gate_;
};

}  // namespace detail

}  // namespace canon
