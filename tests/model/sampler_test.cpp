#include <canon/testing/model_checks.hpp>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// Checks the share of the draws that each token gets, from logits whose softmax is 0.1, 0.4, 0.2 and 0.3.
void check_shares(const SamplerOptions& options, const std::array<double, 4>& expected) {
  const std::vector logits{std::log(0.1), std::log(0.4), std::log(0.2), std::log(0.3)};
  constexpr int draws = 5000;
  Sampler sampler(options);
  std::array<double, 4> shares{};
  for (int i = 0; i < draws; ++i) shares.at(sampler.draw<double>(logits)) += 1.0 / draws;
  CAPTURE(options.temperature, options.top_k, options.top_p, shares);
  for (std::size_t token = 0; token < shares.size(); ++token)
    CHECK(near(shares[token], expected[token], expected[token] == 0 ? 0 : 0.025));
}

struct Writer {
  presets::LlamaCanon model{{.vocab = 13, .width = 16, .layers = 2}};
  Parameters<float> weights = lively_weights<float>(model.layout());
  Session<float> session{model, weights};
  std::vector<Token> prompt{3, 1, 4};
  SamplerOptions sampling{.temperature = 3, .seed = 5};

  std::vector<Token> afresh(const ContinuationOptions& options) {
    session.reset();
    Sampler sampler(sampling);
    return generate(session, prompt, sampler, options);
  }
};

}  // namespace

TEST_CASE("a sampler applies its temperature, then top-k, then top-p") {
  check_shares({.temperature = 1}, {0.1, 0.4, 0.2, 0.3});
  check_shares({.temperature = 1, .top_k = 9}, {0.1, 0.4, 0.2, 0.3});
  check_shares({.temperature = 1, .top_k = 2}, {0, 4. / 7, 0, 3. / 7});
  check_shares({.temperature = 1, .top_p = 0.75}, {0, 4. / 9, 2. / 9, 3. / 9});
  check_shares({.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4. / 7, 0, 3. / 7});
  check_shares({.temperature = 0.5, .top_p = 0.75}, {0, 16. / 25, 0, 9. / 25});
  check_shares({.temperature = 1, .top_p = 1e-9}, {0, 1, 0, 0});
  check_shares({.top_k = 3}, {0, 1, 0, 0});
  CHECK(Sampler({.temperature = 1, .top_k = 1}).draw<float>(std::vector{0.F, 1.F, 1.F}) == 1);
}

TEST_CASE("a sampler refuses bad options and bad logits") {
  CHECK_ERROR("temperature is -1", Sampler({.temperature = -1}));
  CHECK_ERROR("top_k is -1", Sampler({.top_k = -1}));
  for (const double top_p : {0.0, 1.5, std::nan("")}) CHECK_ERROR("top_p is", Sampler({.top_p = top_p}));
  Sampler sampler({.temperature = 1, .top_k = 1});
  CHECK_ERROR("not finite", sampler.draw<double>(std::vector{1.0, std::nan("")}));
  CHECK_ERROR("not finite", sampler.draw<float>(std::vector{1.0F, std::nanf("")}));
  CHECK_ERROR("no logits", sampler.draw<double>({}));
}

TEST_CASE_METHOD(Writer, "two calls with one sampler give the tokens of one longer call") {
  const std::vector<Token> whole = afresh({.max_tokens = 20});
  session.reset();
  Sampler sampler(sampling);
  std::vector<Token> parts = generate(session, prompt, sampler, {.max_tokens = 8});
  for (const Token token : generate(session, std::vector{parts.back()}, sampler, {.max_tokens = 12}))
    parts.push_back(token);
  CHECK(parts == whole);
}

TEST_CASE_METHOD(Writer, "any stop id ends a continuation, and so can the callback") {
  const std::vector<Token> whole = afresh({.max_tokens = 20});
  const std::vector<Token> until_stop(whole.begin(), std::ranges::find(whole, whole[6]) + 1);
  CHECK(afresh({.max_tokens = 20, .stops = {99, whole[6]}}) == until_stop);

  std::vector<Token> seen;
  const auto take_three = [&](Token token) {
    seen.push_back(token);
    return seen.size() < 3;
  };
  CHECK(afresh({.on_token = take_three}) == std::vector(whole.begin(), whole.begin() + 3));
  CHECK(seen == std::vector(whole.begin(), whole.begin() + 3));
}
