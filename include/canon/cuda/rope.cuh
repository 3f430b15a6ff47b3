#pragma once

#include <canon/cuda/sequences.cuh>
#include <canon/ops/rope.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(rotate_simple);
CANON_KERNEL(advance_positions);

/// Each pair's frequency, as a kernel argument.
class Angles {
 public:
  Angles(const op::Rotation& rotation, bool inverse) {
    require(rotation.channels <= 2 * std::ssize(turns_), "on CUDA, RoPE rotates at most ", 2 * turns_.size(),
            " channels of a head");
    for (Index i = 0; i < rotation.channels / 2; ++i)
      turns_[i] = rotation.frequency(i) / (inverse ? -2 : 2) / std::numbers::pi;
  }

  /// Whole turns are dropped in double, so the angle stays exact at any position.
  __device__ void rotate(float& a, float& b, Index pair, Index position) const {
    const double turns = static_cast<double>(position) * turns_[pair];
    float sin = 0;
    float cos = 0;
    sincospif(static_cast<float>(2 * (turns - rint(turns))), &sin, &cos);
    const float first = a * cos - b * sin;
    b = a * sin + b * cos;
    a = first;
  }

 private:
  std::array<double, 256> turns_{};  // Per token.
};

template <class T>
void kernel(const Launch& launch, const op::Rotate<T>& op) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  const Angles angles(op.rotation, op.inverse);
  const Index pairs = op.rotation.channels / 2;
  const bool halves = op.rotation.pairs == RopePairs::Halves;
  launch.elements(rotate_simple, op.x.rows, op.rotation.heads * pairs, [=] __device__(Index r, Index i) {
    const Sequence sequence = sequences.of_row(r);
    const Index first = i / pairs * op.rotation.head_dim + i % pairs * (halves ? 1 : 2);
    const Index second = first + (halves ? pairs : 1);
    float a = get(op.x, r, first);
    float b = get(op.x, r, second);
    angles.rotate(a, b, i % pairs, start_of(sequence, op.positions) + r - sequence.first);
    put(op.x, r, first, a);
    put(op.x, r, second, b);
  });
}

inline void kernel(const Launch& launch, const op::Advance& op) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.rows);
  launch.elements(advance_positions, 1, sequences.count, [=] __device__(Index, Index i) {
    const Sequence sequence = sequences.at(i);
    if (sequence.slot != no_slot) op.positions(sequence.slot, 0) += sequence.length;
  });
}

}  // namespace canon::detail::gpu
