// The other ways in which the files that transformers opens name a family's tensors.
#pragma once

#include <algorithm>
#include <canon/io/weights.hpp>
#include <canon/model/spec.hpp>

namespace canon::detail {

/// As the parameter table has them.
inline constexpr const char* embedding_name = "model.embed_tokens.weight";
inline constexpr const char* head_name = "lm_head.weight";

/// A family's `names`, changed to those that `tensors` go by.
inline TensorNames names_in_use(TensorNames names, const ModelSpec& spec, const TensorSet& tensors) {
  const auto any_name_has = [&](std::string_view part) {
    return std::ranges::any_of(tensors.all(),
                               [&](const auto& item) { return item.first.find(part) != std::string::npos; });
  };

  // Transformers 5 holds Mixtral's experts in stacks, under `mlp`, and can save them so.
  const auto* experts = std::get_if<ExpertsSpec>(&spec.block[0].mlp);
  if (experts != nullptr && names.renamed(".mlp.") == ".block_sparse_moe.") {
    if (any_name_has(".experts.gate_up_proj")) names.stacked_experts = experts->options.count;
    if (any_name_has(".mlp.gate.")) names.renames.emplace_back(".block_sparse_moe.", ".mlp.");
  }

  // A base model, which has no head, is saved without the first part of each name.
  const std::string usual = names.renamed(embedding_name);
  const std::string prefix = usual.substr(0, usual.find('.') + 1);
  if (!any_name_has(prefix) && any_name_has("layers.")) names.renames.emplace_back(prefix, "");

  // Of two tied tensors, safetensors' own save_model keeps the one whose name sorts first.
  const std::string embedding = names.renamed(embedding_name);
  if (spec.tied && tensors.find(embedding) == nullptr && tensors.find(head_name) != nullptr)
    names.renames.emplace_back(embedding, head_name);
  return names;
}

}  // namespace canon::detail
