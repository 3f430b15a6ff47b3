// Specs as JSON. The keys are those that each struct's `fields` gives. They are stored data: add to them, but never
// rename one.
#pragma once

#include <canon/io/json.hpp>
#include <canon/io/tensor_rules.hpp>
#include <canon/model/registry.hpp>

namespace canon::detail {

struct FieldWriter {
  Json object = Json::object();

  template <class Value>
  void operator()(const char* key, const Value& value) {
    object[key] = json(value);
  }

  template <class Value>
  static Json json(const Value& value) {
    if constexpr (std::floating_point<Value>) {
      return json_number(value);
    } else if constexpr (std::is_enum_v<Value>) {
      return stored_name(value);
    } else if constexpr (IsLeaf<Value>) {
      return value;
    } else {
      FieldWriter writer;
      visit_fields(value, writer);
      return writer.object;
    }
  }
  template <class... Kinds>
  static Json json(const std::variant<Kinds...>& spec) {
    Json object = std::visit([](const auto& kind) { return json(kind); }, spec);
    if (!std::holds_alternative<AddedSpec>(spec)) object["type"] = name_of(spec).stored;
    return object;
  }
  static Json json(const AddedSpec& spec) {
    Json object{{"type", spec.name}};
    for (const AddedOption& option : spec.options) {
      Json* place = &object;
      for (std::string_view rest = option.key; !rest.empty();) place = &(*place)[std::string(take_part(rest))];
      *place = std::visit([](const auto& value) { return json(value); }, option.value);
    }
    return object;
  }
  static Json json(const BlockSpec& block) {
    return {{"mixer", json(block.mixer)},
            {"mlp", json(block.mlp)},
            {"canon", block.canon_variant ? json(*block.canon_variant) : json(block.canon)},
            {"residual", json(block.residual)},
            {"memory", json(block.memory)}};
  }
  static Json json(const std::vector<BlockSpec>& blocks) {
    Json list = Json::array();
    for (const BlockSpec& block : blocks) list.push_back(json(block));
    return list;
  }
};

/// A missing key leaves its field at the default, and an unknown one is refused.
struct FieldReader {
  Fields fields;
  const Registry* registry = nullptr;  ///< Without one, only the library's policies are known.

  template <class Value>
  void operator()(const char* key, Value& value) const {
    if constexpr (std::same_as<Value, bool>) {
      value = fields.flag(key, value);
    } else if constexpr (std::floating_point<Value>) {
      value = fields.real(key, value);
    } else if constexpr (std::integral<Value>) {
      value = static_cast<Value>(
          fields.integer(key, value, -1, std::same_as<Value, Token> ? max_dimension : max_stored_integer));
    } else if constexpr (std::is_enum_v<Value>) {
      value = static_cast<Value>(fields.choice(key, stored_names<Value>, stored_name(value)));
    } else if (fields.has(key)) {
      inside(key).read(value);
    }
  }
  void operator()(const char* key, At& sites) const {
    const std::optional<At> given = parse_sites(fields.text(key, to_string(sites)));
    fields.expect(given.has_value(), key, sites_wanted);
    sites = given.value_or(sites);
  }
  void operator()(const char* key, std::vector<Index>& list) const {
    if (fields.has(key)) list = fields.integers(key, 0, max_repeats);
  }
  void operator()(const char* key, std::vector<BlockSpec>& blocks) const {
    for (const Fields& block : fields.objects(key))
      FieldReader{.fields = block, .registry = registry}.read(blocks.emplace_back());
  }

  template <class Value>
  void read(Value& value) const {
    visit_fields(value, *this);
    fields.finish();
  }
  template <class... Kinds>
  void read(std::variant<Kinds...>& spec) const {
    using List = ListOf<std::variant<Kinds...>>;
    if (names_added_policy()) {
      spec = read_added(List::part);
      return;
    }
    std::array<const char*, List::size> names{};
    std::ranges::transform(List::names, names.begin(), &PolicyName::stored);
    spec = List::defaults(fields.choice("type", names, ""));
    std::visit(
        [this]<class Kind>(Kind& options) {
          if constexpr (!std::same_as<Kind, AddedSpec>) this->read(options);
        },
        spec);
  }
  void read(BlockSpec& block) const {
    (*this)("mixer", block.mixer);
    (*this)("mlp", block.mlp);
    if (fields.has("canon") && inside("canon").names_added_policy()) {
      block.canon_variant = inside("canon").read_added(BlockPart::Canon);
    } else {
      (*this)("canon", block.canon);
    }
    (*this)("residual", block.residual);
    (*this)("memory", block.memory);
    fields.finish();
  }

 private:
  FieldReader inside(const char* key) const { return {.fields = fields.object(key), .registry = registry}; }

  bool names_added_policy() const {
    const auto type = fields.json().find("type");
    return type != fields.json().end() && type->is_string() && type->get<std::string>().find('.') != std::string::npos;
  }

  AddedSpec read_added(BlockPart part) const {
    const std::string name = fields.text("type", "");
    const auto entry = registry != nullptr ? RegistryAccess::find(*registry, name) : nullptr;
    fields.expect(entry != nullptr, "type",
                  "a policy that this program has; add it to a Registry, and open the config with that");
    fields.expect(entry->part == part, "type", "a ", part_names[static_cast<std::size_t>(part)]);
    AddedSpec spec{.name = name, .options = entry->defaults, .entry = entry};
    read_options(spec.options, 0);
    return spec;
  }

  /// Reads the options of one struct. Their keys all start with the same `skipped` characters, which lead to it.
  void read_options(std::span<AddedOption> options, std::size_t skipped) const {
    while (!options.empty()) {
      std::string_view rest = std::string_view(options[0].key).substr(skipped);
      const std::string key(take_part(rest));
      std::size_t count = 1;
      if (rest.empty()) {
        std::visit([&](auto& value) { read_option(key.c_str(), value); }, options[0].value);
      } else {
        const std::string inner = options[0].key.substr(0, skipped + key.size() + 1);
        while (count < options.size() && options[count].key.starts_with(inner)) ++count;
        if (fields.has(key.c_str())) inside(key.c_str()).read_options(options.first(count), inner.size());
      }
      options = options.subspan(count);
    }
    fields.finish();
  }

  void read_option(const char* key, auto& value) const { (*this)(key, value); }
  void read_option(const char* key, std::string& value) const { value = fields.text(key, value); }
  void read_option(const char* key, Index& value) const {
    value = fields.integer(key, value, -max_stored_integer, max_stored_integer);
  }
};

}  // namespace canon::detail
