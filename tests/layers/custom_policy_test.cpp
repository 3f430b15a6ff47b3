// Policies and operations from outside the library.
#include <canon/testing/mixer_suite.hpp>

#include "../../examples/gated_conv.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// y = factor · a ⊙ b
template <class T>
struct Product {
  View<const T> a, b;
  View<T> y;
  T factor = 1;

  void run_on(const Cpu&) const {
    for (Index r = 0; r < y.rows; ++r) {
      for (Index c = 0; c < y.cols; ++c) y(r, c) = factor * a(r, c) * b(r, c);
    }
  }
};

/// Squares its projection, with a slope that is right only if it is 2.
struct Square {
  using Slot = TokenMixerSlot;
  struct Options {
    double slope = 2;
  };
  Options options;
  Param weight;

  Square(const Scope& s, Options given) : options(given), weight(s.param("weight", s.width, s.width)) {}

  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x, const auto&) const {
    const Tensor<T> h = linear(ctx, x, weight);
    const Tensor<T> y = ctx.tensor(h.rows(), h.cols());
    ctx.run(Product<T>{h.view, h.view, y.view});
    ctx.record([=, slope = static_cast<T>(options.slope)](Tape<T, D>& tape) {
      tape.run(Product<T>{h.view, tape.gradient(y), tape.overwrite(h), slope});
    });
    return glu(ctx, y, y);
  }
};

/// Keeps no history between calls.
struct Forgetful : GatedConv {
  using GatedConv::GatedConv;

  auto operator()(auto ctx, auto x, const auto& site) const {
    ctx.slots = nullptr;
    return GatedConv::operator()(ctx, x, site);
  }
};

/// Registers its taps and a gain as matrices.
struct MatrixTaps {
  using Slot = TokenMixerSlot;
  struct Options {};
  Param taps, gain;
  State history;

  MatrixTaps(const Scope& s, Options)
      : taps(s.param("taps", 4, s.width)), gain(s.param("gain", 1, s.width)), history(s.state(3, s.width)) {}

  auto operator()(auto& ctx, auto x, const auto& /*site*/) const {
    return rms_norm(ctx, conv(ctx, x, taps, history), gain, {});
  }
};

/// Carries a second stream, which holds the previous sublayer's input.
struct TwoStreams {
  using Slot = ResidualSlot;
  struct Options {};

  TwoStreams(const Scope&, Options) {}

  static auto join(auto& ctx, auto first, auto second) {
    const auto both = ctx.tensor(first.rows(), 2 * first.cols());
    copy(ctx, first, both.columns(0, first.cols()));
    copy(ctx, second, both.columns(first.cols(), first.cols()));
    return both;
  }
  static auto halves(auto x) { return x.split(x.cols() / 2, x.cols() / 2); }
  static auto expand(auto& ctx, auto x) { return join(ctx, x, x); }
  static auto collapse(auto& ctx, auto x) { return add(ctx, halves(x)[0], halves(x)[1]); }

  auto operator()(auto& ctx, auto x, const auto& branch) const {
    const auto [current, previous] = halves(x);
    return join(ctx, add(ctx, previous, branch(current)), current);
  }
};

}  // namespace

TEST_CASE("suite: a mixer from outside the library") { CHECK_NOTHROW(check_mixer<GatedConv>()); }

TEST_CASE("a mixer from outside trains and decodes with Canon-B") {
  const LanguageModel<Block<GatedConv, Canon<At::B>>> model({.vocab = 4, .width = 16});
  CHECK(model.layout().canon_parameter_count() == 128);
  Parameters<float> weights(Cpu{}, model.layout());
  const Matrix<float> taps(weights.writable("model.layers.0.self_attn.canonB.weight"));
  const std::vector<Token> tune{0, 1, 0, 2, 0, 3, 0, 1, 0, 2, 0, 3, 0, 1, 0, 2, 0, 3};
  Batch batch;
  batch.add(tune);
  Trainer trainer(model, weights, {.rate = {.peak = 1e-2}});
  while (trainer.steps() < 100) trainer.step(batch);
  CHECK(difference(taps.view(), weights.writable("model.layers.0.self_attn.canonB.weight")) > 0.01);
  Session session(model, weights);
  CHECK(generate(session, std::span(tune).first(2), {.max_tokens = 16}) == std::vector(tune.begin() + 2, tune.end()));
}

TEST_CASE("an operation from outside goes on the tape") { CHECK_NOTHROW(check_mixers<Square, SwiGlu>("SwiGlu")); }

TEST_CASE("a residual scheme can carry several streams") {
  const LanguageModel<Block<TwoStreams, GatedConv>> model({.vocab = 9, .width = 8, .layers = 2});
  CHECK_NOTHROW(ModelChecks(model).all());
}

TEST_CASE("the suite catches faulty mixers") {
  CHECK_ERROR("gradients", check_mixers<Square, SwiGlu>("SwiGlu", {.slope = 2.001}));
  CHECK_ERROR("splits", check_mixers<Forgetful, SwiGlu>("SwiGlu"));
}

TEST_CASE("a user's mixer runs with 16-bit matrices, even if its taps are one") {
  const auto check = [](const auto& model) {
    const auto narrow = with_matrices_as(DType::BF16, lively_weights<float>(model.layout()));
    const auto widened = with_matrices_as(DType::F32, narrow);
    const std::vector<Token> tokens = random_tokens(20, 11);
    CHECK(difference(logits_of(model, narrow, tokens, {7, 1}).view(), logits_of(model, widened, tokens).view()) < 1e-5);
    // The workspace is sized with no weights at hand.
    const Index bytes = Session<float>::memory_needed(model, Cpu{}).workspace;
    const Buffer workspace = Cpu::allocate(bytes);
    CHECK_NOTHROW(Session(model, narrow, {.workspace = {workspace.get(), static_cast<std::size_t>(bytes)}}));
  };
  check(LanguageModel<Block<GatedConv>>({.vocab = 11, .width = 16}));
  check(LanguageModel<Block<MatrixTaps>>({.vocab = 11, .width = 16}));
}
