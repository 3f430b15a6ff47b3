// From a variant's keys to its description, and from that to a learner. Only this file knows the model types.
#include <canon/cpu.hpp>
#include <canon/io/spec_json.hpp>
#include <canon/model/presets.hpp>
#include <canon/model/san.hpp>
#include <canon/model/type_name.hpp>
#include <canon/playground/models.hpp>

#include "playground/added_learner.hpp"
#include "playground/config_learner.hpp"
#include "playground/readers.hpp"

namespace canon::detail {
namespace {

using playground::MatchIn;
using playground::Models;
using playground::ModelSize;
using playground::Variant;
using Sizes = ModelOptions<BlockSizes>;

constexpr std::array block_parts{"mixer", "mlp", "canon", "residual", "memory"};

/// A preset's block with its sizes left at their defaults.
template <class Token, class Channel, class Sites>
BlockSpec bare_spec(std::type_identity<LanguageModel<BasicBlock<Token, Channel, Sites, Residual>>> /*preset*/) {
  return {mixer_spec(typename Token::Options{}), MlpSpec{Channel::form}, Sites::settings({})};
}

const Models::Build* find_added(const Models* models, const std::string& name) {
  return models != nullptr && models->builders().contains(name) ? &models->builders().at(name) : nullptr;
}

/// The attention-only model or one of its controls, at these sizes. Nothing for any other name.
std::optional<ModelSpec> find_san(const std::string& name, const Sizes& sizes) {
  for (const auto& [preset_name, preset] : presets::published_san) {
    if (name != preset_name) continue;
    ModelSpec spec = presets::san(
        {sizes.vocab, sizes.width, sizes.layers, or_default(sizes.block.heads, preset.heads), preset.mlp_ratio});
    auto* mlp = std::get_if<MlpSpec>(&spec.block[0].mlp);
    if (mlp != nullptr && sizes.block.mlp_width > 0) mlp->options.width = sizes.block.mlp_width;
    return spec;
  }
  return {};
}

BlockSpec find_preset(const Fields& given, const Sizes& sizes, const Models* models) {
  const std::string wanted = given.text("preset", "llama");
  if (const std::optional<ModelSpec> san = find_san(wanted, sizes)) return san->block[0];
  std::optional<BlockSpec> found;
  std::vector<std::string> names;
  presets::for_each([&](const char* name, auto preset) {
    if (wanted == name) found = bare_spec(preset);
    names.emplace_back(name);
  });
  if (found) return *found;
  for (const auto& [name, preset] : presets::published_san) names.emplace_back(name);
  if (models != nullptr) {
    for (const auto& [name, build] : models->builders()) names.push_back(name);
  }
  fail(given.prefix(), "preset is \"", wanted.substr(0, 80), "\", which is not a preset", suggestion(wanted, names));
}

/// Changes some keys of a part. Another type of part starts from that type's own defaults.
void patch(Json& part, const Json& changes) {
  const auto has_other_type = [&] { return changes.contains("type") && changes["type"] != part.value("type", Json()); };
  if (!part.is_object() || !changes.is_object() || has_other_type()) {
    part = changes;
    return;
  }
  for (const auto& item : changes.items()) patch(part[item.key()], item.value());
}

BlockSpec read_block(const Fields& given, const Sizes& sizes, const Models* models) {
  BlockSpec spec = find_preset(given, sizes, models);
  Json json = FieldWriter::json(spec);
  for (const char* part : block_parts) {
    const char* chief_key = std::string_view(part) == "canon" ? "sites" : "type";
    if (given.has(part)) patch(json[part], as_object(given.json()[part], chief_key, given.prefix() + part));
  }
  FieldReader{Fields(json, given.prefix())}.read(spec);
  const auto fill = [](Index& size, Index shared) { size = size == 0 ? shared : size; };
  std::visit(
      [&](auto& mixer) {
        if constexpr (requires { mixer.heads; }) fill(mixer.heads, sizes.block.heads);
      },
      spec.mixer);
  if (auto* mlp = std::get_if<MlpSpec>(&spec.mlp)) fill(mlp->options.width, sizes.block.mlp_width);
  return spec;
}

void for_sizes(auto& f, Sizes& o) {
  f("width", o.width), f("layers", o.layers), f("heads", o.block.heads), f("mlp_width", o.block.mlp_width);
  f("tied", o.tied), f("norm_eps", o.norm_eps), f("init_deviation", o.init_deviation);
  f("zero_centered_norms", o.zero_centered_norms), f("scale_output_init", o.scale_output_init),
      f("scale_embedding", o.scale_embedding);
}

Sizes read_sizes(const Fields& fields, Sizes sizes) {
  const FieldReader reader{fields};
  for_sizes(reader, sizes);
  fields.integer("heads", 0, 0);
  fields.integer("mlp_width", 0, 0);
  return sizes;
}

Json describe_added(const std::string& type, Sizes sizes) {
  FieldWriter description{{{"added_type", type}, {"vocab", sizes.vocab}}};
  for_sizes(description, sizes);
  return description.object;
}

Sizes sizes_of_added(const Fields& description) {
  return read_sizes(description, {.vocab = description.size("vocab", 0)});
}

Config config_of(const Json& description) { return Config::parse({{"model_type", "canon"}, {"model", description}}); }

Cpu cpu_of(const playground::Machine& machine) {
  return Cpu({.threads = machine.threads, .bf16_products = machine.type == DType::BF16, .isa = machine.isa});
}

Variant build_variant(const Fields& given, Sizes sizes, Index context, const Models* models) {
  const std::string preset = given.text("preset", "");
  const std::string name = given.text("name", preset);
  given.expect(!name.empty(), "name", "given, unless the name of a preset will do");
  const auto refuse_parts = [&](const char* reason) {
    for (const char* part : block_parts) given.expect(!given.has(part), part, "left out: ", reason);
  };

  if (const Models::Build* build = find_added(models, preset)) {
    refuse_parts("the program fixes the blocks of an added type");
    given.expect(!given.has("blocks"), "blocks", "left out: the program fixes the blocks of an added type");
    const Models::Built built = with_prefix(name + ": ", [&] { return (*build)(sizes); });
    return {name, describe_added(preset, sizes).dump(), preset,
            ModelSize::of(built.model.layout(), sizes.layers, context)};
  }

  std::vector<BlockSpec> blocks;
  if (given.has("blocks")) {
    refuse_parts("it belongs inside blocks");
    given.expect(preset.empty(), "preset", "left out: it belongs inside blocks");
    for (const Fields& block : given.objects("blocks")) {
      block.allow_only({"preset", "mixer", "mlp", "canon", "residual", "memory", "repeat"});
      const Index times = block.size("repeat", 1, max_repeats - std::ssize(blocks));
      blocks.insert(blocks.end(), times, read_block(block, sizes, nullptr));
    }
  } else {
    blocks.push_back(read_block(given, sizes, models));
  }
  const DynamicModel built = with_prefix(name + ": ", [&] { return DynamicModel(sizes.with_block(blocks)); });
  ModelSpec spec = describe(built);
  return {name, FieldWriter::json(spec).dump(), type_name(spec), ModelSize::of(built.layout(), sizes.layers, context)};
}

Variant::Match read_match(const Fields& given, const std::vector<Variant>& earlier) {
  const Fields fields = given.object("match");
  fields.allow_only({"variant", "in", "by"});
  fields.expect(fields.has("variant"), "variant", "the name of an earlier variant");
  constexpr std::array keys{"layers", "mlp_width"};
  const Variant& target = earlier[find_variant(earlier, fields.text("variant", ""), fields.prefix() + "variant is ")];
  Variant::Match match{target.name, target.size,
                       static_cast<MatchIn>(fields.choice("in", std::array{"parameters", "flops", "depth"}, "")),
                       keys[fields.choice("by", keys, keys[0])]};
  fields.expect(match.measure != MatchIn::Depth || match.key == "layers", "by", "layers, to match the depth");
  given.expect(!given.has(match.key.c_str()), match.key.c_str(), "left out, since match sets it");
  return match;
}

/// What a preset with no `layers` of its own matches `san` in, if it is one of that model's controls.
std::optional<MatchIn> published_match(const Fields& given) {
  constexpr std::array controls{"san-iso-param", "san-iso-flop", "san-iso-depth"};
  const auto found = std::ranges::find(controls, given.text("preset", ""));
  if (found == controls.end() || given.has("layers")) return {};
  return static_cast<MatchIn>(found - controls.begin());
}

}  // namespace

void check_model_keys(const Fields& model) {
  model.allow_only({"width", "layers", "heads", "mlp_width", "tied", "norm_eps", "init_deviation",
                    "zero_centered_norms", "scale_output_init", "scale_embedding"});
  read_sizes(model, {});
}

Json completed_model(const Fields& description) {
  if (description.has("added_type"))
    return describe_added(description.text("added_type", ""), sizes_of_added(description));
  ModelSpec spec = with_prefix(description.prefix(), [&] { return config_of(description.json()).spec; });
  return FieldWriter::json(spec);
}

std::size_t find_variant(const std::vector<Variant>& variants, const std::string& name, const std::string& label) {
  std::vector<std::string> names(variants.size());
  std::ranges::transform(variants, names.begin(), &Variant::name);
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail(label, name.substr(0, 80), ", which is not a variant listed before", suggestion(name, names));
  return static_cast<std::size_t>(found - names.begin());
}

Variant read_variant(const Fields& given, const Json& model, const playground::Experiment& experiment,
                     const Models* models) {
  for (const char* key : {"name", "preset", "blocks", "match"}) given.has(key);
  for (const char* part : block_parts) given.has(part);
  check_model_keys(given);
  Sizes sizes{.vocab = experiment.task->vocab()};
  const Fields first_block = given.has("blocks") ? given.objects("blocks").front() : given;
  if (const std::optional<ModelSpec> san = find_san(first_block.text("preset", ""), sizes))
    sizes = san->with_block(BlockSizes{});
  sizes = read_sizes(given, read_sizes(Fields(model, ""), sizes));
  const auto build = [&] { return build_variant(given, sizes, experiment.training.context, models); };
  Variant::Match match;
  if (given.has("match")) {
    match = read_match(given, experiment.variants);
  } else if (const std::optional<MatchIn> measure = published_match(given)) {
    const Json preset{{"preset", "san"}};
    const auto listed = std::ranges::find(experiment.variants, "san", &Variant::name);
    const Variant san = listed != experiment.variants.end()
                            ? *listed
                            : build_variant(Fields(preset, given.prefix()), sizes, experiment.training.context, models);
    match = {san.name, san.size, *measure, "layers"};
  } else {
    return build();
  }
  const bool by_layers = match.key == "layers";
  Index& setting = by_layers ? sizes.layers : sizes.block.mlp_width;
  const auto size_at = [&](Index value) {
    setting = value;
    return build().size;
  };
  require(by_layers || size_at(1).parameters != size_at(2).parameters, given.prefix(),
          "match.by is mlp_width, which changes nothing in this variant");
  const auto builds = [&](Index value) {
    try {
      return size_at(value).parameters > 0;
    } catch (const Error&) {
      return false;
    }
  };
  Index least = 1;  // A memory may name layers that a shallow model lacks. Any other error comes again below.
  for (const Index shared = std::min(sizes.layers, max_repeats); by_layers && least < shared && !builds(least);)
    ++least;
  setting = match.setting = playground::matching_setting(match.target_size, match.measure, size_at, least,
                                                         by_layers ? max_repeats : max_dimension);
  Variant control = build();
  control.match = match;
  return control;
}

}  // namespace canon::detail

