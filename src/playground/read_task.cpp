// From a preset's name and changes to its settings, to a task.
#include <canon/io/grammar_file.hpp>
#include <canon/tasks/brevo.hpp>
#include <canon/tasks/capo.hpp>
#include <canon/tasks/copy.hpp>
#include <canon/tasks/depo.hpp>
#include <canon/tasks/lano.hpp>
#include <canon/tasks/mano.hpp>
#include <canon/tasks/mixture.hpp>
#include <canon/tasks/ngram.hpp>
#include <canon/tasks/structured.hpp>
#include <cctype>

#include "playground/readers.hpp"

namespace canon::detail {
namespace {

using playground::TaskPreset;

const TaskPreset& find_preset(const std::string& name, const std::string& prefix) {
  std::vector<std::string> names;
  for (const TaskPreset& preset : playground::task_presets()) {
    if (preset.name == name) return preset;
    names.push_back(preset.name);
  }
  fail(prefix, "name is \"", name.substr(0, 80), "\", which is not a task", suggestion(name, names));
}

// Each reader has every key of its task in `settings`. It describes a file by its contents, so that a file may move.
using Reader = void (*)(const Fields& settings, const fs::path& directory, TaskSetup& setup);

tasks::DepoOptions depo_options(const Fields& settings) {
  const std::vector<Index> lengths = settings.integers("len", 2, 2);
  return {settings.size("N", 0),
          settings.size("K", 0),
          {settings.size("V", 0), lengths[0], lengths[1]},
          settings.size("M", 0),
          settings.flag("separator", false)};
}

void read_depo(const Fields& settings, const fs::path& /*directory*/, TaskSetup& setup) {
  setup.task = std::make_shared<tasks::Depo>(depo_options(settings));
}

void read_brevo(const Fields& settings, const fs::path& /*directory*/, TaskSetup& setup) {
  setup.task = std::make_shared<tasks::Brevo>(
      tasks::BrevoOptions{settings.size("N", 0), settings.flag("multi", false), settings.flag("random_query", false)});
}

void read_mano(const Fields& settings, const fs::path& /*directory*/, TaskSetup& setup) {
  setup.task = std::make_shared<tasks::Mano>(tasks::ManoOptions{
      settings.size("L", 0), settings.text("ops", ""), settings.flag("augment", false), settings.size("modulus", 0)});
}

/// Also puts the rules in the description.
tasks::Grammar grammar_for(const Fields& settings, const fs::path& directory, TaskSetup& setup) {
  const Json& given = settings.json().at("grammar");
  settings.expect(given != "", "grammar", "the path of the authors' file for this preset, from PhysicsLM4");
  settings.expect(given.is_null() || given.is_string() || given.is_object(), "grammar",
                  "a file's path, or settings to draw one with");
  if (given.is_string()) setup.files.push_back(directory / given.get<std::string>());
  tasks::Grammar grammar = given.is_null()         ? tasks::Grammar::standard()
                           : given.is_string()     ? read_grammar(setup.files.back())
                           : given.contains("all") ? parse_grammar(given, settings.prefix() + "grammar")
                                                   : draw_grammar(given, settings.prefix() + "grammar.");
  setup.description["grammar"] = grammar.levels();
  setup.description["terminals"] = grammar.terminals();
  return grammar;
}

void read_lano(const Fields& settings, const fs::path& directory, TaskSetup& setup) {
  setup.task = std::make_shared<tasks::Lano>(grammar_for(settings, directory, setup));
}

void read_ngram(const Fields& settings, const fs::path& /*directory*/, TaskSetup& setup) {
  const auto rule = [&](const char* key) {
    const std::vector<Index> numbers = settings.integers(key, 3, 3);
    return tasks::NgramRule{numbers[0], numbers[1], numbers[2]};
  };
  setup.task = std::make_shared<tasks::Ngram>(
      tasks::NgramOptions{settings.real("stable", 0), settings.real("polysemous", 0), settings.real("scrambled", 0),
                          settings.size("S", 0), settings.size("length", 0), rule("rule_a"), rule("rule_b"),
                          settings.integer("instances", 0, 0), settings.flag("compact", false)});
}

void read_structured(const Fields& settings, const fs::path& directory, TaskSetup& setup) {
  setup.task = std::make_shared<tasks::Structured>(tasks::StructuredOptions{
      settings.real("depo", 0), settings.real("lano", 0), settings.real("mano", 0), depo_options(settings),
      grammar_for(settings, directory, setup), settings.size("L", 0), settings.size("modulus", 0),
      settings.size("kl_sentences", 0), settings.integer("instances", 0, 0), settings.flag("compact", false)});
}

void read_capo(const Fields& settings, const fs::path& /*directory*/, TaskSetup& setup) {
  tasks::CapoOptions options{settings.size("N", 0), static_cast<std::uint64_t>(settings.integer("seed", 0, 0))};
  for (std::size_t d = 0; d < options.sizes.size(); ++d) options.sizes[d] = settings.size(tasks::Capo::domains[d], 0);
  const auto capo = std::make_shared<tasks::Capo>(options);
  setup.task = capo;
  setup.windows = [capo, exposures = settings.size("exposures", 0)](Index context) {
    return capo->windows_for(exposures, context);
  };
}

void read_copy(const Fields& settings, const fs::path& /*directory*/, TaskSetup& setup) {
  setup.task = std::make_shared<tasks::Copy>(tasks::CopyOptions{settings.size("N", 0)});
}

void read_mixture(const Fields& settings, const fs::path& directory, TaskSetup& setup) {
  std::vector<tasks::Mixture::Part> parts;
  std::map<std::string, Index> uses;
  for (const Fields& given : settings.objects("parts")) {
    const double weight = given.positive("weight", 1);
    const std::string name = given.text("name", "");
    const Index use = ++uses[name];
    const std::string label = given.text("label", name + (use > 1 ? join("#", use) : ""));
    const auto is_plain = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '#';
    };
    given.expect(!given.has("label") ||
                     (!label.empty() && label.size() <= 80 && label != "all" && std::ranges::all_of(label, is_plain)),
                 "label", "1 to 80 letters, digits, -, _ and #, other than all");
    const TaskSetup part = read_task(given, directory);
    setup.description["parts"][parts.size()] = changed(part.description, {{"weight", weight}, {"label", label}});
    setup.files.insert(setup.files.end(), part.files.begin(), part.files.end());
    std::ranges::copy(part.sampled_files, std::back_inserter(setup.sampled_files));
    parts.push_back({label, part.task, weight});
  }
  setup.task = std::make_shared<tasks::Mixture>(parts);
}

}  // namespace

