#include "unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <span>
#include <vector>

#include "character_kinds.hpp"

namespace canon::detail::tokenizer {
namespace {

using CodePoint = utf8proc_int32_t;

constexpr std::size_t longest_character = 4;
constexpr auto nfc_options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

/// The length of the longest start of `bytes` that is ASCII.
std::size_t ascii_length(std::string_view bytes) {
  std::size_t at = 0;
  for (std::uint64_t eight = 0; at + sizeof(eight) <= bytes.size(); at += sizeof(eight)) {
    std::memcpy(&eight, &bytes[at], sizeof(eight));
    if (const std::uint64_t wide = eight & 0x8080808080808080U; wide != 0) return at + std::countr_zero(wide) / 8;
  }
  while (at < bytes.size() && is_ascii(bytes[at])) ++at;
  return at;
}

/// Removes the first character from `bytes` and returns it. If there is no valid one, it returns -1 and removes
/// nothing.
CodePoint pop_code_point(std::string_view& bytes) {
  CodePoint code_point = -1;
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  const utf8proc_ssize_t length = utf8proc_iterate(data, std::ssize(bytes), &code_point);
  if (length > 0) bytes.remove_prefix(static_cast<std::size_t>(length));
  return code_point;
}

/// Whether more bytes could make a character of these. Some first bytes limit the second, but every such limit allows
/// 0x80 or 0xbf.
bool starts_character(std::string_view bytes) {
  return std::ranges::any_of(std::array{'\x80', '\xbf'}, [&](char filler) {
    std::string filled(bytes);
    filled.resize(longest_character, filler);
    return valid_length(filled) > bytes.size();
  });
}

/// NFD. utf8proc can order the marks too, but takes quadratic time on a long run of them.
std::vector<CodePoint> decomposed(std::string_view text) {
  std::vector<CodePoint> points;
  points.reserve(text.size());
  std::multimap<int, CodePoint> marks;  // The latest run of them, by combining class and then in the text's order.
  const auto end_run = [&] {
    for (const auto& mark : marks) points.push_back(mark.second);
    marks.clear();
  };
  while (!text.empty()) {
    std::array<CodePoint, 4> parts{};  // No canonical decomposition is longer.
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(pop_code_point(text), parts.data(), parts.size(), nfc_options, nullptr);
    for (const CodePoint part : std::span(parts).first(static_cast<std::size_t>(count))) {
      if (const int combining_class = utf8proc_get_property(part)->combining_class; combining_class != 0) {
        marks.emplace(combining_class, part);
      } else {
        end_run();
        points.push_back(part);
      }
    }
  }
  end_run();
  return points;
}

}  // namespace

std::size_t valid_length(std::string_view bytes) {
  std::string_view rest = bytes;
  while (!rest.empty()) {
    if (is_ascii(rest.front())) {
      rest.remove_prefix(ascii_length(rest));
    } else if (pop_code_point(rest) < 0) {
      break;
    }
  }
  return bytes.size() - rest.size();
}

std::string_view first_character(std::string_view text) {
  return text.substr(0, static_cast<std::size_t>(utf8proc_utf8class[static_cast<unsigned char>(text.front())]));
}

Kinds kind_of_wide(char32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(static_cast<CodePoint>(code_point));
  const auto is_among = [&](utf8proc_category_t first, utf8proc_category_t last) {
    return category >= first && category <= last;
  };
  if (is_among(UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO)) return kind::letter;
  if (is_among(UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME)) return kind::mark;
  if (is_among(UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO)) return kind::number;
  constexpr char32_t next_line = 0x85;
  return code_point == next_line || is_among(UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP) ? kind::blank : kind::other;
}

std::string to_utf8(char32_t code_point) {
  std::array<utf8proc_uint8_t, longest_character> bytes{};
  const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<CodePoint>(code_point), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

std::string take_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const std::size_t valid = valid_length(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    std::size_t begun = 0;
    while (begun < rest.size() && starts_character(rest.substr(0, begun + 1))) ++begun;
    if (begun == rest.size()) break;
    text += replacement_character;
    rest.remove_prefix(std::max<std::size_t>(begun, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

std::string composed(std::string_view text) {
  if (ascii_length(text) == text.size()) return std::string(text);
  std::vector<CodePoint> points = decomposed(text);
  // utf8proc 2.8 loses this vowel after a Hangul syllable. It composes with nothing, so the text can be cut before it.
  constexpr CodePoint jungseong_o_yae = 0x11a7;
  std::string result;
  for (auto start = points.begin(); start != points.end();) {
    const auto end = std::find(start + 1, points.end(), jungseong_o_yae);
    const utf8proc_ssize_t count = utf8proc_normalize_utf32(&*start, end - start, nfc_options);
    std::for_each(start, start + count, [&](CodePoint point) { result += to_utf8(static_cast<char32_t>(point)); });
    start = end;
  }
  return result;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != text.npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace canon::detail::tokenizer
