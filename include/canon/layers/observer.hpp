// A view into a forward pass.
#pragma once

#include <canon/core/view.hpp>

namespace canon {

namespace detail {

/// Put one in a Context. Each view has a row for each token, is in device memory, and lasts until the call returns.
template <class T>
class Observer {
 public:
  virtual ~Observer() = default;
  /// The stream after a block, or the mean of the streams.
  virtual void block_output(Index /*layer*/, View<const T> /*state*/) {}
  /// The matrix that mixes the streams of hyper-connections, by rows. Each sublayer has one.
  virtual void stream_mixing(Index /*layer*/, View<const Accum<T>> /*maps*/) {}
  /// A memory's gate for each stream.
  virtual void memory_gates(Index /*layer*/, View<const Accum<T>> /*gates*/) {}
};

}  // namespace detail

}  // namespace canon
