// Token ids as they lie in files: in decimal, bare, or after the header of a .npy file or an llm.c shard.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <canon/core/layout.hpp>
#include <canon/io/signatures.hpp>
#include <charconv>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

namespace canon::detail {

inline constexpr std::string_view id_separators = " \t\r\n,[]";

/// Nothing unless the whole word is a token id. It may be written as a float, such as 105.0 or 1.05e+02, and
/// may be quoted.
inline std::optional<Token> parse_id(std::string_view word) {
  if (word.size() > 2 && word.front() == '"' && word.back() == '"') word = word.substr(1, word.size() - 2);
  Token whole = -1;
  double id = -1;
  const char* first = std::to_address(word.begin());
  const char* last = std::to_address(word.end());
  if (std::from_chars(first, last, whole).ptr == last) {
    id = whole;
  } else if (word.find_first_not_of("0123456789.eE+") != word.npos || std::from_chars(first, last, id).ptr != last) {
    return {};
  }
  if (id < 0 || id >= static_cast<double>(max_dimension) || id != std::floor(id)) return {};
  return static_cast<Token>(id);
}

/// Ids between white space, square brackets, and either commas or semicolons. A line that starts with "# " is a
/// comment, as the header of numpy.savetxt is.
inline std::vector<Token> parse_ids(std::string_view text, const std::string& source) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  // Beside semicolons, a comma is a decimal one.
  const std::string separators = join(id_separators, text.find(',') == text.npos ? ";" : "");
  std::vector<Token> ids;
  for (auto at = text.find_first_not_of(separators); at != text.npos; at = text.find_first_not_of(separators, at)) {
    const std::string_view word = text.substr(at, text.find_first_of(separators, at) - at);
    if (word == "#" && (at == 0 || text[at - 1] == '\n' || text[at - 1] == '\r')) {
      at = text.find_first_of("\r\n", at);
      continue;
    }
    const std::optional<Token> id = parse_id(word);
    if (!id) {
      const bool is_text = std::ranges::all_of(word, [](char letter) { return letter >= ' ' && letter <= '~'; });
      fail(source, ": entry ", ids.size() + 1, " is ", is_text ? word.substr(0, 30) : "not ASCII text",
           ", but must be a token id from 0 to ", max_dimension - 1);
    }
    ids.push_back(*id);
    at += word.size();
  }
  return ids;
}

/// The same for a whole file, which may turn out not to be text.
inline std::vector<Token> decimal_ids(std::string_view file, const std::string& source) {
  refuse_known_signature(file, source, "a list of ids");
  if (file.starts_with("\xff\xfe") || file.starts_with("\xfe\xff")) refuse_binary(file, source, "a list of ids");
  require(file.find('\0') == std::string_view::npos, source,
          ": this is not UTF-8 text; for binary ids, set format to u16 or u32, or to i64 for NumPy's default type");
  return parse_ids(file, source);
}

/// Integers of one width, side by side.
struct PackedIds {
  std::string_view bytes{};
  Index width = 1;  ///< In bytes.
  bool is_signed = false;
  bool is_big_endian = false;

  Index size() const { return std::ssize(bytes) / width; }

  std::int64_t operator[](Index at) const {
    std::uint64_t bits = 0;
    for (Index i = 0; i < width; ++i)
      bits = bits << 8 | static_cast<unsigned char>(bytes[at * width + (is_big_endian ? i : width - 1 - i)]);
    const Index spare = is_signed ? 64 - 8 * width : 0;
    return static_cast<std::int64_t>(bits << spare) >> spare;
  }
};

template <class Bits>
std::uint64_t largest_word(std::string_view bytes) {
  Bits largest = 0;
  for (std::size_t at = 0; at + sizeof(Bits) <= bytes.size(); at += sizeof(Bits)) {
    Bits word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof word);
    largest = std::max(largest, word);
  }
  return largest;
}

/// The largest id, where a negative one counts as larger than any other.
inline std::uint64_t largest_id(const PackedIds& ids) {
  std::uint64_t largest = 0;
  if (ids.is_big_endian || (ids.is_signed && ids.width < 4)) {
    for (Index at = 0; at < ids.size(); ++at) largest = std::max(largest, static_cast<std::uint64_t>(ids[at]));
    return largest;
  }
  if (ids.width == 1) return largest_word<std::uint8_t>(ids.bytes);
  if (ids.width == 2) return largest_word<std::uint16_t>(ids.bytes);
  return ids.width == 4 ? largest_word<std::uint32_t>(ids.bytes) : largest_word<std::uint64_t>(ids.bytes);
}

