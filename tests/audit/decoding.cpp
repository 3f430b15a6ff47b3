// One decoded token at batch 1: the kernels that move its weights and its state, and the launches of a whole block.
#include <canon/model/dynamic_model.hpp>
#include <canon/model/presets.hpp>
#include <canon/model/session.hpp>

#include "workload.hpp"

namespace audit {
namespace {

constexpr Index value_dim = 2 * head_dim;
constexpr Index gate_rank = 16;

op::LinearForward<Bf16> product(Stage& s, View<const Bf16> x, const AnyView& weights, bool bias = false) {
  return {.x = x,
          .weight = {.slices = {&weights, 1}},
          .y = s.operand(x.rows, weights.rows),
          .bias = bias ? s.operand(1, weights.rows) : View<Bf16>{}};
}

template <Index Rows, Index Depth>
void product_with_sum(Stage& s) {
  const AnyView weights = s.operand(width, Depth);
  s.run(detail::op::LinearAddForward<Bf16>{.linear = product(s, s.operand(Rows, Depth), weights, true),
                                           .total = s.operand(Rows, width)});
}

/// Those of Gated DeltaNet: q, k and v, the two gates of each head, and the first half of the output gate.
void projections(Stage& s) {
  const View<Bf16> x = s.operand(1, width);
  const std::array<AnyView, 3> weights{s.operand(heads * (2 * head_dim + value_dim), width),
                                       s.operand(2 * heads, width), s.operand(gate_rank, width)};
  const std::array products{product(s, x, weights[0]), product(s, x, weights[1]), product(s, x, weights[2])};
  s.run(detail::op::ProjectionsForward<Bf16>{.products = products});
}

op::ScanForward<Bf16> scan(Stage& s, const op::ScanForm& form, Index key_heads) {
  return {.in = {.q = s.operand(1, key_heads * head_dim),
                 .k = s.operand(1, key_heads * head_dim),
                 .v = s.operand(1, heads * value_dim),
                 .g = s.operand(1, heads * form.decay_dim()),
                 .beta = form.decay_per_channel ? View<Bf16>{} : s.operand(1, heads)},
          .form = form,
          .y = s.operand(1, heads * value_dim),
          .state = s.operand<float>(heads * head_dim, value_dim, 2)};
}

void gla_step(Stage& s) {
  s.run(scan(s, {.heads = heads, .key_dim = head_dim, .value_dim = value_dim, .decay_per_channel = true}, heads));
}

void mamba2_step(Stage& s) { s.run(scan(s, {.heads = heads, .key_dim = head_dim, .value_dim = value_dim}, 1)); }

void delta_step(Stage& s) {
  const op::ScanForward<Bf16> raw =
      scan(s, {.heads = heads, .key_dim = head_dim, .value_dim = value_dim, .delta_rule = true}, heads);
  const View<Bf16> step = s.matrix(1, heads);
  const op::ScanTensors<Bf16> made{
      .q = s.matrix(1, width), .k = s.matrix(1, width), .g = s.matrix(1, heads), .beta = s.matrix(1, heads)};
  detail::op::DeltaScanForward<Bf16> fused{
      .step = {.x = raw.in.g, .bias = s.operand(1, heads), .y = step},
      .decay = {.x = step, .parameter = s.operand(1, heads), .y = made.g, .factor = op::Factor::MinusExp},
      .strength = {.x = raw.in.beta, .y = made.beta, .function = Activation::Sigmoid},
      .query = {.x = raw.in.q, .y = made.q, .norm = {.groups = heads}},
      .key = {.x = raw.in.k, .y = made.k, .norm = {.groups = heads}},
      .scan = raw};
  fused.scan.in = {.q = made.q, .k = made.k, .v = raw.in.v, .g = made.g, .beta = made.beta};
  s.run(fused);
}

/// One token's channels occupy only 1,024 threads, so no number of blocks is asked of this.
void canon_pair(Stage& s) {
  constexpr Index cols = heads * (2 * head_dim + value_dim);
  const auto convolution = [&](View<Bf16> x, View<Bf16> y) {
    return op::CanonForward<Bf16>{.x = x, .taps = s.operand(4, cols), .y = y, .history = s.operand(3, cols, 2)};
  };
  const View<Bf16> between = s.matrix(1, cols);
  s.run(detail::op::CanonPairForward<Bf16>{.first = convolution(s.operand(1, cols), between),
                                           .second = convolution(between, s.operand(1, cols))});
}

/// Prompts use this kernel too.
void norm_gate(Stage& s) {
  const auto operand = [&] { return s.operand(s.tokens, heads * value_dim); };
  const View<Bf16> normed = s.matrix(s.tokens, heads * value_dim);
  s.run(detail::op::NormGateForward<Bf16>{
      .norm = {.x = operand(), .gain = s.operand(1, value_dim), .y = normed, .norm = {.groups = heads}},
      .gate = {.x = operand(), .value = normed, .y = operand()}});
}

/// All that a session queues for the last token of a full sequence.
std::vector<simt::Launch> token_launches(ModelRef<Bf16, Cuda> model) {
  const Parameters<Bf16, Cuda> weights(Cuda(), model.layout(), {.initialize = false});
  Session session(model, weights, {.capacity = full_tokens});
  const std::vector<Token> tokens(full_tokens);
  simt::record(simt::Recording::Planned, [&] { session.forward(std::span(tokens).subspan(1), {}); });
  return simt::record(simt::Recording::Planned, [&] { session.forward(std::span(tokens).first(1), {}); });
}

/// What a second block adds to a model of one.
template <class Model>
std::vector<simt::Launch> block_launches(typename Model::Options options) {
  options.vocab = 8;
  options.width = width;
  const Model shallow(options);
  options.layers = 2;
  const Model deep(options);
  const std::vector<simt::Launch> fewer = token_launches(shallow);
  const std::vector<simt::Launch> more = token_launches(deep);
  const auto first = std::ranges::mismatch(fewer, more, {}, &simt::Launch::name, &simt::Launch::name).in2;
  return {first, first + (std::ssize(more) - std::ssize(fewer))};
}

template <class Mixer>
std::vector<simt::Launch> static_block() {
  return block_launches<LanguageModel<Block<Mixer, Canon<At::ABCD>>>>({});
}
template <class MixerOptions>
std::vector<simt::Launch> dynamic_block() {
  return block_launches<DynamicModel>({.block = {BlockSpec{.mixer = MixerOptions{}, .canon = {.sites = At::ABCD}}}});
}

// Every block reads x again, from the cache. So products are held to what the whole launch moves.
const Gates streaming{.most_launch_traffic = 1.05};
const Gates stepping{.most_block_traffic = 1.05, .fewest_blocks = 128};

const Added<Workload> workloads{
    {.name = "decoding: product with bias and sum", .gates = streaming, .run = product_with_sum<1, width>},
    {.name = "decoding: the same, deep and of 4 rows", .gates = streaming, .run = product_with_sum<4, hidden>},
    {.name = "decoding: three projections", .gates = streaming, .run = projections},
    {.name = "decoding: GLA step", .gates = stepping, .run = gla_step},
    {.name = "decoding: Mamba-2 step", .gates = stepping, .run = mamba2_step},
    {.name = "decoding: Gated DeltaNet step", .gates = stepping, .run = delta_step},
    {.name = "decoding: convolution + Canon-B",
     .gates = {.most_registers = 128, .most_block_traffic = 1.05, .fewest_blocks = 0},
     .run = canon_pair},
    {.name = "decoding: norm + gate",
     .gates = {.most_registers = 64, .most_block_traffic = 1.05},
     .slice = 64,
     .run = norm_gate}};

const Added<LaunchCount> counts{
    {.name = "decoding: a Llama block", .most = 10, .launches = static_block<Attention<Rope>>},
    {.name = "decoding: a dynamic Llama block", .most = 10, .launches = dynamic_block<AttentionSpec>},
    {.name = "decoding: a Gated DeltaNet block", .most = 12, .launches = static_block<GatedDeltaNet>},
    {.name = "decoding: a dynamic Gated DeltaNet block", .most = 12, .launches = dynamic_block<GatedDeltaNetOptions>}};

}  // namespace
}  // namespace audit
