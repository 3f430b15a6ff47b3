// Weights whose matrices take 16, 8 or 4 bits a value, which leaves decoding that much less to read.
#pragma once

#include <canon/core/convert.hpp>
#include <canon/core/float_mode.hpp>
#include <canon/core/parameters.hpp>
#include <cstring>
#include <memory>
#include <vector>

namespace canon {

namespace detail {

/// Writes the values of `from` at `memory` in another format, with `stride` values from one row to the next.
inline AnyView converted(const AnyView& from, DType type, std::byte* memory, Index stride, std::string_view label) {
  std::vector<double> row(from.cols);
  for (Index r = 0; r < from.rows; ++r) {
    std::byte* to = memory + r * size_of(type, stride);
    if (from.type == type) {
      std::memcpy(to, from.row(r), size_of(type, from.cols));
      continue;
    }
    format_of(from.type).decode(from.row(r), row);
    format_of(type).encode(row, to, label);
  }
  AnyView result(memory, type, from.rows, from.cols);
  result.stride = stride;
  return result;
}

}  // namespace detail

/// A read-only copy of weights on the CPU, with every matrix rounded to `type`. It does not refer to the original.
/// A value that is too large for the type is refused. For Q8 and Q4, a matrix whose rows are not a multiple of 32 long
/// is kept as T.
template <std::floating_point T, std::same_as<Cpu> Device>
Parameters<T, Device> with_matrices_as(DType type, const Parameters<T, Device>& weights) {
  const detail::FloatMode mode;
  const auto type_of = [type](const ParamEntry& entry) {
    return entry.is_matrix() && entry.cols() % detail::format_of(type).block_values == 0 ? type : dtype_of<T>;
  };
  const auto bytes_of = [&](const ParamEntry& entry) { return size_of(type_of(entry), entry.size()); };
  Index total = 0;
  for (const ParamEntry& entry : weights.layout().params())
    total += detail::round_up(bytes_of(entry), Arena::alignment);
  const std::shared_ptr<Arena> memory = std::make_shared<Arena>(Device::allocate, total);

  std::byte* whole = nullptr;
  const auto bind = [&](const ParamEntry& entry, const Slice& slice) {
    if (slice.first == 0) whole = memory->take<std::byte>(bytes_of(entry));
    const auto [param, index] = weights.layout().find(slice.name);
    const Index values_before = entry.is_matrix() ? slice.first * entry.cols() : slice.first;
    return detail::converted(weights.slices(param)[index], type_of(entry),
                             whole + size_of(type_of(entry), values_before), entry.cols(), slice.name);
  };
  return {weights.device(), weights.layout(), {.bind = bind, .owner = memory}};
}

}  // namespace canon