/// Refuses data that is not as long as a header says. `count` is a double so that no header can overflow it.
inline void check_id_count(const PackedIds& ids, double count, const std::string& source) {
  const double wanted = count * static_cast<double>(ids.width);
  const auto found = static_cast<double>(ids.bytes.size());
  require(found == wanted, source, ": the header promises ", count, " ids of ", ids.width, " bytes, but ",
          ids.bytes.size(), " bytes follow it", found < wanted ? "; the file is truncated" : "");
}

/// The value of `key` in a .npy header, which is a Python dictionary: a quoted text or a tuple without its ends, or a
/// bare word.
inline std::string_view npy_value(std::string_view header, const char* key, const std::string& source) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start = header.find_first_not_of(": ", colon);
  require(start != header.npos, source, ": the .npy header has no ", key);
  header.remove_prefix(start);
  if (header[0] != '(' && header[0] != '\'' && header[0] != '"') return header.substr(0, header.find_first_of(", }"));
  return header.substr(1, header.find(header[0] == '(' ? ')' : header[0], 1) - 1);
}

/// An array of integers of any shape, row by row.
inline PackedIds npy_ids(std::string_view file, const std::string& source) {
  constexpr std::size_t version_at = 6;
  constexpr std::size_t length_at = 8;
  require(file.size() >= length_at + 4, source, ": the .npy file is truncated");
  const int version = static_cast<unsigned char>(file[version_at]);
  require(version >= 1 && version <= 3, source, ": the .npy version is ", version, ", but must be from 1 to 3");
  const PackedIds length{.bytes = file.substr(length_at), .width = version == 1 ? 2 : 4};
  file.remove_prefix(length_at + length.width);
  require(length[0] <= std::ssize(file), source, ": the .npy file is truncated");
  const std::string_view header = file.substr(0, length[0]);

  const std::string_view type = npy_value(header, "descr", source);  // Such as <u2: byte order, kind and width.
  const auto has_at = [&](std::size_t at, std::string_view letters) { return letters.find(type[at]) != letters.npos; };
  require(type.size() == 3 && has_at(0, "<>|") && has_at(1, "iu") && has_at(2, "1248"), source,
          ": the array does not hold integers; save it as ids.astype('int32')");
  const PackedIds ids{.bytes = file.substr(header.size()),
                      .width = type[2] - '0',
                      .is_signed = type[1] == 'i',
                      .is_big_endian = type[0] == '>'};

  double count = 1;
  Index long_axes = 0;
  const std::string_view shape = npy_value(header, "shape", source);
  for (auto at = shape.find_first_not_of(", "); at != shape.npos; at = shape.find_first_not_of(", ", at)) {
    std::uint64_t size = 0;
    const auto [end, error] = std::from_chars(shape.data() + at, shape.data() + shape.size(), size);
    require(error == std::errc{}, source, ": the .npy header's shape is not a list of sizes");
    at = static_cast<std::size_t>(end - shape.data());
    count *= static_cast<double>(size);
    long_axes += size > 1 ? 1 : 0;
  }
  require(long_axes <= 1 || npy_value(header, "fortran_order", source) == "False", source,
          ": the array is stored column by column; save it as numpy.ascontiguousarray(ids)");
  check_id_count(ids, count, source);
  return ids;
}

/// A shard starts with 256 int32: a magic number, a version and the number of ids. Nothing for any other file.
inline std::optional<PackedIds> llm_c_ids(std::string_view file, const std::string& source) {
  constexpr std::int64_t gpt2_magic = 20240520;
  constexpr std::int64_t llama3_magic = 20240801;
  constexpr std::size_t header_bytes = 1024;
  const PackedIds header{.bytes = file, .width = 4};
  if (header.size() == 0 || (header[0] != gpt2_magic && header[0] != llama3_magic)) return {};
  require(file.size() >= header_bytes, source, ": the llm.c shard is truncated");
  const bool is_gpt2 = header[0] == gpt2_magic;
  const int version = is_gpt2 ? 1 : 7;
  require(header[1] == version, source, ": the llm.c shard has version ", header[1], ", but must have ", version);
  const PackedIds ids{.bytes = file.substr(header_bytes), .width = is_gpt2 ? 2 : 4};
  check_id_count(ids, static_cast<double>(header[2]), source);
  return ids;
}

/// Nothing if the file has no header that says what its ids are.
inline std::optional<PackedIds> ids_after_header(std::string_view file, const std::string& source) {
  return file.starts_with("\x93NUMPY") ? npy_ids(file, source) : llm_c_ids(file, source);
}

/// A shorter file of bare ids could have any pattern by chance.
inline constexpr Index fewest_telling_ids = 8;

/// How much of the start of a corpus of bare ids is searched for such patterns.
inline constexpr Index examined_id_bytes = Index{4} << 20;

