#include "playground/readers.hpp"
#include "playground/starting_weights.hpp"

namespace canon::detail::playground {
namespace {

using detail::changed;
using detail::Fields;
using detail::join;

constexpr Index most_steps = Index{1} << 31;
constexpr std::size_t most_items = 1000;  // Of variants, rates or seeds.
constexpr Index most_runs = 100'000;
constexpr std::array muon_keys{"adamw_rate", "muon_momentum", "muon_weight_decay", "muon_scale"};

Json object_or_empty(const Fields& file, const char* key) {
  return file.has(key) ? file.object(key).json() : Json::object();
}

const Json& list_of(const Fields& file, const char* key, const char* items) {
  const bool is_list = file.has(key) && file.json()[key].is_array();
  file.expect(is_list && !file.json()[key].empty() && file.json()[key].size() <= most_items, key, "a list of 1 to ",
              most_items, " ", items);
  return file.json()[key];
}

void read_extras(const Fields& fields, Training& training, Json& description) {
  if (training.decay == LearningRate::Decay::Wsd) {
    description["decay_steps"] = training.decay_steps =
        fields.integer("decay_steps", 0, 0, training.steps - training.warmup);
  }
  fields.expect(!fields.has("decay_steps") || description.contains("decay_steps"), "decay_steps",
                "left out, unless decay is wsd");
  training.decays_matrices_only = fields.choice("decayed", std::array{"all", "matrices"}, "all") == 1;
  description["decayed"] = training.decays_matrices_only ? "matrices" : "all";
  description["z_loss"] = training.z_loss = fields.real("z_loss", 0);
  fields.expect(training.z_loss >= 0 && training.z_loss < 1e30, "z_loss", "zero or more");
  description["table_rate"] = training.table_rate = fields.real("table_rate", training.table_rate);
  fields.expect(training.table_rate >= 0 && training.table_rate < 1e30, "table_rate", "zero or more");
  description["inspections"] = training.inspections = fields.integer("inspections", 0, 0, 1000);
  description["inspection_size"] = training.inspection_size = fields.size("inspection_size", training.inspection_size);
}

void read_optimizer(const Fields& fields, Training& training, Json& description) {
  constexpr std::array optimizers{"adamw", "muon"};
  description["optimizer"] = optimizers[fields.choice("optimizer", optimizers, optimizers[0])];
  if (description["optimizer"] == "adamw") {
    for (const char* key : muon_keys) fields.expect(!fields.has(key), key, "left out, unless optimizer is muon");
    return;
  }
  MuonOptions& muon = training.muon.emplace();
  description["adamw_rate"] = training.adamw_rate = fields.positive("adamw_rate", training.adamw_rate);
  description["muon_momentum"] = muon.momentum = fields.real("muon_momentum", muon.momentum);
  fields.expect(muon.momentum >= 0 && muon.momentum < 1, "muon_momentum", "at least 0 and below 1");
  description["muon_weight_decay"] = muon.weight_decay = fields.real("muon_weight_decay", muon.weight_decay);
  fields.expect(muon.weight_decay >= 0 && muon.weight_decay < 1e30, "muon_weight_decay", "zero or more");
  constexpr std::array scales{"aspect", "like_adam"};
  const std::size_t scale = fields.choice("muon_scale", scales, scales[0]);
  muon.scale = static_cast<MuonOptions::Scale>(scale);
  description["muon_scale"] = scales[scale];
}

/// Reads all but the sizes of a step and the length of the run, which `training` must have already. Returns the
/// description of both, without the windows in a step.
Json read_training_keys(const Fields& fields, Training& training) {
  Json description{{"context", training.context}, {"steps", training.steps}, {"warmup", training.warmup}};
  const auto whole = [&](const char* key, Index& value, Index fallback, Index lowest, Index highest) {
    description[key] = value = fields.integer(key, fallback, lowest, highest);
  };
  const auto real = [&](const char* key, double& value, double limit, const char* range) {
    description[key] = value = fields.real(key, value);
    fields.expect(value >= 0 && value < limit, key, range);
  };
  whole("log_every", training.log_every, std::max<Index>(training.steps / 200, 1), 1, most_steps);
  whole("evaluations", training.evaluations, training.evaluations, 1, 10'000);
  whole("validation_size", training.validation_size, training.validation_size, 1, max_dimension);
  whole("test_size", training.test_size, training.test_size, 1, max_dimension);
  constexpr std::array decays{"cosine", "linear", "wsd"};
  const std::size_t decay = fields.choice("decay", decays, decays[0]);
  training.decay = static_cast<LearningRate::Decay>(decay);
  description["decay"] = decays[decay];
  real("floor", training.floor, std::nextafter(1.0, 2.0), "from 0 to 1");
  real("beta1", training.beta1, 1, "at least 0 and below 1");
  real("beta2", training.beta2, 1, "at least 0 and below 1");
  real("weight_decay", training.weight_decay, 1e30, "zero or more");
  real("clip", training.clip, 1e30, "zero or more");
  description["eps"] = training.eps = fields.positive("eps", training.eps);
  training.recompute = fields.flag("recompute", false);
  read_extras(fields, training, description);
  read_optimizer(fields, training, description);
  return description;
}

/// `given` has changes to the preset's training, and `prefix` names them in errors. Returns the description.
std::string read_training(const Json& given, const std::string& prefix, const detail::TaskSetup& setup, Index processes,
                          Training& training) {
  Json merged = changed(Json::parse(setup.preset->training), given);
  const bool is_constant = merged.value("floor", Json()) == 1;  // Which would undo any decay.
  if (is_constant && given.contains("decay") && !given.contains("floor")) merged.erase("floor");
  if (merged.value("clip", Json()) == detail::special_number("Infinity")) merged["clip"] = 0;  // PyTorch's "none".
  const Fields fields(merged, prefix);
  fields.allow_only({"steps",        "batch",      "accumulate",     "context",       "warmup",
                     "decay",        "floor",      "beta1",          "beta2",         "eps",
                     "weight_decay", "clip",       "log_every",      "evaluations",   "validation_size",
                     "test_size",    "recompute",  "decay_steps",    "decayed",       "z_loss",
                     "inspections",  "optimizer",  "adamw_rate",     "muon_momentum", "muon_weight_decay",
                     "muon_scale",   "table_rate", "inspection_size"});
  training.context = fields.integer("context", 0, 2, longest_context);
  if (setup.task) setup.task->check_context(training.context);
  training.batch = fields.size("batch", training.batch, max_dimension / training.context);
  training.accumulate = fields.size("accumulate", training.accumulate, 4096);
  const Index windows = training.batch * training.accumulate * processes;
  fields.expect(windows <= max_dimension, "batch", "smaller: a step can have at most ", max_dimension, " windows");
  training.steps =
      fields.size("steps", setup.windows ? (setup.windows(training.context) - 1) / windows + 1 : 0, most_steps);
  // A preset's warm-up shrinks to suit a shorter run.
  training.warmup = given.contains("warmup") ? fields.integer("warmup", 0, 0, training.steps)
                                             : std::min(fields.integer("warmup", 0, 0), training.steps / 10);
  training.adamw_rate = setup.preset->rates[setup.preset->rates.size() / 2];
  return changed(read_training_keys(fields, training), {{windows_per_step_key, windows}}).dump();
}

/// The experiment's changes with a variant's on top, less those that its optimiser or its schedule has no use for.
Json inherited_changes(Json shared, const Json& own) {
  if (own.value("optimizer", Json()) == "adamw") {
    for (const char* key : muon_keys) shared.erase(key);
  }
  if (own.contains("decay") && own["decay"] != "wsd") shared.erase("decay_steps");
  return changed(shared, own);
}

OwnTraining read_own_training(const Fields& variant, const Fields& file, const detail::TaskSetup& setup,
                              Index processes) {
  const Fields own = variant.object("training");
  for (const char* key : {"context", "validation_size", "test_size"})
    own.expect(!own.json().contains(key), key, "left out: all variants are scored on the same data");
  OwnTraining training{.settings = {}, .description = {}, .changes = own.json().dump()};
  training.description = read_training(inherited_changes(object_or_empty(file, "training"), own.json()), own.prefix(),
                                       setup, processes, training.settings);
  return training;
}

std::vector<double> read_rates(const Fields& file, const TaskPreset& preset, const Training& training) {
  if (!file.has("rates")) {
    const bool suits_adamw = !training.muon || training.muon->scale == MuonOptions::Scale::LikeAdam;
    return suits_adamw ? preset.rates : std::vector{0.01, 0.02, 0.04};
  }
  std::set<double> rates;
  for (const Json& rate : list_of(file, "rates", "learning rates")) {
    file.expect(rate.is_number() && rate > 0 && rate < 1e30 && rates.insert(rate.get<double>()).second, "rates",
                "positive numbers, each given once");
  }
  return {rates.begin(), rates.end()};
}

std::vector<Index> read_seeds(const Fields& file) {
  if (file.has("seeds") && file.json()["seeds"].is_array()) {
    std::vector<Index> seeds = file.integers("seeds", 1, most_items);
    file.expect(std::set(seeds.begin(), seeds.end()).size() == seeds.size(), "seeds", "all different");
    return seeds;
  }
  std::vector<Index> seeds(file.size("seeds", 3, most_items));
  for (Index i = 0; i < std::ssize(seeds); ++i) seeds[i] = i;
  return seeds;
}

void check_name(const std::string& name, const std::string& label) {
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 127; };
  require(!name.empty() && name.size() <= 200 && std::ranges::none_of(name, is_control), label,
          " must be one line of 1 to 200 bytes");
}

std::shared_ptr<const StartingWeights> read_start(const Fields& given, const Variant& variant,
                                                  const ExperimentSource& source) {
  const fs::path directory = source.directory / given.text("from", "");
  given.expect(given.json()["from"] != "" && is_folder(directory), "from", "the directory of a run or a checkpoint");
  return StartingWeights::for_variant(directory, variant, source.models);
}

void read_variants(const Fields& file, const detail::TaskSetup& setup, const ExperimentSource& source,
                   Experiment& experiment) {
  const TaskPreset& preset = *setup.preset;
  const Json model = changed(Json::parse(preset.model), object_or_empty(file, "model"));
  detail::check_model_keys(Fields(model, "model."));
  const Json& list = list_of(file, "variants", "models");
  for (const Json& item : list) {
    const std::string label = join("variants[", experiment.variants.size(), "]");
    const Json given = detail::as_object(item, "preset", label);
    const Fields fields(given, label + ".");
    const bool has_training = fields.has("training");
    const bool has_rates = fields.has("rates");
    const bool has_start = fields.has("from");
    Variant variant = detail::read_variant(fields, model, experiment, source.models);
    if (has_training) variant.training = read_own_training(fields, file, setup, source.processes);
    if (has_rates || (has_training && !file.has("rates")))
      variant.rates = read_rates(fields, preset, experiment.training_of(variant));
    if (has_start) variant.from = read_start(fields, variant, source);
    check_name(variant.name, label + ".name");
    require(std::ranges::count(experiment.variants, variant.name, &Variant::name) == 0, label, " is also named ",
            variant.name, "; give it a name of its own");
    experiment.variants.push_back(variant);
  }
}

/// Left out, every variant is set against the first.
std::vector<Experiment::Pair> read_pairs(const Fields& file, const std::vector<Variant>& variants) {
  std::vector<Experiment::Pair> pairs;
  if (!file.has("pairs")) {
    for (std::size_t i = 1; i < variants.size(); ++i) pairs.push_back({i, 0});
    return pairs;
  }
  const auto index_of = [&](const std::string& name) { return detail::find_variant(variants, name, "pairs has "); };
  for (const Json& pair : list_of(file, "pairs", "pairs")) {
    file.expect(pair.is_array() && pair.size() == 2 && pair[0].is_string() && pair[1].is_string() && pair[0] != pair[1],
                "pairs", "lists of two names: a variant and its baseline");
    pairs.push_back({index_of(pair[0].get<std::string>()), index_of(pair[1].get<std::string>())});
  }
  return pairs;
}

std::optional<std::size_t> read_repeated(const Fields& file, const std::vector<Variant>& variants) {
  const Json given = file.has("noise_floor") ? file.json()["noise_floor"] : Json(false);
  file.expect(given.is_boolean() || given.is_string(), "noise_floor", "true, false or a variant's name");
  if (given.is_string()) return detail::find_variant(variants, given.get<std::string>(), "noise_floor is ");
  return given == true ? std::optional<std::size_t>(0) : std::nullopt;
}

Experiment read(const Json& json, const ExperimentSource& source) {
  const Fields file(json, "");
  file.expect(file.size("format_version", 1) == 1, "format_version", "1: a later version of canon reads this file");
  file.allow_only({"title", "task", "model", "training", "variants", "rates", "seeds", "metric", "pairs", "noise_floor",
                   "solved", "axis"});
  file.expect(file.has("task"), "task", "a task's name, or an object with its name and settings");
  const Json task = detail::as_object(json["task"], "name", "task");
  const detail::TaskSetup setup = detail::read_task(Fields(task, "task."), source.directory);

  Experiment experiment;
  experiment.task = setup.task;
  experiment.task_files = setup.files;
  experiment.sampled_files = setup.sampled_files;
  experiment.task_name = setup.preset->name;
  experiment.task_description = setup.description.dump();
  experiment.title = file.text("title", experiment.task_name);
  check_name(experiment.title, "title");
  experiment.training_description =
      read_training(object_or_empty(file, "training"), "training.", setup, source.processes, experiment.training);
  read_variants(file, setup, source, experiment);
  experiment.rates = read_rates(file, *setup.preset, experiment.training);
  experiment.seeds = read_seeds(file);
  const Index runs = experiment.settings_count() * std::ssize(experiment.seeds);
  require(runs <= most_runs, "variants × rates × seeds is ", runs, ", but must be at most ", most_runs);
  experiment.metric = file.text("metric", setup.task->headline());
  experiment.pairs = read_pairs(file, experiment.variants);
  experiment.repeated = read_repeated(file, experiment.variants);
  experiment.axis = static_cast<CurveAxis>(file.choice("axis", curve_axes, curve_axes[0]));
  if (file.has("solved")) experiment.solved = file.real("solved", 0);
  return experiment;
}

}  // namespace

Experiment parse_experiment(std::string_view text, const ExperimentSource& source) {
  return read(detail::parse_json(text, "the experiment"), source);
}

Training parse_training(std::string_view changes, const TaskPreset& preset) {
  Training training;
  read_training(detail::parse_json(changes, "training"), "training.",
                {.preset = &preset, .task = nullptr, .description = {}}, 1, training);
  return training;
}

Experiment read_experiment(const std::filesystem::path& file, const Models* models) {
  const Json json = detail::read_json(file);
  return detail::with_prefix(file.string() + ": ", [&] { return read(json, {file.parent_path(), models}); });
}

}  // namespace canon::detail::playground

canon::Json canon::detail::completed_training(const Fields& description) {
  playground::Training training{.steps = description.size("steps", 0, playground::most_steps)};
  return changed(playground::read_training_keys(description, training), description.json());
}
