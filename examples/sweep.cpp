// A sweep over types: each mixer, with and without Canon, learns to name the token before the current one.
#include <canon/canon.hpp>
#include <cstdio>

using namespace canon;

namespace {

Batch draw(Random& random) {
  Batch batch{.offsets = equal_offsets(8, 12)};
  for (Index row = 0; row < batch.offsets.back(); ++row) {
    batch.targets.push_back(row % 12 == 0 ? no_target : batch.tokens.back());
    batch.tokens.push_back(static_cast<Token>(random.below(8)));
  }
  return batch;
}

/// It takes any model, so the training code is compiled once for all of them.
double loss_after_training(ModelRef<float> model) {
  Parameters<float> weights(Cpu{}, model.layout());
  Trainer trainer(model, weights, {.rate = {.peak = 1e-2}});
  Random random;
  for (int step = 0; step < 100; ++step) trainer.step(draw(random));
  return trainer.evaluate(draw(random)).cross_entropy;
}

template <class Mixer, class... Sites>
void sweep(const char* name) {
  const auto try_model = [](const auto& model) { std::printf(" %8.3f", loss_after_training(model)); };
  std::printf("%-8s", name);
  (try_model(LanguageModel<Block<Mixer, Sites>>({.vocab = 8, .width = 16})), ...);
  std::printf("\n");
}

}  // namespace

int main() try {
  std::printf("%-8s %8s %8s\n", "loss", "no Canon", "Canon-AC");
  sweep<Attention<Nope>, NoCanon, Canon<At::AC>>("NoPE");
  sweep<Attention<Rope>, NoCanon, Canon<At::AC>>("RoPE");
  sweep<Gla, NoCanon, Canon<At::AC>>("GLA");
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
