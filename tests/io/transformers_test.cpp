// Reading and writing models as Hugging Face transformers does. tests/python checks the same against transformers
// itself.
#include "saved_model.hpp"

using namespace canon;
using namespace canon::testing;

TEST_CASE("a tied model opens from its head alone, and a base model without its prefix") {
  const BlockSpec mamba{.mixer = Mamba1Options{}, .mlp = NoChannelMixer::Options{}};
  const BlockSpec no_conv{.mixer = Mamba2Options{.conv = false}};
  for (const BlockSpec& block : {BlockSpec{}, BlockSpec{.mlp = ExpertsSpec{}}, mamba, no_conv}) {
    SavedModel head_only(block);
    for (const char* name : {"model.embed_tokens.", "backbone.embeddings."}) head_only.rename(name, "lm_head.");
    head_only.write();
    head_only.check_opens_alike();

    SavedModel base(block);
    for (const char* prefix : {"model.", "backbone."}) base.rename(prefix, "");
    base.write();
    base.check_opens_alike();
  }

  SavedModel untied({}, false);
  untied.rename("model.", "");
  untied.tensors.erase("lm_head.weight");
  untied.write();
  CHECK_ERROR("tensor lm_head.weight is missing", untied.check_opens_alike());
}

TEST_CASE("a Mixtral opens with its experts in stacks") {
  for (const std::string part : {".mlp.", ".block_sparse_moe."}) {
    SavedModel saved({.mlp = ExpertsSpec{.options = {.count = 3, .width = 5}}});
    saved.rename(".block_sparse_moe.", part);
    std::vector<OutputTensor> stacks;
    for (const int layer : {0, 1}) {
      const std::string experts = detail::join("model.layers.", layer, part, "experts.");
      const auto stack = [&](const char* name, const TensorShape& shape, std::initializer_list<const char*> matrices) {
        std::string bytes;
        for (int expert = 0; expert < 3; ++expert) {
          for (const char* matrix : matrices)
            bytes += saved.tensors.extract(detail::join(experts, expert, matrix)).mapped().bytes;
        }
        stacks.push_back({.name = experts + name, .dtype = "F32", .shape = shape, .bytes = [bytes] { return bytes; }});
      };
      stack("gate_up_proj", {3, 10, 16}, {".w1.weight", ".w3.weight"});
      stack("down_proj", {3, 16, 5}, {".w2.weight"});
    }
    saved.write(stacks);
    saved.check_opens_alike();
  }
}

TEST_CASE("the weights come from the file that transformers_weights names") {
  const SavedModel saved({});
  const fs::path usual = saved.directory / "model.safetensors";
  fs::rename(usual, saved.directory / "tuned.safetensors");
  save_weights(usual, Parameters<float>(Cpu{}, saved.model.layout()));
  saved.set_key("transformers_weights", "tuned.safetensors");
  saved.check_opens_alike();

  write_file(saved.directory / "tuned.safetensors.index.json",
             R"({"weight_map": {"model.norm.weight": "tuned.safetensors"}})");
  saved.set_key("transformers_weights", "tuned.safetensors.index.json");
  saved.check_opens_alike();

  CHECK(!config_of({}, Config::read(saved.directory.path()).json).contains("transformers_weights"));
  saved.set_key("transformers_weights", "../tuned.safetensors");
  CHECK_ERROR("transformers_weights is \"../tuned.safetensors\"", saved.check_opens_alike());
}

TEST_CASE("a checkpoint that version 0.1 saved with the transformers_weights of its source opens") {
  const SavedModel saved({});
  saved.set_key("transformers_weights", "tuned.safetensors");
  saved.check_opens_alike();

  fs::remove(saved.directory / "model.safetensors");
  CHECK_ERROR("tuned.safetensors", saved.check_opens_alike());
}

TEST_CASE("keys mean what transformers takes them to mean") {
  const Json llama3{{"rope_type", "llama3"}, {"factor", 8}, {"low_freq_factor", 1}, {"high_freq_factor", 4}};
  Json keys{{"rope_scaling", llama3}, {"max_position_embeddings", 100}};
  CHECK(scaling_of(config_with("llama", keys)).original_context == 100);
  keys["rope_scaling"]["original_max_position_embeddings"] = 50;
  CHECK(scaling_of(config_with("llama", keys)).original_context == 50);
  keys["original_max_position_embeddings"] = 25;
  CHECK(scaling_of(config_with("llama", keys)).original_context == 25);

  CHECK(config_with("llama", {{"pad_token_id", -1}}).spec.padding_token == 31999);
  CHECK(config_with("llama", {{"initializer_range", 0}}).spec.init_deviation == 0);
  CHECK_ERROR("initializer_range is -1", config_with("llama", {{"initializer_range", -1}}));
  CHECK(std::get<ExpertsSpec>(config_with("mixtral", {{"num_experts", 3}}).spec.block[0].mlp).options.count == 3);
}

