// Canon-B, then RoPE, in one kernel each way.
#pragma once

#include <canon/cuda/canon.cuh>
#include <canon/cuda/rope.cuh>
#include <canon/ops/fusions.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(canon_rotate_forward);
CANON_KERNEL(canon_rotate_step);
CANON_KERNEL(canon_rotate_backward);

/// The rotation of a row that has queries, keys and values.
class QkAngles : public Angles {
 public:
  QkAngles(const op::QkRotation& rotation, bool inverse)
      : Angles(rotation.query, inverse), queries_end_(rotation.query.heads), first_key_(rotation.first_key_head),
        keys_end_(rotation.first_key_head + rotation.key_heads) {}

  __device__ bool rotates(Index head) const { return head < queries_end_ || (head >= first_key_ && head < keys_end_); }

 private:
  Index queries_end_, first_key_, keys_end_;
};

template <class T, class Op>
bool can_fuse(const op::QkRotation& rotation, const Op& canon) {
  return suits_registers(canon) && !canon.silu && Angles::pairs_in_runs<T>(rotation.query, canon.x.cols) &&
         canon.x.cols % rotation.query.head_dim == 0;
}

/// A thread convolves the two runs of channels that turn together.
template <int Tokens, class Name, class T>
void in_tiles(const Launch& launch, Name name, const op::CanonRotateForward<T>& op) {
  const QkAngles angles(op.rotation, false);
  const op::CanonForward<T> canon = op.canon;
  const View<const Index> positions = op.positions;
  for_forward_tiles<Tokens>(launch, name, canon, canon.x.cols / 2, [=] __device__(const TokenTile& tile, Index c) {
    const RunPair runs = angles.runs_at(c);
    Rows<T, Tokens> first = convolve<Tokens>(canon, tile, runs.first);
    Rows<T, Tokens> second = convolve<Tokens>(canon, tile, runs.second);
    if (angles.rotates(runs.head)) angles.rotate(first, second, runs, start_of(tile.sequence, positions) + tile.first);
    store_rows(canon.y, Place::of(tile.sequence, tile.first), runs.first, first);
    store_rows(canon.y, Place::of(tile.sequence, tile.first), runs.second, second);
  });
}

template <class T>
void kernel(const Launch& launch, const op::CanonRotateForward<T>& op) {
  launch.either(
      can_fuse<T>(op.rotation, op.canon),
      [&] {
        is_decoding_step(op.canon.sequences, op.canon.x.rows)
            ? in_tiles<1>(launch, canon_rotate_step, op)
            : in_tiles<fused_tokens>(launch, canon_rotate_forward, op);
      },
      [&] { run_unfused(launch, op); });
}

/// e is dy, turned back.
template <class T>
struct UnrotatedGradient : StoredGradient<T> {
  QkAngles angles;

  __device__ Index column(const op::CanonBackward<T>& op, Index run) const {
    const PairedRun paired = PairedRun::of(run);
    if (paired.pair * widest<T> >= op.x.cols / 2) return -1;
    const RunPair runs = angles.runs_at(paired.pair * widest<T>);
    return paired.side == 0 ? runs.first : runs.second;
  }

  __device__ __forceinline__ Rows<T, backward_tokens> rows(const op::CanonBackward<T>& op, const Taps<T>& /*taps*/,
                                                           const Place& place, Index t, Index c) const {
    Rows<T, backward_tokens> e = load_rows<backward_tokens>(op.dy, place, c);
    const auto [head, channel] = angles.locate(c);
    if (!angles.rotates(head) || channel >= angles.channels()) return e;
    if (!angles.in_halves()) {
      angles.rotate_neighbours(e, channel, t);
      return e;
    }
    // The second of a pair turns as the first would at the opposite position.
    const int half = angles.channels() / 2;
    const bool is_first = channel < half;
    Rows<T, backward_tokens> partner = load_rows<backward_tokens>(op.dy, place, is_first ? c + half : c - half);
    angles.rotate_halves(e, partner, is_first ? channel : channel - half, t, is_first ? 1 : -1);
    return e;
  }
};

template <class T>
void kernel(const Launch& launch, const op::CanonRotateBackward<T>& op) {
  launch.either(
      can_fuse<T>(op.rotation, op.canon) && !op.canon.history && !op.canon.dhistory,
      [&] {
        convolve_backward(launch, canon_rotate_backward, op.canon, UnrotatedGradient<T>{{}, {op.rotation, true}});
      },
      [&] { run_unfused(launch, op); });
}

}  // namespace canon::detail::gpu
