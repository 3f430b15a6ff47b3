// Non-owning matrices. Rows are tokens and columns are channels.
#pragma once

#include <canon/core/error.hpp>
#include <canon/core/formats.hpp>
#include <cstdint>
#include <utility>

namespace canon {

/// `rows` × `cols` elements, with `stride` elements from the start of one row to the next.
template <class T>
struct View {
  T* data = nullptr;    ///< Null in an absent view, which leaves an optional argument out.
  Index rows = 0;       ///< In activations, one for each token.
  Index cols = 0;       ///< The elements of a row, which lie side by side.
  Index stride = cols;  ///< In elements, not bytes.

  /// The start of row `r`. No bounds are checked.
  constexpr T* row(Index r) const { return data + r * stride; }
  /// The element in row `r` and column `c`. No bounds are checked.
  constexpr T& operator()(Index r, Index c) const { return data[r * stride + c]; }
  /// In elements, without the gaps between rows.
  constexpr Index size() const { return rows * cols; }

  /// `count` columns from `first`. Any part of an absent view is absent.
  constexpr View columns(Index first, Index count) const {
    return data != nullptr ? View{data + first, rows, count, stride} : View{};
  }
  /// The same for rows.
  constexpr View row_range(Index first, Index count) const {
    return data != nullptr ? View{row(first), count, cols, stride} : View{};
  }

  /// False for an optional argument that was left out.
  constexpr explicit operator bool() const { return data != nullptr; }

  /// A writable view serves as a read-only one.
  template <std::same_as<const T> Const>
    requires(!std::is_const_v<T>)
  constexpr operator View<Const>() const {
    return {data, rows, cols, stride};
  }
};

/// A read-only view whose element type is known at run time. Weight matrices reach the kernels this way.
struct AnyView {
  const void* data = nullptr;  ///< Null in an absent view.
  DType type = DType::F32;     ///< Of the elements.
  Index rows = 0;              ///< In a weight matrix, one for each output.
  Index cols = 0;              ///< The elements of a row, which lie side by side.
  Index stride = 0;            ///< From the start of one row to the next, in elements. Q8 and Q4 need whole blocks.

  AnyView() = default;
  /// `height` rows of `width` elements, with no gaps between them.
  AnyView(const void* start, DType element, Index height, Index width)
      : data(start), type(element), rows(height), cols(width), stride(width) {}
  /// The same memory, with T turned into a value.
  template <class T>
  AnyView(View<T> view)
      : data(view.data), type(dtype_of<std::remove_const_t<T>>), rows(view.rows), cols(view.cols), stride(view.stride) {
  }

  /// `T` must be the type that `type` names.
  template <Storage T>
  View<const T> as() const {
    return {static_cast<const T*>(data), rows, cols, stride};
  }
  /// The start of row `r`. No bounds are checked.
  const void* row(Index r) const { return static_cast<const std::byte*>(data) + r * size_of(type, stride); }
  /// False for an absent view.
  explicit operator bool() const { return data != nullptr; }
};

namespace detail {

/// The shape of a view and the bytes it covers, for checks that do not depend on the element type.
struct Extent {
  std::uintptr_t start;
  Index rows, cols, stride, element;
  Index block = 1;  ///< The values that share `element` bytes.

  template <class T>
  Extent(View<T> v) : Extent(v.data, v.rows, v.cols, v.stride, bytes_of<T>) {}
  Extent(const AnyView& v) : Extent(v.data, v.rows, v.cols, v.stride, format_of(v.type).block_bytes) {
    block = format_of(v.type).block_values;
  }
  Extent(const void* data, Index height, Index width, Index step, Index bytes)
      : start(reinterpret_cast<std::uintptr_t>(data)), rows(height), cols(width), stride(step), element(bytes) {}

  bool absent() const { return start == 0 && rows == 0 && cols == 0; }
};

/// True if two views share a byte. Exact for equal strides; otherwise it compares their first and last bytes.
inline bool overlap(Extent a, Extent b) {
  if (a.rows * a.cols == 0 || b.rows * b.cols == 0) return false;
  for (Extent* view : {&a, &b}) {
    if (view->block == 1) continue;
    view->cols /= view->block;
    view->stride /= view->block;
  }
  if (a.start > b.start) std::swap(a, b);
  const auto gap = static_cast<Index>(b.start - a.start);
  if (gap >= ((a.rows - 1) * a.stride + a.cols) * a.element) return false;
  const Index pitch = a.stride * a.element;
  if (a.rows == 1 || (b.rows > 1 && pitch != b.stride * b.element)) return true;
  return gap % pitch < a.cols * a.element || gap % pitch + b.cols * b.element > pitch;
}

/// An argument and its name.
using Named = std::pair<const char*, Extent>;

/// Checks the arguments of one operation, naming it and the argument in each error. With a Status the checks go on
/// after a failure, so ask passed() before relying on them.
template <ErrorSink Sink>
class Checks {
 public:
  explicit Checks(const char* operation, Sink status = nullptr) : operation_(operation), status_(status) {}

  bool passed() const {
    if constexpr (std::is_pointer_v<Sink>) return status_ == nullptr || status_->ok();
    return true;
  }
  void expect(bool condition, const auto&... pieces) const {
    if constexpr (std::is_pointer_v<Sink>) {
      if (!condition && status_ != nullptr) return status_->fail({operation_, ": ", Piece(pieces)...});
    }
    require(condition, operation_, ": ", pieces...);
  }

  void shape(const char* name, Extent view, Index rows, Index cols) const {
    expect(view.rows >= 0 && view.cols >= 0, name, " has a negative size");
    expect(view.rows == rows && view.cols == cols, name, " is [", view.rows, ", ", view.cols, "], expected [", rows,
           ", ", cols, "]");
    expect(view.start != 0 || rows == 0 || cols == 0, name, " is a null pointer");
    expect(view.stride >= cols || rows <= 1, name, " has row stride ", view.stride, ", less than its ", cols,
           " columns");
    if (view.block == 1) return;
    expect(view.cols % view.block == 0 && view.stride % view.block == 0, name, " has ", view.cols,
           " columns and row stride ", view.stride, ", but both must be multiples of its format's block of ",
           view.block);
  }
  void valid(const char* name, Extent view) const { shape(name, view, view.rows, view.cols); }
  void optional(const char* name, Extent view, Index rows, Index cols) const {
    if (!view.absent()) shape(name, view, rows, cols);
  }
  void apart(const char* name, Extent view, std::initializer_list<Named> others) const {
    for (const auto& [other, extent] : others) expect(!passed() || !overlap(view, extent), name, " overlaps ", other);
  }
  /// No output overlaps an input or another output.
  void apart(std::initializer_list<Named> outputs, std::initializer_list<Named> inputs) const {
    for (const Named* output = outputs.begin(); output != outputs.end(); ++output) {
      apart(output->first, output->second, inputs);
      for (const Named* other = output + 1; other != outputs.end(); ++other)
        apart(output->first, output->second, {*other});
    }
  }

 private:
  const char* operation_;
  Sink status_;
};

/// Checks that always raise their errors.
using Arguments = Checks<std::nullptr_t>;

}  // namespace detail
}  // namespace canon
