// The three places where Canon can share a pass over memory with its neighbour.
//
// Each is the operations that it holds, run in order, which is also its reference. The tensor that passes between them
// is scratch: a back end that fuses them may leave it unwritten, and the backward pass makes it again.
#pragma once

#include <canon/ops/activation.hpp>
#include <canon/ops/canon.hpp>
#include <canon/ops/norm.hpp>
#include <canon/ops/rope.hpp>

namespace canon::op {

/// A norm, then Canon-A or Canon-C. `norm.y` is `canon.x`.
template <class T>
struct NormCanonForward {
  using IsFusion = void;
  NormForward<T> norm;
  CanonForward<T> canon;

  void unfused(const auto& run) const {
    run(norm);
    run(canon);
  }
};

template <class T>
struct NormCanonBackward {
  using IsFusion = void;
  NormForward<T> again;
  CanonBackward<T> canon;
  NormBackward<T> norm;

  void unfused(const auto& run) const {
    run(again);
    run(canon);
    run(norm);
  }
};

/// The rotation of queries, keys and values that lie side by side.
struct QkRotation {
  Rotation query{};
  Index first_key_head = 0;
  Index key_heads = 0;  ///< How many are rotated.

  Index first_key_column() const { return first_key_head * query.head_dim; }
  Rotation key() const {
    Rotation rotation = query;
    rotation.heads = key_heads;
    return rotation;
  }

  template <class T>
  void apply(const auto& run, View<T> x, const Sequences& sequences, View<const Index> positions, bool inverse) const {
    run(Rotate<T>{x, query, sequences, positions, inverse});
    run(Rotate<T>{x.columns(first_key_column(), x.cols - first_key_column()), key(), sequences, positions, inverse});
  }
};

/// Canon-B, then RoPE on `canon.y`.
template <class T>
struct CanonRotateForward {
  using IsFusion = void;
  CanonForward<T> canon;
  QkRotation rotation;
  View<const Index> positions{};

  void unfused(const auto& run) const {
    run(canon);
    rotation.apply(run, canon.y, canon.sequences, positions, false);
  }
};

template <class T>
struct CanonRotateBackward {
  using IsFusion = void;
  View<T> dy;  ///< The same as `canon.dy`. It may be overwritten.
  QkRotation rotation;
  CanonBackward<T> canon;

  void unfused(const auto& run) const {
    rotation.apply(run, dy, canon.sequences, {}, true);
    run(canon);
  }
};

/// Canon-D, then the gate. The two halves of `canon.y` are `gate.x` and `gate.value`.
template <class T>
struct CanonGateForward {
  using IsFusion = void;
  CanonForward<T> canon;
  ActivationForward<T> gate;

  void unfused(const auto& run) const {
    run(canon);
    run(gate);
  }
};

/// The two halves of `canon.dy` are `gate.dx` and `gate.dvalue`. `again` has no history.
template <class T>
struct CanonGateBackward {
  using IsFusion = void;
  CanonForward<T> again;
  ActivationBackward<T> gate;
  CanonBackward<T> canon;

  void unfused(const auto& run) const {
    run(again);
    run(gate);
    run(canon);
  }
};

}  // namespace canon::op

namespace canon::detail {

/// Runs a fusion as its parts, with the kernels of the launch's back end.
void run_unfused(const auto& launch, const auto& fusion) {
  fusion.unfused([&](const auto& part) { kernel(launch, part); });
}

}  // namespace canon::detail
