#include "named_models.hpp"

#include <canon/io.hpp>
#include <filesystem>
#include <optional>

namespace canon::detail::command {
namespace {

template <class Preset>
ModelSpec preset_spec(const ModelArguments& sizes) {
  typename Preset::Options options{
      .vocab = sizes.vocab.value_or(128), .width = sizes.width.value_or(512), .layers = sizes.layers.value_or(4)};
  options.block.mixer.heads = sizes.heads.value_or(0);
  options.block.mlp.width = sizes.mlp_width.value_or(0);
  return describe(Preset(options));
}

ModelSpec san_spec(presets::SanSizes preset, const ModelArguments& sizes) {
  require(!sizes.mlp_width || preset.mlp_ratio > 0, sizes.name, " has no MLP, so it takes no --mlp-width");
  preset = {sizes.vocab.value_or(preset.vocab), sizes.width.value_or(preset.width),
            sizes.layers.value_or(preset.layers), sizes.heads.value_or(preset.heads), preset.mlp_ratio};
  ModelSpec spec = presets::san(preset);
  if (sizes.mlp_width) spec.block[0].mlp = MlpSpec{.options = {.width = *sizes.mlp_width}};
  return spec;
}

}  // namespace

Config open_model(const ModelArguments& arguments) {
  std::error_code ignored;
  if (std::filesystem::exists(arguments.name, ignored)) {
    require(!arguments.vocab && !arguments.width && !arguments.layers && !arguments.heads && !arguments.mlp_width,
            arguments.name,
            ": a config sets its own sizes; --vocab, --width, --layers, --heads and --mlp-width are for presets");
    return Config::read(arguments.name);
  }
  std::optional<canon::ModelSpec> found;
  presets::for_each([&]<class Preset>(const char* name, std::type_identity<Preset>) {
    if (arguments.name == name) found = preset_spec<Preset>(arguments);
  });
  for (const auto& [name, sizes] : presets::published_san) {
    if (arguments.name == name) found = san_spec(sizes, arguments);
  }
  if (!found) throw Error(arguments.name + ": no such file, directory or preset; `canon variants` lists the presets");
  return Config::of(*found);
}

}  // namespace canon::detail::command
