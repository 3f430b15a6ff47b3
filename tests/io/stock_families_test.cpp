// The keys and tensor names of Mistral, Qwen, LFM2 and Mamba-2. tests/reference has their outputs.
#include "saved_model.hpp"

using namespace canon;
using namespace canon::testing;

TEST_CASE("the windows of Mistral and Qwen have transformers' defaults") {
  const auto windows = [](const char* type, Json keys) {
    keys["num_hidden_layers"] = 2;
    std::vector<Index> all;
    for (const BlockSpec& block : config_with(type, keys).spec.block)
      all.push_back(std::get<AttentionSpec>(block.mixer).window);
    return all;
  };
  CHECK(windows("mistral", Json::object()) == std::vector<Index>{4096});
  CHECK(windows("mistral", {{"sliding_window", nullptr}}) == std::vector<Index>{0});
  CHECK(windows("ministral", {{"layer_types", {"sliding_attention", "full_attention"}}}) ==
        std::vector<Index>{4096, 0});
  CHECK(windows("qwen2", {{"sliding_window", 9}, {"max_window_layers", 0}}) == std::vector<Index>{0});
  CHECK(windows("qwen3", {{"use_sliding_window", true}, {"max_window_layers", 1}}) == std::vector<Index>{0, 4096});
  CHECK_ERROR("must be a list of 2 texts", windows("qwen2", {{"layer_types", {"full_attention"}}}));
  CHECK_ERROR("layer_types[1] is \"conv\"", windows("qwen2", {{"layer_types", {"full_attention", "conv"}}}));
}

TEST_CASE("LFM2's MLP has the width that transformers derives") {
  const auto width = [](const Json& keys) { return detail::mlp_width(config_with("lfm2", keys).spec.block[0]); };
  CHECK(width({{"block_ff_dim", 6656}, {"intermediate_size", 9}}) == 4608);
  CHECK(width({{"intermediate_size", 100}, {"block_ffn_dim_multiplier", nullptr}}) == 66);
  CHECK(width({{"intermediate_size", 100}, {"block_auto_adjust_ff_dim", false}}) == 100);
}

TEST_CASE("YaRN refuses what it does not apply") {
  Json keys{{"rope_scaling", {{"type", "yarn"}, {"factor", 4}}}, {"max_position_embeddings", 100}};
  CHECK(scaling_of(config_with("qwen2", keys)) == RopeScaling::yarn(4, 100));
  keys["rope_scaling"]["mscale"] = 0.7;
  CHECK_ERROR("rope_scaling.mscale is 0.7", config_with("qwen2", keys));
}

TEST_CASE("a Qwen3.5 opens as its text model, and is saved as that") {
  SavedModel saved({.mixer = AttentionSpec{.qk_norm = QkNorm::PerHead, .output_gate = true}}, true, true);
  const Json text = Config::read(saved.directory.path()).json;
  REQUIRE(text["model_type"] == "qwen3_5_text");
  saved.rename("model.", "model.language_model.");
  for (const char* name : {"model.visual.merger.norm.weight", "mtp.norm.weight"})
    saved.tensors[name] = saved.tensors.at("model.language_model.norm.weight");
  saved.write();
  saved.check_opens_alike();

  Json whole{{"model_type", "qwen3_5"}, {"tie_word_embeddings", true}, {"text_config", text}, {"vision_config", {}}};
  whole["text_config"]["eos_token_id"] = 7;
  write_file(saved.directory / "config.json", whole.dump());
  saved.check_opens_alike();
  CHECK(Config::of(describe(saved.model), whole).json == whole["text_config"]);
}

TEST_CASE("a model is saved as the type that it came from, if that still fits") {
  const BlockSpec mamba{.mixer = Mamba2Options{}, .mlp = NoChannelMixer::Options{}};
  CHECK(config_of(mamba)["model_type"] == "Mamba2Canon");
  CHECK(config_of(mamba, {{"model_type", "mamba2"}})["model_type"] == "mamba2");
  CHECK(config_of({}, {{"model_type", "mistral"}})["model_type"] == "mistral");
  CHECK(config_of({.canon = {}}, {{"model_type", "mistral"}})["model_type"] == "LlamaCanon");
}

TEST_CASE("Mistral and Qwen with Canon have types of their own") {
  const CanonSettings canon{.sites = At::BD, .taps = 3, .silu = true};
  const auto type_of = [](const std::vector<BlockSpec>& blocks, const Json& extra = Json::object()) {
    return Config::of({.vocab = 9, .width = 16, .layers = 2, .block = blocks}, extra).json["model_type"];
  };
  const BlockSpec windowed{.mixer = AttentionSpec{.window = 3}, .canon = canon};
  CHECK(type_of({windowed}) == "MistralCanon");
  CHECK(type_of({windowed, {.canon = canon}}) == "MinistralCanon");
  CHECK(type_of({{.mixer = AttentionSpec{.bias = true, .output_bias = false}, .canon = canon}}) == "Qwen2Canon");
  CHECK(type_of({{.mixer = AttentionSpec{.qk_norm = QkNorm::PerHead}, .canon = canon}}) == "Qwen3Canon");
  CHECK(type_of({{.mixer = windowed.mixer}}, {{"model_type", "MistralCanon"}}) == "mistral");
  CHECK(type_of({windowed, {.mixer = windowed.mixer}}) == "canon");

  const SavedModel saved(windowed);
  saved.check_opens_alike();
  CHECK(config_with("qwen3", {{"canon_set", "A"}}).spec.block[0].canon.sites == At::None);
}

TEST_CASE("a Mamba-2 opens with the older name of its embedding") {
  SavedModel saved(
      {.mixer = Mamba2Options{.heads = 2, .groups = 2, .grouped_norm = true}, .mlp = NoChannelMixer::Options{}});
  saved.rename("embeddings.", "embedding.");
  saved.write();
  saved.check_opens_alike();
}
