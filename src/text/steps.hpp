// What the parts of a tokenizer.json have in common.
#pragma once

#include <canon/io/json.hpp>
#include <vector>

#include "unicode.hpp"

namespace canon::detail::tokenizer {

/// No file can hold this many tokens, or merges.
inline constexpr Index id_limit = max_json_values - 1;

/// Refuses the value of `key` unless it is implemented. `implemented` says which values are.
inline void require_implemented(bool is_implemented, const Fields& fields, const char* key, const char* implemented) {
  if (is_implemented) return;
  fields.expect(fields.json().contains(key), key, implemented);
  fail(fields.prefix(), key, " is ", shown(fields.json()[key]), ", which is not implemented; it must be ", implemented);
}

inline void require_unset(const Fields& fields, const char* key) {
  require_implemented(!fields.flag(key, false), fields, key, "false");
}

inline std::string type_of(const Fields& step) { return step.text("type", ""); }

inline std::string nonempty_text(const Fields& fields, const char* key) {
  std::string text = fields.text(key, "");
  fields.expect(!text.empty(), key, "a string that is not empty");
  return text;
}

inline std::string one_character(const Fields& fields, const char* key) {
  std::string text = nonempty_text(fields, key);
  fields.expect(first_character(text) == text, key, "one character");
  return text;
}

/// The objects of a list that may be empty.
inline std::vector<Fields> objects_in(const Fields& fields, const char* key) {
  if (fields.has(key) && fields.json()[key] == Json::array()) return {};
  return fields.objects(key);
}

inline void append_steps(const Fields& step, const char* list_key, std::vector<Fields>& steps) {
  if (type_of(step) != "Sequence") return steps.push_back(step);
  for (const Fields& inner : objects_in(step, list_key)) append_steps(inner, list_key, steps);
}

/// The steps of one part of the file, which is null, a single step, or a Sequence that has them under `list_key`.
inline std::vector<Fields> steps_of(const Fields& file, const char* part, const char* list_key) {
  std::vector<Fields> steps;
  if (file.has(part)) append_steps(file.object(part), list_key, steps);
  return steps;
}

/// A step of type Replace, in the normalizer or the decoder.
struct Replacement {
  std::string from, to;

  static Replacement read(const Fields& step) {
    const Fields pattern = step.object("pattern");
    require_implemented(pattern.has("String"), step, "pattern", "a String");
    return {.from = nonempty_text(pattern, "String"), .to = nonempty_text(step, "content")};
  }
  std::string operator()(std::string_view text) const { return replaced(text, from, to); }
};

/// A step of type Metaspace, in the pre-tokenizer or the decoder. It writes a visible mark for each space.
struct Metaspace {
  /// Which pieces of text get a mark in front, if they have none.
  enum class Prepend : std::uint8_t { Always, First, Never };

  std::string mark;
  Prepend prepend;

  static Metaspace read(const Fields& step) {
    constexpr std::array schemes{std::pair{"always", Prepend::Always}, std::pair{"first", Prepend::First},
                                 std::pair{"never", Prepend::Never}};
    const char* older_scheme = step.flag("add_prefix_space", true) ? "always" : "never";
    return {.mark = one_character(step, "replacement"),
            .prepend = step.lookup("prepend_scheme", schemes, older_scheme)};
  }
};

}  // namespace canon::detail::tokenizer