TEST_CASE("a stock type refuses a rotation that transformers would ignore") {
  for (const char* type : {"llama", "mixtral"}) {
    CHECK_ERROR("rope_dim is 16, but must be left out unless model_type is LlamaCanon",
                config_with(type, {{"rope_dim", 16}}));
    CHECK_ERROR("rope_version is \"lingua\"", config_with(type, {{"rope_version", "lingua"}}));
    CHECK(config_with(type, {{"rope_dim", 128}, {"rope_version", "huggingface"}}).spec == config_with(type, {}).spec);
  }
}

TEST_CASE("relu and the tanh form of GELU have their values and gradients") {
  // From PyTorch, in double.
  const std::map<std::string, std::vector<double>> expected{
      {"relu", {0, 0, 0, 0.5, 3, 1e30}},
      {"gelu_pytorch_tanh", {0, -0.04540230591222494, 0, 0.34571400982514394, 2.996362607918227, 1e30}}};
  for (auto [name, values] : expected) {
    CAPTURE(name);
    const MlpForm form = std::get<MlpSpec>(config_with("llama", {{"hidden_act", name}}).spec.block[0].mlp).form;
    std::vector<double> x{-1e30, -2, 0, 0.5, 3, 1e30};
    std::vector<double> y(x.size());
    Cpu{}.run(op::ActivationForward<double>{.x = column(x), .y = column(y), .function = form.activation});
    CHECK(difference(column(y), column(values)) < 1e-12);
    CHECK(config_of({.mlp = MlpSpec{.form = form}})["hidden_act"] == name);

    const SavedModel plain({.mlp = MlpSpec{.form = {.gated = false, .activation = form.activation}}});
    plain.check_opens_alike();
    ModelChecks checks(plain.model);
    CHECK_NOTHROW(checks.gradients());
    CHECK_NOTHROW(checks.single_precision(plain.model));
  }
}

TEST_CASE("opening and saving a config keeps the settings that the model does not use") {
  const auto saved = [](const char* type, const Json& keys) {
    const Config opened = config_with(type, keys);
    return Config::of(opened.spec, opened.json).json;
  };
  CHECK(saved("mixtral", {{"router_aux_loss_coef", 0.02}})["router_aux_loss_coef"] == 0.02);
  CHECK(saved("mixtral", {{"router_aux_loss_coef", 0.02}, {"output_router_logits", true}})["router_aux_loss_coef"] ==
        0.02);
  CHECK(Config::of(config_with("mixtral", {}).spec).json["router_aux_loss_coef"] == 0.001);
  CHECK(saved("llama", {{"pad_token_id", -1}})["pad_token_id"] == -1);
  CHECK(saved("llama", {{"eos_token_id", {2, 7}}})["eos_token_id"] == Json{2, 7});
}

TEST_CASE("a saved config is one that its family's reader takes") {
  const Json plain = config_of({});
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"})
    CHECK((plain.contains(key) && plain[key].is_null()));

  CHECK(config_of({.mixer = AttentionSpec{.heads = 3, .head_dim = 4}})["model_type"] == "LlamaCanon");
  CHECK(Config::of({.vocab = 9, .width = 16, .block = {{}}, .init_deviation = 2}).json["model_type"] == "LlamaCanon");

  const Json mamba =
      config_of({.mixer = Mamba1Options{.inner = 24}, .mlp = NoChannelMixer::Options{}}, {{"expand", 1.5}});
  CHECK((mamba["model_type"] == "mamba" && mamba["intermediate_size"] == 24 && !mamba.contains("expand")));

  for (const bool conv_bias : {false, true}) {
    const SavedModel saved({.mixer = Mamba2Options{.conv = false, .conv_bias = conv_bias}});
    const Config config = Config::read(saved.directory.path());
    CHECK((config.json["model_type"] == "Mamba2Canon" && config.json["use_conv_bias"] == false));
    CHECK(config.spec.block == describe(saved.model).block);
    CHECK(!saved.tensors.contains("backbone.layers.0.mixer.conv1d.bias"));
  }
}

TEST_CASE("the extra keys of another family do not change a model's format") {
  const AttentionSpec released{.qk_norm = QkNorm::Whole,
                               .position = RopeOptions{.channels = 4, .pairs = RopePairs::Adjacent}};
  const Json extra = config_of({.mixer = released, .canon = {.frozen = true}}, {{"eos_token_id", 5}});
  const Json saved = config_of({}, extra);
  CHECK((saved["model_type"] == "llama" && saved["eos_token_id"] == 5));
}
