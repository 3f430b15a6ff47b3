// The Canon operation: a causal convolution over time, separate for each channel.
//
//   u[t] = bias + Σ_j taps[j] ⊙ x[t - (K - 1) + j]        y[t] = (residual ? x[t] : 0) + (silu ? silu(u[t]) : u[t])
#pragma once

#include <canon/core/sequences.hpp>

namespace canon::op {

/// A causal convolution over time, separate for each channel: u[t] = bias + Σ_j taps[j] ⊙ x[t - (K - 1) + j], and y is
/// u unless `silu` or `residual` is set. No output may overlap another argument.
template <class T>
struct CanonForward {
  View<const T> x{};     ///< [tokens, C]
  View<const T> taps{};  ///< [K, C], oldest first: the last row multiplies the current token.
  View<T> y{};           ///< [tokens, C]
  /// [slots × (K - 1), C]: each slot's latest inputs, oldest first. Read, then updated. Left out, it is zeros.
  View<T> history{};
  View<const T> bias{};   ///< [1, C], optional.
  bool residual = true;   ///< Adds x to the result, after any SiLU.
  bool silu = false;      ///< Puts u through SiLU.
  Sequences sequences{};  ///< No tap reaches into another sequence.

  /// Running it does this too. Given a Status, this reports what running it would raise.
  template <detail::ErrorSink Sink = std::nullptr_t>
  void check(Sink status = nullptr) const {
    const detail::Checks arguments("CanonForward", status);
    arguments.valid("x", x);
    arguments.expect(taps.rows >= 1, "taps has no rows");
    arguments.shape("taps", taps, taps.rows, x.cols);
    arguments.shape("y", y, x.rows, x.cols);
    arguments.optional("bias", bias, 1, x.cols);
    detail::check_offsets(arguments, sequences, x.rows);
    detail::check_state(arguments, "history", history, taps.rows - 1, x.cols, sequences);
    arguments.apart("y", y, {{"x", x}, {"taps", taps}, {"bias", bias}, {"history", history}});
    arguments.apart("history", history, {{"x", x}, {"taps", taps}, {"bias", bias}});
  }
};

/// Takes the arguments of the forward call, with `history` as it was before that call.
template <class T>
struct CanonBackward {
  View<const T> x{};        ///< [tokens, C]
  View<const T> taps{};     ///< [K, C], oldest first.
  View<const T> dy{};       ///< [tokens, C]
  View<T> dx{};             ///< Overwritten.
  View<Accum<T>> dtaps{};   ///< Added to; optional.
  View<const T> history{};  ///< [slots × (K - 1), C]. Left out, it is zeros.
  View<const T> bias{};     ///< [1, C], optional.
  bool residual = true;     ///< As in the forward call.
  bool silu = false;        ///< As in the forward call.
  Sequences sequences{};    ///< As in the forward call.
  View<Accum<T>> dbias{};   ///< Added to; optional.
  /// Optional, shaped like `history`. On entry it is the gradient of the history that the forward call left, and on
  /// return that of the history it found. So start with zeros, and pass it through the pieces from last to first.
  View<T> dhistory{};

  /// Running it does this too. Given a Status, this reports what running it would raise.
  template <detail::ErrorSink Sink = std::nullptr_t>
  void check(Sink status = nullptr) const {
    const detail::Checks arguments("CanonBackward", status);
    arguments.valid("x", x);
    arguments.expect(taps.rows >= 1, "taps has no rows");
    arguments.shape("taps", taps, taps.rows, x.cols);
    arguments.shape("dy", dy, x.rows, x.cols);
    arguments.shape("dx", dx, x.rows, x.cols);
    arguments.optional("dtaps", dtaps, taps.rows, x.cols);
    arguments.optional("bias", bias, 1, x.cols);
    arguments.optional("dbias", dbias, 1, x.cols);
    detail::check_offsets(arguments, sequences, x.rows);
    detail::check_state(arguments, "history", history, taps.rows - 1, x.cols, sequences);
    detail::check_state(arguments, "dhistory", dhistory, taps.rows - 1, x.cols, sequences);
    arguments.apart({{"dx", dx}, {"dtaps", dtaps}, {"dbias", dbias}, {"dhistory", dhistory}},
                    {{"x", x}, {"taps", taps}, {"dy", dy}, {"history", history}, {"bias", bias}});
  }
};

}  // namespace canon::op
