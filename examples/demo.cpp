// Trains four block types on the copy task. One layer can copy only if something tells it which token came before.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <canon/canon.hpp>
#include <canon/core/timing.hpp>
#include <canon/tasks/copy.hpp>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

using namespace canon;

namespace {

constexpr Index symbols = 96;
constexpr Index steps = 1500;
constexpr Index batch_size = 16;

struct Result {
  double accuracy = 0;
  Index parameters = 0;
  double tokens_per_second = 0;
};

/// Every variant sees the same data, and is scored on sequences that it has not seen.
template <class B>
Result train(std::atomic<Index>& steps_done) {
  const tasks::Copy task({.symbols = symbols});
  const LanguageModel<B> model(
      {.vocab = task.vocab(), .width = 32, .layers = 1, .block = {.mixer = {.heads = 2}}, .init_deviation = 0.02});
  Parameters<float> weights(Cpu{}, model.layout());
  Trainer trainer(model, weights, {.rate = {.peak = 5e-3, .warmup = 50, .steps = steps}});
  Random random;
  double tokens = 0;
  const double seconds = detail::seconds_of([&] {
    for (; trainer.steps() < steps; ++steps_done) {
      const Batch batch = task.batch(batch_size, random);
      trainer.step(batch);
      tokens += static_cast<double>(batch.tokens.size());
    }
  });

  constexpr Index test_size = 64;
  const Batch test = task.batch(test_size, random);
  std::vector<float> values(test.tokens.size() * task.vocab());
  const View<float> logits{values.data(), std::ssize(test.tokens), task.vocab()};
  Session(model, weights, {.batch = test_size, .capacity = test.offsets[1]}).forward(test.tokens, logits);
  return {tasks::accuracy(test, logits), model.layout().parameter_count(), tokens / seconds};
}

struct Variant {
  const char* name;
  Result (*train)(std::atomic<Index>&);
  Result result{};
};

void train_all(std::vector<Variant>& variants) {
  std::atomic<Index> steps_done = 0;
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(
      std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, variants.size()));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (std::size_t i = next++; i < variants.size(); i = next++) variants[i].result = variants[i].train(steps_done);
    });
  }
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  const std::chrono::milliseconds interval(is_terminal ? 200 : 5000);
  for (std::future<void>& worker : workers) {
    while (worker.wait_for(interval) != std::future_status::ready) {
      std::fprintf(stderr, "training: step %td of %td%c", steps_done.load(), steps * std::ssize(variants),
                   is_terminal ? '\r' : '\n');
    }
    worker.get();
  }
  std::fputs(is_terminal ? "\033[K" : "\n", stderr);
}

void time_canon() {
  constexpr Index rows = 3000;
  constexpr Index cols = 6144;
  const std::vector<float> x(rows * cols, 1);
  const std::vector<float> taps(4 * cols, 0.25);
  std::vector<float> y(x.size());
  const op::CanonForward<float> op{
      .x = {x.data(), rows, cols}, .taps = {taps.data(), 4, cols}, .y = {y.data(), rows, cols}};
  double copy = 1e9;
  double canon = 1e9;
  for (int i = 0; i < 10; ++i) {
    copy = std::min(copy, detail::seconds_of([&] { std::memcpy(y.data(), x.data(), x.size() * sizeof(float)); }));
    canon = std::min(canon, detail::seconds_of([&] { Cpu{}.run(op); }));
  }
  require(y.back() == 2, "the Canon kernel gave ", y.back(), ", not 2");
  const double gigabytes = 2e-9 * sizeof(float) * rows * cols;
  std::printf("\nCanon forward on %td x %td floats: %.1f GB/s; memcpy: %.1f GB/s (Canon takes %.2fx its time)\n", rows,
              cols, gigabytes / canon, gigabytes / copy, canon / copy);
}

}  // namespace

int main() try {
  std::vector<Variant> variants{
      {"RoPE", train<Block<Attention<Rope>>>},
      {"RoPE + Canon-ABCD", train<Block<Attention<Rope>, Canon<At::ABCD>>>},
      {"NoPE + Canon-ABCD", train<Block<Attention<Nope>, Canon<At::ABCD>>>},
      {"NoPE", train<Block<Attention<Nope>>>},
  };
  std::printf("Copying a permutation of %td symbols: one layer of width 32, %td steps of %td sequences.\n\n", symbols,
              steps, batch_size);
  std::fflush(stdout);
  train_all(variants);
  std::printf("%-20s %9s %11s %10s\n", "block", "accuracy", "parameters", "tokens/s");
  for (const auto& [name, train, result] : variants) {
    std::printf("%-20s %8.1f%% %11td %10.0f\n", name, 100 * result.accuracy, result.parameters,
                result.tokens_per_second);
  }
  time_canon();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
