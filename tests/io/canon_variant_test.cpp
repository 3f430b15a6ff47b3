// A user's variant of Canon: what it computes, and how it joins a pretrained model.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "../../examples/dilated_canon.hpp"
#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

using DilatedLlama = LanguageModel<Block<DilatedCanon>>;

/// Attention with two heads, in two layers.
template <class Model>
Model small(const auto& canon) {
  return Model(
      {.vocab = 11, .width = 8, .layers = 2, .block = {.mixer = {.heads = 2}, .mlp = {.width = 8}, .canon = canon}});
}

}  // namespace

TEST_CASE("dilated taps compute what the library's do with zeros between them") {
  for (const Index dilation : {1, 2, 5}) {
    CAPTURE(dilation);
    const auto dilated = small<DilatedLlama>(DilatedCanon::Options{.dilation = dilation});
    const auto wide = small<LanguageModel<Block<DynamicCanon>>>(CanonSettings{.taps = 3 * dilation + 1});
    auto weights = lively_weights<double>(dilated.layout());
    auto spread = lively_weights<double>(wide.layout());
    for (const ParamEntry& entry : dilated.layout().params()) {
      if (!entry.canon) continue;
      const View<double> to = spread.writable(entry.slices[0].name);
      Cpu{}.zero(to);
      for (Index tap = 0; tap < 4; ++tap)
        Cpu{}.copy(to.row_range(tap * dilation, 1), weights.writable(entry.slices[0].name).row_range(tap, 1));
    }
    const std::vector<Token> tokens = random_tokens(40, 11);
    CHECK(difference(logits_of(dilated, weights, tokens, {7, 1}).view(), logits_of(wide, spread, tokens).view()) <
          1e-10);
    CHECK_NOTHROW(ModelChecks(dilated).all());
  }
}

TEST_CASE("a variant joins a pretrained Llama, changes no logit, and trains alone") {
  const TemporaryDirectory directory;
  const auto llama = small<presets::Llama>(NoCanon::Options{});
  auto pretrained = lively_weights<float>(llama.layout());
  save_checkpoint(directory / "llama", llama, pretrained);

  const Checkpoint checkpoint(directory / "llama");
  const DilatedLlama model(options_for<DilatedLlama>(checkpoint.spec()));
  CHECK_ERROR("add_canon", checkpoint.load(Cpu{}, model));
  Parameters<float> weights = checkpoint.load(Cpu{}, model, {.add_canon = true});
  const std::vector<Token> tokens = random_tokens(30, 11);
  CHECK(difference(logits_of(model, weights, tokens).view(), logits_of(llama, pretrained, tokens).view()) < 1e-5);
  CHECK(model.layout().canon_parameter_count() == 2L * 4 * (8 + 24 + 8 + 16));
  CHECK_ERROR("variant of Canon", canon_taps(model, weights));

  Batch batch;
  batch.add(tokens);
  Trainer trainer(model, weights, {.rate = {.peak = 1e-2}, .trained = canon_only});
  const double first_loss = trainer.evaluate(batch).cross_entropy;
  while (trainer.steps() < 10) trainer.step(batch);
  CHECK(trainer.evaluate(batch).cross_entropy < first_loss);
  for (const ParamEntry& entry : model.layout().params()) {
    const std::string& name = entry.slices[0].name;
    CAPTURE(name);
    if (entry.canon) {
      CHECK(weights.writable(name)(0, 0) != 0);
    } else {
      CHECK(difference(weights.writable(name), pretrained.writable(name)) == 0);
    }
  }
}

TEST_CASE("a variant's taps and the library's are not taken for each other") {
  const TemporaryDirectory directory;
  const auto dilated = small<DilatedLlama>(DilatedCanon::Options{});
  const auto stock = small<presets::LlamaCanon>(Canon<>::Options{});
  Parameters<float> dilated_weights(Cpu{}, dilated.layout());
  Parameters<float> stock_weights(Cpu{}, stock.layout());
  save_checkpoint(directory / "dilated", dilated, dilated_weights);
  save_checkpoint(directory / "stock", stock, stock_weights);
  save_weights(directory / "weights", dilated_weights);

  Registry registry;
  registry.add<DilatedCanon>();
  for (const bool add_canon : {false, true}) {
    CHECK_ERROR("in the checkpoint", Checkpoint(directory / "dilated", registry).load(Cpu{}, stock, {add_canon}));
    CHECK_ERROR("in the checkpoint", Checkpoint(directory / "stock").load(Cpu{}, dilated, {add_canon}));
  }
  CHECK_ERROR("canon_form", load_weights(directory / "weights", stock_weights));
}

#ifndef CANON_SANITIZED
TEST_CASE("example: dilated_canon reopens its model with the loss that it reached") {
  const TemporaryDirectory directory;
  const auto llama = small<presets::Llama>(NoCanon::Options{});
  save_checkpoint(directory / "llama", llama, lively_weights<float>(llama.layout()));
  const Outcome outcome =
      run_shell(quote(fs::path(CANON_COMMAND).replace_filename("dilated_canon")) + " " + quote(directory / "llama") +
                " 3 1 4 1 5 9 2 6 5 3 --output " + quote(directory / "out"));
  CAPTURE(outcome.output, outcome.errors);
  REQUIRE(outcome.status == 0);
  const auto loss = [&](const std::string& label) {
    return std::stod(outcome.output.substr(outcome.output.find(label) + label.size()));
  };
  CHECK(loss("trained:") < loss("at first:"));
  CHECK(near(loss("reopened:"), loss("trained:"), 1e-4));
}
#endif
