// Mamba-1's recurrence on a tile, which is a few tokens of one pack of channels. Each of the state's N rows goes
// through all the tile's tokens in a register:
//
//   S[n] = 2^(rate[n] step_t) S[n] + b_t[n] input_t        y_t = Σ_n c_t[n] S[n]
//
// Here input_t = step_t x_t, and rate = -exp(a_log) / ln 2.
#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/kernels/lookahead.hpp>
#include <canon/cpu/simd/exp2.hpp>
#include <canon/ops/selective_scan.hpp>

namespace canon::detail::inline CANON_ISA {

/// The columns of one pack. The last pack of a matrix may have fewer than it has lanes, and the others read as zeros.
template <class T>
struct PackColumns {
  Range columns;

  CANON_INLINE Pack<T> get(View<const T> view, Index row) const {
    const T* from = &view(row, columns.first);
    return columns.count == Pack<T>::size ? load(from) : load(from, Part{columns.count});
  }
  CANON_INLINE void put(View<T> view, Index row, Pack<T> value) const {
    T* to = &view(row, columns.first);
    columns.count == Pack<T>::size ? store(to, value) : store(to, value, Part{columns.count});
  }

  /// The same for up to `Count` rows. Each also fetches the row that is `ahead` rows further, since the processor does
  /// not see short pieces of many rows coming.
  template <std::size_t Count>
  CANON_INLINE Packs<T, Count> get(View<const T> view, Range rows, Index ahead) const {
    Packs<T, Count> values;
    const T* from = &view(rows.first, columns.first);
    if (columns.count < Pack<T>::size || rows.count < Index{Count}) [[unlikely]] {
      std::array<T, Count * Pack<T>::size> padded{};
      copy_rows({padded.data(), rows.count, columns.count, Pack<T>::size}, from, view.stride);
      CANON_UNROLL
      for (std::size_t r = 0; r < Count; ++r) values[r] = load(padded.data() + r * Pack<T>::size);
      return values;
    }
    CANON_UNROLL
    for (std::size_t r = 0; r < Count; ++r) {
      values[r] = load(from + r * view.stride);
      prefetch(from + r * view.stride, ahead * view.stride);
    }
    return values;
  }
  template <std::size_t Count>
  CANON_INLINE void put(View<T> view, Range rows, Index ahead, const Packs<T, Count>& values) const {
    T* to = &view(rows.first, columns.first);
    if (columns.count < Pack<T>::size || rows.count < Index{Count}) [[unlikely]] {
      std::array<T, Count * Pack<T>::size> padded;
      CANON_UNROLL
      for (std::size_t r = 0; r < Count; ++r) store(padded.data() + r * Pack<T>::size, values[r]);
      return copy_rows({to, rows.count, columns.count, view.stride}, padded.data(), Pack<T>::size);
    }
    CANON_UNROLL
    for (std::size_t r = 0; r < Count; ++r) {
      store(to + r * view.stride, values[r]);
      prefetch(to + r * view.stride, ahead * view.stride);
    }
  }

 private:
  [[gnu::noinline]] static void copy_rows(View<T> to, const T* from, Index stride) {
    for (Index r = 0; r < to.rows; ++r) std::copy_n(from + r * stride, to.cols, to.row(r));
  }
  /// Asks for the end of the pack that is `offset` elements further.
  CANON_INLINE static void prefetch(const T* from, Index offset) {
    fetch_ahead(from, (offset + Pack<T>::size - 1) * bytes_of<T>);
  }
};

/// b_t[n] and c_t[n] for one n and each token of a tile. All channels share them.
template <class T, std::size_t Tokens>
struct SelectiveWeights {
  std::array<T, Tokens> b, c;

  /// Fills in one for each n. Tokens after `rows` get zeros.
  static void gather(SelectiveWeights* to, const op::SelectiveTensors<const T>& in, Range rows) {
    if (rows.count < Index{Tokens}) std::fill_n(to, in.b.cols, SelectiveWeights{});
    for (Index t = 0; t < rows.count; ++t) {
      const T* b_row = in.b.row(rows.first + t);
      const T* c_row = in.c.row(rows.first + t);
      for (Index n = 0; n < in.b.cols; ++n) {
        to[n].b[t] = b_row[n];
        to[n].c[t] = c_row[n];
      }
    }
  }
};

/// The gradients of SelectiveWeights, still to be summed over the lanes.
template <class T, std::size_t Tokens>
struct SelectiveShares {
  Packs<T, Tokens> b, c;
};

template <class T, std::size_t Tokens>
struct SelectiveTile {
  PackColumns<T> pack;
  Range rows;  ///< At most Tokens. Only the last tile of a backward pass has fewer.
  Index size;  ///< N, the length of each array here.
  const Pack<T>* rates;
  const SelectiveWeights<T, Tokens>* weights;

