// Linear maps and RMS norms that register their own parameters.
#pragma once

#include <canon/core/scope.hpp>
#include <canon/layers/functions.hpp>
#include <string>
#include <vector>

namespace canon {

namespace detail {

/// The parameters of a linear map, and the operation that they make.
struct Affine {
  Param weight, bias;

  template <class T, class D>
  op::LinearForward<T> forward(const Context<T, D>& ctx, View<T> x, View<T> y) const {
    return {.x = x, .weight = {.slices = ctx.weights.slices(weight)}, .y = y, .bias = ctx.weights[bias]};
  }
};

}  // namespace detail

/// One product. Several named outputs share it, and come out side by side.
class Linear {
 public:
  Linear() = default;
  /// Each output is stored as `name.weight` and, with `bias`, as `name.bias`, which starts at zero.
  [[gnu::noinline]] Linear(const Scope& scope, const std::vector<Slice>& outputs, Index inputs, bool bias = false) {
    ParamEntry weights{.depth = inputs};
    ParamEntry biases{.role = Role::Vector};
    for (const Slice& output : outputs) {
      weights.slices.push_back({output.name + ".weight", output.size, output.init});
      biases.slices.push_back({output.name + ".bias", output.size, Init::constant(0)});
    }
    map_.weight = scope.param(std::move(weights));
    if (bias) map_.bias = scope.param(std::move(biases));
  }
  /// One output of `outputs` channels. Left out, `init` is the recipe's.
  [[gnu::noinline]] Linear(const Scope& scope, const char* name, Index outputs, Index inputs, bool bias = false,
                           Init init = {})
      : Linear(scope, {{name, outputs, init}}, inputs, bias) {}

  /// As ParamEntry::readout, with no bias.
  [[gnu::noinline]] static Linear readout(const Scope& scope, const std::string& name, Index outputs, Index inputs,
                                          Init init = {}) {
    Linear made;
    made.map_.weight = scope.param({.depth = inputs, .slices = {{name + ".weight", outputs, init}}, .readout = true});
    return made;
  }

  /// False if it was default-constructed, and so has no parameters.
  explicit operator bool() const { return static_cast<bool>(map_.weight); }
  /// The matrix of all the outputs, [outputs, inputs].
  Param weight() const { return map_.weight; }
  // What a fusion can run in this layer's place, or null if it has no parameters.
  const detail::Affine* fusable() const { return map_.weight ? &map_ : nullptr; }

  /// x·Wᵀ + bias, as a new tensor.
  auto operator()(auto& ctx, auto x) const { return linear(ctx, x, map_.weight, map_.bias); }

 private:
  detail::Affine map_;
};

/// RMS normalisation of each of `groups` runs of `size` channels, with one gain that starts at 1. A zero-centred
/// one is stored less 1.
class RmsNorm {
 public:
  RmsNorm() = default;
  /// The gain is stored as `name.weight`. The scope gives eps, and says if the gain is zero-centred.
  [[gnu::noinline]] RmsNorm(const Scope& scope, const char* name, Index size, Index groups = 1)
      : gain_((scope / name).vector("weight", size, Init::constant(scope.zero_centered_norms ? 0 : 1))),
        norm_{.eps = scope.norm_eps, .groups = groups, .offset = scope.zero_centered_norms ? 1.0 : 0.0} {}

  /// False if it was default-constructed, and so has no parameters.
  explicit operator bool() const { return static_cast<bool>(gain_); }
  /// [1, size], shared by the groups.
  Param gain() const { return gain_; }
  /// Its constants, for running it as an operation or in a fusion.
  const op::Norm& norm() const { return norm_; }

  /// Returns the result, which is written to `into` if that is given.
  template <class T>
  Tensor<T> operator()(auto& ctx, Tensor<T> x, Tensor<T> into = {}) const {
    return rms_norm(ctx, x, gain_, norm_, into);
  }

 private:
  Param gain_;
  op::Norm norm_;
};

}  // namespace canon
