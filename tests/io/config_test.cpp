#include <canon/io/config.hpp>
#include <canon/io/families/own.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

Config from_text(const std::string& text) {
  const TemporaryDirectory directory;
  write_file(directory / "config.json", text);
  return Config::read(directory.path());
}

Config config(const char* type, const std::string& keys) {
  return from_text(detail::join(R"({"model_type": ")", type, "\", ", keys, "}"));
}

const RopeOptions& rope_of(const Config& parsed) {
  return std::get<RopeOptions>(std::get<AttentionSpec>(parsed.spec.block[0].mixer).position);
}
Index mlp_width(const Config& parsed) { return std::get<MlpSpec>(parsed.spec.block[0].mlp).options.width; }

}  // namespace

TEST_CASE("configs load as people save them") {
  const Config parsed = from_text(
      "\xef\xbb\xbf{\r\n\"model_type\": \"Mamba2Canon\", \"note\": \"Infinity \\\" [[\", \"odd\": NaN,\r\n"
      "\"hidden_size\": 4096.0, \"expand\": 2, \"time_step_limit\": [0.0,Infinity]}\r\n");
  CHECK(parsed.spec.width == 4096);
  CHECK(std::isinf(std::get<Mamba2Options>(parsed.spec.block[0].mixer).max_step));
  CHECK(parsed.json["note"] == "Infinity \" [[");
  CHECK(config("Mamba2Canon", R"("time_step_limit": [0, {"__float__": "Infinity"}])").spec == parsed.spec);
  CHECK(detail::python_json(parsed.json).find("    Infinity\n") != std::string::npos);
}

TEST_CASE("unknown keys are written back as they were") {
  const Config parsed = config("llama", R"("a": [NaN, -Infinity, "NaN"], "b": {"__float__": "}"},
      "c": {"__float__": "NaN", "d": 1}, "e": "{\"__float__\": \"NaN\"}", "f": {"_": 1, "__float__": "NaN"})");
  CHECK(from_text(detail::python_json(parsed.json)).json == parsed.json);
}

TEST_CASE("keys mean what the authors' code takes them to mean") {
  CHECK(config("LlamaCanon", R"("canon_set": "AbbCD")").spec.block[0].canon.sites == At::ACD);
  CHECK(rope_of(config("llama", R"("rope_parameters": {"rope_theta": 500000})")).theta == 500000);
  CHECK(rope_of(config("llama", R"("rope_scaling": {"type": "linear", "factor": 2})")).scaling.factor == 2);
  CHECK(rope_of(config("llama", R"("rope_scaling": {"rope_theta": 500000})")).theta == 500000);
  CHECK(rope_of(config("mixtral", R"("x": 0)")).theta == 1e6);
  CHECK(std::get<AttentionSpec>(config("LlamaCanon", R"("rope_dim": 0)").spec.block[0].mixer).position.index() == 1);
  CHECK(std::get<AttentionSpec>(config("mixtral", R"("sliding_window": 9)").spec.block[0].mixer).window == 9);
  CHECK(mlp_width(config("llama", R"("intermediate_size": null)")) == 10922);
  CHECK(mlp_width(config("llama", R"("x": 0)")) == 11008);
  CHECK(mlp_width(config("GLACanon", R"("x": 0)")) == 5632);
  CHECK(mlp_width(config("GatedDeltaNetCanon", R"("mlp_type": "mlp10", "intermediate_size": 7)")) == 4096);
  CHECK(config("mamba", R"("time_step_rank": "auto")").spec.tied);
  CHECK(config("llama", R"("pad_token_id": 2)").spec.padding_token == 2);
  CHECK(config("mamba", R"("pad_token_id": 2)").spec.padding_token == -1);
}

