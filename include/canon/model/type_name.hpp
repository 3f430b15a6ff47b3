// The static type that a ModelSpec stands for, as C++ source.
#pragma once

#include <canon/core/hide_macros.inc>

#include <array>
#include <canon/model/spec.hpp>
#include <string>

namespace canon {

namespace detail {

inline std::string type_name(const TokenMixerSpec& mixer) {
  const auto* attention = std::get_if<AttentionSpec>(&mixer);
  return attention != nullptr ? join(name_of(mixer).type, "<", name_of(attention->position).type, ">")
                              : name_of(mixer).type;
}

inline std::string type_name(const MlpForm& form) {
  constexpr std::array activations{"Silu", "Gelu", "SquaredRelu", "Sigmoid", "Relu", "GeluTanh", "Identity"};
  if (form == SwiGlu::form) return "canon::SwiGlu";
  return join(form.gated ? "canon::GatedMlp" : "canon::Mlp",
              "<canon::Activation::", activations[static_cast<std::size_t>(form.activation)], ">");
}

inline std::string type_name(const ChannelMixerSpec& mixer) {
  if (const auto* mlp = std::get_if<MlpSpec>(&mixer)) return type_name(mlp->form);
  if (const auto* experts = std::get_if<ExpertsSpec>(&mixer))
    return join("canon::Experts<", type_name(experts->form), ">");
  return name_of(mixer).type;
}

inline std::string type_name(At sites) {
  std::string parts;
  for (const At part : {At::ABCD, At::KV, At::O, At::M}) {
    if (overlap(sites, part)) parts += join(parts.empty() ? "" : " | ", "canon::At::", to_string(sites & part));
  }
  return parts;
}

inline std::string type_name(const CanonSettings& canon) {
  constexpr std::array starts{"Random", "Small", "Zero", "Identity", "Mean"};
  std::string name = "canon::Canon<" + type_name(canon.sites);
  const auto add_if = [&](bool has_it, const auto&... modifier) {
    if (has_it) name += join(", canon::", modifier...);
  };
  add_if(canon.taps != 4, "Taps<", canon.taps, ">");
  add_if(!canon.residual, "WithoutResidual");
  add_if(canon.silu, "WithSilu");
  add_if(canon.bias, "WithBias");
  add_if(canon.frozen, "Frozen");
  for (std::size_t i = 0; i < site_letters.size(); ++i) {
    const TapsStart start = canon.start.of(site_number(i));
    add_if(start != TapsStart::Random, "StartingAs<", type_name(site_number(i)),
           ", canon::TapsStart::", starts[static_cast<std::size_t>(start)], ">");
  }
  const LayerRange& layers = canon.layers;
  add_if(layers != LayerRange{}, "InLayers<", layers.first, ", ", layers.end, ", ", layers.step, ">");
  add_if(canon.shared_head_size != 0, "SharedByHead<", canon.shared_head_size, ">");
  add_if(canon.dynamic_head_size != 0, "DynamicByHead<", canon.dynamic_head_size, ">");
  add_if(canon.dynamic_rank != 0, "DynamicLowRank<", canon.dynamic_rank, ">");
  return name + ">";
}

inline std::string type_name(const ResidualSpec& residual) {
  constexpr std::array schemes{"Residual", "GatedResidual", "ReZero", "NoResidual", "Mhc", "HyperConnections"};
  const std::string scheme = join("canon::", schemes[static_cast<std::size_t>(residual.kind)]);
  return residual.sandwich ? join("canon::Sandwich<", scheme, ">") : scheme;
}

inline std::string type_name(const BlockSpec& block) {
  std::string policies = join(type_name(block.mixer), ", ", type_name(block.mlp));
  if (block.canon.sites != At::None) policies += join(", ", type_name(block.canon));
  if (block.canon_variant) policies += join(", ", entry_of(*block.canon_variant, BlockPart::Canon).name.type);
  if (block.residual != ResidualSpec{}) policies += join(", ", type_name(block.residual));
  if (block.memory != MemorySpec{}) policies += join(", ", name_of(block.memory).type);
  return join("canon::Block<", policies, ">");
}

}  // namespace detail

/// The static type of a spec, as C++ source. options_for() then gives its sizes.
inline std::string type_name(const ModelSpec& spec) {
  std::string parts;
  Index part_count = 0;
  for (auto run = spec.block.begin(); run != spec.block.end(); ++part_count) {
    const auto end = std::find_if(run, spec.block.end(), [&](const BlockSpec& block) { return block != *run; });
    const std::string block = detail::type_name(*run);
    parts += detail::join(part_count > 0 ? ", " : "",
                          end - run > 1 ? detail::join("canon::Repeat<", end - run, ", ", block, ">") : block);
    run = end;
  }
  return detail::join("canon::LanguageModel<", part_count > 1 ? "canon::Cycle<" + parts + ">" : parts, ">");
}

}  // namespace canon

#include <canon/core/restore_macros.inc>
