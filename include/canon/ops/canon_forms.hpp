// What Canon needs for taps that depend on the input, and for taps that a head shares.
#pragma once

#include <canon/core/sequences.hpp>
#include <canon/ops/internal.hpp>

namespace canon::detail::op {

/// Canon with taps m of each token's own. No kernel stores them, since they are K times the size of x.
///
///   y[t, c] = (residual ? x[t, c] : 0) + Σ_j m_j[t, c] · x[t - (K - 1) + j, c]
///   by head:   m_j[t, c] = taps[j, c] + codes[t, head(c) · K + j]
///   low rank:  m_j[t, c] = taps[j, c] + Σ_r codes[t, r] · basis[r · K + j, c]
template <class T>
struct DynamicTaps {
  View<const T> x{};      ///< [tokens, C]
  View<const T> taps{};   ///< [K, C], oldest first.
  View<const T> codes{};  ///< [tokens, heads × K] by head, and [tokens, rank] in low rank.
  View<const T> basis{};  ///< [rank × K, C]. Absent by head.
  bool residual = true;
  Sequences sequences{};

  constexpr Index heads() const { return codes.cols / taps.rows; }
  constexpr Index head_size() const { return x.cols / heads(); }

  void check(const Arguments& arguments) const {
    arguments.valid("x", x);
    arguments.expect(taps.rows >= 1 && x.cols >= 1, "taps is empty");
    arguments.shape("taps", taps, taps.rows, x.cols);
    arguments.expect(codes.cols >= 1, "codes has no columns");
    arguments.shape("codes", codes, x.rows, codes.cols);
    arguments.optional("basis", basis, codes.cols * taps.rows, x.cols);
    arguments.expect(basis || (codes.cols % taps.rows == 0 && x.cols % heads() == 0), codes.cols, " codes are not ",
                     taps.rows, " taps for each head of ", x.cols, " channels");
    check_offsets(arguments, sequences, x.rows);
  }
};

template <class T>
struct DynamicTapsForward {
  DynamicTaps<T> in{};
  View<T> y{};
  View<T> history{};  ///< As in CanonForward.

  void check() const {
    const Arguments arguments("DynamicTapsForward");
    in.check(arguments);
    arguments.shape("y", y, in.x.rows, in.x.cols);
    check_state(arguments, "history", history, in.taps.rows - 1, in.x.cols, in.sequences);
    arguments.apart({{"y", y}, {"history", history}},
                    {{"x", in.x}, {"taps", in.taps}, {"codes", in.codes}, {"basis", in.basis}});
  }
};

/// For sequences that start afresh.
template <class T>
struct DynamicTapsBackward {
  DynamicTaps<T> in{};
  View<const T> dy{};
  View<T> dx{}, dcodes{};            ///< Overwritten.
  View<Accum<T>> dtaps{}, dbasis{};  ///< Added to; optional.

  void check() const {
    const Arguments arguments("DynamicTapsBackward");
    in.check(arguments);
    arguments.shape("dy", dy, in.x.rows, in.x.cols);
    arguments.shape("dx", dx, in.x.rows, in.x.cols);
    arguments.shape("dcodes", dcodes, in.x.rows, in.codes.cols);
    arguments.optional("dtaps", dtaps, in.taps.rows, in.x.cols);
    arguments.optional("dbasis", dbasis, in.basis.rows, in.x.cols);
    arguments.apart({{"dx", dx}, {"dcodes", dcodes}, {"dtaps", dtaps}, {"dbasis", dbasis}},
                    {{"x", in.x}, {"taps", in.taps}, {"codes", in.codes}, {"basis", in.basis}, {"dy", dy}});
  }
};

inline void check_shared_taps(const char* operation, const Extent& narrow, const Extent& wide) {
  const Arguments arguments(operation);
  arguments.valid("the heads' taps", narrow);
  arguments.shape("the channels' taps", wide, narrow.rows, wide.cols);
  arguments.expect(narrow.cols > 0 && wide.cols % narrow.cols == 0, wide.cols, " channels do not make ", narrow.cols,
                   " heads");
}

/// wide[j, c] = taps[j, head(c)]
template <class T>
struct ShareTapsForward {
  View<const T> taps{};  ///< [K, heads]
  View<T> wide{};        ///< [K, C]

  void check() const { check_shared_taps("ShareTapsForward", taps, wide); }
};

template <class T>
struct ShareTapsBackward {
  View<const Accum<T>> dwide{};
  View<Accum<T>> dtaps{};  ///< Added to.

  void check() const { check_shared_taps("ShareTapsBackward", dtaps, dwide); }
};

}  // namespace canon::detail::op
