// JSON as Python writes it and as editors save it, with errors that name the file and the key.
#pragma once

#include <algorithm>
#include <array>
#include <canon/core/finite.hpp>
#include <canon/core/layout.hpp>
#include <canon/core/prebuilt.hpp>
#include <canon/io/file.hpp>
#include <canon/io/signatures.hpp>
#include <canon/io/spelling.hpp>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>

namespace canon {

/// A JSON value, whose objects keep their keys sorted.
using Json = nlohmann::json;

namespace detail {

inline constexpr std::size_t max_json_bytes = std::size_t{100} << 20;
/// A parsed value takes 16 to about 130 bytes, however few it has in the text.
inline constexpr Index max_json_values = Index{1} << 21;
inline constexpr int max_json_depth = 64;

inline constexpr std::array special_words{"Infinity", "-Infinity", "NaN"};

/// How transformers 5 writes a number that JSON lacks. Bare words are read as this.
inline Json special_number(const char* word) { return {{"__float__", word}}; }

/// The start of a text from a file, fit for a message: short, on one line, and valid UTF-8.
std::string excerpt(std::string_view text, std::size_t most = 80);

/// JSON with special numbers as bare words. A negative `indent` gives one line of ASCII.
std::string python_text(const Json& json, int indent);

/// A file that every version of Python reads.
inline std::string python_json(const Json& json) { return python_text(json, 2) + "\n"; }

/// The start of a value, fit for a message.
inline std::string shown(const Json& value) { return python_text(value, -1).substr(0, 80); }

/// The text must hold an object.
Json parse_json(std::string_view text, const std::string& source, std::size_t most_bytes = max_json_bytes);

inline Json read_json(const fs::path& path) { return parse_json(MappedFile(path).bytes(), path.string()); }

/// Reads the keys of one object. A missing key gives the fallback, and a value of the wrong kind is an error.
class Fields {
 public:
  /// `prefix` starts every message: the file, and the keys that lead to this object.
  Fields(const Json& object, std::string prefix) : object_(&object), prefix_(std::move(prefix)) {}

  /// True unless the key is missing or null.
  bool has(const char* key) const { return find(key) != nullptr && !find(key)->is_null(); }

  void expect(bool condition, const char* key, const auto&... wanted) const {
    if (condition) return;
    fail(prefix_, excerpt(key, 200), " is ", find(key) != nullptr ? shown(*find(key)) : "missing", ", but must be ",
         wanted...);
  }

  bool flag(const char* key, bool fallback) const {
    if (find(key) == nullptr) return fallback;
    expect(find(key)->is_boolean(), key, "true or false");
    return find(key)->get<bool>();
  }
  std::string text(const char* key, const std::string& fallback) const {
    if (find(key) == nullptr) return fallback;
    expect(find(key)->is_string(), key, "a string");
    return find(key)->get<std::string>();
  }
  /// The index of the key's text among `choices`.
  std::size_t choice(const char* key, std::span<const char* const> choices, const char* fallback) const {
    const auto found = std::find(choices.begin(), choices.end(), text(key, fallback));
    std::string list;
    for (const char* choice : choices) list += join(list.empty() ? "" : ", ", choice);
    expect(found != choices.end(), key, "one of ", list);
    return static_cast<std::size_t>(found - choices.begin());
  }

  /// The index among `choices` of each text in a list of `count`.
  std::vector<std::size_t> choice_list(const char* key, std::span<const char* const> choices, Index count) const {
    expect(has(key) && find(key)->is_array() && std::ssize(*find(key)) == count, key, "a list of ", count, " texts");
    std::vector<std::size_t> chosen;
    for (const Json& item : *find(key)) {
      const std::string place = join(key, "[", chosen.size(), "]");
      chosen.push_back(Fields(Json{{place, item}}, prefix_).choice(place.c_str(), choices, ""));
    }
    return chosen;
  }

  /// The value that a table pairs with the key's text.
  template <class Value, std::size_t Size>
  Value lookup(const char* key, const std::array<std::pair<const char*, Value>, Size>& table,
               const char* fallback) const {
    std::array<const char*, Size> names{};
    for (std::size_t i = 0; i < Size; ++i) names[i] = table[i].first;
    return table[choice(key, names, fallback)].second;
  }

