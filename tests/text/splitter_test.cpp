// The patterns that are written out as code, against PCRE2.
#include "text/splitter.hpp"

#include <canon/core/random.hpp>

#include "support/test.hpp"
#include "text/unicode.hpp"

namespace {

namespace parts = canon::detail::tokenizer;
namespace patterns = parts::patterns;
using Strings = std::vector<std::string>;

Strings pieces_of(const parts::Splitter& split, std::string_view text) {
  Strings all;
  split(text, [&](parts::Pieces pieces) { all.insert(all.end(), pieces.begin(), pieces.end()); });
  return all;
}

/// Brackets make a pattern unknown, so that it goes to PCRE2.
parts::Splitter by_pcre2(std::string_view pattern) { return parts::splitter_for("(?:" + std::string(pattern) + ")"); }

/// From blocks whose letters, marks and numbers all versions of the two libraries agree on.
std::string random_wide_character(canon::Random& random) {
  constexpr std::array<std::pair<int, int>, 8> blocks{{{0x80, 0xc0},
                                                       {0xc0, 0x700},
                                                       {0x900, 0x980},
                                                       {0x2000, 0x2070},
                                                       {0x2150, 0x2190},
                                                       {0x3000, 0x3100},
                                                       {0x1d7b0, 0x1d800},
                                                       {0x1f600, 0x1f650}}};
  const auto [first, end] = blocks[random.below(std::ssize(blocks))];
  return parts::to_utf8(static_cast<char32_t>(first + random.below(end - first)));
}

/// Some texts are all ASCII, and some have runs that are longer than a vector.
std::string random_text(canon::Random& random) {
  static const Strings ascii{" ",  " ",  " ",  "\n",  "\r",  "\t",  "a",  "Z",   "1",   "!",  "'",
                             "'s", "'S", "'t", "'re", "'rE", "'ve", "'m", "'ll", "'LL", "'l", "'d"};
  static const Strings wide{"'\u017f", "\u0085", "\u00a0", "\u1680", "\u180e", "\u2028", "\u3000", "\u0301", "\u00bd"};
  const canon::Index wide_share = random.below(4);
  std::string text;
  for (canon::Index runs = 1 + random.below(200); runs > 0; --runs) {
    const auto choose = [&](const Strings& common, const std::string& any) {
      return random.below(3) > 0 ? common[random.below(std::ssize(common))] : any;
    };
    const std::string unit = random.below(8) < wide_share ? choose(wide, random_wide_character(random))
                                                          : choose(ascii, {static_cast<char>(random.below(128))});
    for (canon::Index count = 1 + random.below(random.below(50) == 0 ? 100 : 2); count > 0; --count) text += unit;
  }
  return text;
}

void check_same_pieces(const parts::Splitter& split, const std::function<Strings(const std::string&)>& expected) {
  canon::Random random(1);
  for (int i = 0; i < 300; ++i) {
    const std::string text = random_text(random);
    REQUIRE(pieces_of(split, text) == expected(text));
  }
}

}  // namespace

TEST_CASE("splitter: each well-known pattern cuts random Unicode as PCRE2 does") {
  for (const std::string_view pattern :
       {patterns::digit, patterns::digits, patterns::gpt2, patterns::llama3, patterns::qwen2, patterns::qwen3_5}) {
    INFO(pattern);
    const parts::Splitter regex = by_pcre2(pattern);
    check_same_pieces(parts::splitter_for(pattern), [&](const std::string& text) { return pieces_of(regex, text); });
  }
}

TEST_CASE("splitter: marks for spaces are found as PCRE2 finds them") {
  for (const auto& [split, pattern] :
       {std::pair{parts::mark_splitter("▁"), "▁[^▁]*"}, std::pair{parts::mark_run_splitter(), "▁+[^▁]*"}}) {
    canon::Random random(1);
    const parts::Splitter regex = by_pcre2(pattern);
    for (int i = 0; i < 100; ++i) {
      const std::string text = parts::replaced(random_text(random), " ", "▁");
      REQUIRE(pieces_of(split, text) == pieces_of(regex, text));
    }
  }
}

TEST_CASE("splitter: one pass cuts as single digits and then GPT-2's pattern do") {
  const parts::Splitter digit = by_pcre2(patterns::digit);
  const parts::Splitter gpt2 = by_pcre2(patterns::gpt2);
  check_same_pieces(parts::digit_then_gpt2_splitter(), [&](const std::string& text) {
    Strings all;
    for (const std::string& piece : pieces_of(digit, text))
      for (const std::string& word : pieces_of(gpt2, piece)) all.push_back(word);
    return all;
  });
}
