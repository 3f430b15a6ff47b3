// GPT-2's pattern on ASCII, 64 bytes at a time.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace canon::detail::tokenizer {

/// In ASCII, and but for contractions, whether the pattern cuts before a byte depends only on that byte and its two
/// neighbours. So the cuts can be found by vector instructions, with no branch for the processor to guess.
/// With `digits_alone`, the text is taken to have been cut before and after each digit.
template <bool digits_alone>
class Gpt2Cuts {
 public:
  explicit Gpt2Cuts(std::string_view text) : text_(text) {}

  /// Where the piece ends that starts at byte `at`, or zero if it is not so simple. `at` may not go down.
  std::size_t end_of_piece(std::size_t at) {
    if (text_[at] == '\'' || is_wide(text_[at])) return 0;
    std::uint64_t ahead = at - start_ < width ? cuts_ >> (at - start_) : 0;
    if (ahead == 0) ahead = look_from(at);
    if (ahead == 0) return 0;
    const std::size_t end = at + 1 + static_cast<std::size_t>(std::countr_zero(ahead));
    return is_wide(text_[end] | text_[end + 1]) ? 0 : end;
  }

 private:
  using Bytes [[gnu::vector_size(16)]] = std::uint8_t;
  static constexpr std::size_t width = 64;

  static bool is_wide(int byte) { return (byte & 0x80) != 0; }

  // These give all ones for each byte of which they are true.
  static auto is_letter(Bytes bytes) { return (bytes | 0x20) - 'a' < 26; }
  static auto is_digit(Bytes bytes) { return bytes - '0' < 10; }
  static auto is_space(Bytes bytes) { return (bytes == ' ') | (bytes - '\t' < 5); }

  /// It also stops before each byte that is not ASCII.
  static auto cuts_before(Bytes last, Bytes bytes, Bytes next) {
    const auto changes_kind =
        (is_letter(last) ^ is_letter(bytes)) | (is_digit(last) ^ is_digit(bytes)) | (is_space(last) ^ is_space(bytes));
    const auto starts_run = (changes_kind & (last != ' ')) | (bytes >= 0x80);
    const auto is_last_space = is_space(bytes) & ~is_space(next);
    return digits_alone ? starts_run | is_digit(bytes) | (is_last_space & ~is_digit(next)) : starts_run | is_last_space;
  }

  /// A bit for each of 16 bytes, the first lowest. In the product, the bits of eight bytes meet in the highest.
  static std::uint64_t as_bits(auto flags) {
    static_assert(std::endian::native == std::endian::little);
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(flags & 1);
    constexpr std::uint64_t gather = 0x0102040810204080U;
    return (halves[0] * gather >> 56) | (halves[1] * gather >> 56) << 8;
  }

  Bytes bytes_from(std::size_t at) const {
    Bytes bytes{};
    std::memcpy(&bytes, &text_[at], sizeof(bytes));
    return bytes;
  }

  std::uint64_t look_from(std::size_t at) {
    if (text_.size() - at < width + 2) return 0;
    start_ = at;
    cuts_ = 0;
    for (std::size_t i = 0; i < width; i += sizeof(Bytes))
      cuts_ |= as_bits(cuts_before(bytes_from(at + i), bytes_from(at + i + 1), bytes_from(at + i + 2))) << i;
    return cuts_;
  }

  std::string_view text_;
  std::size_t start_ = 0;
  std::uint64_t cuts_ = 0;  ///< Bit i is set if a piece ends with byte `start_` + i.
};

}  // namespace canon::detail::tokenizer
