// Changes to JSON that keep it well formed, and so reach the code behind the parser.
#pragma once

#include <canon/core/random.hpp>
#include <map>

#include "target.hpp"

namespace fuzz {

class Mutator {
 public:
  /// Learns from the seeds which keys there are, and what each can hold.
  explicit Mutator(const std::vector<std::string>& seeds) {
    for (const std::string& seed : seeds) {
      for (const std::string& line : lines_of(seed)) learn(Json::parse(line, nullptr, false));
    }
  }

  /// Changes one line: a value if it is JSON, and otherwise a byte.
  std::string change_value(const std::string& input, canon::Random& random) const {
    std::vector<std::string> lines = lines_of(input);
    std::string& line = lines[random.below(2) == 0 ? 0 : random.below(std::ssize(lines))];
    Json json = Json::parse(line, nullptr, false);
    if (!json.is_object() || std::ranges::count(line, '[') + std::ranges::count(line, '{') > 1000)
      return change_byte(input, random);
    std::vector<Place> places;
    collect(json, "", places);
    change(pick(places, random), random);
    line = canon::detail::python_text(json, -1);
    std::string result = lines[0];
    for (std::size_t i = 1; i < lines.size(); ++i) result += '\n' + lines[i];
    return result;
  }

  /// Replaces, adds or drops a byte, or cuts the input short.
  static std::string change_byte(std::string input, canon::Random& random) {
    constexpr std::string_view letters{"0129-.e\",:[]{}\\\n\xff\0", 18};
    const Index at = random.below(std::ssize(input) + 1);
    if (random.below(8) == 0) return input.substr(0, at);
    return input.replace(at, random.below(2), random.below(4) == 0 ? 0 : 1, pick(letters, random));
  }

 private:
  struct Place {
    Json* value;
    std::string key;
  };

  template <class List>
  static const typename List::value_type& pick(const List& list, canon::Random& random) {
    return list[random.below(std::ssize(list))];
  }

  static std::vector<std::string> lines_of(const std::string& input) {
    std::vector<std::string> lines(1);
    for (const char letter : input) letter == '\n' ? lines.emplace_back() : lines.back() += letter;
    return lines;
  }

  static void collect(Json& value, const std::string& key, std::vector<Place>& places) {
    places.push_back({&value, key});
    if (!value.is_structured()) return;
    for (const auto& item : value.items()) collect(item.value(), value.is_object() ? item.key() : key + "[]", places);
  }

  void learn(Json json) {
    std::vector<Place> places;
    collect(json, "", places);
    for (const auto& [value, key] : places) {
      if (key.empty()) continue;
      if (!known_.contains(key) && !key.ends_with("[]")) keys_.push_back(key);
      if (std::ranges::count(known_[key], *value) == 0) known_[key].push_back(*value);
    }
  }

  /// Small, or beside a power of two, where limits and overflows lie.
  static Json edge_number(canon::Random& random) {
    if (random.below(2) == 0) return random.below(12) - 2;
    const std::uint64_t near = (std::uint64_t{1} << random.below(random.below(2) == 0 ? 26 : 64)) - 1 + random.below(3);
    return random.below(4) == 0 ? Json(std::ldexp(1.5, static_cast<int>(random.below(140)) - 70)) : Json(near);
  }

  static const Json& odd_value(canon::Random& random) {
    static const Json values = canon::detail::parse_json(
        R"({"": [null, true, false, "", "a\nb\u001b", "\u0000", "../é", [], {}, [[]], [{}], -0.0, 0.5, 1e-320, 1e308,
                 -1e308, -9223372036854775808, 18446744073709551615, Infinity, -Infinity, NaN,
                 {"__float__": "}"}, {"__float__": "NaN", "a": 1}]})",
        "the odd values")[""];
    return pick(values, random);
  }

  void change(const Place& place, canon::Random& random) const {
    Json& value = *place.value;
    const Index kind = random.below(8);
    if (value.is_object() && kind < 4) {
      const std::string& key = pick(keys_, random);
      value[kind == 0 && random.below(4) == 0 ? key + "\n" : key] = pick(known_.at(key), random);
    } else if (value.is_array() && !value.empty() && kind < 4) {
      const Json item = pick(value, random);
      value.insert(value.end(), kind == 0 ? random.below(70) : 1, item);
    } else if (value.is_structured() && !value.empty() && (kind < 6 || place.key.empty())) {
      value.erase(std::next(value.begin(), random.below(std::ssize(value))));
    } else if (kind == 7 || !known_.contains(place.key)) {
      value = odd_value(random);
    } else {
      value = value.is_number() && kind < 6 ? edge_number(random) : pick(known_.at(place.key), random);
    }
  }

  std::vector<std::string> keys_;
  std::map<std::string, std::vector<Json>> known_;
};

}  // namespace fuzz
