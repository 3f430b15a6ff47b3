// Canon's fast kernels and its fusions, at lengths around the edges of their tiles and blocks.
#include <canon/testing/fusion_cases.hpp>

#include "device_test.hpp"
#include "support/in_place.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// One ragged batch. Tiles have 2, 3, 4, 8 and 18 tokens, and blocks 128, 256 and 288.
CanonCase around_the_edges(Index cols) {
  CanonCase spec{.cols = cols, .offsets = {0}};
  for (const Index length : {1, 0, 2, 3, 4, 5, 7, 8, 9, 17, 18, 19, 21, 22, 37, 129})
    spec.offsets.push_back(spec.rows += length);
  return spec;
}

/// Sequences that continue slots, out of order, beside padding.
CanonCase continuing(Index cols, std::vector<Index> offsets, Index taps = 4) {
  return {.rows = offsets.back(),
          .cols = cols,
          .taps = taps,
          .offsets = offsets,
          .history = true,
          .slots = {3, no_slot, 0, 2}};
}

/// A fusion's backward pass runs as its parts if there is a history.
template <class Case>
struct ForwardOnly {
  Case spec;

  Shapes shapes() const { return spec.shapes(); }
  void forward(const auto& run, const auto& operands) const { spec.forward(run, operands); }
};

template <class Case>
void check_in_every_type(const Case& spec, const std::vector<std::string>& kernels) {
  check_fast(spec, kernels);
  check_fast_in<float>(spec, kernels, 2);
}

}  // namespace

TEST_CASE("fast Canon") {
  if (no_card()) return;
  check_in_every_type(around_the_edges(72), {"canon_forward", "canon_backward"});
  for (const Index length : {255, 256, 257, 288, 289})
    check_fast(CanonCase{.rows = length, .cols = 8}, {"canon_forward"});
  for (const Index taps : {1, 2, 3, 4}) {
    CAPTURE(taps);
    CanonCase spec = around_the_edges(16);
    spec.taps = taps;
    spec.bias = taps > 2;
    spec.residual = taps % 2 == 0;
    check_in_every_type(spec, {"canon_forward", "canon_backward"});
    spec.silu = true;
    check_in_every_type(spec, {"canon_silu_forward", "canon_silu_backward"});
  }
}

TEST_CASE("fast Canon continues a history") {
  if (no_card()) return;
  for (const Index taps : {2, 4}) {
    check_in_every_type(continuing(16, {0, 2, 5, 13, 22}, taps), {"canon_forward", "canon_history_backward"});
    CanonCase step = continuing(16, {0, 1, 2, 2, 3}, taps);
    check_in_every_type(step, {"canon_step"});
    step.silu = true;
    check_in_every_type(ForwardOnly<CanonCase>{step}, {"canon_silu_step"});
  }
}

TEST_CASE("fast norm and Canon") {
  if (no_card()) return;
  const std::vector<std::string> kernels{"norm_canon_forward", "norm_canon_backward"};
  check_fast(NormCanonCase{{{.rows = 24, .cols = 72, .bias = true, .offsets = {0, 1, 1, 3, 6, 10, 15, 24}}}}, kernels);
  // Wider than a block's registers, and then more tiles than blocks.
  check_in_every_type(NormCanonCase{{{.rows = 5, .cols = 2056, .taps = 3}}}, kernels);
  check_fast_in<Bf16>(NormCanonCase{{{.rows = 535, .cols = 8}}}, kernels, 2);
  check_in_every_type(ForwardOnly<NormCanonCase>{{{continuing(2056, {0, 2, 3, 7, 12})}}}, {"norm_canon_forward"});
  check_in_every_type(ForwardOnly<NormCanonCase>{{{continuing(24, {0, 1, 2, 2, 3}, 3)}}}, {"norm_canon_step"});
}

TEST_CASE("fast Canon and RoPE") {
  if (no_card()) return;
  for (const op::Rotation& query :
       {op::Rotation{.heads = 1, .head_dim = 64, .channels = 64},
        op::Rotation{.heads = 1, .head_dim = 128, .channels = 128, .pairs = RopePairs::Adjacent},
        op::Rotation{.heads = 1, .head_dim = 48, .channels = 16, .scaling = RopeScaling::yarn(4, 64)},
        op::Rotation{.heads = 1, .head_dim = 16, .channels = 10, .pairs = RopePairs::Adjacent}}) {
    CAPTURE(query.head_dim);
    const op::QkRotation rotation{.query = query, .first_key_head = 2, .key_heads = 1};
    const Index cols = 4 * query.head_dim;
    const CanonCase ragged{.rows = 50, .cols = cols, .bias = true, .offsets = {0, 1, 1, 5, 10, 31, 50}};
    check_in_every_type(CanonRotateCase{{query.head_dim == 16 ? around_the_edges(cols) : ragged}, rotation},
                        {"canon_rotate_forward", "canon_rotate_backward"});
    check_fast(ForwardOnly<CanonRotateCase>{{{continuing(cols, {0, 2, 3, 7, 12})}, rotation}},
               {"canon_rotate_forward"});
    check_fast(ForwardOnly<CanonRotateCase>{{{continuing(cols, {0, 1, 2, 2, 3})}, rotation}}, {"canon_rotate_step"});
  }
}

TEST_CASE("fast Canon and gate") {
  if (no_card()) return;
  for (const Activation function : {Activation::Silu, Activation::Gelu}) {
    CanonCase spec = around_the_edges(80);
    spec.bias = function == Activation::Gelu;
    check_in_every_type(CanonGateCase{{spec}, function}, {"canon_gate_forward", "canon_gate_backward"});
  }
  check_in_every_type(ForwardOnly<CanonGateCase>{{{continuing(16, {0, 2, 3, 7, 12})}}}, {"canon_gate_forward"});
  check_in_every_type(ForwardOnly<CanonGateCase>{{{continuing(16, {0, 1, 2, 2, 3})}}}, {"canon_gate_step"});
}

TEST_CASE("a fusion whose result replaces its input runs as its parts") {
  if (no_card()) return;
  const FusionCase fusion{.canon = {.rows = 40, .cols = 16}};
  check_fast(InPlace<NormCanonCase>{{fusion}}, {"norm_forward", "canon_forward", "canon_backward", "norm_backward"});
  check_fast(InPlace<CanonGateCase>{{fusion}}, {"activation_forward", "activation_backward"});
}
