// The Canon kernels for up to four taps. A thread takes V neighbouring channels through a tile of rows, with the taps
// and a window of three rows in registers. The fusions are these kernels with another source or epilogue.
#pragma once

#include <canon/cuda/sequences.cuh>
#include <canon/cuda/sums.cuh>
#include <canon/ops/canon.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(canon_forward);
CANON_KERNEL(canon_backward);
CANON_KERNEL(tap_sums);

inline constexpr int max_taps = 4;
inline constexpr int tile_rows = 8;

/// A source gives V channels of token t of a sequence. This one reads them from a tensor.
template <class T>
struct Stored {
  View<const T> view;

  template <int V>
  __device__ Floats<V> read(const Sequence& sequence, Index t, Index c) const {
    return load<V>(&view(sequence.first + t, c));
  }
};

/// Returns the weight of the input `lag` tokens back. Without an activation, the residual is part of the last tap.
template <int V, class Op>
__device__ __forceinline__ Floats<V> load_tap(const Op& op, int lag, Index c) {
  if (lag >= op.taps.rows) return {};
  Floats<V> tap = load<V>(&op.taps(op.taps.rows - 1 - lag, c));
#pragma unroll
  for (int i = 0; i < V; ++i) tap[i] += lag == 0 && op.residual && !op.silu ? 1.0F : 0.0F;
  return tap;
}

/// Input t of a sequence, which is in the history if t is negative.
template <int V, class T, class Source>
__device__ __forceinline__ Floats<V> input_at(const op::CanonForward<T>& op, const Source& source,
                                              const Sequence& sequence, Index t, Index c) {
  if (t >= 0) return source.template read<V>(sequence, t, c);
  const View<T> history = slot_rows(op.history, sequence.slot, op.taps.rows - 1);
  return history && -t <= history.rows ? load<V>(&history(history.rows + t, c)) : Floats<V>{};
}

/// Oldest first, since a short sequence moves rows up within the history.
template <int V, class T, class Source>
__device__ __forceinline__ void update_history(const op::CanonForward<T>& op, const Source& source,
                                               const Sequence& sequence, Index c) {
  const View<T> history = slot_rows(op.history, sequence.slot, op.taps.rows - 1);
  for (Index r = 0; r < history.rows; ++r)
    store<V>(&history(r, c), input_at<V>(op, source, sequence, sequence.length - history.rows + r, c));
}

template <int V>
class Window {
 public:
  /// Makes ready for token `first`.
  template <class T, class Source>
  __device__ void open(const op::CanonForward<T>& op, const Source& source, const Sequence& sequence, Index first,
                       Index c) {
    count_ = static_cast<int>(op.taps.rows);
    bias_ = op.bias ? load<V>(&op.bias(0, c)) : Floats<V>{};
#pragma unroll
    for (int lag = 0; lag < max_taps; ++lag) {
      taps_[lag] = load_tap<V>(op, lag, c);
      if (lag > 0) inputs_[lag - 1] = input_at<V>(op, source, sequence, first - lag, c);
    }
  }

  /// Takes the next input and returns the convolution there.
  __device__ Floats<V> next(const Floats<V>& x) {
    Floats<V> u = bias_;
#pragma unroll
    for (int lag = max_taps - 1; lag >= 0; --lag) {
      inputs_[lag] = lag > 0 ? inputs_[lag - 1] : x;
#pragma unroll
      for (int i = 0; i < V; ++i) u[i] += lag < count_ ? taps_[lag][i] * inputs_[lag][i] : 0;
    }
    return u;
  }

 private:
  int count_;
  Floats<V> bias_;
  std::array<Floats<V>, max_taps> taps_, inputs_;  // By lag.
};

/// An epilogue has `parts` runs of V channels that one thread convolves together. `column(item, part)` says where
/// they are, and `finish` receives their convolutions and inputs at each token.
template <int V, class T, class Source, class Epilogue>
void convolve(const Launch& launch, const op::CanonForward<T>& op, const Source& source, const Epilogue& epilogue) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  launch.elements(canon_forward, sequences.tiles(tile_rows), op.x.cols / (V * Epilogue::parts),
                  [=] __device__(Index index, Index item) {
                    constexpr int parts = Epilogue::parts;
                    const TokenTile tile = sequences.tile(index, tile_rows);
                    if (tile.first >= tile.end) return;
                    std::array<Index, parts> columns;
                    std::array<Window<V>, parts> windows;
                    std::array<std::array<Floats<V>, parts>, tile_rows> x;
#pragma unroll
                    for (int part = 0; part < parts; ++part) {
                      columns[part] = epilogue.template column<V>(item, part);
                      windows[part].open(op, source, tile.sequence, tile.first, columns[part]);
      // All loads come before any store, which might alias them, so that they are in flight together.
#pragma unroll
                      for (int r = 0; r < tile_rows; ++r) {
                        x[r][part] = tile.first + r < tile.end
                                         ? source.template read<V>(tile.sequence, tile.first + r, columns[part])
                                         : Floats<V>{};
                      }
                    }
#pragma unroll
                    for (int r = 0; r < tile_rows; ++r) {
                      std::array<Floats<V>, parts> u;
#pragma unroll
                      for (int part = 0; part < parts; ++part) u[part] = windows[part].next(x[r][part]);
                      if (tile.first + r < tile.end)
                        epilogue.template finish<V>(tile.sequence, tile.first + r, columns, u, x[r]);
                    }
    // Only the first tile reads the history, so its thread can replace it.
#pragma unroll
                    for (int part = 0; part < parts; ++part) {
                      if (tile.first == 0) update_history<V>(op, source, tile.sequence, columns[part]);
                    }
                  });
}

