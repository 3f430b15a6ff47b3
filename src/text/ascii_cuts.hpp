// The well-known patterns on ASCII, 64 bytes at a time.
//
// In ASCII, whether a pattern cuts before a byte nearly always depends only on the bytes around it. So the cuts can be
// found by vector instructions, with no branch for the processor to guess.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "unicode.hpp"

namespace canon::detail::tokenizer {
namespace ascii {

using Bytes [[gnu::vector_size(16)]] = std::uint8_t;

/// 16 bytes of a text, and the same moved by two places, by one, and by one the other way.
struct Around {
  Bytes before_last, last, here, next;
};

// These give all ones for each byte of which they are true.
inline auto is_letter(Bytes bytes) { return (bytes | 0x20) - 'a' < 26; }
inline auto is_digit(Bytes bytes) { return bytes - '0' < 10; }
inline auto is_space(Bytes bytes) { return (bytes == ' ') | (bytes - '\t' < 5); }
inline auto is_line_end(Bytes bytes) { return (bytes == '\n') | (bytes == '\r'); }
inline auto is_blank(Bytes bytes) { return is_space(bytes) & ~is_line_end(bytes); }
inline auto is_symbol(Bytes bytes) { return ~(is_letter(bytes) | is_digit(bytes) | is_space(bytes)) & (bytes < 0x80); }

/// GPT-2's pattern. With `digits_alone`, the text is taken to have been cut before and after each digit.
template <bool digits_alone>
struct Gpt2Rule {
  static auto cuts_before(const Around& bytes) {
    const auto changes_kind = (is_letter(bytes.last) ^ is_letter(bytes.here)) |
                              (is_digit(bytes.last) ^ is_digit(bytes.here)) |
                              (is_space(bytes.last) ^ is_space(bytes.here));
    const auto starts_run = changes_kind & (bytes.last != ' ');
    const auto is_last_space = is_space(bytes.here) & ~is_space(bytes.next);
    if (!digits_alone) return starts_run | is_last_space;
    return starts_run | is_digit(bytes.here) | (is_last_space & ~is_digit(bytes.next));
  }

  static auto is_doubtful(const Around& /*bytes*/) { return Bytes{} != 0; }
};

/// Llama 3's pattern, and Qwen's if `digits_alone`.
template <bool digits_alone>
struct Llama3Rule {
  static auto cuts_before(const Around& bytes) {
    const auto continues_symbols = [](Bytes last) { return is_symbol(last) | (last == ' '); };
    // A word takes the one character before it, unless that belongs to a longer piece.
    const auto starts_word = is_letter(bytes.here) & (is_digit(bytes.last) | is_line_end(bytes.last) |
                                                      (is_symbol(bytes.last) & continues_symbols(bytes.before_last)));
    const auto starts_symbols = is_symbol(bytes.here) & ~continues_symbols(bytes.last);
    const auto starts_line_ends = is_line_end(bytes.here) & (is_letter(bytes.last) | is_digit(bytes.last));
    const auto starts_blanks = is_blank(bytes.here) & (~is_blank(bytes.last) | ~is_space(bytes.next));
    return starts_word | is_digit(bytes.here) | starts_symbols | starts_line_ends | starts_blanks;
  }

  /// Blanks after a line's end go with it if another follows, and digits go in threes.
  static auto is_doubtful(const Around& bytes) {
    const auto indents = is_line_end(bytes.last) & is_blank(bytes.here) & is_space(bytes.next);
    return digits_alone ? indents : indents | (is_digit(bytes.last) & is_digit(bytes.here));
  }
};

}  // namespace ascii

/// Finds the ends of pieces by one of the rules above.
template <class Rule>
class AsciiCuts {
 public:
  explicit AsciiCuts(std::string_view text) : text_(text) {}

  /// Where the piece ends that starts at byte `at`, or zero if it is not so simple. `at` may not go down.
  std::size_t end_of_piece(std::size_t at) {
    if (text_[at] == '\'' || !is_ascii(text_[at])) return 0;
    std::uint64_t ahead = at - start_ < width ? cuts_ >> (at - start_) : 0;
    if (ahead == 0) ahead = look_from(at);
    if (ahead == 0) return 0;
    const std::size_t last = at + static_cast<std::size_t>(std::countr_zero(ahead));
    return (doubts_ >> (last - start_) & 1) != 0 ? 0 : last + 1;
  }

 private:
  static constexpr std::size_t width = 64;

  /// A bit for each of 16 bytes, the first lowest. In the product, the bits of eight bytes meet in the highest.
  static std::uint64_t as_bits(auto flags) {
    static_assert(std::endian::native == std::endian::little);
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(flags & 1);
    constexpr std::uint64_t gather = 0x0102040810204080U;
    return (halves[0] * gather >> 56) | (halves[1] * gather >> 56) << 8;
  }

  ascii::Bytes bytes_from(std::size_t at) const {
    ascii::Bytes bytes{};
    std::memcpy(&bytes, &text_[at], sizeof(bytes));
    return bytes;
  }

  std::uint64_t look_from(std::size_t at) {
    if (at == 0 || text_.size() - at < width + 2) return 0;
    start_ = at;
    cuts_ = doubts_ = 0;
    for (std::size_t i = 0; i < width; i += sizeof(ascii::Bytes)) {
      const ascii::Around bytes{.before_last = bytes_from(at + i - 1),
                                .last = bytes_from(at + i),
                                .here = bytes_from(at + i + 1),
                                .next = bytes_from(at + i + 2)};
      const auto doubts = Rule::is_doubtful(bytes) | ((bytes.here | bytes.next) >= 0x80);
      cuts_ |= as_bits(Rule::cuts_before(bytes) | doubts) << i;
      doubts_ |= as_bits(doubts) << i;
    }
    return cuts_;
  }

  std::string_view text_;
  std::size_t start_ = 0;
  std::uint64_t cuts_ = 0;    ///< Bit i is set if a piece may end with byte `start_` + i,
  std::uint64_t doubts_ = 0;  ///< and here too if the rule cannot tell.
};

}  // namespace canon::detail::tokenizer
