// The kernels that pass over memory once, on views that allow 16-byte accesses. kernels_test.cpp has the others.
#include <canon/testing/internal_cases.hpp>

#include "device_test.hpp"

using namespace canon;
using namespace canon::testing;
using namespace canon::detail::cases;

TEST_CASE("fast sums, gates and lookups") {
  if (no_card()) return;
  check_fast(AddCase{.rows = 33, .cols = 72}, {"add_tensors"});
  for (const Activation function : {Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::Relu,
                                    Activation::SquaredRelu, Activation::Sigmoid, Activation::Identity}) {
    check_fast(ActivationCase{.rows = 5, .cols = 40, .function = function},
               {"activation_forward", "activation_backward"});
    check_fast_in<float>(ActivationCase{.rows = 3, .cols = 20, .function = function, .gated = false, .reach = 100},
                         {"activation_forward"}, 1);
  }
  check_fast(EmbeddingCase{.vocab = 8, .cols = 24, .tokens = {4, 0, 4, 7, 8, -1, 4}}, {"embedding_forward"});
}

TEST_CASE("fast norms") {
  if (no_card()) return;
  const std::vector<std::string> kernels{"norm_forward", "norm_backward"};
  // Teams of one thread, of part of a warp, of several warps, and of a block that goes over its row more than once.
  for (const Index size : {8, 24, 64, 128, 520, 4104}) {
    CAPTURE(size);
    check_fast(NormCase{.rows = 5, .cols = size}, kernels);
    check_fast_in<float>(NormCase{.rows = 3,
                                  .cols = 3 * size,
                                  .norm = {.eps = 0, .groups = 3, .scale = 0.3, .offset = 1},
                                  .gain = size != 64},
                         kernels, 2);
  }
  check_fast_in<Bf16>(NormCase{.rows = 267, .cols = 2056}, kernels, 1);  // More rows than blocks.
}

TEST_CASE("fast RoPE") {
  if (no_card()) return;
  for (const RopePairs pairs : {RopePairs::Halves, RopePairs::Adjacent}) {
    for (const Index channels : {16, 48}) {
      const RotateCase spec{.rows = 40,
                            .cols = 104,
                            .rotation = {.heads = 2, .head_dim = 48, .channels = channels, .pairs = pairs},
                            .offsets = {0, 1, 1, 4, 40}};
      check_fast(spec, {"rotate_pairs"});
      check_fast_in<float>(spec, {"rotate_pairs"}, 2);
    }
  }
}

TEST_CASE("fast losses and updates") {
  if (no_card()) return;
  for (const Index vocab : {8, 2056})
    check_fast(CrossEntropyCase{.vocab = vocab, .targets = {0, no_target, 7, 5}, .z_loss = 0.1},
               {"cross_entropy_rows"});
  check_fast_in<float>(AdamWCase{.size = 5004}, {"sum_of_squares", "adamw_step"}, 2);
  check_fast_in<float>(BlendCase{.size = 300, .keep = 0.9}, {"blend_tensors"}, 1);
}
