// The ways to train and run with less memory or precision.
#include <canon/testing/model_checks.hpp>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

struct Fixture {
  using Hybrid = LanguageModel<Cycle<Block<Canon<>>, Block<Gla, Experts<>>>>;

  Hybrid model;
  Batch batch;

  Fixture() : model({.vocab = 23, .width = 32, .layers = 6}) {
    batch.add(random_tokens(90, 23));
    batch.add(random_tokens(31, 23, 1));
  }
};

/// Uses a product's output and then returns it, so the residual must not take its memory.
struct Reused {
  using Slot = ChannelMixerSlot;
  struct Options {};
  Linear map;

  Reused(const Scope& scope, Options) : map(scope, "map", scope.width, scope.width) {}
  auto operator()(auto& ctx, auto x, const auto& /*site*/) const {
    const auto h = map(ctx, x);
    return add(ctx, activate(ctx, h, Activation::Gelu), map(ctx, h));
  }
};

}  // namespace

TEST_CASE_METHOD(Fixture, "recomputing gives the same loss and gradients in less memory") {
  const auto weights = lively_weights<double>(model.layout());
  Gradients kept(weights);
  Gradients again(weights);
  Backprop keeping(model, weights);
  Backprop recomputing(model, weights, {.recompute = true});
  const Loss expected = keeping.backward(batch, kept);
  const Loss loss = recomputing.backward(batch, again);
  CHECK(expected.auxiliary > 0);
  CHECK(loss.auxiliary == expected.auxiliary);
  CHECK(loss.cross_entropy == expected.cross_entropy);
  CHECK(relative_difference(again.flat(), kept.flat()) < 1e-13);
  CHECK(recomputing.peak_bytes() < keeping.peak_bytes());

  // Each further sublayer keeps one tensor of the stream's size, and one number.
  const Hybrid deeper({.vocab = 23, .width = 32, .layers = 8});
  const Parameters<double> more(Cpu{}, deeper.layout());
  Gradients gradients(more);
  Backprop twice(deeper, more, {.recompute = true});
  twice.backward(batch, gradients);
  const Index each = std::ssize(batch.tokens) * 32 * 8 + Arena::alignment;
  CHECK(twice.peak_bytes() - recomputing.peak_bytes() <= 4 * each);
}

TEST_CASE("the residual leaves alone a tensor that the backward pass needs") {
  const LanguageModel<Block<Reused>> model({.vocab = 11, .width = 8});
  CHECK_NOTHROW(ModelChecks(model).gradients());
}

TEST_CASE_METHOD(Fixture, "mixed precision trains as float does, and keeps updates too small for bf16") {
  const auto train = [&](const Cpu& cpu, double rate) {
    Parameters<float> weights(cpu, model.layout());
    Trainer trainer(model, weights, {.rate = {.peak = rate}});
    const double first = trainer.step(batch).loss.cross_entropy;
    for (int i = 0; i < 9; ++i) trainer.step(batch);
    return std::pair{first, trainer.evaluate(batch).cross_entropy};
  };
  const Cpu mixed({.bf16_products = true});
  for (const double rate : {1e-3, 2e-5}) {
    const auto [first, last] = train(mixed, rate);
    const auto [exact_first, exact_last] = train({}, rate);
    CHECK(first != exact_first);
    CHECK(near((first - last) / (exact_first - exact_last), 1, 0.1));
  }
}

TEST_CASE_METHOD(Fixture, "16-bit matrices give the logits of their rounded values") {
  const auto check = [&]<class Stored>(Stored) {
    auto weights = lively_weights<float>(model.layout());
    const Parameters<float> narrow = with_matrices_as(dtype_of<Stored>, weights);
    for (Index i = 0; const ParamEntry& entry : model.layout().params()) {
      const Param param{i++};
      CHECK(narrow.slices(param)[0].type == (entry.is_matrix() ? dtype_of<Stored> : DType::F32));
      for (float& value : std::span(weights.writable(param).data, entry.is_matrix() ? entry.size() : 0))
        value = Stored(value);
    }
    const std::vector<Index> pieces{40, 1, 3};
    CHECK(difference(logits_of(model, narrow, batch.tokens, pieces).view(),
                     logits_of(model, weights, batch.tokens, pieces).view()) == 0);
  };
  check(Bf16{});
  check(F16{});
}

TEST_CASE("a batch in groups gives the same loss and gradients in less memory") {
  const presets::LlamaCanon model({.vocab = 23, .width = 16, .layers = 2});
  const auto weights = lively_weights<double>(model.layout());
  Batch batch;
  for (const Index length : {60, 5, 9, 30, 2, 44, 41}) batch.add(random_tokens(length, 23, length));
  batch.offsets.insert(batch.offsets.begin(), 0);  // An empty sequence.
  std::fill(batch.targets.end() - 40, batch.targets.end(), no_target);
  Gradients whole(weights);
  Gradients grouped(weights);
  Backprop at_once(model, weights);
  Backprop in_groups(model, weights, {.group_tokens = 45});
  const double expected = at_once.backward(batch, whole).cross_entropy;
  CHECK(near(in_groups.backward(batch, grouped).cross_entropy, expected, 1e-13));
  CHECK(relative_difference(grouped.flat(), whole.flat()) < 1e-13);
  CHECK(in_groups.peak_bytes() < at_once.peak_bytes());
  CHECK_ERROR("group_tokens is -1", Backprop(model, weights, {.group_tokens = -1}));
}

TEST_CASE("the logits of a large vocabulary are held a block at a time") {
  constexpr Index vocab = 128256;
  const LanguageModel<Block<Canon<>>> model({.vocab = vocab, .width = 8, .block = {.mixer = {.heads = 1}}});
  const Parameters<float> weights(Cpu{}, model.layout());
  Gradients gradients(weights);
  const auto peak_for = [&](Index tokens) {
    Batch batch;
    batch.add(random_tokens(tokens + 1, vocab));
    Backprop backprop(model, weights);
    backprop.backward(batch, gradients);
    return backprop.peak_bytes();
  };
  // All else that 520 more tokens need is less than the logits of four.
  CHECK(peak_for(780) - peak_for(260) < 4 * vocab * 4);
}

TEST_CASE("blocks of logits give the loss and gradients of whole ones") {
  constexpr Index vocab = Index{1} << 17;
  const LanguageModel<Block<>> model({.vocab = vocab, .width = 4, .block = {.mixer = {.heads = 1}}, .tied = true});
  auto weights = lively_weights<double>(model.layout());
  Batch batch;
  for (const Index length : {101, 90, 75}) batch.add(random_tokens(length, vocab, length));
  batch.targets[88] = no_target;
  REQUIRE(std::ssize(batch.tokens) > 2 * detail::head_block_rows<Cpu>(vocab));

  // A sequence at a time, each is one block.
  Gradients blocked(weights);
  Gradients whole(weights);
  Backprop together(model, weights, {.z_loss = 0.01});
  const Loss loss = together.backward(batch, blocked);
  const Loss expected = Backprop(model, weights, {.group_tokens = 1, .z_loss = 0.01}).backward(batch, whole);
  CHECK(near(loss.cross_entropy, expected.cross_entropy, 1e-12));
  CHECK(near(loss.auxiliary, expected.auxiliary, 1e-12));
  CHECK(near(together.evaluate(batch).cross_entropy, expected.cross_entropy, 1e-12));
  CHECK(relative_difference(blocked.flat(), whole.flat()) < 1e-12);
}
