// PyTorch's tensors as the library's views: their checks, types and layouts.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <canon/core/sequences.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace canon_layers::detail {

namespace op = canon::op;
namespace stable = torch::stable;
using canon::Index;
using canon::require;
using canon::View;
using stable::Tensor;
using torch::headeronly::ScalarType;
using OptionalTensor = std::optional<Tensor>;
using Shape = std::vector<std::int64_t>;

template <class T>
inline constexpr ScalarType scalar_type_of = std::same_as<T, float>         ? ScalarType::Float
                                             : std::same_as<T, double>      ? ScalarType::Double
                                             : std::same_as<T, canon::Bf16> ? ScalarType::BFloat16
                                                                            : ScalarType::Half;

/// The types in which a back end has some kernel.
template <class... Types>
struct Scalars {
  /// The type in which to compute for x: its own, or else float32 for one of 16 bits.
  static ScalarType for_input(const Tensor& x) {
    const ScalarType type = x.scalar_type();
    if (((type == scalar_type_of<Types>) || ...)) return type;
    require(type != ScalarType::Double, "float64 is for the CPU alone");
    return ScalarType::Float;
  }
  /// Calls `body.template operator()<T>()`, for a type that for_input() gave.
  static void with(ScalarType type, const auto& body) {
    ((type == scalar_type_of<Types> ? body.template operator()<Types>() : void()), ...);
  }
};

/// As canon::Accum.
inline ScalarType sum_type(ScalarType type) { return type == ScalarType::Double ? type : ScalarType::Float; }

inline Shape shape_of(const Tensor& tensor) { return {tensor.sizes().begin(), tensor.sizes().end()}; }

/// Stands for any size in a shape that is expected.
inline constexpr std::int64_t any_size = -1;

inline std::string spelled(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape)
    text += (text.empty() ? "" : ", ") + (size == any_size ? "any" : std::to_string(size));
  return "[" + text + "]";
}

/// Checks a floating-point argument on the device of x. `meaning` names its dimensions, for the message.
inline void check(const char* name, const OptionalTensor& tensor, const Shape& expected, const char* meaning,
                  const Tensor& x) {
  if (!tensor) return;
  require(tensor->defined(), name, " is missing");
  const ScalarType type = tensor->scalar_type();
  require(type == ScalarType::Float || type == ScalarType::Double || type == ScalarType::BFloat16 ||
              type == ScalarType::Half,
          name, " has the type ", torch::headeronly::toString(type),
          ", but must be float32, float64, bfloat16 or float16");
  require(tensor->device() == x.device(), name, " is on another device than the input");
  const Shape shape = shape_of(*tensor);
  const auto fits = [](std::int64_t size, std::int64_t wanted) { return wanted == any_size || size == wanted; };
  if (std::ranges::equal(shape, expected, fits)) return;
  require(false, name, " is ", spelled(shape), ", but must be ", meaning, ", which is ", spelled(expected));
}

/// Uninitialised, contiguous, and on the device of `like`.
inline Tensor allocate(const Tensor& like, const Shape& shape, ScalarType type) {
  const Tensor tensor = stable::new_empty(like, shape, type);
#ifdef __linux__
  // Faulting in fresh memory 4 KiB at a time takes several times as long as a convolution takes to fill it.
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  std::size_t bytes = tensor.numel() * tensor.element_size();
  void* start = tensor.data_ptr();
  if (tensor.is_cpu() && bytes >= 2 * huge_page && std::align(huge_page, huge_page, start, bytes) != nullptr)
    madvise(start, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return tensor;
}

inline Tensor copy_as(const Tensor& tensor, ScalarType type) {
  Tensor copy = allocate(tensor, shape_of(tensor), type);
  return stable::copy_(copy, tensor);
}

/// The tensor itself if it is contiguous and has the type, and otherwise a copy.
inline Tensor dense_as(const Tensor& tensor, ScalarType type) {
  return tensor.is_contiguous() && tensor.scalar_type() == type ? tensor : copy_as(tensor, type);
}

/// Whether a tensor of three dimensions is a View, with the first two as its rows.
inline bool has_rows(const Tensor& tensor) {
  const std::int64_t step = tensor.stride(tensor.size(1) == 1 ? 0 : 1);
  return tensor.is_contiguous() || (tensor.stride(2) == 1 && step >= tensor.size(2) &&
                                    (tensor.size(0) == 1 || tensor.stride(0) == tensor.size(1) * step));
}

/// The same as dense_as, but there may be gaps between the rows, as in a part of a wider projection.
inline Tensor rows_as(const Tensor& tensor, ScalarType type) {
  return has_rows(tensor) && tensor.scalar_type() == type ? tensor : copy_as(tensor, type);
}

/// The last dimension gives the columns. The tensor must be contiguous or have rows. An empty one is absent.
template <class T>
View<T> view(const Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  const Index cols = tensor.size(tensor.dim() - 1);
  // A pointer to read through leaves a tensor that shares its memory lazily as it is.
  T* data = nullptr;
  if constexpr (std::is_const_v<T>) {
    data = static_cast<T*>(tensor.const_data_ptr());
  } else {
    data = static_cast<T*>(tensor.mutable_data_ptr());
  }
  return {.data = data,
          .rows = tensor.numel() / cols,
          .cols = cols,
          .stride = tensor.is_contiguous() ? cols : tensor.stride(tensor.size(1) == 1 ? 0 : 1)};
}

/// What an operator returns as the gradient of an argument that was left out.
inline Tensor nothing(const Tensor& like) { return stable::new_empty(like, {0}); }

/// Where each sequence starts among the tokens of the whole batch. Left out, each row of the batch is one.
inline std::vector<Index> offsets_of(const OptionalTensor& given, const Tensor& x) {
  if (!given) return canon::equal_offsets(x.size(0), x.size(1));
  const ScalarType type = given->scalar_type();
  require(given->dim() == 1 && given->numel() > 0 && (type == ScalarType::Int || type == ScalarType::Long),
          "cu_seqlens must be a list of offsets in int32 or int64, from 0 to the number of tokens");
  const Tensor on_host = dense_as(stable::to(*given, stable::Device(stable::DeviceType::CPU)), ScalarType::Long);
  const auto* first = on_host.const_data_ptr<std::int64_t>();
  std::vector<Index> offsets(first, first + on_host.numel());
  const Index tokens = x.size(0) * x.size(1);
  require(offsets.front() == 0 && offsets.back() == tokens, "cu_seqlens runs from ", offsets.front(), " to ",
          offsets.back(), ", but must run from 0 to the ", tokens, " tokens");
  require(std::ranges::is_sorted(offsets), "cu_seqlens must not fall");
  return offsets;
}

}  // namespace canon_layers::detail
