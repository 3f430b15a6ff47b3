// Adds the variant of dilated_canon.hpp to a pretrained Llama, trains its taps alone, saves, and reopens the result.
#include "dilated_canon.hpp"

#include <CLI/CLI.hpp>
#include <canon/io.hpp>
#include <iostream>
#include <string>
#include <vector>

using namespace canon;

namespace {

using DilatedLlama = LanguageModel<Block<Attention<Rope>, SwiGlu, DilatedCanon>>;

void train_and_save(const std::string& source, const Batch& batch, const std::string& output) {
  const Checkpoint checkpoint(source);
  DilatedLlama::Options options = options_for<DilatedLlama>(checkpoint.spec());
  options.block.canon.dilation = 3;
  const DilatedLlama model(options);
  Parameters<float> weights = checkpoint.load(Cpu{}, model, {.add_canon = true, .map = true});

  Trainer trainer(model, weights, {.rate = {.peak = 2e-3}, .trained = canon_only});
  std::cout << "loss at first: " << trainer.evaluate(batch).cross_entropy << '\n';
  while (trainer.steps() < 5) trainer.step(batch);
  std::cout << "loss when trained: " << trainer.evaluate(batch).cross_entropy << '\n';
  save_checkpoint(output, model, weights, {.extra_config = checkpoint.config().json});
}

/// This knows only the variant's type. The sizes, the sites and the dilation come from the config.
void reopen(const std::string& directory, const Batch& batch) {
  Registry registry;
  registry.add<DilatedCanon>();
  const Checkpoint checkpoint(directory, registry);
  const DynamicModel model(checkpoint.spec());
  const Parameters<float> weights = checkpoint.load(Cpu{}, model, {.map = true});
  std::cout << "loss when reopened: " << Backprop(model, weights).evaluate(batch).cross_entropy << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  std::string source;
  std::string output;
  std::vector<Token> tokens;
  CLI::App app("Adds a dilated Canon to a pretrained Llama and trains its taps on one sequence");
  app.add_option("DIR", source, "A Llama checkpoint")->required();
  app.add_option("TOKENS", tokens, "Token ids from the model's tokenizer")->required();
  app.add_option("--output", output, "Where to save the result")->required();
  CLI11_PARSE(app, argc, argv);

  Batch batch;
  batch.add(tokens);
  train_and_save(source, batch, output);
  reopen(output, batch);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
