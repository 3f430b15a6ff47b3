// The code of docs/tutorial.md, from one Canon call to a trained model on disk. It fails if a result is wrong.
#include <algorithm>
#include <canon/canon.hpp>
#include <canon/io.hpp>
#include <canon/tasks/copy.hpp>
#include <cmath>
#include <cstdio>
#include <vector>

using namespace canon;

namespace {

void one_call() {
  const Cpu cpu;
  const std::vector<float> taps{0, 0, 10, 0};  // Oldest first, so this adds 10 times the previous token.
  const std::vector<float> x{1, 2, 3, 4, 5};
  std::vector<float> y(5);
  cpu.run(op::CanonForward<float>{.x = {x.data(), 5, 1}, .taps = {taps.data(), 4, 1}, .y = {y.data(), 5, 1}});
  require(y == std::vector<float>{1, 12, 23, 34, 45}, "Canon gave other values");

  std::vector<float> history(3);  // Zeros start a sequence.
  std::vector<float> streamed(5);
  for (Index t = 0; t < 5; ++t) {
    cpu.run(op::CanonForward<float>{
        .x = {&x[t], 1, 1}, .taps = {taps.data(), 4, 1}, .y = {&streamed[t], 1, 1}, .history = {history.data(), 3, 1}});
  }
  require(streamed == y, "token by token, Canon gave other values");
  require(history == std::vector<float>{3, 4, 5}, "the history is not the last three inputs");
}

void one_block() {
  constexpr Index width = 64;
  const Stack<Block<Attention<Rope>, SwiGlu, Canon<At::ABCD>>> block({.width = width});
  const Parameters<float> weights(Cpu{}, block.layout());
  Session session(block, weights, {.capacity = 128});

  Random random;
  std::vector<float> x(8 * width);
  for (float& value : x) value = static_cast<float>(random.normal());
  std::vector<float> whole(x.size());
  session.forward({x.data(), 8, width}, {whole.data(), 8, width});  // All eight tokens at once.

  session.reset();
  std::vector<float> pieces(x.size());
  session.forward({x.data(), 7, width}, {pieces.data(), 7, width});            // A prompt of seven,
  session.forward({&x[7 * width], 1, width}, {&pieces[7 * width], 1, width});  // and then one more.
  const auto close = [](float a, float b) { return std::abs(a - b) < 1e-4F; };
  require(std::ranges::equal(whole, pieces, close), "the pieces differ from the whole");
}

Parameters<float> train(ModelRef<float> model, const tasks::Copy& task) {
  constexpr Index steps = 800;
  Parameters<float> weights(Cpu{}, model.layout(), {.seed = 1});
  Trainer trainer(model, weights, {.rate = {.peak = 1e-2, .warmup = 20, .steps = steps}});
  Random random(1);
  while (trainer.steps() < steps) trainer.step(task.batch(8, random));
  return weights;
}

double score(const char* name, ModelRef<float> model, const Parameters<float>& weights, const tasks::Copy& task) {
  Random random(2);  // Not the seed of the training data.
  const Batch test = task.batch(64, random);
  std::vector<float> values(test.tokens.size() * task.vocab());
  const View<float> logits = view_of(std::span(values), task.vocab());
  Session session(model, weights, {.batch = 64, .capacity = task.length()});
  session.forward(test.tokens, logits);
  const double accuracy = tasks::accuracy(test, logits);
  std::printf("%-16s %td parameters, %5.1f%% right\n", name, model.layout().parameter_count(), 100 * accuracy);
  return accuracy;
}

template <class CanonPolicy>
using CopyModel = LanguageModel<Block<Attention<Rope>, SwiGlu, CanonPolicy>>;

template <class CanonPolicy>
CopyModel<CanonPolicy> make_model(const tasks::Copy& task) {
  return CopyModel<CanonPolicy>(
      {.vocab = task.vocab(), .width = 16, .layers = 1, .block = {.mixer = {.heads = 2}}, .init_deviation = 0.02});
}

void with_and_without_canon() {
  const tasks::Copy task({.symbols = 32});
  const auto plain = make_model<NoCanon>(task);
  const auto with_canon = make_model<Canon<At::ABCD>>(task);
  require(score("no Canon", plain, train(plain, task), task) < 0.8, "one layer copied without Canon");
  require(score("Canon-ABCD", with_canon, train(with_canon, task), task) > 0.9, "Canon-ABCD did not learn to copy");
}

using Variant = Canon<At::AB, Taps<3>>;

void train_and_save_a_variant() {
  const tasks::Copy task({.symbols = 32});
  const auto model = make_model<Variant>(task);
  const Parameters<float> weights = train(model, task);
  require(score("Canon-AB, 3 taps", model, weights, task) > 0.9, "the variant did not learn to copy");
  save_checkpoint("runs/tutorial", model, weights);
}

void reopen_the_variant() {
  const Checkpoint checkpoint("runs/tutorial");
  const CopyModel<Variant> model(options_for<CopyModel<Variant>>(checkpoint.spec()));
  const Parameters<float> weights = checkpoint.load(Cpu{}, model);

  std::vector<Token> symbols(32);
  for (Token i = 0; i < 32; ++i) symbols[i] = 5 * i % 32;  // 0, 5, 10, ... has each symbol once.
  std::vector<Token> prompt{32};                           // BOS
  prompt.insert(prompt.end(), symbols.begin(), symbols.end());
  prompt.push_back(33);  // QUERY

  Session session(model, weights, {.capacity = 128});
  const std::vector<Token> answer = generate(session, prompt, {.max_tokens = 32});
  for (const Token token : answer) std::printf("%d ", token);
  std::printf("\n");
  require(answer == symbols, "the reopened model did not copy its prompt");
}

}  // namespace

int main() try {
  one_call();
  one_block();
  with_and_without_canon();
  train_and_save_a_variant();
  reopen_the_variant();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
