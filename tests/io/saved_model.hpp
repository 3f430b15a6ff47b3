// Configs and saved models for the tests of transformers' formats.
#pragma once

#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

namespace canon::testing {

inline Config config_with(const char* type, Json keys) {
  keys["model_type"] = type;
  if (!keys.contains("num_hidden_layers")) keys["num_hidden_layers"] = 1;
  return Config::parse(keys);
}

inline Json config_of(const BlockSpec& block, const Json& extra = Json::object()) {
  return Config::of({.vocab = 9, .width = 16, .block = {block}}, extra).json;
}

inline RopeScaling scaling_of(const Config& config) {
  return std::get<RopeOptions>(std::get<AttentionSpec>(config.spec.block[0].mixer).position).scaling;
}

/// A saved model whose tensors a test renames, joins or drops.
struct SavedModel {
  TemporaryDirectory directory;
  DynamicModel model;
  Parameters<float> weights = lively_weights<float>(model.layout());
  std::map<std::string, FileTensor> tensors;

  explicit SavedModel(const BlockSpec& block, bool tied = true, bool zero_centered_norms = false)
      : model({.vocab = 9,
               .width = 16,
               .layers = 2,
               .block = {block},
               .tied = tied,
               .zero_centered_norms = zero_centered_norms}) {
    save_checkpoint(directory.path(), model, weights);
    tensors = Safetensors(directory / "model.safetensors").tensors();
  }

  void rename(const std::string& from, const std::string& to) {
    for (const auto& [name, tensor] : std::exchange(tensors, {})) {
      const std::size_t at = name.find(from);
      tensors[at == std::string::npos ? name : std::string(name).replace(at, from.size(), to)] = tensor;
    }
  }

  void write(std::vector<OutputTensor> outputs = {}) const {
    for (const auto& item : tensors) {
      const FileTensor& tensor = item.second;
      outputs.push_back({.name = item.first, .dtype = tensor.dtype, .shape = tensor.shape, .bytes = [&tensor] {
                           return std::string(tensor.bytes);
                         }});
    }
    write_safetensors(directory / "model.safetensors", outputs);
  }

  void set_key(const char* key, const Json& value) const {
    Json config = Config::read(directory.path()).json;
    config[key] = value;
    write_file(directory / "config.json", config.dump());
  }

  void check_opens_alike() const {
    const std::vector<Token> tokens = random_tokens(12, 9);
    for (const bool map : {false, true}) {
      const auto loaded = Checkpoint(directory.path()).load(Cpu{}, model, {.map = map});
      CHECK(difference(logits_of(model, loaded, tokens).view(), logits_of(model, weights, tokens).view()) < 1e-5);
    }
  }
};

}  // namespace canon::testing
