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
  NormForward<T> norm;    ///< Its y is scratch, which a back end may leave unwritten.
  CanonForward<T> canon;  ///< Its y is the result.

  /// Passes `run` the operations that it stands for, in order.
  void unfused(const auto& run) const {
    run(norm);
    run(canon);
  }
};

/// The gradients of NormCanonForward. `again.y` is `canon.x`, and `canon.dx` is `norm.dy`. Both are scratch.
template <class T>
struct NormCanonBackward {
  using IsFusion = void;
  NormForward<T> again;    ///< The forward call's norm, which makes Canon's input again.
  CanonBackward<T> canon;  ///< Gives the gradients of the taps and the bias.
  NormBackward<T> norm;    ///< Gives the gradients of the input and the gain.

  /// Passes `run` the operations that it stands for, in order.
  void unfused(const auto& run) const {
    run(again);
    run(canon);
    run(norm);
  }
};

/// The rotation of queries, keys and values that lie side by side.
struct QkRotation {
  Rotation query{};  ///< Of the queries, which start at column 0. The keys differ only in their number of heads.
  Index first_key_head = 0;  ///< Where the keys start, in heads from column 0.
  Index key_heads = 0;       ///< How many are rotated.

  /// Where the keys start, in channels.
  Index first_key_column() const { return first_key_head * query.head_dim; }
  /// The rotation of the keys, for a view that starts at that column.
  Rotation key() const {
    Rotation rotation = query;
    rotation.heads = key_heads;
    return rotation;
  }

  /// Passes `run` an op::Rotate for the queries of `x`, and then one for its keys.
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
  CanonForward<T> canon;          ///< Its y holds queries, keys and values side by side, and is the result.
  QkRotation rotation;            ///< Applied in place.
  View<const Index> positions{};  ///< As in op::Rotate.

  /// Passes `run` the operations that it stands for, in order.
  void unfused(const auto& run) const {
    run(canon);
    rotation.apply(run, canon.y, canon.sequences, positions, false);
  }
};

/// The gradients of CanonRotateForward, for sequences that started at position 0.
template <class T>
struct CanonRotateBackward {
  using IsFusion = void;
  View<T> dy;              ///< The same as `canon.dy`. It may be overwritten.
  QkRotation rotation;     ///< As in the forward call. It is undone on `dy`.
  CanonBackward<T> canon;  ///< Gives all the gradients.

  /// Passes `run` the operations that it stands for, in order.
  void unfused(const auto& run) const {
    rotation.apply(run, dy, canon.sequences, {}, true);
    run(canon);
  }
};

/// Canon-D, then the gate. The two halves of `canon.y` are `gate.x` and `gate.value`.
template <class T>
struct CanonGateForward {
  using IsFusion = void;
  CanonForward<T> canon;      ///< Its y is scratch, which a back end may leave unwritten.
  ActivationForward<T> gate;  ///< Its y is the result, half as wide as Canon's.

  /// Passes `run` the operations that it stands for, in order.
  void unfused(const auto& run) const {
    run(canon);
    run(gate);
  }
};

/// The gradients of CanonGateForward. The two halves of `canon.dy` are `gate.dx` and `gate.dvalue`.
template <class T>
struct CanonGateBackward {
  using IsFusion = void;
  CanonForward<T> again;       ///< The forward call's Canon, with no history. It makes the gate's inputs again.
  ActivationBackward<T> gate;  ///< Takes the gradient of the result.
  CanonBackward<T> canon;      ///< Gives the gradients of the input, the taps and the bias.

  /// Passes `run` the operations that it stands for, in order.
  void unfused(const auto& run) const {
    run(again);
    run(gate);
    run(canon);
  }
};

}  // namespace canon::op

namespace canon::detail {

// The parts of a fusion may put the result where the input was. A fused kernel cannot, since it reads each row again
// for the neighbouring tokens.
template <class T>
bool overwrites_input(const op::NormCanonForward<T>& op) {
  return overlap(op.norm.x, op.canon.y);
}
template <class T>
bool overwrites_input(const op::NormCanonBackward<T>& op) {
  return overlap(op.canon.dy, op.norm.dx);
}
template <class T>
bool overwrites_input(const op::CanonGateForward<T>& op) {
  return overlap(op.canon.x, op.gate.y);
}
template <class T>
bool overwrites_input(const op::CanonGateBackward<T>& op) {
  return overlap(op.gate.dy, op.canon.dx);
}

/// Runs a fusion as its parts, with the kernels of the launch's back end.
void run_unfused(const auto& launch, const auto& fusion) {
  fusion.unfused([&](const auto& part) { kernel(launch, part); });
}

}  // namespace canon::detail
