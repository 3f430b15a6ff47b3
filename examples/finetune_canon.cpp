// Adds Canon-ABCD to a pretrained Llama, such as SmolLM2, and fine-tunes the taps alone.
#include <CLI/CLI.hpp>
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>
#include <iostream>
#include <string>
#include <vector>

using namespace canon;

namespace {

struct Settings {
  std::string directory;
  std::vector<Token> tokens;
  std::string output;
  Index steps = 5;
  double rate = 2e-3;
};

void print_continuation(const char* label, ModelRef<float> model, const Parameters<float>& weights,
                        std::span<const Token> prompt) {
  constexpr Index count = 16;
  Session session(model, weights, {.capacity = std::ssize(prompt) + count});
  std::cout << label << ':';
  for (const Token token : generate(session, prompt, {.max_tokens = count})) std::cout << ' ' << token;
  std::cout << '\n';
}

void finetune(const Settings& settings) {
  const Cpu cpu;
  const Checkpoint checkpoint(settings.directory);

  const presets::Llama llama(options_for<presets::Llama>(checkpoint.spec()));
  const Parameters<float> pretrained = checkpoint.load(cpu, llama, {.map = true});
  print_continuation("greedy continuation", llama, pretrained, settings.tokens);

  // The same sizes with Canon. Its taps start at zero, and its matrices stay in the mapped file.
  const presets::LlamaCanon model(options_for<presets::LlamaCanon>(checkpoint.spec()));
  Parameters<float> weights = checkpoint.load(cpu, model, {.add_canon = true, .map = true});
  const auto before = testing::logits_of(llama, pretrained, settings.tokens);
  const auto after = testing::logits_of(model, weights, settings.tokens);
  std::cout << "new parameters: " << model.layout().canon_parameter_count() << '\n'
            << "largest change in a logit: " << testing::difference(before.view(), after.view()) << '\n';

  Batch batch;
  batch.add(settings.tokens);
  Trainer trainer(model, weights, {.rate = {.peak = settings.rate}, .trained = canon_only});
  for (Index step = 0; step < settings.steps; ++step) {
    std::cout << "loss after " << step << " steps: " << trainer.step(batch).loss.cross_entropy << '\n' << std::flush;
  }
  std::cout << "loss after " << settings.steps << " steps: " << trainer.evaluate(batch).cross_entropy << '\n';
  if (!settings.output.empty())
    save_checkpoint(settings.output, model, weights, {.extra_config = checkpoint.config().json});
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  CLI::App app("Adds Canon to a pretrained Llama and fine-tunes its taps on one sequence");
  app.add_option("DIR", settings.directory, "A Llama checkpoint")->required();
  app.add_option("TOKENS", settings.tokens, "Token ids from the model's tokenizer")->required();
  app.add_option("--steps", settings.steps)->capture_default_str()->check(CLI::PositiveNumber);
  app.add_option("--rate", settings.rate)->capture_default_str();
  app.add_option("--output", settings.output, "Where to save the result");
  CLI11_PARSE(app, argc, argv);
  finetune(settings);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
