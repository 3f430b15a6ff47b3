// What the rest of the library asks of a back end.
#pragma once

#include <canon/core/arena.hpp>
#include <concepts>

namespace canon {

class Cpu;

namespace detail {

/// An operation that stands for several others, which `unfused(run)` passes to `run` in order.
template <class Op>
concept Fusion = requires { typename Op::IsFusion; };

}  // namespace detail

/// A cheap handle that runs operations, `device.run(op, arena)`, and moves data to and from its memory.
template <class D>
concept Backend = std::copyable<D> && requires(const D device, View<float> to, View<const float> from) {
  { D::allocate(Index{}) } -> std::same_as<Buffer>;
  device.upload(to, from);
  device.download(to, from);
  device.copy(to, from);
  device.zero(to);
};

namespace detail {

/// A copy of a list in device memory, which lasts until the arena is rewound.
template <class U>
const U* uploaded(const auto& device, Arena& arena, std::span<const U> host) {
  const View<U> copy = arena.matrix<U>(1, std::ssize(host));
  if (!arena.is_measuring()) device.upload(copy, View<const U>{host.data(), 1, copy.cols});
  return copy.data;
}

}  // namespace detail
}  // namespace canon
