// The two ways in which a vocabulary spells a byte: as one printable character, or as a token such as <0x0A>.
#pragma once

#include <array>
#include <charconv>
#include <optional>
#include <unordered_map>

#include "unicode.hpp"

namespace canon::detail::tokenizer {

/// GPT-2's alphabet. The bytes that are visible in Latin-1 keep their code points, and the rest count up from U+0100.
class ByteAlphabet {
 public:
  ByteAlphabet() {
    char32_t next_stand_in = 0x100;
    for (char32_t byte = 0; byte < letters_.size(); ++byte) {
      const bool is_visible = (byte >= '!' && byte <= '~') || (byte >= 0xa1 && byte != 0xad);
      letters_[byte] = to_utf8(is_visible ? byte : next_stand_in++);
      bytes_[letters_[byte]] = static_cast<char>(byte);
    }
  }

  std::string spell(std::string_view bytes) const {
    std::string spelling;
    for (const char byte : bytes) spelling += letters_[static_cast<unsigned char>(byte)];
    return spelling;
  }

  /// A token with a character from outside the alphabet, as an added one may have, stands for itself.
  std::string bytes_of(std::string_view spelling) const {
    std::string bytes;
    for (std::string_view rest = spelling; !rest.empty(); rest.remove_prefix(first_character(rest).size())) {
      const auto found = bytes_.find(std::string(first_character(rest)));
      if (found == bytes_.end()) return std::string(spelling);
      bytes += found->second;
    }
    return bytes;
  }

 private:
  std::array<std::string, 256> letters_;
  std::unordered_map<std::string, char> bytes_;
};

inline std::string byte_token(unsigned char byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
}

/// The reverse of byte_token, and nothing for any other token.
inline std::optional<char> byte_of_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return {};
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return {};
  return static_cast<char>(byte);
}

}  // namespace canon::detail::tokenizer
