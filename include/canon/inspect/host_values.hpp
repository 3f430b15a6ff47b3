// A device's values as doubles on the host.
#pragma once

#include <canon/core/convert.hpp>
#include <canon/core/parameters.hpp>

namespace canon::detail {

/// A parameter's slices one after another, in whatever type they are bound.
template <class T, class Device>
std::vector<double> host_values(const Parameters<T, Device>& weights, Param param) {
  std::vector<double> values;
  for (const AnyView& slice : weights.slices(param)) {
    const std::vector<double> part = host_values(weights.device(), slice);
    values.insert(values.end(), part.begin(), part.end());
  }
  return values;
}

inline double sum_of_squares(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

}  // namespace canon::detail
