// The kernels against the CPU's at the shapes of the 1.3B models, with no cap on the grid. The emulator takes a slice.
#include <canon/testing/device_kernel.hpp>
#include <canon/testing/fusion_cases.hpp>
#include <canon/testing/internal_cases.hpp>

#include "device_test.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;
using namespace canon::detail::cases;

namespace {

struct Sizes {
  Index tokens, heads, head_dim, vocab;

  Index width() const { return heads * head_dim; }
};

Sizes model_sizes() {
  if (is_emulated()) return {.tokens = 40, .heads = 6, .head_dim = 8, .vocab = 50};
  return {.tokens = 4096, .heads = 16, .head_dim = 128, .vocab = 32000};
}

template <class T = Bf16, class Case>
void check_uncapped(const Case& spec) {
  const Cpu cpu({.threads = is_emulated() ? 1 : 8});
  CHECK_NOTHROW(DeviceKernel<T, Cuda, Case>(spec, Cuda(), 0, cpu).check());
}

}  // namespace

TEST_CASE("full grid: Canon") {
  if (no_card()) return;
  const Sizes sizes = model_sizes();
  const CanonCase canon{.rows = sizes.tokens, .cols = sizes.width(), .history = true};
  check_uncapped(canon);
  check_uncapped<float>(canon);
}

TEST_CASE("full grid: the fusions") {
  if (no_card()) return;
  const Sizes sizes = model_sizes();
  const FusionCase fusion{.canon = {.rows = sizes.tokens, .cols = sizes.width()}};
  const Index heads = sizes.heads / 2;
  check_uncapped(NormCanonCase{fusion});
  check_uncapped(CanonGateCase{fusion});
  check_uncapped(CanonRotateCase{fusion, {{heads, sizes.head_dim, sizes.head_dim}, heads, heads}});
}

TEST_CASE("full grid: norms, gates and products") {
  if (no_card()) return;
  const Sizes sizes = model_sizes();
  check_uncapped(NormCase{.rows = sizes.tokens, .cols = sizes.width()});
  check_uncapped(ActivationCase{.rows = sizes.tokens, .cols = sizes.width()});
  check_uncapped(LinearCase{.rows = sizes.tokens,
                            .inputs = sizes.width(),
                            .outputs = sizes.width() / 4,
                            .groups = equal_offsets(8, sizes.tokens / 8)});
}

TEST_CASE("full grid: attention") {
  if (no_card()) return;
  const Sizes sizes = model_sizes();
  check_uncapped(AttentionCase{
      .offsets = {0, sizes.tokens}, .heads = sizes.heads, .kv_heads = sizes.heads, .head_dim = sizes.head_dim});
}

namespace {

void check_scan(ScanCase::Family family) {
  const Sizes sizes = model_sizes();
  check_uncapped(ScanCase{.family = family,
                          .offsets = {0, sizes.tokens},
                          .heads = sizes.heads,
                          .key_dim = sizes.head_dim,
                          .value_dim = 2 * sizes.head_dim});
}

}  // namespace

TEST_CASE("full grid: GLA") {
  if (!no_card()) check_scan(ScanCase::Family::Gla);
}

TEST_CASE("full grid: Gated DeltaNet") {
  if (!no_card()) check_scan(ScanCase::Family::GatedDeltaNet);
}

TEST_CASE("full grid: the Mambas") {
  if (no_card()) return;
  const Sizes sizes = model_sizes();
  check_scan(ScanCase::Family::Mamba2);
  check_uncapped(SelectiveScanCase{.offsets = {0, sizes.tokens}, .channels = sizes.width(), .size = 16});
}

TEST_CASE("full grid: lookups, losses and updates") {
  if (no_card()) return;
  const Sizes sizes = model_sizes();
  std::vector<Token> tokens(sizes.tokens);
  for (Index t = 0; t < sizes.tokens; ++t) tokens[t] = static_cast<Token>(t * t % sizes.vocab);
  check_uncapped(EmbeddingCase{.vocab = sizes.vocab, .cols = sizes.head_dim, .tokens = tokens});
  tokens.resize(sizes.tokens / 4);
  check_uncapped(CrossEntropyCase{.vocab = sizes.vocab, .targets = tokens});
  check_uncapped<float>(AdamWCase{.size = sizes.width() * sizes.width()});
}
