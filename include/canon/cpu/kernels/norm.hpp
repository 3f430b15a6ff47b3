#pragma once

#include <canon/cpu/kernels/partial_sums.hpp>
#include <canon/ops/norm.hpp>

namespace canon::detail::inline CANON_ISA {

/// 1 / √(mean(x²) + eps)
template <class T>
T inverse_rms(const T* x, Index size, double eps) {
  return 1 / std::sqrt(dot(x, x, size) / static_cast<T>(size) + static_cast<T>(eps));
}

/// Writes row r of the result to `y`.
template <class T>
[[gnu::noinline]] void norm_row(const op::NormForward<T>& op, Index r, T* y) {
  const Index size = op.x.cols / op.norm.groups;
  const auto offset = static_cast<T>(op.norm.offset);
  for (const T* x = op.x.row(r); x < op.x.row(r) + op.x.cols; x += size, y += size) {
    const T factor = inverse_rms(x, size, op.norm.eps) * static_cast<T>(op.norm.scale);
    for_packs<T>(size, [x, y, factor, offset, gain = op.gain.data](Index c, auto lanes) {
      store(y + c, load(x + c, lanes) * factor * (load_or(T{1}, gain, c, lanes) + offset), lanes);
    });
  }
}

template <class T>
void kernel(const Launch& launch, const op::NormForward<T>& op) {
  launch.for_rows(op.y, [&](Index r) { norm_row(op, r, op.y.row(r)); });
}

/// Takes row r of the result's gradient from `dy`.
template <class T>
[[gnu::noinline]] void norm_row_backward(const op::NormBackward<T>& op, Index r, const T* dy, T* dgain) {
  const Index size = op.x.cols / op.norm.groups;
  const auto offset = static_cast<T>(op.norm.offset);
  const T* gain = op.gain.data;
  T* dx = op.dx.row(r);
  for (const T* x = op.x.row(r); x < op.x.row(r) + op.x.cols; x += size, dy += size, dx += size) {
    const T* before = op.add_to_dx ? dx : nullptr;
    const T inverse = inverse_rms(x, size, op.norm.eps);
    const T factor = inverse * static_cast<T>(op.norm.scale);
    Pack<T> along(0);
    for_packs<T>(size, [=, &along](Index c, auto lanes) {
      const Pack<T> both = load(dy + c, lanes) * load(x + c, lanes);
      along = mul_add(both, load_or(T{1}, gain, c, lanes) + offset, along);
      add_to(dgain + c, both * factor, lanes);
    });
    const T shrink = sum(along) * inverse * inverse / static_cast<T>(size);
    for_packs<T>(size, [=](Index c, auto lanes) {
      const Pack<T> across =
          load(dy + c, lanes) * (load_or(T{1}, gain, c, lanes) + offset) - load(x + c, lanes) * shrink;
      store(dx + c, mul_add(across, Pack<T>(factor), load_or(T{0}, before, c, lanes)), lanes);
    });
  }
}

template <class T>
void kernel(const Launch& launch, const op::NormBackward<T>& op) {
  const Index parts = launch.parts_for(op.x.size());
  const PartialSums<T> dgain(launch, op.dgain, parts, 1, op.x.cols / op.norm.groups);
  launch.for_each(parts, [&](Index i) {
    const Range rows = part_of(op.x.rows, i, parts);
    for (Index r = rows.first; r < rows.end(); ++r) norm_row_backward(op, r, op.dy.row(r), dgain.of(i).data);
  });
  add_up(launch, {dgain});
}

}  // namespace canon::detail::inline CANON_ISA
