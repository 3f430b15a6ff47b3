// Grammars in the JSON format of the authors' files, and the settings that draw new ones.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/io/json.hpp>
#include <canon/tasks/grammar.hpp>
#include <numeric>

namespace canon {

namespace detail {

/// In all the rules of a drawn grammar. Its file then stays within the limits on JSON.
inline constexpr Index max_drawn_entries = Index{1} << 18;

inline tasks::Grammar::Symbol read_rules(const Fields& symbol) {
  const auto is_rule = [](const Json& rule) {
    return rule.is_array() && std::all_of(rule.begin(), rule.end(), Fields::is_whole);
  };
  const Json rules = symbol.json().value("children", Json());
  symbol.expect(rules.is_array() && std::all_of(rules.begin(), rules.end(), is_rule), "children",
                "a list of rules, each a list of positions in the next level");
  return rules.get<tasks::Grammar::Symbol>();
}

/// As the authors name their symbols: AA, AB and so on, with more letters after ZZ.
inline std::string symbol_name(Index number) {
  std::string name;
  for (; number > 0 || name.size() < 2; number /= 26) name.insert(name.begin(), static_cast<char>('A' + number % 26));
  return name;
}

/// The symbols of each level, from `sizes` or else from `depth`, `num_sym` and `num_sym_mode`.
inline std::vector<Index> read_level_sizes(const Fields& fields) {
  if (fields.has("sizes")) {
    for (const char* key : {"depth", "num_sym", "num_sym_mode"})
      fields.expect(!fields.has(key), key, "left out, as sizes is given");
    return fields.integers("sizes", 2, tasks::Grammar::max_depth + 1);
  }
  const Index depth = fields.size("depth", 6, tasks::Grammar::max_depth);
  const Index terminals = fields.size("num_sym", 3, tasks::Grammar::max_symbols);
  const bool even = fields.size("num_sym_mode", 2, 3) == 2;
  fields.expect(even || terminals >= depth, "num_sym", "at least the depth, or this num_sym_mode leaves a level empty");
  std::vector<Index> sizes{1};
  for (Index level = 1; level <= depth; ++level) sizes.push_back(even ? terminals : terminals * level / depth);
  return sizes;
}

}  // namespace detail

/// Uses `all`, and checks `depth`, `num_sym` and `sizes` against it. Other keys are ignored.
inline tasks::Grammar parse_grammar(const Json& json, const std::string& source) {
  require(json.is_object(), source, ": a grammar must be a JSON object");
  const detail::Fields file(json, source + ": ");
  const auto is_level = [](const Json& level) {
    return level.is_array() && std::all_of(level.begin(), level.end(), [](const Json& s) { return s.is_object(); });
  };
  const Json absent;
  const Json& all = file.has("all") ? json["all"] : absent;
  const bool is_list = all.is_array() && all.size() >= 2 && std::ssize(all) <= tasks::Grammar::max_depth + 1;
  file.expect(is_list && std::all_of(all.begin(), all.end(), is_level), "all", "a list of 2 to ",
              tasks::Grammar::max_depth + 1, " levels, each a list of symbols");
  const Index depth = std::ssize(all) - 1;
  std::vector<tasks::Grammar::Level> levels(depth);
  std::vector<Index> sizes;
  for (Index level = 0; level <= depth; ++level) {
    for (Index i = 0; const Json& item : all[level]) {
      const detail::Fields symbol(item, detail::join(file.prefix(), "all[", level, "][", i++, "]."));
      symbol.expect(symbol.integer("depth", level, 0) == level, "depth", level,
                    ": a symbol out of its level could make the grammar cyclic");
      symbol.expect(level < depth || item.value("children", Json()).empty(), "children",
                    "null: rules for a terminal would make the grammar cyclic");
      if (level < depth) levels[level].push_back(detail::read_rules(symbol));
    }
    sizes.push_back(std::ssize(all[level]));
  }
  file.expect(file.size("depth", depth) == depth, "depth", depth, ", as all has ", depth + 1, " levels");
  file.expect(file.integer("num_sym", sizes.back(), 0) == sizes.back(), "num_sym", sizes.back(),
              ", the size of the last level");
  file.expect(!file.has("sizes") || json["sizes"] == Json(sizes), "sizes", detail::shown(sizes));
  return detail::with_prefix(file.prefix(), [&] { return tasks::Grammar(levels, sizes.back()); });
}

/// parse_grammar() on a JSON file, whose path then starts every error.
inline tasks::Grammar read_grammar(const std::filesystem::path& path) {
  return parse_grammar(detail::read_json(path), path.string());
}

/// What parse_grammar reads, with the ids and names that the authors give the symbols.
inline Json grammar_json(const tasks::Grammar& grammar) {
  const Index terminals = grammar.terminals();
  Json json{{"depth", grammar.depth()},   {"num_sym", terminals},        {"vocab_size", terminals},
            {"eos_token", terminals + 1}, {"mask_token", terminals + 2}, {"sep_token", terminals + 3}};
  Index id = 0;
  Index symbols = 0;
  for (Index level = grammar.depth(); level >= 0; --level) {
    const bool is_last = level == grammar.depth();
    json["sizes"][level] = grammar.size(level);
    for (Index i = 0; i < grammar.size(level); ++i) {
      json["idx"][level][i] = json["count"] = ++id;
      json["all"][level][i] = {{"depth", level},
                               {"id", id},
                               {"name", detail::symbol_name(symbols++)},
                               {"children", is_last ? Json() : Json(grammar.levels()[level][i])}};
    }
    if (is_last) id += 3;
  }
  return json;
}

namespace detail {

/// Draws a grammar from settings that have the keys of the authors' generator, and `seed`.
inline tasks::Grammar draw_grammar(const Json& settings, const std::string& prefix) {
  const detail::Fields fields(settings, prefix);
  fields.allow_only({"sizes", "depth", "num_sym", "num_sym_mode", "deg_min", "deg_max", "len_min", "len_max",
                     "disallow_duplicate_sym", "disallow_duplicate_seq", "seed"});
  tasks::GrammarFamily family{.sizes = detail::read_level_sizes(fields)};
  family.fewest_rules = fields.size("deg_min", family.fewest_rules);
  family.most_rules = fields.size("deg_max", std::max(family.most_rules, family.fewest_rules));
  family.shortest_rule = fields.size("len_min", family.shortest_rule);
  family.longest_rule = fields.size("len_max", std::max(family.longest_rule, family.shortest_rule));
  family.distinct_symbols = fields.flag("disallow_duplicate_sym", family.distinct_symbols);
  family.distinct_rules = fields.flag("disallow_duplicate_seq", family.distinct_rules);
  const double entries = std::accumulate(family.sizes.begin(), family.sizes.end() - 1, 0.0) *
                         static_cast<double>(family.most_rules * family.longest_rule);
  require(entries <= detail::max_drawn_entries, prefix, "deg_max × len_max × the number of symbols is ", entries,
          ", but must be at most ", detail::max_drawn_entries);
  Random random(fields.integer("seed", 0, 0, Index{1} << 48), "grammar");
  return tasks::Grammar::draw(family, random);
}

}  // namespace detail

}  // namespace canon

#include <canon/core/restore_macros.inc>
