// NFC on the stretches that need it, against utf8proc on the whole text.
#include "text/nfc.hpp"

#include <utf8proc.h>

#include <canon/core/random.hpp>
#include <cstdlib>
#include <memory>

#include "support/test.hpp"
#include "text/unicode.hpp"

namespace {

namespace parts = canon::detail::tokenizer;

std::string in_form(utf8proc_uint8_t* (*normalize)(const utf8proc_uint8_t*), const std::string& text) {
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> result(
      normalize(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  return reinterpret_cast<const char*>(result.get());
}

/// Marks, characters that decompose, and their parts. Of the Hangul syllables, it has one in a hundred.
std::vector<std::string> characters_that_matter() {
  std::vector<std::string> characters;
  for (utf8proc_int32_t point = 0x80; point < 0x30000; ++point) {
    if (!utf8proc_codepoint_valid(point) || (point > 0xac00 && point <= 0xd7a3 && point % 100 != 0)) continue;
    const std::string character = parts::to_utf8(static_cast<char32_t>(point));
    const std::string decomposed = in_form(utf8proc_NFD, character);
    if (decomposed != character || utf8proc_get_property(point)->combining_class != 0) characters.push_back(character);
    if (decomposed == character) continue;
    characters.push_back(decomposed);
    characters.emplace_back(parts::first_character(decomposed));
    characters.push_back(decomposed.substr(characters.back().size()));
  }
  return characters;
}

}  // namespace

TEST_CASE("NFC: each character that it could change, alone and in random company") {
  const parts::Nfc nfc;
  const std::vector<std::string> characters = characters_that_matter();
  REQUIRE(characters.size() > 5000);
  canon::Random random(1);
  for (const std::string& character : characters) {
    std::string text = character;
    for (canon::Index count = random.below(8); count > 0; --count)
      text += characters[random.below(std::ssize(characters))];
    REQUIRE(nfc(character) == in_form(utf8proc_NFC, character));
    REQUIRE(nfc(text) == in_form(utf8proc_NFC, text));
  }
}
