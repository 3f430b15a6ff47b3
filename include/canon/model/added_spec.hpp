// A policy of the user's own as plain data: its name, and the values of its options.
#pragma once

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/layers/sites.hpp>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace canon {

namespace detail {
struct AddedEntry;
}

/// One option of a policy of your own.
struct AddedOption {
  std::string key;  ///< As `fields` gives it. A member of an inner struct is "outer.inner".
  /// Any integer is an Index, any real a double, and an enum its stored name.
  std::variant<bool, Index, double, std::string, std::vector<Index>> value;

  bool operator==(const AddedOption&) const = default;
};

/// A policy of your own in a BlockSpec. Get one from Registry::spec, describe() or a config.
struct AddedSpec {
  std::string name{};                                 ///< Its PolicyName::stored.
  std::vector<AddedOption> options{};                 ///< In the order of its `fields`.
  std::shared_ptr<const detail::AddedEntry> entry{};  // How to build and run it.

  /// Compares the name and the options.
  bool operator==(const AddedSpec& other) const { return name == other.name && options == other.options; }
};

namespace detail {

/// False for a struct of options inside another.
template <class Value>
concept IsLeaf = std::is_arithmetic_v<Value> || std::is_enum_v<Value> || std::same_as<Value, std::string> ||
                 std::same_as<Value, std::vector<Index>>;

struct AnyMember {
  template <class Member>
  operator Member() const;
};

/// The members of an aggregate, found as the most initialisers that it takes.
template <class Options, class... Members>
constexpr std::size_t member_count() {
  if constexpr (requires { Options{Members{}..., AnyMember{}}; }) {
    return member_count<Options, Members..., AnyMember>();
  } else {
    return sizeof...(Members);
  }
}

/// Refuses a `fields` that leaves a member out, since that option would silently not be saved. Counting finds that
/// in a plain struct. In one with a base, it shows as more unvisited bytes than padding can explain.
template <class Options>
void check_fields(const Options& options, std::string_view policy) {
  if constexpr (!std::is_empty_v<Options>) {
    const auto offset = [&](const void* address) {
      return static_cast<const char*>(address) - reinterpret_cast<const char*>(&options);
    };
    std::vector<std::pair<Index, Index>> visited{{sizeof(Options), sizeof(Options)}};
    std::vector<std::string_view> keys;
    visit_fields(options, [&](std::string_view key, const auto& member) {
      require(!key.empty() && key.find('.') == std::string_view::npos && std::ranges::count(keys, key) == 0, policy,
              ": fields() has the key \"", key, "\", which is empty, has a dot or comes twice");
      keys.push_back(key);
      visited.emplace_back(offset(&member), offset(&member + 1));
    });
    std::ranges::sort(visited);
    bool is_complete = keys.size() >= member_count<Options>();
    for (Index covered = 0; const auto& [first, end] : visited) {
      is_complete = is_complete && first >= covered && first - covered < Index{alignof(Options)};
      covered = end;
    }
    require(is_complete, policy, ": fields() must visit each member of the options once");
  }
}

/// Calls f(key, value) for each option, those of inner structs too.
template <class Options>
void visit_leaves(Options& options, const std::string& prefix, const auto& f) {
  visit_fields(options, [&]<class Value>(const char* key, Value& value) {
    if constexpr (IsLeaf<std::remove_const_t<Value>>) {
      f(prefix + key, value);
    } else {
      visit_leaves(value, prefix + key + ".", f);
    }
  });
}

/// check_fields for a policy's options and every struct inside them.
template <class Options>
void check_all_fields(const Options& options, std::string_view policy) {
  check_fields(options, policy);
  visit_fields(options, [&]<class Value>(const char* /*key*/, const Value& value) {
    if constexpr (!IsLeaf<Value>) check_all_fields(value, policy);
  });
}

/// The alternative of AddedOption::value that holds a member of this type.
template <class Value>
using StoredAs = std::conditional_t<
    std::is_enum_v<Value>, std::string,
    std::conditional_t<std::floating_point<Value>, double,
                       std::conditional_t<std::integral<Value> && !std::same_as<Value, bool>, Index, Value>>>;

/// The largest size of a whole number that a config holds exactly.
inline constexpr Index max_stored_integer = Index{1} << 48;

template <class Options>
std::vector<AddedOption> added_options(const Options& options) {
  std::vector<AddedOption> list;
  visit_leaves(options, "", [&]<class Value>(const std::string& key, const Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      list.push_back({.key = key, .value = std::string(stored_name(value))});
    } else {
      list.push_back({.key = key, .value = static_cast<StoredAs<Value>>(value)});
    }
  });
  return list;
}

template <class Value>
Value member_from(const AddedOption& option, const std::string& policy) {
  const auto* stored = std::get_if<StoredAs<Value>>(&option.value);
  if (stored == nullptr) fail(policy, ": ", option.key, " has a value of the wrong kind");
  if constexpr (std::same_as<Value, At>) {
    if (const std::optional<At> sites = parse_sites(*stored)) return *sites;
    fail(policy, ": ", option.key, " is \"", stored->substr(0, 80), "\", but must be ", sites_wanted);
  } else if constexpr (std::is_enum_v<Value>) {
    std::string choices;
    for (std::size_t i = 0; i < stored_names<Value>.size(); ++i) {
      if (*stored == stored_names<Value>[i]) return static_cast<Value>(i);
      choices += join(i == 0 ? "" : ", ", stored_names<Value>[i]);
    }
    fail(policy, ": ", option.key, " is \"", stored->substr(0, 80), "\", but must be one of ", choices);
  } else {
    if constexpr (std::same_as<StoredAs<Value>, Index>)
      require(std::in_range<Value>(*stored), policy, ": ", option.key, " is ", *stored, ", which is out of its range");
    return static_cast<Value>(*stored);
  }
}

/// The options that a spec stands for. One that it leaves out keeps its default.
template <class Options>
Options options_from(const AddedSpec& spec) {
  Options options{};
  std::vector<std::string> keys;
  visit_leaves(options, "", [&]<class Value>(const std::string& key, Value& value) {
    keys.push_back(key);
    const auto found = std::ranges::find(spec.options, key, &AddedOption::key);
    if (found != spec.options.end()) value = member_from<Value>(*found, spec.name);
  });
  for (const AddedOption& option : spec.options)
    require(std::ranges::count(keys, option.key) > 0, spec.name, " has no option ", option.key);
  return options;
}

}  // namespace detail

}  // namespace canon
