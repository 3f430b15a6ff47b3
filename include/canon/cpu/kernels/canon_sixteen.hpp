// The Canon operation on bf16 and fp16: strips, sequences and activations around the loops of twin_tiles.hpp.
#pragma once

#include <canon/cpu/kernels/canon.hpp>
#include <canon/cpu/kernels/twin_tiles.hpp>

namespace canon::detail::inline CANON_ISA {

/// A strip has at most this many columns, so that its taps and their gradients stay in cache.
inline constexpr Index twin_strip = 2048;

/// With SiLU the gradient of u is not dy, and is made for this many rows at a time.
inline constexpr Index slope_rows = Index{8} * tile_rows;

/// One thread's scratch, and its work on a strip of columns.
template <SixteenBits T>
class TwinStrip {
 public:
  TwinStrip(Arena& arena, Index taps, Index most_cols)
      : kept_(taps - 1), taps_(arena, taps, most_cols), gradients_(arena, taps, most_cols),
        window_(arena.take<const T*>(tile_rows + kept_), tile_rows + kept_),
        slope_window_(arena.take<const float*>(tile_rows + kept_), tile_rows + kept_), zeros_(arena.take<T>(most_cols)),
        discarded_(arena.take<T>(most_cols)), dhistory_(arena.matrix<T>(kept_, most_cols)),
        slopes_(
            arena.matrix<float>(slope_rows + kept_ + tile_rows, spread_stride<float>(round_up(most_cols, twin_size)))),
        zero_slopes_(arena.take<float>(slopes_.cols)) {}

  void run(const op::CanonForward<T>& op, Range columns) {
    start(op, columns);
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const Sequence sequence = op.sequences.at(i, op.x.rows);
      const Convolution<T> conv(op, sequence, columns);
      const PaddedRows<T> y{.rows = part(op.y, sequence), .outside = discarded_};
      const TilesAhead<T> ahead{.x = {conv.x, tile_rows}, .output = {y.rows, tile_rows}};
      for (Index t = 0; t < sequence.length; t += tile_rows) {
        const auto activation = [x = inputs(conv).tile(t), residual = op.residual](int r, auto place, Pack<float> u) {
          return activated(u, place.of(x[r]), residual);
        };
        op.silu ? convolve_tile(conv, t, y.tile(t), ahead, activation) : convolve_tile(conv, t, y.tile(t), ahead);
      }
      update_history(op, sequence, columns);
    }
  }

