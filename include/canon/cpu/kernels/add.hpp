#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/add.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
void kernel(const Launch& launch, const op::Add<T>& op) {
  launch.for_rows(op.y, [&](Index r) {
    for_packs<T>(op.y.cols, [a = op.a.row(r), b = op.b.row(r), y = op.y.row(r)](Index c, auto lanes) {
      store(y + c, load(a + c, lanes) + load_or(T{0}, b, c, lanes), lanes);
    });
  });
}

}  // namespace canon::detail::inline CANON_ISA
