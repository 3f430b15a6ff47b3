// Rotary positions.
#pragma once

#include <canon/cuda/rows.cuh>
#include <canon/ops/rope.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(rotate_pairs);
CANON_KERNEL(rotate_simple);
CANON_KERNEL(advance_positions);

/// Two runs of one head's channels, each 16 bytes long, that between them hold whole pairs.
struct RunPair {
  Index head;
  Index first, second;  ///< Where they start in the row.
};

/// A rotation, with each pair's frequency, as a kernel argument.
class Angles {
 public:
  Angles(const op::Rotation& rotation, bool inverse)
      : head_dim_(static_cast<unsigned>(rotation.head_dim)), channels_(static_cast<int>(rotation.channels)),
        in_halves_(rotation.pairs == RopePairs::Halves), amplitude_(static_cast<float>(rotation.scaling.amplitude)) {
    require(rotation.channels <= 2 * std::ssize(turns_), "on CUDA, RoPE rotates at most ", 2 * turns_.size(),
            " channels of a head");
    for (Index i = 0; i < rotation.channels / 2; ++i) {
      const double turns = rotation.frequency(i) / 2 / std::numbers::pi;
      turns_[i] = static_cast<std::uint64_t>(std::ldexp(turns - std::floor(turns), 64)) * (inverse ? -1 : 1);
    }
  }

  /// Whether runs_at() can divide rows of `cols` channels.
  template <class T>
  static bool pairs_in_runs(const op::Rotation& rotation, Index cols) {
    constexpr Index both = 2 * widest<T>;
    return rotation.head_dim > 0 && rotation.head_dim % both == 0 && cols < Index{1} << 31 &&
           (rotation.pairs == RopePairs::Adjacent || rotation.channels % both == 0);
  }

  __device__ int channels() const { return channels_; }
  __device__ bool in_halves() const { return in_halves_; }

  struct Location {
    Index head;
    int channel;
  };
  __device__ Location locate(Index column) const {
    return {static_cast<unsigned>(column) / head_dim_, static_cast<int>(static_cast<unsigned>(column) % head_dim_)};
  }

  /// The runs for channel c of a row of half the width. The channels that turn in halves are cut in two, and so are
  /// the rest of the head.
  __device__ RunPair runs_at(Index c) const {
    const auto [head, twice] = locate(2 * c);
    const int split = in_halves_ ? channels_ : 0;
    const Index first = head * head_dim_ + twice / 2 + (twice < split ? 0 : split / 2);
    return {.head = head,
            .first = first,
            .second = first + (twice < split ? split : static_cast<int>(head_dim_) - split) / 2};
  }

  /// Turns (a, b), which are pair `pair` of the token `later` tokens after `position`, forward or with -1 back.
  __device__ __forceinline__ void rotate(float& a, float& b, int pair, Index position, int later = 0,
                                         int direction = 1) const {
    // Whole turns overflow and drop out, so the angle is as exact at any position.
    const std::uint64_t turns = turns_[pair];
    const auto phase =
        static_cast<std::uint32_t>(turns * position >> 32) + static_cast<std::uint32_t>(turns >> 32) * later;
    float sine = 0;
    float cosine = 0;
    fast_sincos(static_cast<float>(static_cast<std::int32_t>(phase)) *
                    (static_cast<float>(direction) * std::numbers::pi_v<float> * 0x1p-31F),
                sine, cosine);
    const float first = amplitude_ * (a * cosine - b * sine);
    b = amplitude_ * (a * sine + b * cosine);
    a = first;
  }

  /// Turns the rows of two runs whose channels i make pair `pair` + i. Row 0 is at `position`.
  template <class T, std::size_t N>
  __device__ __forceinline__ void rotate_halves(std::array<Packed<T>, N>& first, std::array<Packed<T>, N>& second,
                                                int pair, Index position, int direction = 1) const {
#pragma unroll
    for (int i = 0; i < widest<T>; i += 2) {
#pragma unroll
      for (int r = 0; r < static_cast<int>(N); ++r) {
        Floats<2> a{first[r][i], first[r][i + 1]};
        Floats<2> b{second[r][i], second[r][i + 1]};
        rotate(a[0], b[0], pair + i, position, r, direction);
        rotate(a[1], b[1], pair + i + 1, position, r, direction);
        first[r].set_two(i, a);
        second[r].set_two(i, b);
      }
    }
  }

  /// Turns the neighbouring pairs in the rows of a run that starts at `channel` of its head.
  template <class T, std::size_t N>
  __device__ __forceinline__ void rotate_neighbours(std::array<Packed<T>, N>& rows, int channel, Index position) const {
#pragma unroll
    for (int i = 0; i < widest<T>; i += 2) {
      if (channel + i >= channels_) break;
#pragma unroll
      for (int r = 0; r < static_cast<int>(N); ++r) {
        Floats<2> both{rows[r][i], rows[r][i + 1]};
        rotate(both[0], both[1], (channel + i) / 2, position, r);
        rows[r].set_two(i, both);
      }
    }
  }

  template <class T, std::size_t N>
  __device__ __forceinline__ void rotate(std::array<Packed<T>, N>& first, std::array<Packed<T>, N>& second,
                                         const RunPair& runs, Index position) const {
    const auto channel = static_cast<int>(runs.first - runs.head * head_dim_);
    if (!in_halves_) {
      rotate_neighbours(first, channel, position);
      rotate_neighbours(second, channel + static_cast<int>(head_dim_ / 2), position);
    } else if (channel < channels_) {
      rotate_halves(first, second, channel, position);
    }
  }

 private:
  unsigned head_dim_;
  int channels_;
  bool in_halves_;
  float amplitude_;
  std::array<std::uint64_t, 256> turns_{};  // Per token, in units of 2^-64.
};

template <class T>
void kernel(const Launch& launch, const op::Rotate<T>& op) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  const Angles angles(op.rotation, op.inverse);
  if (allow_vectors<widest<T>>(op.x) && Angles::pairs_in_runs<T>(op.rotation, op.x.cols)) {
    constexpr int tokens = 2;
    const Index half_cols = op.rotation.heads * op.rotation.head_dim / 2;
    return launch.pieces<widest<T>>(
        rotate_pairs, sequences.tiles(tokens), half_cols, [=] __device__(Index index, Index c) {
          const TokenTile tile = sequences.tile(index, tokens);
          const RunPair runs = angles.runs_at(c);
          if (tile.first >= tile.end || angles.locate(runs.first).channel >= angles.channels()) return;
          const Place place = Place::of(tile.sequence, tile.first);
          Rows<T, tokens> first = load_rows<tokens>(op.x, place, runs.first);
          Rows<T, tokens> second = load_rows<tokens>(op.x, place, runs.second);
          angles.rotate(first, second, runs, start_of(tile.sequence, op.positions) + tile.first);
          store_rows(op.x, place, runs.first, first);
          store_rows(op.x, place, runs.second, second);
        });
  }
  const Index pairs = op.rotation.channels / 2;
  const bool halves = op.rotation.pairs == RopePairs::Halves;
  launch.elements(rotate_simple, op.x.rows, op.rotation.heads * pairs, [=] __device__(Index r, Index i) {
    const Sequence sequence = sequences.of_row(r);
    const Index first = i / pairs * op.rotation.head_dim + i % pairs * (halves ? 1 : 2);
    const Index second = first + (halves ? pairs : 1);
    float a = get(op.x, r, first);
    float b = get(op.x, r, second);
    angles.rotate(a, b, static_cast<int>(i % pairs), start_of(sequence, op.positions) + r - sequence.first);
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
