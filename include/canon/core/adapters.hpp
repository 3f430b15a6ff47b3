// Views of other libraries' memory. They go by members alone, so neither Eigen's header nor DLPack's is needed here.
// Nothing is copied: what does not fit is refused, and with a Status the view is then absent.
#pragma once

#include <algorithm>
#include <canon/core/device.hpp>
#include <concepts>
#include <cstdint>
#include <span>
#include <type_traits>

namespace canon {

namespace detail {

template <class M>
concept EigenMatrix = requires(M& matrix) {
  { *matrix.data() };
  { matrix.rowStride() + matrix.colStride() } -> std::convertible_to<Index>;
};

template <class Tensor>
concept DlTensor = requires(const Tensor& tensor) {
  tensor.device.device_type;
  tensor.dtype.lanes;
  tensor.byte_offset;
};

/// The values of DLPack's DLDeviceType and DLDataTypeCode.
enum DlCode : std::uint8_t { DlCpu = 1, DlCuda = 2, DlCudaHost = 3, DlCudaManaged = 13, DlFloat = 2, DlBfloat = 4 };

template <class Device>
void check_dl_device(const auto& arguments, int type, int id, const Device& device) {
  if constexpr (std::same_as<Device, Cpu>) {
    arguments.expect(type == DlCpu || type == DlCudaHost || type == DlCudaManaged, "the tensor has device type ", type,
                     ", which the CPU cannot read");
  } else {
    arguments.expect(type == DlCuda || type == DlCudaManaged, "the tensor has device type ", type,
                     ", which is not CUDA memory");
    arguments.expect(type != DlCuda || id == device.card(), "the tensor is on card ", id, ", not on card ",
                     device.card());
  }
}

/// Joins all but the last dimension into rows, which must then lie evenly apart. The result has no data.
template <class T>
View<T> dl_shape(const auto& arguments, const DlTensor auto& tensor) {
  constexpr Index most = Index{1} << 56;
  arguments.expect(tensor.ndim >= 1 && tensor.shape != nullptr, "the tensor has no dimensions");
  if (!arguments.passed()) return {};
  const int last = tensor.ndim - 1;
  View<T> view{nullptr, 1, tensor.shape[last]};
  for (int i = last; i >= 0 && arguments.passed(); --i) {
    const Index size = tensor.shape[i];
    const Index limit = i == last ? most : most / std::max<Index>(view.rows * std::max<Index>(view.cols, 1), 1);
    arguments.expect(size >= 0 && size <= limit, "dimension ", i, " of the tensor has size ", size);
    if (i < last && arguments.passed()) view.rows *= size;
  }
  if (!arguments.passed() || tensor.strides == nullptr || view.size() == 0) return view;

  arguments.expect(view.cols == 1 || tensor.strides[last] == 1, "the tensor's channels lie ", tensor.strides[last],
                   " apart, but the last dimension must be contiguous");
  Index inner_rows = 1;
  for (int i = last - 1; i >= 0 && arguments.passed(); inner_rows *= tensor.shape[i--]) {
    if (tensor.shape[i] == 1) continue;
    if (inner_rows == 1) view.stride = tensor.strides[i];
    arguments.expect(view.stride >= 0 && view.stride <= most / view.rows, "the tensor has row stride ", view.stride);
    arguments.expect(!arguments.passed() || tensor.strides[i] == inner_rows * view.stride, "dimension ", i,
                     " of the tensor has stride ", tensor.strides[i], ", so its rows do not lie evenly apart");
  }
  return view;
}

template <class T>
View<T> checked_view(const Checks<Status*>& arguments, const char* name, View<T> view) {
  arguments.valid(name, view);
  return arguments.passed() ? view : View<T>{};
}

}  // namespace detail

/// Rows of `cols` values, end to end.
template <class T, std::size_t Size>
View<T> view_of(std::span<T, Size> values, Index cols, Status* status = nullptr) {
  const detail::Checks arguments("view_of", status);
  arguments.expect(cols > 0 && std::ssize(values) % cols == 0, values.size(), " values do not make rows of ", cols);
  return arguments.passed() ? View<T>{values.data(), std::ssize(values) / cols, cols} : View<T>{};
}

/// An Eigen matrix, array, map or block with a row for each token. Each row must be contiguous, so keep a column-major
/// matrix with a column for each token, and pass its transpose().
template <detail::EigenMatrix M>
auto view_of(M&& matrix, Status* status = nullptr) {
  static_assert(!std::same_as<std::remove_const_t<M>, typename std::remove_cvref_t<M>::PlainObject>,
                "canon: a view of a temporary matrix would dangle");
  using T = std::remove_pointer_t<decltype(matrix.data())>;
  const detail::Checks arguments("view_of", status);
  arguments.expect(matrix.cols() <= 1 || matrix.rows() == 0 || matrix.colStride() == 1, "the matrix's channels lie ",
                   matrix.colStride(), " apart; use a row-major matrix, or the transpose() of a column-major one");
  const Index stride = matrix.rows() > 1 ? matrix.rowStride() : matrix.cols();
  return detail::checked_view(arguments, "the matrix", View<T>{matrix.data(), matrix.rows(), matrix.cols(), stride});
}

/// A DLTensor of T, which may be const, in memory that `device` can use. The last dimension is the channels and the
/// others are joined, so [batch, tokens, channels] is one sequence after another.
template <class T, detail::DlTensor Tensor>
  requires Storage<std::remove_const_t<T>>
View<T> view_of(const Tensor& tensor, const Backend auto& device, Status* status = nullptr) {
  const detail::Checks arguments("view_of", status);
  const int code = std::same_as<const T, const Bf16> ? detail::DlBfloat : detail::DlFloat;
  const auto [given_code, bits, lanes] = tensor.dtype;
  arguments.expect(given_code == code && bits == 8 * sizeof(T) && lanes == 1, "the tensor has type code ", given_code,
                   " with ", lanes, " × ", bits, " bits, expected code ", code, " with 1 × ", 8 * sizeof(T));
  detail::check_dl_device(arguments, static_cast<int>(tensor.device.device_type), tensor.device.device_id, device);
  arguments.expect((reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset) % sizeof(T) == 0,
                   "the tensor's data is not aligned to its ", sizeof(T), "-byte elements");
  View<T> view = detail::dl_shape<T>(arguments, tensor);
  if (tensor.data != nullptr && arguments.passed())
    view.data = reinterpret_cast<T*>(static_cast<std::byte*>(tensor.data) + tensor.byte_offset);
  return detail::checked_view(arguments, "the tensor", view);
}

}  // namespace canon
