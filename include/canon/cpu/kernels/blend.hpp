#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/blend.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
void kernel(const Launch& launch, const op::Blend<T>& op) {
  launch.for_columns(op.y, [&](Range columns) {
    const Pack<T> share(static_cast<T>(op.share / (op.squared_norm ? std::sqrt(*op.squared_norm) + op.eps : 1)));
    const Pack<T> keep(static_cast<T>(op.keep));
    T* y = op.y.data + columns.first;
    for_packs<T>(columns.count,
                 [=, x = op.x.data + columns.first, before = op.keep != 0 ? y : nullptr](Index c, auto lanes) {
                   store(y + c, mul_add(load(x + c, lanes), share, keep * load_or<T>(0, before, c, lanes)), lanes);
                 });
  });
}

}  // namespace canon::detail::inline CANON_ISA
