// Canon's backward pass. With e the gradient of the convolution u:
//
//   dx[t] = Σ_lag tap[lag] ⊙ e[t + lag]        dtap[lag] = Σ_t x[t] ⊙ e[t + lag]        dbias = Σ_t e[t]
//
// A thread takes 16 bytes of channels through 18 tokens, from the last to the first, and carries the three rows of e
// that the next step needs. So e is made once, where a fusion has to compute it, and never reaches memory.
#pragma once

#include <canon/cuda/canon/taps.cuh>
#include <canon/cuda/partial_sums.cuh>

namespace canon::detail::gpu {

/// The tokens of one step.
inline constexpr int backward_tokens = halo;

/// Which rows of SharedSums hold the gradients of the taps, by lag, and of the bias.
struct TapSums {
  int taps = 0;
  int bias_row = -1;

  /// `targets` must be empty.
  template <class T>
  static TapSums of(const op::CanonBackward<T>& op, SumTargets& targets) {
    for (Index r = op.dtaps.rows - 1; r >= 0; --r) targets.add(op.dtaps.row(r));
    return {.taps = static_cast<int>(op.dtaps.rows), .bias_row = op.dbias ? targets.add(op.dbias.data) : -1};
  }

  /// Adds the share of some tokens. `e` goes on for `halo` tokens more than `x`.
  template <int V, class T, std::size_t N>
  __device__ __forceinline__ void add(const SharedSums<V>& sums, int piece, const std::array<Packed<T>, N>& x,
                                      const std::array<Packed<T>, N + halo>& e) const {
#pragma unroll
    for (int lag = 0; lag < max_taps; ++lag) {
      if (lag >= taps) break;
      sums.add(lag, piece, [&](int i) { return sum_unrolled<N>([&](int r) { return x[r][i] * e[r + lag][i]; }); });
    }
    if (bias_row < 0) return;
    sums.add(bias_row, piece, [&](int i) { return sum_unrolled<N>([&](int r) { return e[r][i]; }); });
  }
};

/// A block is eight runs of channels wide.
inline constexpr int backward_across = 8;

/// The source of e when it is dy. The others derive from this. rows() is called by whole warps, and gives zeros where
/// the sequence has no token.
template <class T>
struct StoredGradient {
  /// Whether dx has dy added to it, if the convolution has a residual.
  static constexpr bool has_activation = false;

  /// The first channel of a run, or -1 for one beyond the last.
  __device__ static Index column(const op::CanonBackward<T>& op, Index run) {
    return run * widest<T> < op.x.cols ? run * widest<T> : -1;
  }
  /// `t` is the place's position in its sequence.
  __device__ __forceinline__ static Rows<T, backward_tokens> rows(const op::CanonBackward<T>& op,
                                                                  const Taps<T>& /*taps*/, const Place& place,
                                                                  Index /*t*/, Index c) {
    return load_rows<backward_tokens>(op.dy, place, c);
  }
};

/// For a source that pairs runs of channels: lanes that are `partner_distance` apart take the two of a pair.
inline constexpr int partner_distance = backward_across / 2;
struct PairedRun {
  Index pair;
  int side;

  __device__ static PairedRun of(Index run) {
    return {run / backward_across * partner_distance + run % partner_distance,
            static_cast<int>(run / partner_distance % 2)};
  }
};

template <class T, class Name, class Gradient>
void convolve_backward(const Launch& launch, Name name, const op::CanonBackward<T>& op, const Gradient& gradient) {
  constexpr int V = widest<T>;
  constexpr int threads = 128;
  constexpr int down = threads / backward_across;
  constexpr int tokens = 6 * backward_tokens;
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  const Index tiles = sequences.tiles(tokens);
  const int blocks_across = static_cast<int>(ceil_div(op.x.cols, backward_across * V));
  SumTargets targets;
  const TapSums tap_sums = TapSums::of(op, targets);
  const int sum_rows = targets.count;
  const View<float> partial = launch.arena()
                                  .matrix<float>(ceil_div(sequences.most_tiles(tokens), down), sum_rows * op.x.cols)
                                  .row_range(0, ceil_div(tiles, down));
  const auto body = [=] __device__(int block) {
    const Index first_run = Index{block % blocks_across} * backward_across;
    const Index index = Index{block / blocks_across} * down + thread() / backward_across;
    const Index column = gradient.column(op, first_run + thread() % backward_across);
    const Index c = column < 0 ? 0 : column;
    const TokenTile tile = index < tiles && column >= 0 ? sequences.tile(index, tokens) : TokenTile{};
    const Place start = tile.first < tile.end ? Place::of(tile.sequence, tile.first) : Place{};
    const SharedSums<V> sums{reinterpret_cast<float*>(shared_memory()), sum_rows, threads};
    sums.clear(thread());

    Rows<T, backward_tokens + halo> e;
#pragma unroll 1
    for (int offset = tokens; offset >= 0; offset -= backward_tokens) {
      const Place place = start.moved(offset);
      const Taps<T> taps(op, c);
      const Rows<T, backward_tokens> x = load_rows<backward_tokens>(op.x, offset < tokens ? place : Place{}, c);
      const Rows<T, backward_tokens> fresh = gradient.rows(op, taps, place, tile.first + offset, c);
#pragma unroll
      for (int r = backward_tokens + halo - 1; r >= 0; --r)
        e[r] = r < backward_tokens ? fresh[r] : e[r - backward_tokens];
      if (offset == tokens) continue;  // This step only finds what the later tokens pass back.
      tap_sums.add(sums, thread(), x, e);
      const Rows<T, backward_tokens> direct =
          load_rows<backward_tokens>(op.dy, Gradient::has_activation && op.residual ? place : Place{}, c);
      store_rows(op.dx, place, c, make_rows<T, backward_tokens>([&](int r, int i) {
                   return Gradient::has_activation ? taps.backward(e, r, i) + direct[r][i] : taps.backward(e, r, i);
                 }));
    }

    __syncthreads();
    sums.template write_out<threads>(backward_across, [&](int row, int run) {
      const Index first = gradient.column(op, first_run + run);
      return first < 0 ? nullptr : &partial(block / blocks_across, row * op.x.cols + first);
    });
  };
  launch.tiles<Shape<threads, 4>>(name, partial.rows * blocks_across, SharedSums<V>::bytes(sum_rows, threads), body);
  add_shares(launch, partial, targets);
}

}  // namespace canon::detail::gpu