  /// Takes the state from `before` the tile to `after` it, which may be the same. With Reads, it writes `y` too.
  template <bool Reads>
  [[gnu::noinline]] void advance(const op::SelectiveTensors<const T>& in, const Pack<T>* before, Pack<T>* after,
                                 View<T> y = {}) const {
    const SelectiveTile tile = *this;  // A copy, which no store can change.
    constexpr Index ahead = 2 * Tokens;
    const auto step = pack.template get<Tokens>(in.step, rows, ahead);
    const auto x = pack.template get<Tokens>(in.x, rows, ahead);
    Packs<T, Tokens> input, read;
    CANON_UNROLL
    for (std::size_t t = 0; t < Tokens; ++t) {
      input[t] = step[t] * x[t];
      read[t] = T{0};
    }
    for (Index n = 0; n < tile.size; ++n) {
      const Packs<T, Tokens> decay = exp2_of_products(tile.rates[n], step);
      Pack<T> state = before[n];
      CANON_UNROLL
      for (std::size_t t = 0; t < Tokens; ++t) {
        state = mul_add(decay[t], state, input[t] * tile.weights[n].b[t]);
        if constexpr (Reads) read[t] = mul_add(state, Pack<T>(tile.weights[n].c[t]), read[t]);
      }
      after[n] = state;
    }
    if constexpr (Reads) pack.put(y, rows, ahead, read);
  }

  /// What the backward pass carries from tile to tile.
  struct Sums {
    Pack<T>* dstate;                     ///< Goes from after the tile to before it.
    Pack<T>* drates;                     ///< The gradient of -exp(a_log). Added to.
    SelectiveShares<T, Tokens>* shares;  ///< Added to.
  };

  /// Recomputes the states from the one `before` the tile, and writes the gradients of x and step.
  [[gnu::noinline]] void go_back(const op::SelectiveScanBackward<T>& op, const Pack<T>* before, const Sums sums) const {
    const SelectiveTile tile = *this;
    constexpr Index ahead = -2 * Index{Tokens};
    const auto step = pack.template get<Tokens>(op.in.step, rows, ahead);
    const auto x = pack.template get<Tokens>(op.in.x, rows, ahead);
    const auto dy = pack.template get<Tokens>(op.dy, rows, ahead);
    Packs<T, Tokens> input, dinput, dstep;
    CANON_UNROLL
    for (std::size_t t = 0; t < Tokens; ++t) {
      input[t] = step[t] * x[t];
      dinput[t] = dstep[t] = T{0};
    }
    for (Index n = 0; n < tile.size; ++n) {
      const SelectiveWeights<T, Tokens>& weight = tile.weights[n];
      SelectiveShares<T, Tokens>& share = sums.shares[n];
      const Pack<T> rate = tile.rates[n];
      const Packs<T, Tokens> decay = exp2_of_products(rate, step);
      Packs<T, Tokens> earlier;
      Pack<T> state = before[n];
      CANON_UNROLL
      for (std::size_t t = 0; t < Tokens; ++t) {
        earlier[t] = state;
        state = mul_add(decay[t], state, input[t] * weight.b[t]);
        share.c[t] = mul_add(dy[t], state, share.c[t]);
      }
      Pack<T> dstate = sums.dstate[n];
      Pack<T> drate = sums.drates[n];
      CANON_UNROLL
      for (int t = Tokens - 1; t >= 0; --t) {
        dstate = mul_add(dy[t], Pack<T>(weight.c[t]), dstate);
        share.b[t] = mul_add(dstate, input[t], share.b[t]);
        dinput[t] = mul_add(dstate, Pack<T>(weight.b[t]), dinput[t]);
        dstate = dstate * decay[t];
        const Pack<T> dexponent = dstate * earlier[t];
        dstep[t] = mul_add(dexponent, rate, dstep[t]);
        drate = mul_add(dexponent, step[t], drate);
      }
      sums.dstate[n] = dstate;
      sums.drates[n] = drate;
    }
    Packs<T, Tokens> dx;
    CANON_UNROLL
    for (std::size_t t = 0; t < Tokens; ++t) {
      dx[t] = dinput[t] * step[t];
      dstep[t] = mul_add(dinput[t], x[t], dstep[t] * std::numbers::ln2_v<T>);
    }
    pack.put(op.gradients.x, rows, ahead, dx);
    pack.put(op.gradients.step, rows, ahead, dstep);
  }
};

}  // namespace canon::detail::inline CANON_ISA
