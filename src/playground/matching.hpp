// Sizing a control so that it costs what another model does.
#pragma once

#include <canon/core/layout.hpp>
#include <functional>

namespace canon::detail::playground {

struct ModelSize {
  Index layers = 0;
  Index parameters = 0;
  double flops = 0;  ///< To train on one token.

  /// FLOPs are 6 for each weight of a matrix, the head included, and 12 · context · width for a layer of global
  /// attention, as if nothing were masked. Other mixers and Canon add their own arithmetic.
  static ModelSize of(const Layout& layout, Index layers, Index context) {
    return {layers, layout.parameter_count(), 3 * layout.unmasked_flops_per_token(context)};
  }
};

enum class MatchIn : std::uint8_t { Parameters, Flops, Depth };

/// The setting of a control, from `least` to `most`, that gives the nearest number of parameters, or else the largest
/// that does not exceed the target's FLOPs or depth. If all do, it is `least`. The control must grow with the setting.
inline Index matching_setting(const ModelSize& target, MatchIn measure, const std::function<ModelSize(Index)>& control,
                              Index least = 1, Index most = max_repeats) {
  const auto excess = [&](Index setting) {
    const ModelSize size = control(setting);
    if (measure == MatchIn::Flops) return size.flops - target.flops;
    return static_cast<double>(measure == MatchIn::Depth ? size.layers - target.layers
                                                         : size.parameters - target.parameters);
  };
  Index fits = least;
  Index exceeds = least + 1;
  for (; exceeds <= most && excess(exceeds) <= 0; exceeds = std::min(2 * exceeds, most + 1)) fits = exceeds;
  while (exceeds - fits > 1) {
    const Index middle = (fits + exceeds) / 2;
    (excess(middle) <= 0 ? fits : exceeds) = middle;
  }
  return measure == MatchIn::Parameters && exceeds <= most && excess(exceeds) < -excess(fits) ? exceeds : fits;
}

}  // namespace canon::detail::playground
