// A sampler that lasts from call to call.
#include <canon/canon.hpp>

#include "support/test.hpp"

TEST_CASE("api: a sampler draws from logits, and continues a prompt") {
  canon::Sampler sampler(canon::SamplerOptions{.temperature = 0.8, .top_k = 2, .top_p = 0.1, .seed = 3});
  CHECK(sampler.draw<float>(std::vector{0.F, 2.F, 1.F}) == 1);

  const canon::presets::Llama model({.vocab = 3, .width = 16, .layers = 1});
  const canon::Parameters<float> weights(canon::Cpu{}, model.layout());
  canon::Session session(model, weights, {.batch = 2});
  std::vector<canon::Token> seen;
  const canon::ContinuationOptions options{
      .max_tokens = 5, .stops = {0, 1, 2}, .slot = 1, .on_token = [&](canon::Token token) {
        seen.push_back(token);
        return true;
      }};
  const std::vector<canon::Token> tokens = canon::generate(session, std::vector{1, 2}, sampler, options);
  CHECK(tokens.size() == 1);
  CHECK(tokens == seen);
  CHECK(session.position(1) == 2);
}