  /// Can be infinite only where the fallback is, since that is where infinity means "no limit".
  double real(const char* key, double fallback) const {
    const double value = number_or(key, fallback);
    expect(!is_infinite(value) || value == fallback, key, "a finite number");
    return value;
  }
  double positive(const char* key, double fallback) const {
    const double value = number_or(key, fallback);
    expect(value > 0 && is_finite(value), key, "a positive number");
    return value;
  }
  std::pair<double, double> interval(const char* key, std::pair<double, double> fallback) const {
    if (!has(key)) return fallback;
    expect(find(key)->is_array() && find(key)->size() == 2, key, "a list of two numbers");
    const std::pair bounds{number(key, find(key)->front()), number(key, find(key)->back())};
    expect(bounds.first <= bounds.second, key, "in rising order");
    expect(is_finite(bounds.first), key, "finite at its lower end");
    return bounds;
  }

  Index integer(const char* key, Index fallback, Index lowest, Index highest = max_dimension) const {
    const double value = number_or(key, static_cast<double>(fallback));
    expect(value == std::floor(value) && value >= static_cast<double>(lowest) && value <= static_cast<double>(highest),
           key, "a whole number from ", lowest, " to ", highest);
    return static_cast<Index>(value);
  }
  Index size(const char* key, Index fallback, Index highest = max_dimension) const {
    return integer(key, fallback, 1, highest);
  }
  /// A size that may be null.
  Index size_or(const char* key, Index fallback) const { return has(key) ? size(key, 1) : fallback; }

  /// A list of `fewest` to `most` whole numbers.
  std::vector<Index> integers(const char* key, std::size_t fewest, std::size_t most) const {
    const bool is_list = has(key) && find(key)->is_array() && find(key)->size() >= fewest && find(key)->size() <= most;
    expect(is_list && std::all_of(find(key)->begin(), find(key)->end(), is_whole), key, "a list of ",
           fewest == most ? join(most) : join(fewest, " to ", most), " whole numbers");
    return find(key)->get<std::vector<Index>>();
  }
  /// From 0 to 2^48, however it is written.
  static bool is_whole(const Json& value) {
    const double number = value.is_number() ? value.get<double>() : -1;
    return number >= 0 && number <= 0x1p48 && number == std::floor(number);
  }

  Fields object(const char* key) const {
    expect(has(key) && find(key)->is_object(), key, "an object");
    return {*find(key), join(prefix_, key, ".")};
  }
  std::vector<Fields> objects(const char* key) const {
    const auto is_object = [](const Json& item) { return item.is_object(); };
    expect(has(key) && find(key)->is_array() && !find(key)->empty() &&
               std::all_of(find(key)->begin(), find(key)->end(), is_object),
           key, "a list of objects");
    std::vector<Fields> items;
    for (const Json& item : *find(key)) items.emplace_back(item, join(prefix_, key, "[", items.size(), "]."));
    return items;
  }

  /// Refuses any key that has not been asked for.
  void finish() const {
    for (const auto& item : object_->items())
      if (!asked_.contains(item.key()))
        fail(prefix_, excerpt(item.key()), " is not a known key", suggestion(item.key(), asked_));
  }
  /// Refuses any other key now, before a misspelt one can be reported as missing.
  void allow_only(std::initializer_list<const char*> keys) const {
    asked_.insert(keys.begin(), keys.end());
    finish();
  }

  const Json& json() const { return *object_; }
  const std::string& prefix() const { return prefix_; }

 private:
  const Json* find(const char* key) const {
    asked_.insert(key);
    const auto found = object_->find(key);
    return found != object_->end() ? &*found : nullptr;
  }

  double number_or(const char* key, double fallback) const {
    return find(key) != nullptr ? number(key, *find(key)) : fallback;
  }
  double number(const char* key, const Json& value) const {
    if (value.is_number()) return value.get<double>();
    if (value == special_number("Infinity")) return hidden_infinity();
    expect(value == special_number("-Infinity"), key, "a number");
    return -hidden_infinity();
  }

