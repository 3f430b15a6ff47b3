// Continuing a prompt.
#pragma once

#include <algorithm>
#include <array>
#include <canon/model/sampler.hpp>
#include <canon/model/session.hpp>
#include <functional>
#include <span>
#include <vector>

namespace canon {

/// Where generate() continues with a Sampler, and when it stops.
struct ContinuationOptions {
  Index max_tokens = 32;       ///< The most that are returned, not counting the prompt.
  std::vector<Token> stops{};  ///< Each ends the continuation, as its last token.
  Index slot = 0;              ///< The session's slot to continue. It is not reset first.
  /// Sees each token as soon as it is drawn, the last one too. Returning false makes that token the last.
  std::function<bool(Token)> on_token{};
};

/// Feeds `prompt` to a slot and returns what follows, as `sampler` draws it. The last token returned has not been fed,
/// so it starts the prompt of any further call.
template <class T, class Device>
std::vector<Token> generate(Session<T, Device>& session, std::span<const Token> prompt, Sampler& sampler,
                            const ContinuationOptions& options = {}) {
  const Index room = session.room(options.slot);
  require(!prompt.empty(), "generate: the prompt is empty");
  require(options.max_tokens >= 1, "generate: max_tokens is ", options.max_tokens, ", but must be positive");
  require(options.max_tokens - 1 <= room - std::ssize(prompt), "generate: the cache has room for ", room,
          " tokens, not for a prompt of ", prompt.size(), " and ", options.max_tokens, " more");
  Arena memory(Device::allocate);
  const View<T> logits = memory.matrix<T>(1, session.vocab());
  std::vector<T> host(logits.cols);
  const std::array slot{options.slot};
  std::vector<Token> tokens;
  while (std::ssize(tokens) < options.max_tokens) {
    session.forward(tokens.empty() ? prompt : std::span<const Token>(tokens).last(1), logits, {.slots = slot});
    session.device().download(View<T>{host.data(), 1, logits.cols}, logits);
    const Token token = sampler.draw<Accum<T>>(std::vector<Accum<T>>(host.begin(), host.end()));
    tokens.push_back(token);
    if (options.on_token && !options.on_token(token)) break;
    if (std::ranges::count(options.stops, token) > 0) break;
  }
  return tokens;
}

/// How generate() chooses tokens without a Sampler, and when it stops.
struct GenerateOptions {
  Index max_tokens = 32;   ///< The most that are returned, not counting the prompt.
  double temperature = 0;  ///< Zero is greedy.
  std::uint64_t seed = 0;  ///< Of the draws, which start afresh in each call.
  Token stop = -1;         ///< Ends the continuation, as its last token.
  Index slot = 0;          ///< The session's slot to continue. It is not reset first.
};

/// The same with a new sampler, which has only a temperature.
template <class T, class Device>
std::vector<Token> generate(Session<T, Device>& session, std::span<const Token> prompt,
                            const GenerateOptions& options = {}) {
  detail::check_temperature(options.temperature, "generate: ");
  Sampler sampler({.temperature = options.temperature, .seed = options.seed});
  return generate(session, prompt, sampler,
                  {.max_tokens = options.max_tokens, .stops = {options.stop}, .slot = options.slot});
}
template <class T, class Device, detail::WrongTokens Ids>
void generate(Session<T, Device>&, Ids&&,  // Copy the ids into a std::vector<canon::Token>.
              const GenerateOptions& = {}) = delete;

}  // namespace canon
