// The head and the cross-entropy, a block of rows at a time.
#pragma once

#include <algorithm>
#include <canon/layers/functions.hpp>
#include <canon/model/language_model.hpp>

namespace canon::detail {

/// The most tokens whose logits are held at once. Fewer than 128 would spend the time on reading the head's weights,
/// and a GPU needs more to fill it.
template <class Device>
constexpr Index head_block_rows(Index vocab) {
  const Index rows = std::max<Index>(128, (Index{1} << 24) / vocab);
  return std::same_as<Device, Cpu> ? rows : 8 * rows;
}

/// Runs the final norm and the head on `hidden`, and then `loss`, whose logits it fills in. With `gradients` it also
/// takes the head's backward step, and the tape goes on from the norm. Each block's logits turn into their gradient
/// and are used up before the next, so their memory does not grow with the tokens.
template <class T, class Device>
[[gnu::noinline]] void head_loss(Context<T, Device>& ctx, const TokenEnds& ends, Tensor<T> hidden,
                                 op::CrossEntropy<T> loss, Gradients<T, Device>* gradients = nullptr) {
  const Tensor<T> normed = ends.normed(ctx, hidden);
  View<T> dnormed;
  if (gradients != nullptr) dnormed = ctx.tape->overwrite(normed);
  const op::Weight head{ctx.weights.slices(ends.head())};

  // Blocks of near-equal size, since a last one of a few rows would take another method of multiplying.
  const Index rows = hidden.rows();
  const Index blocks = ceil_div(rows, head_block_rows<Device>(ends.vocab()));
  const Index mark = ctx.arena.used();
  const View<T> buffer = ctx.arena.template matrix<T>(ceil_div(rows, blocks), ends.vocab());
  for (Index block = 0; block < blocks; ++block) {
    const Index first = rows * block / blocks;
    const View<T> logits = buffer.row_range(0, rows * (block + 1) / blocks - first);
    const View<T> x = normed.view.row_range(first, logits.rows);
    ctx.run(op::LinearForward<T>{.x = x, .weight = head, .y = logits});
    loss.logits = logits;
    if (gradients != nullptr) loss.dlogits = logits;
    ctx.run(loss);
    loss.targets += logits.rows;
    if (gradients == nullptr) continue;
    ctx.run(op::LinearBackward<T>{.x = x,
                                  .weight = head,
                                  .dy = logits,
                                  .dx = dnormed.row_range(first, logits.rows),
                                  .dweight = (*gradients)[ends.head()]});
  }
  ctx.arena.rewind(mark);
}

}  // namespace canon::detail