TaskSetup read_task(const Fields& given, const fs::path& directory) {
  static const std::map<std::string, Reader> readers{{"depo", read_depo},
                                                     {"brevo", read_brevo},
                                                     {"mano", read_mano},
                                                     {"lano", read_lano},
                                                     {"capo", read_capo},
                                                     {"copy", read_copy},
                                                     {"text", read_corpus_task},
                                                     {"tokens", read_corpus_task},
                                                     {"mixture", read_mixture},
                                                     {"ngram", read_ngram},
                                                     {"structured", read_structured}};
  given.expect(given.has("name"), "name", "that of a task");
  const TaskPreset& preset = find_preset(given.text("name", ""), given.prefix());
  Json settings = changed(Json::parse(find_preset(preset.kind, "").settings), Json::parse(preset.settings));
  for (const auto& item : settings.items()) {
    given.has(item.key().c_str());
    item.value() = given.json().value(item.key(), item.value());
  }
  given.finish();
  TaskSetup setup{&preset, nullptr, changed(settings, {{"name", preset.kind}})};
  readers.at(preset.kind)(Fields(settings, given.prefix()), directory, setup);
  return setup;
}

Json completed_task(const Fields& description) {
  const TaskPreset& kind = find_preset(description.text("name", ""), description.prefix());
  Json completed = changed(Json::parse(kind.settings), description.json());
  if (description.has("parts")) {
    for (std::size_t i = 0; const Fields& part : description.objects("parts"))
      completed["parts"][i++] = completed_task(part);
  }
  return completed;
}

Json task_settings(const Fields& description, const Json& file, const Json& validation) {
  Json settings = description.json();
  if (description.has("terminals")) {
    const auto levels = settings.at("grammar").get<std::vector<tasks::Grammar::Level>>();
    settings["grammar"] = grammar_json(tasks::Grammar(levels, description.size("terminals", 0)));
    settings.erase("terminals");
  }
  if (description.has("file")) {
    require(!file.empty() && file != "", "the task reads a file of ", description.text("file", ""),
            "; give its path with --file");
    settings["file"] = file;
  }
  // Without any, they may be found again in the directory of the others.
  if (description.has("validation")) settings["validation"] = validation == "" ? Json() : validation;
  if (description.has("parts")) {
    for (std::size_t i = 0; const Fields& part : description.objects("parts"))
      settings["parts"][i++] = task_settings(part, file, validation);
  }
  return settings;
}

}  // namespace canon::detail
