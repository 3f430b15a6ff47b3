#pragma once

#include <canon/cpu/kernels/lookahead.hpp>
#include <canon/cpu/kernels/partial_sums.hpp>
#include <canon/ops/norm.hpp>

namespace canon::detail::inline CANON_ISA {

/// How many rows ahead a norm fetches.
inline constexpr Index norm_lookahead = 4;

/// 1 / √(total / size + eps)
template <class T>
T inverse_root_mean(T total, Index size, double eps) {
  return 1 / std::sqrt(total / static_cast<T>(size) + static_cast<T>(eps));
}

/// 1 / √(mean(x²) + eps)
template <class T>
T inverse_rms(const T* x, Index size, double eps) {
  return inverse_root_mean(dot(x, x, size), size, eps);
}

/// A norm is y = x · factor ⊙ gain. This is the factor of one group of one row.
template <class T>
T norm_factor(const op::Norm& norm, const T* x, Index size) {
  return inverse_rms(x, size, norm.eps) * static_cast<T>(norm.scale);
}

/// The gain of a norm's operation, with its offset.
template <class T>
struct NormGain {
  const T* gain;
  T offset;

  explicit NormGain(const auto& op) : gain(op.gain.data), offset(static_cast<T>(op.norm.offset)) {}

  CANON_INLINE Pack<T> at(Index c, auto lanes) const { return load_or(T{1}, gain, c, lanes) + offset; }
};

/// Writes row r of the result to `y`.
template <class T>
[[gnu::noinline]] void norm_row(const op::NormForward<T>& op, Index r, T* y) {
  const Index size = op.x.cols / op.norm.groups;
  const NormGain<T> gain(op);
  for (const T* x = op.x.row(r); x < op.x.row(r) + op.x.cols; x += size, y += size) {
    const T factor = norm_factor(op.norm, x, size);
    const RowsAhead<T> ahead({x, 1, size, op.x.stride}, norm_lookahead);
    for_packs<T>(size, [=](Index c, auto lanes) {
      ahead.fetch(0, c);
      store(y + c, load(x + c, lanes) * factor * gain.at(c, lanes), lanes);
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
  const NormGain<T> gain(op);
  T* dx = op.dx.row(r);
  for (const T* x = op.x.row(r); x < op.x.row(r) + op.x.cols; x += size, dy += size, dx += size) {
    const T* before = op.add_to_dx ? dx : nullptr;
    const RowsAhead<T> x_ahead({x, 1, size, op.x.stride}, norm_lookahead);
    const RowsAhead<T> dx_ahead({dx, 1, size, op.dx.stride}, norm_lookahead);
    Pack<T> squares(0);
    Pack<T> along(0);
    for_packs<T>(size, [=, &squares, &along](Index c, auto lanes) {
      x_ahead.fetch(0, c);
      const Pack<T> input = load(x + c, lanes);
      squares = mul_add(input, input, squares);
      along = mul_add(load(dy + c, lanes) * input, gain.at(c, lanes), along);
    });
    const T inverse = inverse_root_mean(sum(squares), size, op.norm.eps);
    const T factor = inverse * static_cast<T>(op.norm.scale);
    const T shrink = sum(along) * inverse * inverse / static_cast<T>(size);
    for_packs<T>(size, [=](Index c, auto lanes) {
      dx_ahead.fetch(0, c);
      const Pack<T> input = load(x + c, lanes);
      const Pack<T> incoming = load(dy + c, lanes);
      const Pack<T> across = incoming * gain.at(c, lanes) - input * shrink;
      store(dx + c, mul_add(across, Pack<T>(factor), load_or(T{0}, before, c, lanes)), lanes);
      add_to(dgain + c, incoming * input * factor, lanes);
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
