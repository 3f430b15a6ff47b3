// The places in a block that can hold a Canon layer.
#pragma once

#include <array>
#include <canon/layers/description.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace canon {

/// A set of a block's sites, to be joined with |. The paper has four. A and C follow the two norms. B is on the token
/// mixer's input projections, and D on the channel mixer's. Their sets are None, A, B, AB, C, AC, BC, ABC, D, AD, BD,
/// ABD, CD, ACD, BCD and ABCD.
enum class At : std::uint8_t {
  // clang-format off
  None, A, B, AB, C, AC, BC, ABC, D, AD, BD, ABD, CD, ACD, BCD, ABCD,
  // clang-format on
  K = 16,             ///< Attention's keys, before their norm.
  V = 32,             ///< Attention's values.
  KV = K | V,         ///< Both of those.
  O = 64,             ///< The token mixer's output, before it joins the stream.
  M = 128,            ///< The channel mixer's output. With experts, it follows their sum.
  KVOM = KV | O | M,  ///< The four sites that are not the paper's.
};

/// The sites in either set.
constexpr At operator|(At a, At b) { return static_cast<At>(static_cast<unsigned>(a) | static_cast<unsigned>(b)); }
/// The sites in both sets.
constexpr At operator&(At a, At b) { return static_cast<At>(static_cast<unsigned>(a) & static_cast<unsigned>(b)); }
/// True if `sites` has all of `site`.
constexpr bool contains(At sites, At site) { return (sites & site) == site; }

namespace detail {

/// Site i is bit i of a set.
inline constexpr std::string_view site_letters = "ABCDKVOM";
constexpr At site_number(std::size_t i) { return static_cast<At>(1U << i); }

inline constexpr At token_half_sites = At::AB | At::KV | At::O;

constexpr bool overlap(At a, At b) { return (a & b) != At::None; }

/// The letters of each set.
inline constexpr auto site_spellings = [] {
  std::array<std::array<char, site_letters.size() + 1>, 1U << site_letters.size()> all{};
  for (std::size_t set = 0; set < all.size(); ++set) {
    for (std::size_t i = 0, length = 0; set >> i != 0; ++i) {
      if ((set >> i & 1U) != 0) all[set][length++] = site_letters[i];
    }
  }
  return all;
}();

inline constexpr const char* sites_wanted = "some of the letters A, B, C, D, K, V, O and M, each at most once";

/// The letters may come in any order. Nothing if the text is not `sites_wanted`.
constexpr std::optional<At> parse_sites(std::string_view letters) {
  At sites = At::None;
  for (const char letter : letters) {
    const std::size_t i = site_letters.find(letter);
    if (i == std::string_view::npos || contains(sites, site_number(i))) return std::nullopt;
    sites = sites | site_number(i);
  }
  return sites;
}

/// Those of A to D whose capital letters occur in a text, as the authors' code reads it.
constexpr At sites_in(std::string_view letters) {
  At sites = At::None;
  for (const char letter : letters) {
    if (letter >= 'A' && letter <= 'D') sites = sites | site_number(static_cast<std::size_t>(letter - 'A'));
  }
  return sites;
}

}  // namespace detail

/// The spellings of At.
template <>
inline constexpr auto stored_names<At> = [] {
  std::array<const char*, detail::site_spellings.size()> names{};
  for (std::size_t set = 0; set < names.size(); ++set) names[set] = detail::site_spellings[set].data();
  return names;
}();

/// The letters of the sites, in the order ABCDKVOM.
inline std::string to_string(At sites) { return detail::stored_name(sites); }

}  // namespace canon
