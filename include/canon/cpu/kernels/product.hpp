// Chooses the method for a product, by its shape, its weights' format and the device's options.
#pragma once

#include <canon/cpu/kernels/blocked_product.hpp>
#include <canon/cpu/kernels/dot_product.hpp>

namespace canon::detail::inline CANON_ISA {

/// For a transposed b without blocks.
template <class T>
void product_by_dots(const Launch& launch, const Product<T>& product) {
  const auto& c = product.c;
  const Index parts = launch.parts_for(c.size() * product.a.cols);
  launch.for_each(parts, [&](Index i) {
    const Range cols = part_of(c.cols, i, parts, product_cols<T>);
    if (cols.count == 0) return;
    with_type(product.b.view.type, [&]<class Stored>(Stored) {
      multiply_dots(c.columns(cols.first, cols.count), product.a.stored(),
                    product.b.view.template as<Stored>().row_range(cols.first, cols.count), product.write);
    });
  });
}

/// The result does not depend on the number of threads.
template <class T>
[[gnu::noinline]] void run_product(const Launch& launch, const Product<T>& product) {
  const Cpu& cpu = launch.cpu();
  Arena& scratch = launch.arena();
  // A dry run takes the scratch of a blocked product, so that any number of rows and any format then fit.
  if (product.b.transposed && product.a.col_step == 1 && !scratch.is_measuring()) {
    if (!has_blocks(product.b.view.type)) {
      if (product.rows_for_method() <= few_rows) return product_by_dots(launch, product);
    } else if constexpr (std::same_as<T, float>) {
      return product_kernels(cpu).integer(cpu, product, scratch);
    }
  }
  if constexpr (std::same_as<T, float>) {
    if (cpu.bf16_products()) return product_kernels(cpu).bf16(cpu, product, scratch);
  }
  blocked_product<VectorTile<T>>(cpu, product, scratch);
}

}  // namespace canon::detail::inline CANON_ISA
