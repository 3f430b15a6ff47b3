#include "unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "character_kinds.hpp"

namespace canon::detail::tokenizer {
namespace {

constexpr std::size_t longest_character = 4;

/// Whether more bytes could make a character of these. Some first bytes limit the second, but every such limit allows
/// 0x80 or 0xbf.
bool starts_character(std::string_view bytes) {
  return std::ranges::any_of(std::array{'\x80', '\xbf'}, [&](char filler) {
    std::string filled(bytes);
    filled.resize(longest_character, filler);
    return valid_length(filled) > bytes.size();
  });
}

}  // namespace

std::size_t ascii_length(std::string_view bytes) {
  std::size_t at = 0;
  for (std::uint64_t eight = 0; at + sizeof(eight) <= bytes.size(); at += sizeof(eight)) {
    std::memcpy(&eight, &bytes[at], sizeof(eight));
    if (const std::uint64_t wide = eight & 0x8080808080808080U; wide != 0) return at + std::countr_zero(wide) / 8;
  }
  while (at < bytes.size() && is_ascii(bytes[at])) ++at;
  return at;
}

CodePoint pop_code_point(std::string_view& bytes) {
  CodePoint code_point = -1;
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  const utf8proc_ssize_t length = utf8proc_iterate(data, std::ssize(bytes), &code_point);
  if (length > 0) bytes.remove_prefix(static_cast<std::size_t>(length));
  return code_point;
}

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

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size() + text.size() / 2);  // Enough for a mark in place of each space, in most texts.
  const auto find_next = [&] { return from.size() == 1 ? text.find(from.front()) : text.find(from); };
  for (std::size_t at = find_next(); at != text.npos; at = find_next()) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace canon::detail::tokenizer