/// The width in bytes that a file of bare ids shows itself to have, or 0 if it does not show one.
///
/// The file is read as pairs of 16-bit halves. Ids are far smaller than their type allows, so in wide ids the upper
/// halves are all zero, or nearly so for a vocabulary past 65,536. No text has that pattern in every second token.
inline Index evident_width(std::string_view file, Index examined_bytes) {
  const PackedIds halves{.bytes = file.substr(0, examined_bytes), .width = 2};
  const Index pairs = halves.size() / 2;
  std::int64_t largest_lower = 0;
  std::int64_t largest_upper = 0;
  Index nonzero_uppers = 0;
  Index impossible_uppers = 0;
  std::array<Index, 2> nonzero_pairs{};  // At even places and at odd ones.
  for (Index pair = 0; pair < pairs; ++pair) {
    const std::int64_t lower = halves[2 * pair];
    const std::int64_t upper = halves[2 * pair + 1];
    if (upper == 0xffff) continue;  // Part of a negative number, such as the label -100.
    largest_lower = std::max(largest_lower, lower);
    largest_upper = std::max(largest_upper, upper);
    nonzero_uppers += upper > 0 ? 1 : 0;
    impossible_uppers += upper << 16 >= max_dimension ? 1 : 0;
    nonzero_pairs[pair % 2] += lower + upper > 0 ? 1 : 0;
  }
  if (pairs < fewest_telling_ids || largest_lower + largest_upper == 0) return 0;
  const bool uppers_are_carries = largest_upper == 0 || (largest_upper < 16 && largest_lower >= 4096);
  const bool odd_pairs_are_zero = 16 * nonzero_pairs[1] < nonzero_pairs[0];  // But for a few bad ids.
  if (uppers_are_carries && odd_pairs_are_zero && file.size() % 8 == 0) return 8;
  if (uppers_are_carries && file.size() % 4 == 0) return 4;
  const bool halves_are_alike = largest_lower < 256 && 2 * largest_upper >= largest_lower && 2 * nonzero_uppers > pairs;
  return halves_are_alike || 8 * impossible_uppers > pairs ? 2 : 0;
}

/// Whether the file is an array of `Float` with only whole numbers, as NumPy's tofile writes one.
template <class Float, class Bits>
bool holds_whole_floats(std::string_view file) {
  const PackedIds entries{.bytes = file, .width = sizeof(Float)};
  Index nonzero = 0;
  for (Index at = 0; at < entries.size(); ++at) {
    if (entries[at] == 0) continue;
    const auto value = std::bit_cast<Float>(static_cast<Bits>(entries[at]));
    if (!(value >= 1 && value < static_cast<Float>(max_dimension) && value == std::floor(value))) return false;
    ++nonzero;
  }
  return nonzero >= fewest_telling_ids;
}

/// Little-endian ids with no header. Refuses a file whose start shows it to be anything else.
inline PackedIds bare_ids(std::string_view file, Index width, Index examined_bytes, const std::string& source) {
  const std::string_view start = file.substr(0, examined_bytes);
  if (file.starts_with("PK\x03\x04") || file.starts_with("\x1f\x8b\x08"))
    refuse_known_signature(file, source, "a list of ids");
  const auto is_decimal = [](char letter) {
    return std::string_view("0123456789.e+").find(letter) != std::string_view::npos ||
           id_separators.find(letter) != std::string_view::npos;
  };
  require(!std::ranges::all_of(start, is_decimal), source, ": the ids here are text; set format to decimal");
  const auto is_utf16_decimal = [&](char letter) { return letter == '\0' || is_decimal(letter); };
  require(!file.starts_with("\xff\xfe") || !std::ranges::all_of(start.substr(2), is_utf16_decimal), source,
          ": the ids here are UTF-16 text; save it as UTF-8, and set format to decimal");
  require(!holds_whole_floats<float, std::uint32_t>(start) && !holds_whole_floats<double, std::uint64_t>(start), source,
          ": the ids here are floats; write them as ids.astype('uint32'), and set format to u32");

  const auto format_name = [](Index bytes) { return bytes == 2 ? "u16" : bytes == 4 ? "u32" : "i64"; };
  const Index evident = evident_width(file, examined_bytes);
  require(evident == 0 || evident == width, source, ": the ids here look ", 8 * evident, " bits wide, not ", 8 * width,
          "; set format to ", format_name(evident), ". If they are ", format_name(width),
          " after all, save them as a .npy file");
  require(std::ssize(file) % width == 0, source, ": ", file.size(), " bytes are not a whole number of ", width,
          "-byte ids");
  return {.bytes = file, .width = width, .is_signed = width > 2};
}

}  // namespace canon::detail