TEST_CASE("a setting that cannot be applied is refused by its key") {
  CHECK_ERROR("config.json: model_type is \"gpt2\"", config("gpt2", R"("x": 0)"));
  CHECK_ERROR("model_type is missing", from_text("{}"));
  CHECK_ERROR("must be an object", from_text("[]"));
  CHECK_ERROR("UTF-16", from_text(std::string("\xff\xfe{\0}\0", 6)));
  CHECK_ERROR("hidden_size is \"32\"", config("llama", R"("hidden_size": "32")"));
  CHECK_ERROR("hidden_size is 32.5", config("llama", R"("hidden_size": 32.5)"));
  CHECK_ERROR("num_hidden_layers is 1000000000000", config("llama", R"("num_hidden_layers": 1000000000000)"));
  CHECK_ERROR("num_attention_heads is 0", config("llama", R"("num_attention_heads": 0)"));
  CHECK_ERROR("num_key_value_heads is 5", config("llama", R"("num_key_value_heads": 5)"));
  CHECK_ERROR("hidden_act is \"laplace\"", config("llama", R"("hidden_act": "laplace")"));
  CHECK_ERROR("rope_scaling.rope_type is \"longrope\"",
              config("llama", R"("rope_scaling": {"rope_type": "longrope", "factor": 2})"));
  CHECK_ERROR("rope_scaling.factor is missing", config("llama", R"("rope_scaling": {"rope_type": "llama3"})"));
  CHECK_ERROR("rope_scaling.partial_rotary_factor",
              config("llama", R"("rope_scaling": {"partial_rotary_factor": 0.5})"));
  CHECK_ERROR("the same for every layer",
              config("llama", R"("rope_parameters": {"full_attention": {"rope_theta": 9}})"));
  CHECK_ERROR("the same as rope_parameters",
              config("llama", R"("rope_scaling": {"rope_theta": 8}, "rope_parameters": {"rope_theta": 9})"));
  CHECK_ERROR("is_causal is false", config("llama", R"("is_causal": false)"));
  CHECK_ERROR("num_v_heads is 12", config("GatedDeltaNetCanon", R"("num_v_heads": 12)"));
  CHECK_ERROR("allow_neg_eigval", config("GatedDeltaNetCanon", R"("allow_neg_eigval": true)"));
  CHECK_ERROR("rope_theta is Infinity, but", config("llama", R"("rope_theta": Infinity)"));
  CHECK_ERROR("partial_rotary_factor is 0.5", config("llama", R"("partial_rotary_factor": 0.5)"));
  CHECK_ERROR("quantization_config", config("llama", R"("quantization_config": {"bits": 4})"));
  CHECK_ERROR("rope_dim is 7", config("LlamaCanon", R"("rope_dim": 7)"));
  CHECK_ERROR("canon_residual is null", config("LlamaCanon", R"("canon_residual": null)"));
  CHECK_ERROR("feature_map", config("GLACanon", R"("feature_map": "relu")"));
  CHECK_ERROR("elementwise_affine", config("GLACanon", R"("elementwise_affine": false)"));
  CHECK_ERROR("attn is", config("GatedDeltaNetCanon", R"("attn": {"layers": [1]})"));
  CHECK_ERROR("mlp_type", config("Mamba2Canon", R"("mlp_type": "mlp9")"));
  CHECK_ERROR("num_heads is 3", config("Mamba2Canon", R"("num_heads": 3)"));
}

TEST_CASE("infinity is read only where it means no limit") {
  const auto own = [](const std::string& block) {
    return config("canon", R"("model": {"vocab": 9, "width": 8, "blocks": [)" + block + "]}").spec;
  };
  CHECK(config("GLACanon", R"("clamp_min": -Infinity)").spec == config("GLACanon", R"("clamp_min": null)").spec);
  CHECK(own(R"({"mixer": {"type": "mamba2", "max_step": Infinity}})") == own(R"({"mixer": {"type": "mamba2"}})"));
  CHECK_ERROR("router_aux_loss_coef is Infinity", config("mixtral", R"("router_aux_loss_coef": Infinity)"));
  CHECK_ERROR("router_aux_loss_coef is 1e+308", config("mixtral", R"("router_aux_loss_coef": 1e308)"));
  CHECK_ERROR("time_step_limit is [Infinity,Infinity]",
              config("Mamba2Canon", R"("time_step_limit": [Infinity, Infinity])"));
  CHECK_ERROR("z_loss is Infinity", own(R"({"mlp": {"type": "experts", "z_loss": Infinity}})"));
  CHECK_ERROR(
      "scaling.factor is Infinity",
      own(R"({"mixer": {"type": "attention", "position": {"type": "rope", "scaling": {"factor": Infinity}}}})"));
}

TEST_CASE("the library's own format is strict about its keys") {
  const auto own = [](const std::string& block) {
    return config("canon", R"("model": {"vocab": 9, "width": 8, "blocks": [)" + block + "]}");
  };
  const Config parsed =
      own(R"({"mixer": {"type": "attention", "position": {"type": "alibi"}}, "canon": {"sites": "AC"}})");
  CHECK(parsed.spec.block[0].canon.sites == At::AC);
  CHECK(Config::parse(detail::write_own(parsed.spec)).spec == parsed.spec);
  CHECK_ERROR("model.blocks[0].mixer.haeds is not a known key", own(R"({"mixer": {"type": "gla", "haeds": 2}})"));
  CHECK_ERROR("3 heads do not divide", own(R"({"mixer": {"type": "gla", "heads": 3}})"));
  CHECK_ERROR("a later version", config("canon", R"("format_version": 2)"));
}
