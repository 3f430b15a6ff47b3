// Reading weights of any format as floats or doubles.
#pragma once

#include <canon/core/view.hpp>
#include <vector>

namespace canon::detail {

/// Fills `to` from `from`, which is in host memory, starting at any row and column of it.
template <std::floating_point T>
void decode_into(View<T> to, const AnyView& from, Index first_row = 0, Index first_col = 0) {
  const WeightFormat& format = format_of(from.type);
  const Index end = first_col + to.cols;
  std::array<double, 256> piece;
  for (Index r = 0; r < to.rows; ++r) {
    const auto* row = static_cast<const std::byte*>(from.row(first_row + r));
    for (Index start = first_col - first_col % format.block_values; start < end; start += std::ssize(piece)) {
      const Index count = std::min(std::ssize(piece), end - start);
      format.decode(row + size_of(from.type, start), std::span(piece).first(round_up(count, format.block_values)));
      for (Index c = std::max(start, first_col); c < start + count; ++c)
        to(r, c - first_col) = static_cast<T>(piece[c - start]);
    }
  }
}

/// The values of a view in a device's memory, row by row.
template <std::floating_point T = double>
std::vector<T> host_values(const auto& device, const AnyView& view) {
  const Index row_bytes = size_of(view.type, view.cols);
  std::vector<std::byte> bytes(view.rows * row_bytes);
  device.download(View<std::byte>{bytes.data(), view.rows, row_bytes},
                  View<const std::byte>{static_cast<const std::byte*>(view.data), view.rows, row_bytes,
                                        size_of(view.type, view.stride)});
  std::vector<T> values(view.rows * view.cols);
  decode_into(View<T>{values.data(), view.rows, view.cols}, {bytes.data(), view.type, view.rows, view.cols});
  return values;
}

}  // namespace canon::detail
