// Canon and its fusions, as a Llama block runs them.
#include "workload.hpp"

namespace audit {
namespace {

/// With a history, as when a prompt is read.
op::CanonForward<Bf16> forward(Stage& s, View<Bf16> x, View<Bf16> y) {
  return {.x = x, .taps = s.operand(4, x.cols), .y = y, .history = s.operand(3, x.cols, 2)};
}

op::CanonBackward<Bf16> backward(Stage& s, View<Bf16> x, View<Bf16> dy, View<Bf16> dx) {
  return {.x = x, .taps = s.operand(4, x.cols), .dy = dy, .dx = dx, .dtaps = s.operand<float>(4, x.cols, 2)};
}

template <bool Silu>
void canon_forward(Stage& s) {
  op::CanonForward<Bf16> op = forward(s, s.operand(s.tokens, width), s.operand(s.tokens, width));
  op.silu = Silu;
  s.run(op);
}

template <bool Silu>
void canon_backward(Stage& s) {
  op::CanonBackward<Bf16> op =
      backward(s, s.operand(s.tokens, width), s.operand(s.tokens, width), s.operand(s.tokens, width));
  op.silu = Silu;
  s.run(op);
}

void norm_canon_forward(Stage& s) {
  const View<Bf16> normed = s.matrix(s.tokens, width);
  s.run(op::NormCanonForward<Bf16>{.norm = {.x = s.operand(s.tokens, width), .gain = s.operand(1, width), .y = normed},
                                   .canon = forward(s, normed, s.operand(s.tokens, width))});
}

void norm_canon_backward(Stage& s) {
  const op::NormForward<Bf16> norm{
      .x = s.operand(s.tokens, width), .gain = s.operand(1, width), .y = s.matrix(s.tokens, width)};
  const View<Bf16> dnormed = s.matrix(s.tokens, width);
  s.run(op::NormCanonBackward<Bf16>{.again = norm,
                                    .canon = backward(s, norm.y, s.operand(s.tokens, width), dnormed),
                                    .norm = {.x = norm.x,
                                             .gain = norm.gain,
                                             .dy = dnormed,
                                             .dx = s.operand(s.tokens, width, 2),
                                             .dgain = s.operand<float>(1, width, 2),
                                             .add_to_dx = true}});
}

template <RopePairs Pairs>
constexpr op::QkRotation rotation{.query = {.heads = heads, .head_dim = head_dim, .channels = head_dim, .pairs = Pairs},
                                  .first_key_head = heads,
                                  .key_heads = heads};

template <RopePairs Pairs>
void canon_rotate_forward(Stage& s) {
  s.run(
      op::CanonRotateForward<Bf16>{.canon = forward(s, s.operand(s.tokens, 3 * width), s.operand(s.tokens, 3 * width)),
                                   .rotation = rotation<Pairs>,
                                   .positions = s.matrix<Index>(1, 1)});
}

template <RopePairs Pairs>
void canon_rotate_backward(Stage& s) {
  const auto operand = [&] { return s.operand(s.tokens, 3 * width); };
  const View<Bf16> dy = operand();
  s.run(op::CanonRotateBackward<Bf16>{
      .dy = dy, .rotation = rotation<Pairs>, .canon = backward(s, operand(), dy, operand())});
}

void canon_gate_forward(Stage& s) {
  const View<Bf16> u = s.matrix(s.tokens, 2 * hidden);
  s.run(op::CanonGateForward<Bf16>{
      .canon = forward(s, s.operand(s.tokens, 2 * hidden), u),
      .gate = {.x = u.columns(0, hidden), .value = u.columns(hidden, hidden), .y = s.operand(s.tokens, hidden)}});
}

void canon_gate_backward(Stage& s) {
  const View<Bf16> u = s.matrix(s.tokens, 2 * hidden);
  const View<Bf16> du = s.matrix(s.tokens, 2 * hidden);
  const op::CanonBackward<Bf16> canon =
      backward(s, s.operand(s.tokens, 2 * hidden), du, s.operand(s.tokens, 2 * hidden));
  s.run(op::CanonGateBackward<Bf16>{.again = {.x = canon.x, .taps = canon.taps, .y = u},
                                    .gate = {.x = u.columns(0, hidden),
                                             .value = u.columns(hidden, hidden),
                                             .dy = s.operand(s.tokens, hidden),
                                             .dx = du.columns(0, hidden),
                                             .dvalue = du.columns(hidden, hidden)},
                                    .canon = canon});
}

Workload by_columns(const char* name, void (*run)(Stage&), Index slice) {
  return {.name = name, .gates = {.most_registers = 128, .most_block_traffic = 1.05}, .slice = slice, .run = run};
}

const Added<Workload> canon_workloads{
    by_columns("Canon, forward", canon_forward<false>, 512),
    by_columns("Canon, backward", canon_backward<false>, full_tokens),
    by_columns("Canon with SiLU, forward", canon_forward<true>, 512),
    by_columns("Canon with SiLU, backward", canon_backward<true>, 1152),
    // A block takes whole rows of four tokens, so it reads three more, the taps and the gain from L2.
    {.name = "norm + Canon, forward",
     .gates = {.most_registers = 128, .most_block_traffic = 2, .most_launch_traffic = 1.05},
     .slice = 256,
     .run = norm_canon_forward},
    // 264 blocks each write five rows of partial sums in fp32, which are then read. That alone adds 32%.
    {.name = "norm + Canon, backward",
     .gates = {.most_registers = 128, .most_block_traffic = 1.46, .most_launch_traffic = 1.33},
     .slice = full_tokens,
     .run = norm_canon_backward},
    by_columns("Canon + RoPE, halves, forward", canon_rotate_forward<RopePairs::Halves>, 256),
    by_columns("Canon + RoPE, halves, backward", canon_rotate_backward<RopePairs::Halves>, 576),
    by_columns("Canon + RoPE, neighbours, forward", canon_rotate_forward<RopePairs::Adjacent>, 256),
    by_columns("Canon + RoPE, neighbours, backward", canon_rotate_backward<RopePairs::Adjacent>, 576),
    by_columns("Canon + gate, forward", canon_gate_forward, 256),
    by_columns("Canon + gate, backward", canon_gate_backward, 576),
};

}  // namespace
}  // namespace audit
