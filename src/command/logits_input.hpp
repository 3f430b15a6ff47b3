// The input of `canon logits`: token ids, and the tensors that transformers takes beside them.
#pragma once

#include <algorithm>
#include <canon/core/batch.hpp>
#include <canon/io/safetensors.hpp>
#include <vector>

namespace canon::detail::command {

/// One sequence, without its padding.
struct InputRow {
  Index first = 0;  ///< The padding before it.
  std::vector<canon::Token> tokens{};
  std::vector<canon::Token> labels{};  ///< What the loss expects in each token's place, or no_target.
};

struct LogitsInput {
  std::vector<InputRow> rows{};
  Index length = 0;  ///< Of every row, with its padding.

  /// The sequences that have something to predict.
  Batch batch() const;
};

LogitsInput read_logits_input(const std::string& path, Index vocab);

}  // namespace canon::detail::command
