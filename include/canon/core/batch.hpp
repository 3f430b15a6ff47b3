// Sequences of tokens with the targets to learn from them.
#pragma once

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/core/mistakes.hpp>
#include <canon/core/scalar.hpp>
#include <cstdint>
#include <span>
#include <vector>

namespace canon {

/// The target of a position that the loss leaves out.
inline constexpr Token no_target = -1;

/// Sequences of any lengths, end to end. Nothing passes from one to the next.
struct Batch {
  std::vector<Token> tokens{};   ///< The inputs of all the sequences.
  std::vector<Token> targets{};  ///< What should follow each token, or no_target.
  std::vector<Index> offsets{};  ///< As in Sequences.

  /// The positions that the loss covers: those whose target is not no_target.
  Index target_count() const { return std::ssize(targets) - std::ranges::count(targets, no_target); }

  /// Adds a sequence in which each token predicts the next, so its last is only a target. If there is a mask, token t
  /// is a target only where mask[t] is not 0.
  void add(std::span<const Token> sequence, std::span<const std::uint8_t> mask = {}) {
    require(sequence.size() >= 2, "a sequence of ", sequence.size(), " tokens has nothing to predict");
    require(mask.empty() || mask.size() == sequence.size(), "the mask has ", mask.size(), " entries for ",
            sequence.size(), " tokens");
    if (offsets.empty()) offsets = {0};
    if (offsets.back() != std::ssize(tokens)) offsets.push_back(std::ssize(tokens));
    for (std::size_t t = 1; t < sequence.size(); ++t) {
      tokens.push_back(sequence[t - 1]);
      targets.push_back(mask.empty() || mask[t] != 0 ? sequence[t] : no_target);
    }
    offsets.push_back(std::ssize(tokens));
  }
  template <detail::WrongTokens Ids>
  void add(Ids&&, detail::Anything = {}) = delete;  // Copy the ids into a std::vector<canon::Token>.
};

}  // namespace canon
