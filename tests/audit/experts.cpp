// The products of eight experts, which together are as wide as the dense MLP.
#include "workload.hpp"

namespace audit {
namespace {

/// Each token goes to two experts, and the groups are uneven. A slice has fewer channels too.
struct RoutedRows {
  static constexpr Index experts = 8;

  RoutedRows(Stage& s, Index tokens)
      : rows(2 * tokens), inputs(s.tokens == full_tokens ? width : width / 8),
        outputs(s.tokens == full_tokens ? 2 * hidden / experts : 160) {
    std::vector<Index> starts(experts + 1);
    for (Index e = 0; e <= experts; ++e) starts[e] = rows * e * (e + experts) / (2 * experts * experts);
    groups = s.column(starts).data;
    const View<Bf16> all = s.matrix(experts * outputs, inputs);
    for (Index e = 0; e < experts; ++e) {
      slices.emplace_back(all.row_range(e * outputs, outputs));
      if (starts[e + 1] > starts[e]) s.least_bytes += outputs * inputs * detail::bytes_of<Bf16>;
    }
  }

  op::Weight weight() const { return {.slices = slices, .experts = experts, .groups = groups}; }

  Index rows, inputs, outputs;
  const Index* groups = nullptr;
  std::vector<AnyView> slices;
};

void experts_forward_on(Stage& s, Index tokens) {
  const RoutedRows routed(s, tokens);
  s.run(op::LinearForward<Bf16>{.x = s.operand(routed.rows, routed.inputs),
                                .weight = routed.weight(),
                                .y = s.operand(routed.rows, routed.outputs)});
}

void experts_backward(Stage& s) {
  const RoutedRows routed(s, s.tokens);
  s.run(op::LinearBackward<Bf16>{.x = s.operand(routed.rows, routed.inputs),
                                 .weight = routed.weight(),
                                 .dy = s.operand(routed.rows, routed.outputs),
                                 .dx = s.operand(routed.rows, routed.inputs),
                                 .dweight = s.operand<float>(RoutedRows::experts * routed.outputs, routed.inputs, 2)});
}

const Added<Workload> expert_workloads{{.name = "experts forward",
                                        .gates = {.on_tensor_cores = {"expert_forward"}},
                                        .slice = 256,
                                        .run = [](Stage& s) { experts_forward_on(s, s.tokens); }},
                                       {.name = "experts backward",
                                        .gates = {.on_tensor_cores = {"expert_dx", "expert_dweight"}},
                                        .slice = 256,
                                        .run = experts_backward},
                                       {.name = "experts for four decoded tokens",
                                        .gates = {.most_block_traffic = 1.1, .on_tensor_cores = {"expert_forward"}},
                                        .slice = 256,
                                        .run = [](Stage& s) { experts_forward_on(s, 4); }}};

}  // namespace
}  // namespace audit