/// The base of an epilogue that takes one run of channels at a time.
struct OnePart {
  static constexpr int parts = 1;
  using Columns = std::array<Index, 1>;

  template <int V>
  __device__ Index column(Index item, int /*part*/) const {
    return item * V;
  }
};

/// One tile of the backward pass. Input t reaches tokens t to t + 3, so one window of e gives both dx[t] and that
/// token's share of the taps' gradient.
template <int V, class T, class Inputs, class Gradient>
__device__ __forceinline__ void backward_tile(const op::CanonBackward<T>& op, const Inputs& inputs,
                                              const Gradient& gradient, const TokenTile& tile, Index c,
                                              const std::array<Floats<V>, max_taps>& taps,
                                              std::array<Floats<V>, max_taps + 1>& sums) {
  const auto e_at = [&](Index t) {
    return t < tile.sequence.length ? gradient.template read<V>(tile.sequence, t, c) : Floats<V>{};
  };
  std::array<Floats<V>, max_taps> e;
#pragma unroll
  for (int lag = 1; lag < max_taps; ++lag) e[lag] = e_at(tile.first + lag - 1);
  for (Index t = tile.first; t < tile.end; ++t) {
    const Index row = tile.sequence.first + t;
    const Floats<V> x = inputs.template read<V>(tile.sequence, t, c);
    Floats<V> dx = op.silu && op.residual ? load<V>(&op.dy(row, c)) : Floats<V>{};
#pragma unroll
    for (int lag = 0; lag < max_taps; ++lag) {
      e[lag] = lag + 1 < max_taps ? e[lag + 1] : e_at(t + lag);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        dx[i] += lag < op.taps.rows ? taps[lag][i] * e[lag][i] : 0;
        sums[lag][i] += x[i] * e[lag][i];
        if (lag == 0) sums[max_taps][i] += e[0][i];
      }
    }
    store<V>(&op.dx(row, c), dx);
  }
}

/// `gradient` is the source of e, the gradient of the convolution. Each thread keeps its own sums for the taps and
/// the bias over a fixed set of tiles, and a second kernel adds those in order.
template <int V, class T, class Inputs, class Gradient>
void convolve_backward(const Launch& launch, const op::CanonBackward<T>& op, const Inputs& inputs,
                       const Gradient& gradient) {
  constexpr Index rows_per_tile = Index{2} * tile_rows;
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  const Index shares = std::min<Index>(ceil_div(sequences.most_tiles(rows_per_tile), 2), 512);
  const View<float> partial = launch.arena().matrix<float>(shares * (max_taps + 1), op.x.cols);
  launch.elements(canon_backward, shares, op.x.cols / V, [=] __device__(Index share, Index item) {
    std::array<Floats<V>, max_taps> taps;
    std::array<Floats<V>, max_taps + 1> sums{};
#pragma unroll
    for (int lag = 0; lag < max_taps; ++lag) taps[lag] = load_tap<V>(op, lag, item * V);
    for (Index index = share; index < sequences.tiles(rows_per_tile); index += shares) {
      backward_tile<V>(op, inputs, gradient, sequences.tile(index, rows_per_tile), item * V, taps, sums);
    }
#pragma unroll
    for (int lag = 0; lag <= max_taps; ++lag) {
#pragma unroll
      for (int i = 0; i < V; ++i) partial(share * (max_taps + 1) + lag, item * V + i) = sums[lag][i];
    }
  });
  launch.elements(tap_sums, max_taps + 1, op.x.cols, [=] __device__(Index lag, Index c) {
    const float total = sum_of(shares, [&](Index share) { return partial(share * (max_taps + 1) + lag, c); });
    if (lag < op.dtaps.rows) op.dtaps(op.dtaps.rows - 1 - lag, c) += total;
    if (lag == max_taps && op.dbias) op.dbias(0, c) += total;
  });
}

}  // namespace canon::detail::gpu
