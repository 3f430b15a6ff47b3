// Learning-rate schedules.
#pragma once

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/core/finite.hpp>
#include <canon/core/scalar.hpp>
#include <cmath>
#include <numbers>

namespace canon {

/// Rises in a line from zero to `peak`, then falls to `floor` times that at step `steps`, and stays there.
struct LearningRate {
  /// The shape of the fall.
  enum class Decay : std::uint8_t {
    Cosine,  ///< Half a cosine wave, from the end of the warm-up.
    Linear,  ///< A straight line, from the end of the warm-up.
    Wsd,     ///< Warm-up, stable, decay: the peak holds until the last `decay_steps`, which fall along a cosine.
  };

  double peak = 1e-3;           ///< The rate at the end of the warm-up.
  Index warmup = 0;             ///< The steps that the rise takes. With any, step 0 has a rate of zero.
  Index steps = 0;              ///< Zero means that the rate stays at its peak.
  double floor = 0.1;           ///< The final rate as a share of the peak, from 0 to 1.
  Decay decay = Decay::Cosine;  ///< It has no effect while `steps` is zero.
  Index decay_steps = 0;        ///< For Wsd. Zero means 15% of the steps, or all after the warm-up if those are fewer.

  /// Steps count from 0.
  double operator()(Index step) const {
    require(peak >= 0 && detail::is_finite(peak), "the learning rate is ", peak, ", but must be zero or more");
    require(warmup >= 0 && (steps == 0 || steps >= warmup), "a warm-up of ", warmup, " does not fit in ", steps,
            " steps");
    require(floor >= 0 && floor <= 1, "the learning rate's floor is ", floor, ", but must be from 0 to 1");
    require(decay_steps == 0 || decay == Decay::Wsd, "decay_steps is only for the WSD schedule");
    require(decay_steps == 0 || (decay_steps > 0 && decay_steps <= steps - warmup), "a decay of ", decay_steps,
            " steps does not fit after a warm-up of ", warmup, " in ", steps, " steps");
    if (step < warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
    const Index start =
        decay == Decay::Wsd ? std::max(warmup, steps - detail::or_default(decay_steps, steps * 3 / 20)) : warmup;
    if (steps == 0 || step < start) return peak;
    if (step >= steps) return peak * floor;
    const double done = static_cast<double>(step - start) / static_cast<double>(steps - start);
    const double left = decay == Decay::Linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
    return peak * (floor + (1 - floor) * left);
  }
};

}  // namespace canon