  const Json* object_;
  std::string prefix_;
  mutable std::set<std::string> asked_;
};

/// Starts the message of any error that `work` raises with `prefix`, and keeps it to one line whatever it quotes.
auto with_prefix(const std::string& prefix, const auto& work) {
  try {
    return work();
  } catch (const Error& error) {
    std::string message = error.what();
    std::replace_if(message.begin(), message.end(), [](unsigned char letter) { return letter < ' '; }, '?');
    fail(prefix, message);
  }
}

inline Json json_number(double value) {
  return is_infinite(value) ? special_number(value > 0 ? "Infinity" : "-Infinity") : Json(value);
}

#if CANON_DEFINES_PREBUILT_IO
CANON_PREBUILT_IO std::string excerpt(std::string_view text, std::size_t most) {
  const std::string quoted = Json(text.substr(0, most)).dump(-1, ' ', false, Json::error_handler_t::replace);
  return quoted.substr(1, quoted.size() - 2) + (text.size() > most ? "..." : "");
}

CANON_PREBUILT_IO std::string python_text(const Json& json, int indent) {
  const std::string text = json.dump(indent, ' ', indent < 0, Json::error_handler_t::replace);
  constexpr std::string_view key = "\"__float__\":";
  constexpr const char* blank = " \n";
  std::string result;
  std::size_t copied = 0;
  for (std::size_t at = text.find(key); at != std::string::npos; at = text.find(key, at + 1)) {
    const std::size_t open = text.find_last_not_of(blank, at - 1);
    const std::size_t value = text.find_first_not_of(blank, at + key.size());
    for (const char* word : special_words) {
      const std::string quoted = join("\"", word, "\"");
      const std::size_t close = text.find_first_not_of(blank, value + quoted.size());
      if (text[open] != '{' || text.compare(value, quoted.size(), quoted) != 0 || text[close] != '}') continue;
      result.append(text, copied, open - copied).append(word);
      copied = close + 1;
    }
  }
  return result.append(text, copied);
}

/// Replaces Python's bare Infinity and NaN, and refuses too many values or levels before a parser meets them.
inline std::string standard_json(std::string_view text, const std::string& source) {
  std::string result;
  std::size_t copied = 0;
  Index values = 1;
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if (letter == '[' || letter == '{' || letter == ',') {
      depth += letter == ',' ? 0 : 1;
      require(depth <= max_json_depth, source, ": the JSON is nested more than ", max_json_depth, " deep");
      require(++values <= max_json_values, source, ": the JSON has more than ", max_json_values, " values");
    } else if (letter == 'I' || letter == '-' || letter == 'N') {
      const auto is_here = [&](const char* word) { return text.substr(i).starts_with(word); };
      const auto* word = std::find_if(special_words.begin(), special_words.end(), is_here);
      if (word == special_words.end()) continue;
      require(++values <= max_json_values, source, ": the JSON has more than ", max_json_values, " values");
      result.append(text, copied, i - copied).append(join("{\"__float__\":\"", *word, "\"}"));
      copied = i + std::string_view(*word).size();
      i = copied - 1;
    }
  }
  return result.append(text, copied);
}

/// The usual reason for a syntax error whose last byte is at `at`, if there is one.
inline const char* likely_mistake(std::string_view text, std::size_t at) {
  if (at >= text.size()) return ", perhaps truncated";
  if (text[at] == '/' || text[at] == '#') return ", which has no comments";
  const std::size_t before = text.substr(0, at).find_last_not_of(" \t\r\n");
  const bool after_comma = before != std::string_view::npos && text[before] == ',';
  return after_comma && (text[at] == '}' || text[at] == ']') ? ", which has no comma after the last item" : "";
}

CANON_PREBUILT_IO Json parse_json(std::string_view text, const std::string& source, std::size_t most_bytes) {
  refuse_binary(text, source, "JSON");
  require(text.size() <= most_bytes, source, ": ", text.size(), " bytes of JSON are more than the limit of ",
          most_bytes);
  const std::string standard = standard_json(text, source);
  const auto refuse = [&](std::string_view message, const char* mistake) {
    fail(source, ": not valid JSON", mistake, ":", excerpt(message.substr(message.find(']') + 1), 300));
  };
  Json json;
  try {
    json = Json::parse(standard);
  } catch (const Json::parse_error& error) {
    refuse(error.what(), likely_mistake(standard, error.byte - 1));
  } catch (const Json::exception& error) {
    refuse(error.what(), "");
  }
  require(json.is_object(), source, ": the JSON must be an object, not ", json.type_name());
  return json;
}
#endif

}  // namespace detail

}  // namespace canon
