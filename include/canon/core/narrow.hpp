// Weights whose matrices take 16 bits, which halves what decoding must read.
#pragma once

#include <canon/core/convert.hpp>
#include <canon/core/float_mode.hpp>
#include <canon/core/parameters.hpp>
#include <memory>
#include <vector>

namespace canon {

/// A read-only copy of weights on the CPU, with every matrix rounded to `type`. It does not refer to the original.
/// A value that is too large for the type is refused.
template <std::floating_point T, std::same_as<Cpu> Device>
Parameters<T, Device> with_matrices_as(DType type, const Parameters<T, Device>& weights) {
  const detail::FloatMode mode;
  const auto type_of = [type](const ParamEntry& entry) { return entry.is_matrix() ? type : dtype_of<T>; };
  const auto bytes_of = [&](const ParamEntry& entry) { return entry.size() * size_of(type_of(entry)); };
  Index total = 0;
  for (const ParamEntry& entry : weights.layout().params())
    total += detail::round_up(bytes_of(entry), Arena::alignment);
  const std::shared_ptr<Arena> memory = std::make_shared<Arena>(Device::allocate, total);

  std::byte* whole = nullptr;
  const auto bind = [&](const ParamEntry& entry, const Slice& slice) {
    if (slice.first == 0) whole = memory->take<std::byte>(bytes_of(entry));
    const auto [param, index] = weights.layout().find(slice.name);
    const AnyView from = weights.slices(param)[index];
    AnyView result;
    detail::with_type(type_of(entry), [&]<class To>(To) {
      const View<To> to = detail::part_of<To>({reinterpret_cast<To*>(whole), entry.rows(), entry.cols()}, entry,
                                              slice.first, slice.size);
      detail::with_type(from.type, [&]<class From>(From) {
        for (Index r = 0; r < to.rows; ++r)
          std::transform(from.as<From>().row(r), from.as<From>().row(r) + to.cols, to.row(r),
                         [&](From value) { return detail::convert_in_range<To>(value, slice.name); });
      });
      result = to;
    });
    return result;
  };
  return {weights.device(), weights.layout(), {.bind = bind, .owner = memory}};
}

}  // namespace canon
