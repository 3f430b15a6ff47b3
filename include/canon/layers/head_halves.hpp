// Separates two projections that a checkpoint interleaves by head.
#pragma once

#include <array>
#include <canon/layers/functions.hpp>

namespace canon::detail {

/// From [tokens, heads × 2 × size], the first `size` channels of every head and the second, as two new tensors. `x`
/// must be a whole tensor. Each head of each token then counts as a row, so a half is one copy.
template <class T, class D>
[[gnu::noinline]] std::array<Tensor<T>, 2> halves_of_heads(Context<T, D>& ctx, Tensor<T> x, Index size) {
  const auto in_rows_of = [](Index cols, View<T> whole) { return View<T>{whole.data, whole.size() / cols, cols}; };
  const auto half_of = [=](View<T> both, Index which) {
    return in_rows_of(2 * size, both).columns(which * size, size);
  };
  const std::array halves{ctx.tensor(x.rows(), x.cols() / 2), ctx.tensor(x.rows(), x.cols() / 2)};
  for (const Index which : {0, 1})
    ctx.run(op::Add<T>{.a = half_of(x.view, which), .y = in_rows_of(size, halves[which].view)});
  ctx.record([=](Tape<T, D>& tape) {
    const View<T> dx = tape.overwrite(x);
    for (const Index which : {0, 1})
      tape.run(op::Add<T>{.a = in_rows_of(size, tape.gradient(halves[which])), .y = half_of(dx, which)});
  });
  return halves;
}

}  // namespace canon::detail
