// Operations that pass over memory once.
#include "workload.hpp"

namespace audit {
namespace {

void add(Stage& s) {
  s.run(
      op::Add<Bf16>{.a = s.operand(s.tokens, width), .b = s.operand(s.tokens, width), .y = s.operand(s.tokens, width)});
}

void gate_forward(Stage& s) {
  const View<Bf16> both = s.operand(s.tokens, 2 * hidden);
  s.run(op::ActivationForward<Bf16>{
      .x = both.columns(0, hidden), .value = both.columns(hidden, hidden), .y = s.operand(s.tokens, hidden)});
}

void gate_backward(Stage& s) {
  const auto operand = [&] { return s.operand(s.tokens, hidden); };
  s.run(op::ActivationBackward<Bf16>{
      .x = operand(), .value = operand(), .dy = operand(), .dx = operand(), .dvalue = operand()});
}

template <Index Groups>
void norm_forward(Stage& s) {
  s.run(op::NormForward<Bf16>{.x = s.operand(s.tokens, width),
                              .gain = s.operand(1, width / Groups),
                              .y = s.operand(s.tokens, width),
                              .norm = {.groups = Groups}});
}

/// As in a block, where the stream already has a gradient.
template <Index Groups>
void norm_backward(Stage& s) {
  s.run(op::NormBackward<Bf16>{.x = s.operand(s.tokens, width),
                               .gain = s.operand(1, width / Groups),
                               .dy = s.operand(s.tokens, width),
                               .dx = s.operand(s.tokens, width, 2),
                               .dgain = s.operand<float>(1, width / Groups, 2),
                               .norm = {.groups = Groups},
                               .add_to_dx = true});
}

template <RopePairs Pairs>
void rotate(Stage& s) {
  s.run(op::Rotate<Bf16>{.x = s.operand(s.tokens, width, 2),
                         .rotation = {.heads = heads, .head_dim = head_dim, .channels = head_dim, .pairs = Pairs}});
}

void adamw(Stage& s) {
  const auto operand = [&](Index passes) { return s.operand<float>(1, s.tokens * width, passes); };
  s.run(detail::op::AdamWStep<Bf16>{.weights = s.operand(1, s.tokens * width, 2),
                                    .gradient = operand(1),
                                    .mean = operand(2),
                                    .variance = operand(2),
                                    .squared_norm = s.column(std::vector{1.0}).data,
                                    .master = operand(2)});
}

void squares(Stage& s) {
  s.run(detail::op::SumOfSquares<Bf16>{.x = s.operand<float>(1, s.tokens * width),
                                       .sum = s.column(std::vector{0.0}).data});
}

void cross_entropy(Stage& s) {
  const View<Bf16> logits = s.operand(s.tokens, 32000, 2);
  s.run(detail::op::CrossEntropy<Bf16>{.logits = logits,
                                       .targets = s.matrix<Token>(s.tokens, 1).data,
                                       .loss = s.column(std::vector{0.0}).data,
                                       .dlogits = logits});
}

void embedding(Stage& s) {
  std::vector<Token> tokens(s.tokens);
  for (Index t = 0; t < s.tokens; ++t) tokens[t] = static_cast<Token>(t * 7 % s.tokens);
  s.run(detail::op::EmbeddingForward<Bf16>{
      .tokens = s.column(tokens).data, .table = s.operand(s.tokens, width), .y = s.operand(s.tokens, width)});
}

Workload elementwise(const char* name, void (*run)(Stage&), Index slice = 64) {
  return {.name = name, .gates = {.most_registers = 64, .most_block_traffic = 1.05}, .slice = slice, .run = run};
}

const Added<Workload> elementwise_workloads{
    elementwise("sum", add),
    elementwise("gate, forward", gate_forward),
    elementwise("gate, backward", gate_backward),
    // Each block of two tokens reads the gain, from L2.
    {.name = "norm, forward",
     .gates = {.most_registers = 64, .most_block_traffic = 1.25, .most_launch_traffic = 1.05},
     .run = norm_forward<1>},
    // 264 blocks each write a row of partial sums in fp32, which is then read. That alone adds 6.4%.
    {.name = "norm, backward",
     .gates = {.most_registers = 64, .most_block_traffic = 1.09, .most_launch_traffic = 1.07},
     .slice = full_tokens,
     .run = norm_backward<1>},
    elementwise("norm of each head, forward", norm_forward<heads>),
    elementwise("norm of each head, backward", norm_backward<heads>, 1024),
    elementwise("RoPE, halves", rotate<RopePairs::Halves>),
    elementwise("RoPE, neighbours", rotate<RopePairs::Adjacent>),
    elementwise("embedding", embedding),
    elementwise("cross-entropy", cross_entropy, 16),
    elementwise("sum of squares", squares),
    // A thread moves 16 bytes of each fp32 array, and so 8 of the weights, which are an eighth of all the bytes.
    {.name = "AdamW",
     .gates = {.most_registers = 64, .most_block_traffic = 1.05, .least_wide_share = 0.87},
     .slice = 64,
     .run = adamw},
};

}  // namespace
}  // namespace audit
