// The Canon operation on the CPU: sequences, histories and activations around the loops of convolution.hpp.
#pragma once

#include <canon/cpu/kernels/convolution.hpp>
#include <canon/ops/canon.hpp>

namespace canon::detail::inline CANON_ISA {

/// Some columns of an output. Streamed ones start on a cache line, so a few may come before them.
struct Strip {
  Range lead, tiled;
  Stores stores;

  Range all() const { return {lead.first, lead.count + tiled.count}; }

  /// Calls body(rows, columns, stores) for bands of rows that cover a sequence, the first of them `extra` rows taller.
  /// The few columns beside the tiles are then done while their pages are at hand.
  void for_bands(Index length, Index extra, const auto& body) const {
    constexpr Index band = Index{4} * tile_rows;
    for (Index first = 0, end = extra + band; first < length; first = end, end += band) {
      const Range rows{first, std::min(end, length) - first};
      body(rows, tiled, stores);
      if (lead.count > 0) body(rows, lead, Stores::Cached);
    }
  }
};

/// Calls body(strip) for strips with at most `width` tiled columns.
template <class T>
void for_strips(const Launch& launch, View<T> output, Index width, Stores stores, const auto& body) {
  const bool streaming = stores != Stores::Cached;
  launch.for_columns(output, [&](Range columns) {
    const auto misalignment = -reinterpret_cast<std::uintptr_t>(output.data + columns.first) % Arena::alignment;
    const Index lead = streaming ? std::min(columns.count, static_cast<Index>(misalignment) / bytes_of<T>) : 0;
    const Index strips = ceil_div(columns.count, width);
    for (Index i = 0; i < strips; ++i) {
      Range tiled = part_of(columns.count - lead, i, strips, line_size<T>);
      tiled.first += columns.first + lead;
      body(Strip{i == 0 ? Range{columns.first, lead} : Range{tiled.first, 0}, tiled, stores});
    }
    if (streaming) finish_streaming();
  });
}

/// Oldest first, since a short sequence moves rows up within the history.
template <class T>
void update_history(const op::CanonForward<T>& op, Sequence sequence, Range columns) {
  const Convolution<T> conv(op, sequence, columns);
  const View<T> history = slot_rows(op.history, sequence.slot, op.taps.rows - 1);
  for (Index r = 0; r < history.rows && sequence.length > 0; ++r) {
    std::copy_n(conv.input(sequence.length - history.rows + r), columns.count, history.row(r) + columns.first);
  }
}

/// The activation and the residual that follow the convolution `u` of a Canon with `silu`.
template <class T>
CANON_INLINE Pack<T> activated(Pack<T> u, Pack<T> x, bool residual) {
  return mul_add(u, sigmoid(u), residual ? x : Pack<T>(0));
}

/// Decodes: takes a sequence of one token that has a history, and moves that up in the same pass. It rounds exactly as
/// the tiles do. A model's weights push the taps and the history out of cache between tokens, so both are fetched
/// ahead.
template <int K, class T>
[[gnu::noinline]] void convolve_token(const op::CanonForward<T>& op, Sequence sequence, Range columns) {
  constexpr Index distance = 16 * line_size<T>;
  const Convolution<T> conv(op, sequence, columns);
  const View<T> history = slot_rows(op.history, sequence.slot, K - 1).columns(columns.first, columns.count);
  const RowsAhead<T> taps_ahead(conv.taps, 0);
  const RowsAhead<T> history_ahead(history, 0);
  T* y = &op.y(sequence.first, columns.first);
  for_packs<T>(columns.count, [=, silu = op.silu, residual = op.residual](Index c, auto lanes) {
    taps_ahead.template fetch<K>(0, c + distance);
    history_ahead.template fetch<K - 1>(0, c + distance);
    const Pack<T> x = load(conv.x.data + c, lanes);
    Pack<T> u = load_or(T{0}, conv.bias.data, c, lanes);
    CANON_UNROLL
    for (int j = 0; j < K; ++j) {
      const Pack<T> input = j < K - 1 ? load(&history(j, c), lanes) : x;
      if (j > 0) store(&history(j - 1, c), input, lanes);
      u = mul_add(conv.tap(j, K, c, lanes), input, u);
    }
    store(y + c, silu ? activated(u, x, residual) : u, lanes);
  });
}

template <std::floating_point T>
void kernel(const Launch& launch, const op::CanonForward<T>& op) {
  const Stores stores = stores_for(op.y, {op.x}, tile_rows + 2, {op.taps, op.bias});
  for_strips(launch, op.y, op.y.cols, stores, [&](const Strip& strip) {
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const Sequence sequence = op.sequences.at(i, op.x.rows);
      const auto decode = [&](auto taps) { convolve_token<taps>(op, sequence, strip.all()); };
      if (sequence.length == 1 && op.history && sequence.slot != no_slot && with_taps(op.taps.rows, decode)) continue;
      strip.for_bands(sequence.length, op.taps.rows - 1, [&](Range rows, Range columns, Stores band_stores) {
        const Convolution<T> conv(op, sequence, columns);
        const Output<T> y{op.y.row_range(sequence.first + rows.first, rows.count).columns(columns.first, columns.count),
                          band_stores};
        const TilesAhead<T> ahead{.x = {conv.x, rows.first + tile_rows}, .output = y.ahead(tile_rows)};
        if (!op.silu) return convolve(conv, rows, y, ahead);
        convolve(conv, rows, y, ahead, [x = conv.x, residual = op.residual](Index t, Index c, auto lanes, Pack<T> u) {
          return activated(u, load(x.row(t) + c, lanes), residual);
        });
      });
      update_history(op, sequence, strip.all());
    }
  });
}

