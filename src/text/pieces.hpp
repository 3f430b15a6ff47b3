// How the pieces of a text go from one step to the next.
#pragma once

#include <array>
#include <canon/core/scalar.hpp>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace canon::detail::tokenizer {

/// What SentencePiece, and so Llama 2, writes for a space.
inline constexpr std::string_view space_mark = "\xe2\x96\x81";

inline constexpr std::size_t most_pieces = 128;

/// From one to `most_pieces` stretches of one text. None is empty, and each starts where the one before ends.
using Pieces = std::span<const std::string_view>;
using PieceHandler = std::function<void(Pieces)>;

/// A piece that is cut no further, with room for its tokens.
struct Word {
  std::string_view text;
  std::vector<Token> tokens;
};

/// Hands over all of `text`, in order. `end_of_piece(at)` says where the piece ends that starts at byte `at`.
void cut_into_pieces(std::string_view text, const PieceHandler& handle, const auto& end_of_piece) {
  std::array<std::string_view, most_pieces> pieces;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t count = 0;
    while (count < pieces.size() && at < text.size()) {
      const std::size_t end = end_of_piece(at);
      pieces[count++] = {&text[at], end - at};
      at = end;
    }
    handle({pieces.data(), count});
  }
}

}  // namespace canon::detail::tokenizer
