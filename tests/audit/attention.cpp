// Attention in training, on prompts and when decoding.
#include "workload.hpp"

namespace audit {
namespace {

/// Two heads of a projection's output show all that the counts can, so only the full length has every head.
op::AttentionInputs<Bf16> attention_inputs(Stage& s, Index size) {
  const Index cols = s.tokens == full_tokens ? width : 2 * size;
  const View<Bf16> qkv = s.operand(s.tokens, 3 * cols);
  return {.q = qkv.columns(0, cols), .k = qkv.columns(cols, cols), .v = qkv.columns(2 * cols, cols), .head_dim = size};
}

template <Index Size>
void attention_forward(Stage& s) {
  const op::AttentionInputs<Bf16> in = attention_inputs(s, Size);
  s.run(op::AttentionForward<Bf16>{
      .in = in, .y = s.operand(s.tokens, in.q.cols), .log_sum_exp = s.operand<float>(s.tokens, in.heads())});
}

template <Index Size>
void attention_backward(Stage& s) {
  const op::AttentionInputs<Bf16> in = attention_inputs(s, Size);
  const auto operand = [&] { return s.operand(s.tokens, in.q.cols); };
  s.run(op::AttentionBackward<Bf16>{.in = in,
                                    .y = operand(),
                                    .log_sum_exp = s.operand<float>(s.tokens, in.heads()),
                                    .dy = operand(),
                                    .dq = operand(),
                                    .dk = operand(),
                                    .dv = operand()});
}

void prompt_into_cache(Stage& s) {
  const op::AttentionInputs<Bf16> in = attention_inputs(s, head_dim);
  s.run(op::AttentionForward<Bf16>{.in = in,
                                   .y = s.operand(s.tokens, in.q.cols),
                                   .key_cache = s.operand(in.heads() * s.tokens, head_dim),
                                   .value_cache = s.operand(in.heads() * s.tokens, head_dim),
                                   .positions = s.column<Index>({0})});
}

/// One token, which fills the caches.
template <Index Size, Index Group>
void attention_decoding(Stage& s) {
  const Index kv_heads = width / Size / Group;
  s.run(op::AttentionForward<Bf16>{.in = {.q = s.operand(1, width),
                                          .k = s.operand(1, kv_heads * Size),
                                          .v = s.operand(1, kv_heads * Size),
                                          .head_dim = Size},
                                   .y = s.operand(1, width),
                                   .key_cache = s.operand(kv_heads * s.tokens, Size),
                                   .value_cache = s.operand(kv_heads * s.tokens, Size),
                                   .positions = s.column<Index>({s.tokens - 1})});
}

std::vector<simt::Launch> decoding_launches() {
  Stage s(full_tokens, simt::Recording::Planned);
  attention_decoding<head_dim, 1>(s);
  return s.launches;
}

const Gates prompt_gates{.on_tensor_cores = {"attention_forward"}};
const Gates backward_gates{.on_tensor_cores = {"attention_dq", "attention_dkv"}};
/// The limit is that of the scans, which also keep partial results. Heads that each read the cache would be far past
/// it.
const Gates decoding_gates{.most_block_traffic = 1.35, .on_tensor_cores = {"attention_decode"}};

const Added<Workload> attention_workloads{
    {.name = "attention forward", .gates = prompt_gates, .slice = 256, .run = attention_forward<head_dim>},
    {.name = "attention forward, heads of 64", .gates = prompt_gates, .slice = 256, .run = attention_forward<64>},
    {.name = "attention forward, into a cache", .gates = prompt_gates, .slice = 256, .run = prompt_into_cache},
    {.name = "attention backward", .gates = backward_gates, .slice = 256, .run = attention_backward<head_dim>},
    {.name = "attention backward, heads of 64", .gates = backward_gates, .slice = 256, .run = attention_backward<64>},
    {.name = "attention when decoding",
     .gates = decoding_gates,
     .slice = full_tokens,
     .run = attention_decoding<head_dim, 1>},
    {.name = "attention when decoding, heads of 64 in groups of 4",
     .gates = decoding_gates,
     .slice = full_tokens,
     .run = attention_decoding<64, 4>}};

const Added<LaunchCount> attention_launches{
    {.name = "attention for one decoded token", .most = 2, .launches = decoding_launches}};

}  // namespace
}  // namespace audit
