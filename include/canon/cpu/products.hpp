// The seam between the CPU's float kernels and its products in bf16 and in integers.
//
// Processors with the same vectors differ in their dot products and matrix units. So only these kernels are built again
// for each such set, and the others ask for them when they run.
#pragma once

#include <canon/cpu/device.hpp>
#include <canon/ops/attention.hpp>

namespace canon::detail {

/// The left factor of a product, which is read an element at a time and so may be transposed at no cost.
template <class T>
struct Strided {
  const T* data;
  Index rows, cols, row_step, col_step;

  Strided(View<const T> view) : data(view.data), rows(view.rows), cols(view.cols), row_step(view.stride), col_step(1) {}
  Strided(View<T> view) : Strided(View<const T>(view)) {}

  Strided block(Index row, Index height, Index col, Index width) const {
    Strided part = *this;
    part.data += row * row_step + col * col_step;
    part.rows = height;
    part.cols = width;
    return part;
  }
  /// As it lies in memory.
  View<const T> stored() const {
    return col_step == 1 ? View<const T>{data, rows, cols, row_step} : View<const T>{data, cols, rows, col_step};
  }
};

/// The right factor of a product, as it is stored.
struct Right {
  AnyView view;
  bool transposed = false;
};

enum class Write : bool { Overwrite, Add };

/// c = a·b or c += a·b
template <class T>
struct Product {
  View<T> c;
  Strided<T> a;
  Right b;
  Write write = Write::Overwrite;
  Index typical_rows = 0;  ///< If it is not zero, it chooses the method in place of c's own rows.

  Index rows_for_method() const { return or_default(typical_rows, c.rows); }
};

/// Takes work that has passed its checks.
template <class Work>
using KernelPointer = void (*)(const Cpu&, const Work&, Arena&);

struct ProductKernels {
  /// Rounds both factors to bf16, and sums in float.
  KernelPointer<Product<float>> bf16 = nullptr;
  /// For a transposed b in Q8 or Q4. It takes no more scratch than a product in float, which is what dry runs measure.
  KernelPointer<Product<float>> integer = nullptr;
  /// Attention with bf16 products. These are null unless a matrix unit makes up for the rounding.
  KernelPointer<op::AttentionForward<float>> attention_forward = nullptr;
  KernelPointer<op::AttentionBackward<float>> attention_backward = nullptr;
};

/// The fastest for this device. Defined beside the kernels: in cpu/kernels.hpp, or else in canon::compiled.
template <class = void>
ProductKernels product_kernels(const Cpu& cpu);

}  // namespace canon::detail