namespace canon::detail::playground {

std::unique_ptr<Learner> learner_for(const Config& config, const Machine& machine, const LearnerOptions& options) {
  if (machine.cuda != nullptr) return machine.cuda(config, machine, options);
  return config_learner<float>(config, detail::cpu_of(machine), options);
}

std::unique_ptr<Learner> make_learner(const std::string& description, const Machine& machine,
                                      const LearnerOptions& options) {
  const Json json = detail::parse_json(description, "model");
  const detail::Fields fields(json, "model.");
  if (!fields.has("added_type")) return learner_for(detail::config_of(json), machine, options);
  const std::string name = fields.text("added_type", "");
  const Models::Build* build = detail::find_added(machine.models, name);
  require(build != nullptr, "the block type ", name, " is not in this program; use the one that added it");
  const Models::Built built = (*build)(detail::sizes_of_added(fields));
  if (machine.added_on_cuda != nullptr) return machine.added_on_cuda(built, machine, options);
  return added_learner(built.owner, built.model, detail::cpu_of(machine), options);
}

std::unique_ptr<Learner> open_checkpoint(const std::filesystem::path& directory, const Machine& machine,
                                         Index capacity) {
  const Checkpoint checkpoint(directory);
  return learner_for(checkpoint.config(), machine, {.capacity = capacity, .checkpoint = &checkpoint});
}

}  // namespace canon::detail::playground
