// A program of its own, since it and the kernels in it are built with -ffast-math. It fails by throwing.
#include <canon/testing/model_checks.hpp>
#include <cstdio>

#ifndef __FAST_MATH__
#error "build this with -ffast-math"
#endif

using namespace canon;
using namespace canon::testing;

namespace {

void expect_refusal(const char* what, const auto& work) {
  try {
    work();
  } catch (const Error&) {
    return;
  }
  detail::fail(what, " was not refused");
}

/// Against the definitions in double, where nothing here overflows.
void check_curves() {
  std::vector<float> x{-3e38F, -1e4F, -100, -88.5F, -80, -20, -1, 0, 1, 20, 100, 1e4F};
  std::vector<float> silu(x.size()), softplus(x.size());
  const auto row = [](std::vector<float>& values) { return View<float>{values.data(), 1, std::ssize(values)}; };
  Cpu{}.run(op::ActivationForward<float>{.x = row(x), .y = row(silu)});
  Cpu{}.run(detail::op::SoftplusForward<float>{.x = row(x), .y = row(softplus)});
  for (std::size_t i = 0; i < x.size(); ++i) {
    const auto expect = [&](const char* name, double actual, double expected) {
      require(detail::is_finite(actual) && std::abs(actual - expected) <= 1e-6 * std::abs(expected) + 1e-35, name, "(",
              x[i], ") is ", actual, ", not ", expected);
    };
    const double tail = std::exp(-std::abs(double{x[i]}));
    expect("SiLU", silu[i], x[i] * (x[i] < 0 ? tail : 1) / (1 + tail));
    expect("softplus", softplus[i], std::max(x[i], 0.0F) + std::log1p(tail));
  }
}

using Hybrid = LanguageModel<Cycle<Block<Canon<>>, Block<Gla, NoChannelMixer>, Block<Mamba2, NoChannelMixer>>>;

/// The windows of attention and the steps of the scans have infinite masks and bounds.
void check_model(const Hybrid& model) {
  const std::vector<Token> tokens = random_tokens(70, model.vocab());
  for (const Overrides& overrides : {Overrides{}, strong_decay(-90)}) {
    const auto weights = lively_weights<float>(model.layout(), overrides);
    const Matrix<float> whole = logits_of(model, weights, tokens);
    const double gap = difference(logits_of(model, weights, tokens, {1}).view(), whole.view());
    require(detail::is_finite(gap) && gap < 5e-4, "decoding differs from one pass by ", gap);
  }
}

void check_nan_is_stopped(const Hybrid& model) {
  Parameters<float> weights(Cpu{}, model.layout());
  Batch batch;
  batch.add(random_tokens(40, model.vocab()));
  Trainer trainer(model, weights, {.rate = {.peak = 0.01}});
  const double first = trainer.step(batch).loss.total();
  const double second = trainer.step(batch).loss.total();
  require(detail::is_finite(second) && second < first, "the loss went from ", first, " to ", second);

  const View<float> head = weights.writable("lm_head.weight");
  const Matrix<float> before(head);
  weights.writable("model.norm.weight")(0, 0) = detail::hidden_nan<float>();
  require(!detail::is_finite(trainer.step(batch).gradient_norm), "the gradient's norm hides a NaN");
  require(difference(head, before.view()) == 0, "a NaN gradient changed the weights");
  require(trainer.optimizer().steps() == 2, "a NaN gradient counted as a step");

  Session session(model, weights);
  expect_refusal("sampling from NaN", [&] { generate(session, batch.tokens); });
  expect_refusal("an infinite rate", [&] { LearningRate{.peak = detail::hidden_infinity()}(0); });
  head(0, 0) = 1e6F;
  expect_refusal("overflowing fp16", [&] { with_matrices_as(DType::F16, weights); });
}

}  // namespace

int main() try {
  Hybrid::Options options{.vocab = 11, .width = 16, .layers = 3};
  std::get<0>(options.block).mixer = {.heads = 2, .window = 9};
  std::get<2>(options.block).mixer = {.heads = 2, .state_size = 4};
  const Hybrid model(options);
  check_curves();
  check_model(model);
  check_nan_is_stopped(model);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
