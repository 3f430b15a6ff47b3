// Several residual streams, which each sublayer reads, writes and mixes with weights that depend on the token.
#pragma once

#include <canon/layers/mix_streams.hpp>
#include <canon/layers/residuals/residual.hpp>

namespace canon {

/// The options of Mhc and HyperConnections.
struct StreamOptions {
  Index streams = 4;  ///< From 2 to op::StreamForm::max_streams.
};

namespace detail {

/// X' = mixing · X + writing · branch(reading · X). It starts close to the ordinary residual.
class AnyHyperConnections {
 public:
  using Slot = ResidualSlot;      ///< It joins a sublayer's output to the streams.
  using Options = StreamOptions;  ///< The number of streams.

  [[gnu::noinline]] AnyHyperConnections(const Scope& scope, const op::StreamForm& form)
      : form_(form), width_(scope.width), layer_(scope.layer) {
    const Index n = form.streams;
    scope.expect(n >= 2 && n <= op::StreamForm::max_streams, "streams is ", n, ", but must be from 2 to ",
                 op::StreamForm::max_streams);
    const Scope inside = scope / "residual";
    const double share = 1 / static_cast<double>(n);
    const bool logits = form.constrained;
    projection_ = Linear::readout(inside, "maps", form.size(), n * width_, Init::normal(0.02));
    scales_ = inside.vector("scales", 3, Init::constant(0.01));
    bias_ =
        inside.param({.role = Role::Vector,
                      .slices = {{"read_bias", n, Init::constant(logits ? std::log(share / (1 - share)) : share)},
                                 {"write_bias", n, Init::constant(logits ? 0 : 1)},
                                 {"mix_bias", n * n, Init::diagonal(n, logits ? 0 : 1, logits ? std::log(1e-6) : 0)}}});
    record_scheme(scope, describe().kind);
    inside.count({.flops = static_cast<double>(2 * form.size() * width_)});
  }

  /// How many lie side by side between the blocks, each of the model's width.
  Index streams() const { return form_.streams; }
  /// The scheme and its number of streams, as plain data.
  ResidualSpec describe() const {
    return {form_.constrained ? ResidualSpec::Kind::Mhc : ResidualSpec::Kind::Hyper, false, streams()};
  }

  /// Copies x into every stream, before the first block.
  auto expand(auto& ctx, auto x) const -> decltype(x) { return repeated(ctx, x, streams()); }
  /// The mean of the streams, after the last block.
  auto collapse(auto& ctx, auto x) const -> decltype(x) { return mean_of(ctx, x, streams()); }

  /// Runs `branch` on a weighted sum of the streams, and adds a share of its output to each of the mixed streams.
  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x, const auto& branch) const {
    const StreamWeights<T> all = maps(ctx, x);
    const StreamWeights<T> reading{form_.reading(all.values), form_.reading(all.gradient)};
    const StreamWeights<T> writing{form_.writing(all.values), form_.writing(all.gradient)};
    const StreamWeights<T> mixing{form_.mixing(all.values), form_.mixing(all.gradient)};
    if (ctx.observer != nullptr) ctx.observer->stream_mixing(layer_, mixing.values);
    const Tensor<T> output = branch(mix_streams(ctx, Mixture<T>{x, width_, 1, 1, reading}));
    return mix_streams(ctx, Mixture<T>{x, width_, streams(), 1, mixing, output, writing});
  }

 private:
  template <class T, class D>
  [[gnu::noinline]] StreamWeights<T> maps(Context<T, D>& ctx, Tensor<T> x) const {
    const Tensor<T> projected = projection_(ctx, x);
    const op::StreamMapInputs<T> in{x.view, projected.view, ctx.weights[scales_], ctx.weights[bias_], form_};
    const StreamWeights<T> all{ctx.arena.template matrix<Accum<T>>(x.rows(), form_.size()),
                               ctx.template saved<Accum<T>>(x.rows(), form_.size())};
    ctx.run(op::StreamMapsForward<T>{in, all.values});
    ctx.record([=, scales = scales_, bias = bias_](Tape<T, D>& tape) {
      tape.run(op::StreamMapsBackward<T>{in, all.gradient, tape.gradient(x), tape.overwrite(projected),
                                         tape.gradient(scales), tape.gradient(bias)});
    });
    return all;
  }

  op::StreamForm form_;
  Index width_, layer_;
  Linear projection_;
  Param scales_, bias_;
};

}  // namespace detail

/// Manifold-constrained hyper-connections (Xie et al., arXiv 2512.24880): the mixing matrix is doubly stochastic.
struct Mhc : detail::AnyHyperConnections {
  /// Starts close to the ordinary residual, with the streams hardly mixed.
  Mhc(const Scope& scope, const Options& options) : AnyHyperConnections(scope, {options.streams, true}) {}
};

/// The same maps with no constraints, as a control.
struct HyperConnections : detail::AnyHyperConnections {
  /// Starts close to the ordinary residual, as Mhc does.
  HyperConnections(const Scope& scope, const Options& options) : AnyHyperConnections(scope, {options.streams, false}) {}
};

}  // namespace canon
