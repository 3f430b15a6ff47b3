// A model's loss on a text.
#pragma once

#include <canon/tasks/score.hpp>

namespace canon::detail::command {

struct TextLoss {
  Index scored = 0;  ///< The tokens that were predicted.
  double mean = 0;   ///< In nats.
};

/// Cuts at least two tokens into separate windows, the last one shorter, and scores each token but a window's first.
inline TextLoss text_loss(tasks::Predictor& model, std::span<const Token> tokens, Index context) {
  const std::vector<std::uint8_t> all(context, 1);
  std::vector<tasks::Targets> windows;
  for (Index start = 0; start + 1 < std::ssize(tokens); start += context) {
    const Index length = std::min(context, std::ssize(tokens) - start);
    windows.push_back({.tokens = tokens.subspan(start, length), .mask = std::span(all).first(length)});
  }
  double total = 0;
  Index scored = 0;
  for (const std::vector<tasks::Prediction>& window : model.predict_each(windows)) {
    for (const tasks::Prediction& prediction : std::span(window).subspan(1)) total += prediction.loss;
    scored += std::ssize(window) - 1;
  }
  return {.scored = scored, .mean = total / static_cast<double>(scored)};
}

}  // namespace canon::detail::command
