// Gated DeltaNet, Mamba-2 and GLA, forward and backward.
//
// The least bytes are those of a scan in passes over chunks of 64, where each pass reads what it needs once and writes
// its results once. States pass between them in 16 bits. Only the delta rule needs the passes in brackets.
//
//   forward                                            backward
//   [k, g, β → N]                                      [k, g, β → N]
//   k, v, g, β, [N] → states, checkpoints, [E]         k, v, g, β, checkpoints, [N] → states, [E]
//   q, k, g, β, states, v or E → y                     q, k, g, β, dy, [N] → the states' gradients, dv
//                                                      q, k, g, β, dy, v or E, [dv], both states → dq, dk, dg, dβ
//
// N is a triangle for each chunk, and E has the shape of v. The scores and decayed copies that the kernels keep could
// be worked out again instead, so they are not counted here.
#include "workload.hpp"

namespace audit {
namespace {

struct ScanShape {
  op::ScanForm form;
  Index key_heads = form.heads;  ///< Of q and k.
};

constexpr ScanShape gated_delta_net{
    .form = {.heads = heads, .key_dim = head_dim, .value_dim = 2 * head_dim, .delta_rule = true}};
constexpr ScanShape mamba2{.form = {.heads = 64, .key_dim = 128, .value_dim = 64}, .key_heads = 1};
constexpr ScanShape gla{
    .form = {.heads = heads, .key_dim = head_dim, .value_dim = 2 * head_dim, .decay_per_channel = true}};

/// How many passes read or write each tensor.
struct ScanPasses {
  Index q = 1, k = 1, v = 1, gates = 1;
};

template <class T>
op::ScanTensors<T> scan_operands(Stage& stage, const ScanShape& shape, const ScanPasses& passes) {
  const op::ScanForm& form = shape.form;
  const auto operand = [&](Index cols, Index count) { return stage.operand(stage.tokens, cols, count); };
  return {.q = operand(shape.key_heads * form.key_dim, passes.q),
          .k = operand(shape.key_heads * form.key_dim, passes.k),
          .v = operand(form.heads * form.value_dim, passes.v),
          .g = operand(form.heads * form.decay_dim(), passes.gates),
          .beta = form.decay_per_channel ? View<Bf16>{} : operand(form.heads, passes.gates)};
}

/// Counts what passes between the passes, and returns the checkpoints. Each list is written once and read by the rest.
View<float> scan_intermediates(Stage& stage, const op::ScanForm& form, bool backward) {
  constexpr Index chunk = 64;
  const Index walks = backward ? 2 : 1;
  const Index state = form.key_dim * form.value_dim;
  Index each = 2 * walks * state;
  if (form.delta_rule) each += 2 * chunk * form.value_dim + (1 + walks) * chunk * (chunk - 1) / 2;
  stage.least_bytes += stage.tokens / chunk * form.heads * each * detail::bytes_of<Bf16>;
  stage.least_bytes += stage.tokens / op::checkpoint_interval * form.heads * state * detail::bytes_of<float>;
  return stage.matrix<float>(op::first_checkpoint(1, stage.tokens) * form.state_rows(), form.value_dim);
}

void scan_forward(Stage& stage, const ScanShape& shape) {
  const op::ScanForm& form = shape.form;
  const Index delta = form.delta_rule ? 1 : 0;
  stage.run(op::ScanForward<Bf16>{
      .in = scan_operands<const Bf16>(stage, shape, {.q = 1, .k = 2 + delta, .v = 2 - delta, .gates = 2 + delta}),
      .form = form,
      .y = stage.operand(stage.tokens, form.heads * form.value_dim),
      .checkpoints = scan_intermediates(stage, form, false)});
}

void scan_backward(Stage& stage, const ScanShape& shape) {
  const op::ScanForm& form = shape.form;
  const Index delta = form.delta_rule ? 1 : 0;
  stage.run(op::ScanBackward<Bf16>{
      .in = scan_operands<const Bf16>(stage, shape, {.q = 2, .k = 3 + delta, .v = 2 - delta, .gates = 3 + delta}),
      .form = form,
      .dy = stage.operand(stage.tokens, form.heads * form.value_dim, 2),
      .checkpoints = scan_intermediates(stage, form, true),
      .gradients = scan_operands<Bf16>(stage, shape, {.v = 1 + delta})});
}

/// Heads that share nothing all move the same bytes, so a slice needs only a few.
ScanShape sliced(ScanShape shape) {
  if (shape.key_heads == shape.form.heads) shape.key_heads = shape.form.heads = 4;
  return shape;
}

/// `kernels` are in the order that they run: the first and the last take all chunks at once, and the others walk.
Workload scan_workload(const std::string& name, void (*run)(Stage&, const ScanShape&), const ScanShape& shape,
                       const std::vector<std::string>& kernels) {
  return {.name = name,
          .gates = {.most_launch_traffic = 1.35,
                    .on_tensor_cores = kernels,
                    .state_passes = {kernels.begin() + 1, kernels.end() - 1}},
          .slice = op::checkpoint_interval,
          .run = [=](Stage& stage) { run(stage, stage.tokens == full_tokens ? shape : sliced(shape)); }};
}

const Added<Workload> scans{
    scan_workload("Gated DeltaNet forward", scan_forward, gated_delta_net,
                  {"scan_delta_scores", "scan_delta_states", "scan_outputs"}),
    scan_workload("Gated DeltaNet backward", scan_backward, gated_delta_net,
                  {"scan_delta_scores", "scan_delta_states", "scan_delta_state_gradients", "scan_delta_gradients"}),
    scan_workload("Mamba-2 forward", scan_forward, mamba2, {"scan_scores", "scan_states", "scan_outputs"}),
    scan_workload("Mamba-2 backward", scan_backward, mamba2,
                  {"scan_scores", "scan_states", "scan_state_gradients", "scan_gradients"}),
    scan_workload("GLA forward", scan_forward, gla, {"scan_channel_scores", "scan_states", "scan_outputs"}),
    scan_workload("GLA backward", scan_backward, gla,
                  {"scan_channel_scores", "scan_states", "scan_state_gradients", "scan_channel_gradients"}),
};

}  // namespace
}  // namespace audit
