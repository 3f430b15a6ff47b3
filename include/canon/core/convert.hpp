// Changing the type of stored weights, without letting one overflow unseen.
#pragma once

#include <array>
#include <canon/core/error.hpp>
#include <canon/core/finite.hpp>
#include <canon/core/scalar.hpp>
#include <cmath>
#include <string_view>

namespace canon::detail {

/// In the order of DType, as safetensors spells them.
inline constexpr std::array<std::string_view, 4> float_dtypes{"F32", "F64", "BF16", "F16"};

/// `label` names the value's tensor in the error.
template <Storage To, Storage From>
To convert_in_range(From value, std::string_view label) {
  const To result = convert<To>(value);
  if constexpr (sizeof(To) <= sizeof(From) && !std::same_as<To, From>) {
    require(!is_infinite(convert<double>(result)) || is_infinite(convert<double>(value)), label, " holds ",
            convert<double>(value), ", which is too large for ", float_dtypes[static_cast<std::size_t>(dtype_of<To>)]);
  }
  return result;
}

}  // namespace canon::detail
