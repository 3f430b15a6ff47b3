// A device's values as doubles on the host.
#pragma once

#include <canon/core/parameters.hpp>

namespace canon::detail {

/// Row by row.
template <class Stored>
std::vector<double> host_values(const auto& device, View<const Stored> view) {
  std::vector<Stored> host(view.size());
  device.download(View<Stored>{host.data(), view.rows, view.cols}, view);
  std::vector<double> values(host.size());
  for (std::size_t i = 0; i < host.size(); ++i) values[i] = convert<double>(host[i]);
  return values;
}

/// A parameter's slices one after another, in whatever type they are bound.
template <class T, class Device>
std::vector<double> host_values(const Parameters<T, Device>& weights, Param param) {
  std::vector<double> values;
  for (const AnyView& slice : weights.slices(param)) {
    with_type(slice.type, [&]<class Stored>(Stored) {
      const std::vector<double> part = host_values(weights.device(), slice.as<Stored>());
      values.insert(values.end(), part.begin(), part.end());
    });
  }
  return values;
}

inline double sum_of_squares(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

}  // namespace canon::detail
