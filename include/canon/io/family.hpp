// A format of checkpoints: how its config says what the model is, and how its files name the tensors.
#pragma once

#include <canon/io/json.hpp>
#include <canon/io/tensor_names.hpp>
#include <canon/model/registry.hpp>
#include <functional>
#include <string>
#include <vector>

namespace canon {

/// What a config says.
struct FamilyModel {
  ModelSpec spec{};                 ///< Sizes that are left at zero take their defaults.
  std::vector<TensorRule> rules{};  ///< How the family's files differ from the model's Layout. Saving follows these.
  /// Other ways in which its files are written. Opening takes the one that finds the most tensors.
  std::vector<std::vector<TensorRule>> other_rules{};
};

/// One `model_type` of config.json. A Registry takes your own.
struct Family {
  std::string model_type{};  ///< The value that chooses this family.
  /// The keys that describe a model. Saving drops those of every family from SaveOptions::extra_config.
  std::vector<std::string> keys{};
  /// It must apply or refuse each setting that changes the mathematics. The library puts the file's name before errors.
  std::function<FamilyModel(const Json& config)> read{};
  /// The config of a model, or null for one of another kind. It may leave out what the family cannot say, since the
  /// result counts only if it reads back as the same model. Left out, the family is never written.
  std::function<Json(const ModelSpec&)> write{};
  Json defaults = Json::object();  ///< Keys to save where neither `write` nor SaveOptions::extra_config has them.
};

}  // namespace canon
