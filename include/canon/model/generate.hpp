// Continuing a prompt.
#pragma once

#include <algorithm>
#include <array>
#include <canon/core/finite.hpp>
#include <canon/core/float_mode.hpp>
#include <canon/core/random.hpp>
#include <canon/model/session.hpp>
#include <cmath>
#include <span>
#include <vector>

namespace canon {

/// The likeliest token at temperature 0, and otherwise a draw from softmax(logits / temperature).
template <class T>
Token sample(std::span<const T> logits, double temperature, Random& random) {
  const detail::FloatMode mode;
  require(!logits.empty(), "sample: there are no logits");
  require(temperature >= 0 && detail::is_finite(temperature), "temperature is ", temperature,
          ", but must be zero or more");
  const auto best = std::max_element(logits.begin(), logits.end());
  require(detail::is_finite(*best) &&
              std::none_of(logits.begin(), logits.end(), [](T logit) { return detail::is_nan(logit); }),
          "sample: the logits are not finite");
  if (temperature > 0) {
    const auto weight = [&](T logit) { return std::exp((logit - *best) / temperature); };
    double left = 0;
    for (const T logit : logits) left += weight(logit);
    left *= random.uniform();
    for (std::size_t i = 0; i < logits.size(); ++i) {
      left -= weight(logits[i]);
      if (left < 0) return static_cast<Token>(i);
    }
  }
  return static_cast<Token>(best - logits.begin());
}

/// How generate() chooses tokens, and when it stops.
struct GenerateOptions {
  Index max_tokens = 32;   ///< The most that are returned, not counting the prompt.
  double temperature = 0;  ///< Zero is greedy.
  std::uint64_t seed = 0;  ///< Of the draws, which start afresh in each call.
  Token stop = -1;         ///< Ends the continuation, as its last token.
  Index slot = 0;          ///< The session's slot to continue. It is not reset first.
};

/// Feeds `prompt` to a slot and returns what follows. The last token returned has not been fed, so it starts the
/// prompt of any further call.
template <class T, class Device>
std::vector<Token> generate(Session<T, Device>& session, std::span<const Token> prompt,
                            const GenerateOptions& options = {}) {
  const Index room = session.room(options.slot);
  require(!prompt.empty(), "generate: the prompt is empty");
  require(options.max_tokens >= 1, "generate: max_tokens is ", options.max_tokens, ", but must be positive");
  require(options.temperature >= 0 && detail::is_finite(options.temperature), "generate: temperature is ",
          options.temperature, ", but must be zero or more");
  require(options.max_tokens - 1 <= room - std::ssize(prompt), "generate: the cache has room for ", room,
          " tokens, not for a prompt of ", prompt.size(), " and ", options.max_tokens, " more");
  Arena memory(Device::allocate);
  const View<T> logits = memory.matrix<T>(1, session.vocab());
  std::vector<T> host(logits.cols);
  const std::array slot{options.slot};
  Random random(options.seed);
  std::vector<Token> tokens;
  do {
    session.forward(tokens.empty() ? prompt : std::span<const Token>(tokens).last(1), logits, {.slots = slot});
    session.device().download(View<T>{host.data(), 1, logits.cols}, logits);
    tokens.push_back(sample<Accum<T>>(std::vector<Accum<T>>(host.begin(), host.end()), options.temperature, random));
  } while (std::ssize(tokens) < options.max_tokens && tokens.back() != options.stop);
  return tokens;
}
template <class T, class Device, detail::WrongTokens Ids>
void generate(Session<T, Device>&, Ids&&,  // Copy the ids into a std::vector<canon::Token>.
              const GenerateOptions& = {}) = delete;

}  // namespace canon
