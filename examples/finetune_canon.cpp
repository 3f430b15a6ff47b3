// Adds Canon to a pretrained Llama, such as SmolLM2, trains the taps on some token ids, saves them, and applies them.
#include <canon/io.hpp>
#include <iostream>
#include <string>

using namespace canon;

namespace {

void train_taps(const Checkpoint& base, const Batch& batch, const std::string& file) {
  const presets::LlamaCanon model(options_for<presets::LlamaCanon>(base.spec()));
  // The taps start at zero, and the matrices stay in the mapped file.
  Parameters<float> weights = base.load(Cpu{}, model, {.add_canon = true, .map = true});
  Trainer trainer(model, weights, {.rate = {.peak = 2e-3}, .trained = canon_only});
  std::cout << "loss at first: " << trainer.evaluate(batch).cross_entropy << '\n';
  while (trainer.steps() < 5) trainer.step(batch);
  std::cout << "loss when trained: " << trainer.evaluate(batch).cross_entropy << '\n';
  base.save_taps(file, model, weights);
}

void apply_taps(const Checkpoint& base, const Batch& batch, const std::string& file) {
  const Checkpoint tuned = base.with_taps(file);
  const presets::LlamaCanon model(options_for<presets::LlamaCanon>(tuned.spec()));
  const Parameters<float> weights = tuned.load(Cpu{}, model, {.map = true});
  std::cout << "loss when applied: " << Backprop(model, weights).evaluate(batch).cross_entropy << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc > 4, "usage: finetune_canon CHECKPOINT TAPS_FILE ID ID...");
  std::vector<Token> tokens;
  for (int i = 3; i < argc; ++i) tokens.push_back(std::stoi(argv[i]));
  Batch batch;
  batch.add(tokens);

  const Checkpoint base(argv[1]);
  train_taps(base, batch, argv[2]);
  apply_taps(base, batch, argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
