// The table of formats that weights are stored in. A row makes a format correct everywhere on the CPU, because whatever
// has no kernel for it decodes it. cpu/kernels/product.hpp chooses the kernels that make it fast.
#pragma once

#include <canon/core/blocks.hpp>
#include <canon/core/error.hpp>
#include <canon/core/finite.hpp>
#include <optional>
#include <span>
#include <string_view>

namespace canon {
namespace detail {

/// One row of the table. Values pass to and from every format as doubles, in whole blocks.
struct WeightFormat {
  std::string_view name;          ///< As `--weights` takes it.
  std::string_view file_name{};   ///< As safetensors spells it. Empty if that has no such type.
  std::string_view torch_name{};  ///< The same for `torch_dtype` in a config.
  Index block_values = 1;
  Index block_bytes = 0;
  /// A value that the format cannot hold is refused. `label` names its tensor in the error.
  void (*encode)(std::span<const double> values, void* to, std::string_view label) = nullptr;
  void (*decode)(const void* from, std::span<double> values) = nullptr;
};

inline const WeightFormat& format_of(DType type);

/// Rounds to another scalar type, and refuses a finite value that would become infinite.
template <Storage To, Storage From>
To convert_in_range(From value, std::string_view label) {
  const To result = convert<To>(value);
  if constexpr (sizeof(To) <= sizeof(From) && !std::same_as<To, From>) {
    const auto wide = convert<double>(value);
    const bool fits_any_type = wide >= -65504 && wide <= 65504;
    if (!fits_any_type && is_infinite(convert<double>(result)) && !is_infinite(wide))
      fail(label, " holds ", wide, ", which is too large for ", format_of(dtype_of<To>).file_name);
  }
  return result;
}

template <Storage Stored>
void encode_scalars(std::span<const double> values, void* to, std::string_view label) {
  std::ranges::transform(values, static_cast<Stored*>(to),
                         [label](double value) { return convert_in_range<Stored>(value, label); });
}

template <Storage Stored>
void decode_scalars(const void* from, std::span<double> values) {
  std::transform(static_cast<const Stored*>(from), static_cast<const Stored*>(from) + values.size(), values.begin(),
                 convert<double, Stored>);
}

template <class Block>
void encode_blocks(std::span<const double> values, void* to, std::string_view label) {
  for (Index b = 0; b < std::ssize(values) / block_values; ++b) {
    BlockValues block;
    for (Index i = 0; i < block_values; ++i) block[i] = static_cast<float>(values[b * block_values + i]);
    if (magnitude_bits(largest_magnitude(block)) >= magnitude_bits(Block::limit)) {
      fail(label, " holds a value of magnitude ", static_cast<double>(largest_magnitude(block)),
           ", but a block can hold only finite ones below ", static_cast<Index>(Block::limit));
    }
    static_cast<Block*>(to)[b] = Block::of(block);
  }
}

template <class Block>
void decode_blocks(const void* from, std::span<double> values) {
  for (Index b = 0; b < std::ssize(values) / block_values; ++b) {
    const Block block = static_cast<const Block*>(from)[b];
    const double scale = static_cast<float>(block.scale);
    for (Index i = 0; i < block_values; ++i) values[b * block_values + i] = scale * block.integer(i);
  }
}

template <Storage Stored>
constexpr WeightFormat scalar_format(WeightFormat names) {
  names.block_bytes = bytes_of<Stored>;
  names.encode = &encode_scalars<Stored>;
  names.decode = &decode_scalars<Stored>;
  return names;
}

template <class Block>
constexpr WeightFormat block_format(std::string_view name) {
  return {.name = name,
          .block_values = block_values,
          .block_bytes = bytes_of<Block>,
          .encode = &encode_blocks<Block>,
          .decode = &decode_blocks<Block>};
}

/// In the order of DType.
inline constexpr std::array weight_formats{
    scalar_format<float>({.name = "f32", .file_name = "F32", .torch_name = "float32"}),
    scalar_format<double>({.name = "f64", .file_name = "F64", .torch_name = "float64"}),
    scalar_format<Bf16>({.name = "bf16", .file_name = "BF16", .torch_name = "bfloat16"}),
    scalar_format<F16>({.name = "f16", .file_name = "F16", .torch_name = "float16"}),
    block_format<Q8Block>("q8"),
    block_format<Q4Block>("q4"),
};

inline const WeightFormat& format_of(DType type) { return weight_formats[static_cast<std::size_t>(type)]; }

/// The type that has `name` in one column of the table, if any has.
inline std::optional<DType> find_format(std::string_view WeightFormat::* column, std::string_view name) {
  const auto* found = std::ranges::find(weight_formats, name, column);
  if (found == weight_formats.end() || name.empty()) return std::nullopt;
  return static_cast<DType>(found - weight_formats.begin());
}

/// The format of a type that a file is to have.
inline const WeightFormat& file_format(DType type) {
  const WeightFormat& format = format_of(type);
  require(!format.file_name.empty(), "safetensors has no type for ", format.name,
          "; save as F32, F64, BF16 or F16, and convert the weights as they are loaded");
  return format;
}

constexpr bool has_blocks(DType type) { return weight_formats[static_cast<std::size_t>(type)].block_values > 1; }

[[noreturn]] inline void refuse_blocks(DType type) {
  fail(format_of(type).name, " has blocks of ", format_of(type).block_values, " values, and no single elements");
}

/// Calls `f` with a zero of the scalar type that `type` names. A format with blocks is refused.
void with_type(DType type, auto&& f) {
  switch (type) {
    case DType::F32: return f(float{});
    case DType::F64: return f(double{});
    case DType::BF16: return f(Bf16{});
    case DType::F16: return f(F16{});
    default: refuse_blocks(type);
  }
}

}  // namespace detail

/// The bytes that `count` neighbouring values take. In Q8 and Q4, `count` must be a multiple of 32.
constexpr Index size_of(DType type, Index count) {
  const detail::WeightFormat& format = detail::weight_formats[static_cast<std::size_t>(type)];
  return (format.block_values == 1 ? count : count / format.block_values) * format.block_bytes;
}

/// The bytes in one element. Q8 and Q4 have no single elements, and are refused.
constexpr Index size_of(DType type) {
  if (detail::has_blocks(type)) detail::refuse_blocks(type);
  return size_of(type, 1);
}

}  // namespace canon
