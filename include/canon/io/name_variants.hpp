// Which of the ways to name a family's tensors a file has taken.
#pragma once

#include <algorithm>
#include <canon/io/config.hpp>
#include <canon/io/weights.hpp>

namespace canon::detail {

/// Allows for two forms in which transformers opens any family.
inline TensorNames with_common_variants(TensorNames names, const ModelSpec& spec, const TensorSet& tensors) {
  const auto any_name_has = [&](std::string_view part) {
    return std::ranges::any_of(tensors.all(),
                               [&](const auto& item) { return item.first.find(part) != std::string::npos; });
  };
  // A base model, which has no head, is saved without the first part of each name.
  const std::string usual = names.renamed(embedding_name);
  const std::string prefix = usual.substr(0, usual.find('.') + 1);
  if (!any_name_has(prefix) && any_name_has("layers.")) names.missing_prefix = prefix;

  // Of two tied tensors, safetensors' own save_model keeps the one whose name sorts first.
  names.embedding_is_head =
      spec.tied && tensors.find(names.renamed(embedding_name)) == nullptr && tensors.find(head_name) != nullptr;
  return names;
}

/// The names that `tensors` go by.
inline TensorNames names_in_use(const Config& config, const TensorSet& tensors) {
  TensorNames best = with_common_variants(config.names, config.spec, tensors);
  if (config.other_names.empty()) return best;
  const DynamicModel model(config.spec);
  const auto found_by = [&](const TensorNames& names) {
    return std::ranges::count_if(stored_tensors(model.layout(), names),
                                 [&](const StoredTensor& stored) { return tensors.find(stored.name) != nullptr; });
  };
  for (const TensorNames& other : config.other_names) {
    const TensorNames names = with_common_variants(other, config.spec, tensors);
    if (found_by(names) > found_by(best)) best = names;
  }
  return best;
}

}  // namespace canon::detail
