// The Canon operation on a [batch, C, tokens] tensor, as PyTorch's Conv1d holds it: each channel's tokens are
// neighbours.
#pragma once

#include <canon/core/view.hpp>

namespace canon::detail {

/// Checks the arguments that both passes have.
void check_channels_first(const Arguments& arguments, const auto& op) {
  arguments.valid("x", op.x);
  arguments.valid("taps", op.taps);
  arguments.expect(op.taps.cols >= 1, "taps has no columns");
  arguments.expect(op.taps.rows > 0 ? op.x.rows % op.taps.rows == 0 : op.x.rows == 0, "x has ", op.x.rows,
                   " rows, which is not a multiple of the ", op.taps.rows, " channels of taps");
  arguments.optional("bias", op.bias, 1, op.taps.rows);
}

}  // namespace canon::detail

namespace canon::op {

/// CanonForward where a row is one channel of one sequence, and a column is a token. Every sequence starts from zeros.
template <class T>
struct ChannelsFirstForward {
  View<const T> x{};     ///< [sequences × C, tokens]
  View<const T> taps{};  ///< [C, K], oldest first: the last column multiplies the current token.
  View<T> y{};           ///< Shaped like x.
  View<const T> bias{};  ///< [1, C], optional.
  bool residual = true;  ///< Adds x to the result, after any SiLU.
  bool silu = false;     ///< Puts the convolution through SiLU.

  /// Refuses shapes that do not fit, and an output that overlaps an input. Running it does this too.
  void check() const {
    const detail::Arguments arguments("ChannelsFirstForward");
    detail::check_channels_first(arguments, *this);
    arguments.shape("y", y, x.rows, x.cols);
    arguments.apart("y", y, {{"x", x}, {"taps", taps}, {"bias", bias}});
  }
};

/// The gradients of ChannelsFirstForward.
template <class T>
struct ChannelsFirstBackward {
  View<const T> x{};       ///< As in the forward call.
  View<const T> taps{};    ///< As in the forward call.
  View<const T> dy{};      ///< Shaped like x.
  View<T> dx{};            ///< Overwritten.
  View<Accum<T>> dtaps{};  ///< Added to; optional.
  View<const T> bias{};    ///< As in the forward call.
  bool residual = true;    ///< As in the forward call.
  bool silu = false;       ///< As in the forward call.
  View<Accum<T>> dbias{};  ///< Added to; optional.

  /// Refuses shapes that do not fit, and outputs that overlap inputs. Running it does this too.
  void check() const {
    const detail::Arguments arguments("ChannelsFirstBackward");
    detail::check_channels_first(arguments, *this);
    arguments.shape("dy", dy, x.rows, x.cols);
    arguments.shape("dx", dx, x.rows, x.cols);
    arguments.optional("dtaps", dtaps, taps.rows, taps.cols);
    arguments.optional("dbias", dbias, 1, taps.rows);
    arguments.apart({{"dx", dx}, {"dtaps", dtaps}, {"dbias", dbias}},
                    {{"x", x}, {"taps", taps}, {"dy", dy}, {"bias", bias}});
  }
};

}  // namespace canon::op
