// Neighbouring steps of a layer as one of the fusions of ops/decoding.hpp, where the device has those. Otherwise, and
// in training, each step is its own operation.
#pragma once

#include <array>
#include <canon/layers/fusions.hpp>
#include <canon/ops/overrides.hpp>

namespace canon::detail {

/// Whether this call may fuse these operations. It may not if the user has a kernel for one of them.
template <template <class> class... Parts, class T, class D>
bool may_fuse(const Context<T, D>& ctx) {
  return !ctx.training() && !(replaces<Parts<T>>(ctx.weights.device()) || ...);
}

/// A mixer's result with its last product still to do, so that the residual sum can be part of that.
template <class T>
struct OpenBranch {
  Tensor<T> hidden;
  const Linear* output = nullptr;  ///< Null if `hidden` is the result.

  Tensor<T> finish(auto& ctx) const { return output != nullptr ? (*output)(ctx, hidden) : hidden; }

  /// Adds the result to `stream`, in place.
  template <class D>
  [[gnu::noinline]] void add_to(Context<T, D>& ctx, const Tensor<T>& stream) const {
    if (output == nullptr) return ctx.run(op::Add<T>{.a = stream.view, .b = hidden.view, .y = stream.view});
    run_around_scratch(ctx, stream.rows(), stream.cols(), [&](View<T> branch) {
      return op::LinearAddForward<T>{.linear = output->fusable()->forward(ctx, hidden.view, branch),
                                     .total = stream.view};
    });
  }
};

/// True for a mixer whose operator() is `open_branch(...).finish(ctx)`. It is false for a type that derives from one,
/// whose own operator() must run.
template <class M>
inline constexpr bool opens_branch = false;

template <class M, class T>
OpenBranch<T> open_branch_of(const M& mixer, auto& ctx, Tensor<T> x, const auto& site) {
  if constexpr (opens_branch<M>) {
    return mixer.open_branch(ctx, x, site);
  } else {
    return {.hidden = mixer(ctx, x, site)};
  }
}

/// A tensor that several linear maps read. Fused, their products all run at once, and otherwise each when asked for.
template <class T>
class SharedInput {
 public:
  /// The first map has parameters, and the others need not.
  template <class D>
  SharedInput(Context<T, D>& ctx, Tensor<T> x, const Linear& first, const Linear& second, const Linear& third)
      : x_(x), maps_{&first, &second, &third} {
    if constexpr (has_decoding_fusions<D>) {
      if (may_fuse<op::LinearForward>(ctx)) run_together(ctx);
    }
  }

  /// map(ctx, x)
  Tensor<T> through(auto& ctx, const Linear& map) const {
    for (std::size_t i = 0; i < maps_.size(); ++i) {
      if (maps_[i] == &map && results_[i]) return results_[i];
    }
    return map(ctx, x_);
  }

 private:
  static constexpr std::size_t most_maps = 3;

  template <class D>
  [[gnu::noinline]] void run_together(Context<T, D>& ctx) {
    std::array<op::LinearForward<T>, most_maps> products{};
    std::size_t count = 0;
    for (std::size_t i = 0; i < most_maps; ++i) {
      const Affine* map = maps_[i]->fusable();
      if (map == nullptr) continue;
      results_[i] = ctx.tensor(x_.rows(), ctx.weights.layout()[map->weight].rows());
      products[count++] = map->forward(ctx, x_.view, results_[i].view);
    }
    ctx.run(op::ProjectionsForward<T>{.products = std::span(products).first(count)});
  }

  Tensor<T> x_;
  std::array<const Linear*, most_maps> maps_;
  std::array<Tensor<T>, most_maps> results_{};
};

template <class T, class D>
[[gnu::noinline]] Tensor<T> fused_canon_pair(Context<T, D>& ctx, const Conv& first, const Conv& second, Tensor<T> x) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  run_around_scratch(ctx, x.rows(), x.cols(), [&](View<T> between) {
    return op::CanonPairForward<T>{.first = first.forward(ctx, x.view, between),
                                   .second = second.forward(ctx, between, y.view)};
  });
  return y;
}

/// `layer` is a mixer's own convolution.
template <class T, class D, Fusable Convolution, class Site>
Tensor<T> conv_then_site(Context<T, D>& ctx, const Convolution& layer, const Site& site, Tensor<T> x) {
  if constexpr (has_decoding_fusions<D> && Fusable<Site>) {
    if (layer.fusable() != nullptr && site.fusable() != nullptr && may_fuse<op::CanonForward>(ctx))
      return detail::fused_canon_pair(ctx, *layer.fusable(), *site.fusable(), x);
  }
  return site(ctx, layer(ctx, x));
}

template <class T, class D>
[[gnu::noinline]] Tensor<T> fused_norm_gate(Context<T, D>& ctx, const RmsNorm& norm, Tensor<T> x, Tensor<T> gate) {
  const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
  run_around_scratch(ctx, x.rows(), x.cols(), [&](View<T> normed) {
    return op::NormGateForward<T>{
        .norm = {.x = x.view, .gain = ctx.weights[norm.gain()], .y = normed, .norm = norm.norm()},
        .gate = {.x = gate.view, .value = normed, .y = y.view}};
  });
  return y;
}

/// silu(make_gate()) ⊙ norm(x)
template <class T, class D>
Tensor<T> norm_then_gate(Context<T, D>& ctx, const RmsNorm& norm, Tensor<T> x, const auto& make_gate) {
  if constexpr (has_decoding_fusions<D>) {
    if (may_fuse<op::NormForward, op::ActivationForward>(ctx))
      return detail::fused_norm_gate(ctx, norm, x, make_gate());
  }
  const Tensor<T> normed = norm(ctx, x);
  return glu(ctx, make_gate(), normed);
}

}  // namespace canon::detail