  void run(const op::CanonBackward<T>& op, Range columns) {
    start(op, columns);
    gradients_.clear(columns.count);
    std::fill_n(zero_slopes_, slopes_.cols, 0.0F);
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const Sequence sequence = op.sequences.at(i, op.x.rows);
      if (sequence.length > 0) backward(op, sequence);
    }
    for (Index j = 0; j < op.dtaps.rows; ++j) gradients_.add_to(&op.dtaps(j, columns.first), columns.count, j);
    if (op.dbias) gradients_.add_to(&op.dbias(0, columns.first), columns.count, taps_.count());
  }

 private:
  void start(const auto& op, Range columns) {
    columns_ = columns;
    std::fill_n(zeros_, columns.count, T{});
    taps_.load(Convolution<T>(op, Sequence{}, columns));
  }

  template <class U>
  View<U> part(View<U> view, Sequence sequence) const {
    return view.row_range(sequence.first, sequence.length).columns(columns_.first, columns_.count);
  }
  PaddedRows<const T> inputs(const Convolution<T>& conv) const {
    return {.rows = conv.x, .before = conv.history, .outside = zeros_};
  }

  /// Writes u for the tile at row t, or activation(r, place, u) for each of its packs.
  template <class Out, class Activation = std::nullptr_t>
  [[gnu::noinline]] void convolve_tile(const Convolution<T>& conv, Index t, const std::array<Out*, tile_rows>& out,
                                       const TilesAhead<T>& ahead, const Activation activation = {}) const {
    inputs(conv).list(window_, t - kept_);
    const auto column = [=, taps = taps_, x = window_.data()](auto place, auto group) {
      TileColumn u = convolved_column<group>(taps, x, place);
      if constexpr (!std::is_null_pointer_v<Activation>) {
        CANON_UNROLL
        for (int r = 0; r < tile_rows; ++r) u[r] = activation(r, place, u[r]);
      }
      return u;
    };
    write_tiles(out, columns_.count, taps_.count(), t, ahead, column);
  }

  /// A history counts as inputs before the sequence, whose own outputs nothing reads.
  void backward(const op::CanonBackward<T>& op, Sequence sequence) const {
    const Convolution<T> conv(op, sequence, columns_);
    const View<T> dhistory = slot_rows(op.dhistory, sequence.slot, kept_).columns(columns_.first, columns_.count);
    const PaddedRows<const T> dy{.rows = part(op.dy, sequence), .outside = zeros_};
    const PaddedRows<T> dx{.rows = part(op.dx, sequence), .before = dhistory, .outside = discarded_};
    for (Index r = 0; r < dhistory.rows; ++r) std::copy_n(dhistory.row(r), dhistory.cols, dhistory_.row(r));

    for (Index first = conv.history || dhistory ? -kept_ : 0; first < sequence.length; first += slope_rows) {
      const Index end = std::min(first + slope_rows, sequence.length);
      const auto write_dx = [&]<class E>(const PaddedRows<const E>& e, Index e_first, std::span<const E*> window) {
        for (Index t = first; t < end; t += tile_rows) {
          e.list(window, t - e_first);
          gradient_tile(op, conv, dy, window.data(), dx, t);
        }
      };
      const Index first_output = std::max<Index>(first, 0);
      op.silu ? write_dx(slopes(conv, dy, first_output, end + kept_), first_output, slope_window_)
              : write_dx(dy, 0, window_);
    }

    // The history that the forward call left is the last inputs, some of which may be older history.
    for (Index r = 0; r < dhistory.rows; ++r) {
      T* to = dx[sequence.length - kept_ + r];
      std::transform(to, to + dhistory.cols, dhistory_.row(r), to, [](float a, float b) { return T(a + b); });
    }
  }

  /// e = dy ⊙ silu'(u), for the rows from `first` up to `end` that the sequence has.
  PaddedRows<const float> slopes(const Convolution<T>& conv, const PaddedRows<const T>& dy, Index first,
                                 Index end) const {
    const Index count = std::min(end, conv.x.rows) - first;
    for (Index r = 0; r < count; r += tile_rows) {
      convolve_tile(conv, first + r, PaddedRows<float>{.rows = slopes_}.tile(r),
                    {.x = {conv.x, tile_rows}, .dy = {dy.rows, tile_rows}},
                    [rows = dy.tile(first + r)](int row, auto place, Pack<float> u) {
                      return place.of(rows[row]) * silu(u).slope;
                    });
    }
    return {.rows = slopes_.row_range(0, count), .outside = zero_slopes_};
  }

  /// Writes dx for the tile at row t, given its rows of e and the K - 1 after them.
  [[gnu::noinline]] void gradient_tile(const op::CanonBackward<T>& op, const Convolution<T>& conv,
                                       const PaddedRows<const T>& dy, const auto* const* e, const PaddedRows<T>& dx,
                                       Index t) const {
    const bool adds_dy = op.silu && op.residual;
    const bool sums_bias = static_cast<bool>(op.dbias);
    const auto column = [=, taps = taps_, gradients = gradients_, x = inputs(conv).tile(t), skipped = dy.tile(t)](
                            auto place, auto group) {
      if (sums_bias) {
        const TileColumn rows = place.of_each(e);
        add_to(gradients.at(place, taps.count()), rows[0] + rows[1] + rows[2] + rows[3], Whole{});
      }
      const TileColumn start = adds_dy ? place.of_each(skipped.data()) : TileColumn{0.0F, 0.0F, 0.0F, 0.0F};
      return gradient_column<group>(taps, gradients, e, place.of_each(x.data()), start, place);
    };
    write_tiles(
        dx.tile(t), columns_.count, taps_.count(), t,
        TilesAhead<T>{.x = {conv.x, tile_rows}, .dy = {dy.rows, tile_rows + kept_}, .output = {dx.rows, tile_rows}},
        column);
  }

  Index kept_;
  Range columns_;
  TwinTaps<T> taps_, gradients_;
  std::span<const T*> window_;
  std::span<const float*> slope_window_;
  T *zeros_, *discarded_;
  View<T> dhistory_;
  View<float> slopes_;
  float* zero_slopes_;
};

/// A thread has its own columns, so that sums over rows keep one order.
template <SixteenBits T, template <class> class Op>
void run_in_twin_strips(const Launch& launch, const Op<T>& op) {
  const Index strips = round_up(ceil_div(op.x.cols, twin_strip), launch.parts_for(op.x.size()));
  const auto make_strip = [&](Arena& arena) {
    return TwinStrip<T>(arena, op.taps.rows, std::min(op.x.cols, twin_strip));
  };
  launch.for_each(strips, make_strip, [&](Index i, TwinStrip<T>& strip) {
    const Range columns = part_of(op.x.cols, i, strips, line_size<T>);
    if (columns.count > 0) strip.run(op, columns);
  });
}

template <SixteenBits T>
void kernel(const Launch& launch, const op::CanonForward<T>& op) {
  run_in_twin_strips(launch, op);
}

template <SixteenBits T>
void kernel(const Launch& launch, const op::CanonBackward<T>& op) {
  run_in_twin_strips(launch, op);
}

}  // namespace canon::detail::inline CANON_ISA
