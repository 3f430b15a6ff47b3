// config.json, read on into a model's layout and written again.
#pragma once

#include <canon/io/config.hpp>
#include <canon/model/type_name.hpp>

#include "target.hpp"

namespace fuzz {

struct Config : Target {
  std::vector<std::string> seeds() override {
    using namespace canon;
    const RopeOptions scaled{.scaling = {8, 64, 1, 4}};
    const std::vector<BlockSpec> blocks{
        {AttentionSpec{.position = scaled}},
        {AttentionSpec{.qk_norm = QkNorm::Whole}, MlpSpec{}, {.frozen = true}},
        {AttentionSpec{.window = 4}, ExpertsSpec{.options = {.count = 2}}},
        {AttentionSpec{.position = HardAlibi::Options{}}, MlpSpec{{false, Activation::Gelu}}},
        {GlaOptions{}, MlpSpec{}, {.sites = At::ACD}},
        {GatedDeltaNetOptions{}, MlpSpec{}, {.sites = At::ACD}},
        {Mamba2Options{.conv = false}},
        {Mamba1Options{}, NoChannelMixer::Options{}},
        {AttentionSpec{.window = 4, .position = RopeOptions{.scaling = RopeScaling::yarn(4, 64)}}},
        {AttentionSpec{.bias = true, .output_bias = false}},
        {AttentionSpec{.qk_norm = QkNorm::PerHead}},
        {GatedShortConvOptions{}},
        {Mamba2Options{.heads = 2, .groups = 2, .grouped_norm = true}, NoChannelMixer::Options{}}};
    // The keys that are read but never written.
    std::vector<std::string> seeds{
        R"({"model_type":"llama","num_hidden_layers":1,"pad_token_id":2,"partial_rotary_factor":1,"note":NaN,)"
        R"("rope_parameters":{"type":"linear","factor":2,"rope_theta":500000}})",
        R"({"model_type":"GLACanon","num_hidden_layers":1,"hidden_ratio":4,"clamp_min":-5,"fuse_norm":false})",
        R"({"model_type":"lfm2","num_hidden_layers":2,"full_attn_idxs":[1],"block_ff_dim":90,"block_multiple_of":8,)"
        R"("block_ffn_dim_multiplier":1.5,"tie_embedding":false})",
        R"({"model_type":"qwen3_5","text_config":{"num_hidden_layers":2,"full_attention_interval":2,)"
        R"("linear_value_head_dim":24,"rope_parameters":{"partial_rotary_factor":0.5}}})"};
    for (const char* block :
         {R"("residual":{"type":"mhc","streams":2},"memory":{"type":"engram","layers":[1],"rows":31})",
          R"("residual":{"type":"gated","sandwich":true},"memory":{"type":"bigram","rows":16})",
          R"("residual":{"type":"rezero"},"memory":{"type":"ple_ngrammer","rows":16})",
          R"("residual":{"type":"hyper"},"mixer":{"type":"attention","qk_norm":"per_head"})"}) {
      const std::string model = detail::join(R"({"vocab":9,"width":16,"layers":2,"blocks":[{)", block, "}]}");
      const canon::Config config = canon::Config::parse({{"model_type", "canon"}, {"model", Json::parse(model)}});
      seeds.push_back(detail::python_text(detail::write_own(config.spec), -1));
    }
    for (const BlockSpec& block : blocks) {
      const canon::Config config = canon::Config::of({.vocab = 9, .width = 16, .layers = 2, .block = {block}});
      seeds.push_back(detail::python_text(config.json, -1));
      seeds.push_back(detail::python_text(detail::write_own(config.spec), -1));
    }
    return seeds;
  }

  void read(const std::string& input) override {
    write_file(directory / "config.json", input);
    const canon::Config config = canon::Config::read(directory.path());
    if (config.spec.layers > 16) return;  // More of the same, and slow.
    surely([&] {
      const canon::DynamicModel model(config.spec);
      const canon::Layout& layout = model.layout();
      ensure(describe(model) == config.spec, "its spec builds another model");
      ensure(config.stored_parameter_count(layout) >= config.conv_parameter_count(layout), "the counts disagree");
      ensure(layout.flops_per_token(8) > 0 && std::isfinite(layout.flops_per_token(8)), "its FLOPs make no sense");
      ensure(layout.state_values(8) >= 0 && !canon::type_name(config.spec).empty(), "it cannot be described");

      const std::string text = canon::detail::python_json(canon::Config::of(config.spec, config.json).json);
      canon::ModelSpec saved = canon::Config::parse(canon::detail::parse_json(text, "the copy")).spec;
      saved.init_deviation = config.spec.init_deviation;  // A family cannot say that it is zero.
      ensure(saved == config.spec, "it saves as another model: " + text);
    });
  }
};

}  // namespace fuzz
