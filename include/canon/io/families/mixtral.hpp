// Mixtral: a Transformer with experts.
#pragma once

#include <canon/io/families/transformer.hpp>

namespace canon::detail {

inline constexpr double default_router_coefficient = 0.001;

/// `module` holds the router and the experts. If `stack` is positive, each projection of so many experts is one tensor.
inline std::vector<TensorRule> mixtral_rules(const std::string& module, Index stack) {
  std::vector<TensorRule> rules{stored_frequencies(), layer_rule("model", "mlp.router", module + ".gate")};
  if (stack == 0) {
    rules.push_back(layer_rule("model", "mlp.experts.{expert}.gate_proj", module + ".experts.{expert}.w1"));
    rules.push_back(layer_rule("model", "mlp.experts.{expert}.down_proj", module + ".experts.{expert}.w2"));
    rules.push_back(layer_rule("model", "mlp.experts.{expert}.up_proj", module + ".experts.{expert}.w3"));
    return rules;
  }
  for (const auto& [first, all] : {std::pair{"gate_proj", "gate_up_proj"}, {"down_proj", "down_proj"}}) {
    rules.push_back({.memory = join("model.layers.{layer}.mlp.experts.0.", first, ".weight"),
                     .file = join("model.layers.{layer}.", module, ".experts.", all),
                     .kind = TensorRule::Kind::Joined,
                     .stack = stack});
  }
  return rules;
}

inline FamilyModel read_mixtral(const Json& json) {
  const Fields config(json, "");
  ModelSpec spec =
      read_common(config, {.vocab = 32000, .width = 4096, .layers = 32, .eps_key = "rms_norm_eps", .eps = 1e-5});
  AttentionSpec attention = read_attention(config, spec.width, {.kv_heads = 8, .rope = {.theta = 1e6}});
  attention.window = config.size_or("sliding_window", 0);
  const char* count_key = config.has("num_experts") ? "num_experts" : "num_local_experts";
  ExpertsOptions experts{.count = config.size(count_key, 8, max_repeats), .always_renormalize = true};
  experts.top_k = config.size("num_experts_per_tok", 2, experts.count);
  experts.width = config.size("intermediate_size", 14336);
  // Mixtral's shares of the choices sum to top_k, and ours to 1.
  const double balance =
      config.real("router_aux_loss_coef", default_router_coefficient) * static_cast<double>(experts.top_k);
  config.expect(is_finite(balance), "router_aux_loss_coef", "smaller");
  experts.balance = config.flag("output_router_logits", false) ? balance : 0;
  spec.block[0] = {.mixer = attention, .mlp = ExpertsSpec{.form = read_gated_form(config), .options = experts}};
  // Transformers 5 holds the experts in stacks, under `mlp`, and can save them so.
  return {.spec = spec,
          .rules = mixtral_rules("block_sparse_moe", 0),
          .other_rules = {mixtral_rules("mlp", experts.count), mixtral_rules("block_sparse_moe", experts.count),
                          mixtral_rules("mlp", 0)}};
}

inline Json write_mixtral(const ModelSpec& spec) {
  const auto* attention = std::get_if<AttentionSpec>(&spec.block[0].mixer);
  const auto* experts = std::get_if<ExpertsSpec>(&spec.block[0].mlp);
  if (attention == nullptr || experts == nullptr) return nullptr;
  const ExpertsOptions& options = experts->options;
  Json config = write_transformer(spec, *attention, experts->form.activation, "MixtralForCausalLM");
  config.update({{"intermediate_size", options.width},
                 {"num_local_experts", options.count},
                 {"num_experts_per_tok", options.top_k},
                 {"sliding_window", null_if_zero(attention->window)},
                 {"output_router_logits", options.balance > 0}});
  if (options.balance > 0) config["router_aux_loss_coef"] = options.balance / static_cast<double>(options.top_k);
  return config;
}

/// `router_aux_loss_coef` is no key of the model while the router's loss is off, so a config's own value carries over.
inline Family mixtral_family() {
  return {.model_type = "mixtral",
          .keys = transformer_keys_and(
              {"num_experts", "num_local_experts", "num_experts_per_tok", "sliding_window", "output_router_logits"}),
          .read = read_mixtral,
          .write = write_mixtral,
          .defaults = {{"router_aux_loss_coef", default_router_coefficient}}};
}

}  // namespace canon::detail
