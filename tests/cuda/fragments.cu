#include <canon/cuda/fragments.cuh>
#include <canon/cuda/launch.cuh>

#include "fragments.hpp"

namespace canon::detail::gpu {

CANON_KERNEL(products_of_every_form);

template <class T>
void multiply_in_every_form(const Cuda& cuda, View<const T> a, View<const T> b, View<T> products) {
  using Square = Tile<T, form_size, form_size>;
  Arena none(Cuda::allocate);
  Launch(cuda, none).tiles<Shape<warp_size, 1>>(products_of_every_form, 1, 3 * Square::bytes, [=] __device__(int) {
    TileCursor cursor;
    const auto left = cursor.take<Square>();
    const auto right = cursor.take<Square>();
    const auto result = cursor.take<Square>();
    start_copy<warp_size>(left, a);
    start_copy<warp_size>(right, static_cast<int>(b.cols), [&](int r) { return r < b.rows ? b.row(r) : nullptr; });
    commit_copies();
    wait_for_copies();
    __syncwarp();
    Index done = 0;
    const auto multiply = [&](const auto& first, const auto& second) {
      Sums<form_size, form_size> sums;
      add_product(sums, first, second);
      store(result, sums);
      __syncwarp();
      write_out<warp_size>(products.row_range(form_size * done++, form_size), result);
      __syncwarp();
    };
    multiply(left, right);
    multiply(left, transposed(right));
    multiply(transposed(left), right);
    multiply(rounded<T>(widened(in_registers(transposed(left)))), transposed(in_registers(right)));
  });
}

template void multiply_in_every_form(const Cuda&, View<const Bf16>, View<const Bf16>, View<Bf16>);
template void multiply_in_every_form(const Cuda&, View<const F16>, View<const F16>, View<F16>);

}  // namespace canon::detail::gpu