/// Some columns of one sequence, with dy as the gradient of u.
template <class T>
ConvolutionBackward<T> backward_of(const op::CanonBackward<T>& op, Sequence sequence, Range columns, Stores stores) {
  const auto in_band = [&](auto view) {
    return view.row_range(sequence.first, sequence.length).columns(columns.first, columns.count);
  };
  return {Convolution<T>(op, sequence, columns),
          in_band(op.dy),
          0,
          {in_band(op.dx), stores},
          op.dtaps.columns(columns.first, columns.count)};
}

/// With an activation, the gradient of u is not dy. It is made in `e`, a block of rows at a time.
template <class T>
void canon_backward(const op::CanonBackward<T>& op, Sequence sequence, const Strip& strip, View<T> e,
                    PackedTaps<T>& packed) {
  const Range columns = strip.all();
  const auto in_columns = [&](auto view) { return view.columns(columns.first, columns.count); };
  const Index length = sequence.length;
  const Index kept = op.taps.rows - 1;
  ConvolutionBackward<T> back = backward_of(op, sequence, columns, Stores::Cached);
  const View<const T> dy = back.e;
  const View<T> dx = back.dx.view;
  const auto add_to_dbias = [&](View<const T> rows) {
    for (Index t = 0; t < rows.rows && op.dbias; ++t)
      add_scaled(in_columns(op.dbias).data, T{1}, rows.row(t), rows.cols);
  };

  if (op.silu) {
    // Last block first, which leaves e at the rows that the history reaches.
    const Index block = e.rows - kept;
    for (Index first = (length - 1) / block * block; first >= 0; first -= block) {
      const Range rows{first, std::min(block, length - first)};
      const View<T> filled = in_columns(e).row_range(0, std::min(e.rows, length - first));
      convolve(back.conv, {first, filled.rows}, {filled},
               {.x = {back.conv.x, first + tile_rows}, .dy = {dy, first + tile_rows}},
               [dy](Index t, Index c, auto lanes, Pack<T> u) { return load(dy.row(t) + c, lanes) * silu(u).slope; });
      back.e = filled;
      back.e_first = first;
      back.apply(rows, packed, {.output = back.dx.ahead(first + tile_rows)});
      for (Index t = first; t < rows.end() && op.residual; ++t) add_scaled(dx.row(t), T{1}, dy.row(t), columns.count);
      add_to_dbias(filled.row_range(0, rows.count));
    }
  } else {
    strip.for_bands(length, 0, [&](Range rows, Range part, Stores stores) {
      const ConvolutionBackward<T> band = backward_of(op, sequence, part, stores);
      const Index next = rows.first + tile_rows;
      band.apply(rows, packed, {.x = {band.conv.x, next}, .dy = {band.e, next + kept}, .output = band.dx.ahead(next)});
    });
    add_to_dbias(dy);
  }

  // The final history is the last inputs, some of which may be older history.
  const View<T> dhistory = in_columns(slot_rows(op.dhistory, sequence.slot, kept));
  for (Index r = dhistory.rows - 1; r >= 0; --r) {
    const Index s = length - kept + r;
    add_scaled(s >= 0 ? dx.row(s) : dhistory.row(kept + s), T{1}, dhistory.row(r), columns.count);
    std::fill_n(dhistory.row(r), columns.count, T{0});
  }
  for (Index s = -kept; s < 0; ++s) back.add_row(s, dhistory ? dhistory.row(kept + s) : nullptr);
}

template <std::floating_point T>
void kernel(const Launch& launch, const op::CanonBackward<T>& op) {
  const View<T> e = op.silu ? launch.arena().matrix<T>(32 + op.taps.rows - 1, op.x.cols) : View<T>{};
  constexpr Index width = 128 * line_size<T>;
  const Stores stores = op.silu ? Stores::Cached : stores_for(op.dx, {op.x, op.dy}, tile_rows + 2);
  for_strips(launch, op.dx, width, stores, [&](const Strip& strip) {
    alignas(Arena::alignment) std::array<T, PackedTaps<T>::size(width)> memory;
    PackedTaps<T> packed(memory.data());
    packed.load(Convolution<T>(op, Sequence{}, strip.tiled));
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const Sequence sequence = op.sequences.at(i, op.x.rows);
      if (sequence.length > 0) canon_backward(op, sequence, strip, e, packed);
    }
    if (op.dtaps) packed.add_gradients_to(op.dtaps.columns(strip.tiled.first, strip.tiled.count));
  });
}

}  // namespace canon::detail::inline CANON_ISA
