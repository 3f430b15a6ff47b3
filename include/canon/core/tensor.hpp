// Activations, as layers pass them to each other.
#pragma once

#include <array>
#include <canon/core/view.hpp>

namespace canon {

/// A view of activations, one row per token, and its place on the tape. Cheap to copy; it owns nothing.
template <class T>
struct Tensor {
  View<T> view{};          ///< [tokens, channels], in device memory.
  Index node = -1;         ///< On the tape, if a backward pass may follow.
  Index first_column = 0;  ///< Within the node.

  /// The number of tokens.
  Index rows() const { return view.rows; }
  /// The number of channels.
  Index cols() const { return view.cols; }
  /// False for an optional tensor that was left out.
  explicit operator bool() const { return static_cast<bool>(view); }

  /// `count` channels from `first`, which share this tensor's values and gradient.
  Tensor columns(Index first, Index count) const {
    require(first >= 0 && count > 0 && first + count <= cols(), "columns ", first, " to ", first + count,
            " are outside a tensor of ", cols());
    return {view.columns(first, count), node, first_column + first};
  }

  /// Consecutive runs of columns with the given widths: `auto [gate, up] = h.split(n, n)`.
  template <std::convertible_to<Index>... Widths>
  std::array<Tensor, sizeof...(Widths)> split(Widths... widths) const {
    Index end = 0;
    const auto next = [&](Index width) { return columns((end += width) - width, width); };
    return {next(widths)...};
  }
};

}  // namespace canon
