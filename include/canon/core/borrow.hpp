// One set of weights, used through several device objects.
#pragma once

#include <canon/core/parameters.hpp>

namespace canon {

/// A read-only view of `weights` whose work goes to another stream of the same card, or to other CPU threads. It copies
/// no values, so `weights` must outlive it. On CUDA, finish the stream that wrote them first.
template <class T, class Device>
Parameters<T, Device> borrow_weights(const Device& device, const Parameters<T, Device>& weights) {
  const auto same_memory = [&](const ParamEntry&, const Slice& slice) {
    const Layout::Place place = weights.layout().find(slice.name);
    return weights.slices(place.param)[place.slice];
  };
  return Parameters<T, Device>(device, weights.layout(), {.bind = same_memory});
}
template <class T, class Device>
void borrow_weights(const Device&, const Parameters<T, Device>&&) = delete;

}  // namespace canon
