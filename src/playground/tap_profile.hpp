// What a model's convolutions hold, by site, layer and lag.
#pragma once

#include "playground/inspection.hpp"

namespace canon::detail::playground {

/// Means over the channels of one site in one layer. Each is by lag, from 0 for the current token.
struct TapCurves {
  Inspection::Curve mean{}, rms{};
  Inspection::Curve change{};  ///< The RMS distance from the initial taps. Empty if those are not known.
};

struct TapProfile {
  /// By site, such as "Canon-A" or "self_attn.conv1d", and then by layer.
  std::map<std::string, std::map<Index, TapCurves>> sites{};

  /// `initial`, which may be null, is the same model before its training.
  static TapProfile of(const Learner& learner, const Learner* initial);

  /// As the measures taps_mean, taps_rms and taps_change, with parts such as "Canon-A/layer=0".
  void add_to(Inspection& inspection) const;
  /// A table for each measure.
  std::string text() const;
  /// A part of a page, with a heat map for each measure and site.
  std::string html() const;
};

}  // namespace canon::detail::playground
