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
  constexpr std::array activations{"Silu", "Gelu", "SquaredRelu", "Sigmoid", "Relu", "GeluTanh"};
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

inline std::string type_name(const CanonSettings& canon) {
  return join("canon::Canon<canon::At::", to_string(canon.sites),
              canon.taps == 4 ? "" : join(", canon::Taps<", canon.taps, ">"),
              canon.residual ? "" : ", canon::WithoutResidual", canon.silu ? ", canon::WithSilu" : "",
              canon.bias ? ", canon::WithBias" : "", canon.frozen ? ", canon::Frozen" : "", ">");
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
