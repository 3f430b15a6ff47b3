// One model type that takes its whole structure from a ModelSpec, so that any checkpoint opens with no rebuild.
// It runs the same layers as the static types, and so gives the same numbers.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/model/dynamic_policies.hpp>
#include <optional>
#include <variant>
#include <vector>

namespace canon {

namespace detail {

class DynamicBlock {
 public:
  using ResidualScheme = AnyResidual;

  DynamicBlock(const Scope& scope, const BlockSpec& spec)
      : canon_(normalized(spec).canon), first_(scope, token_sublayer, spec.mixer, spec.canon, spec.residual),
        memory_(scope, scheme().streams(), spec.memory) {
    if (!std::holds_alternative<NoChannelMixer::Options>(spec.mlp))
      second_.emplace(scope, channel_sublayer, spec.mlp, spec.canon, spec.residual);
  }

  static Recipe recipe(const BlockSpec& spec) {
    if (std::holds_alternative<AttentionSpec>(spec.mixer)) return {};
    const bool is_mamba =
        std::holds_alternative<Mamba2Options>(spec.mixer) || std::holds_alternative<Mamba1Options>(spec.mixer);
    return is_mamba ? mamba_recipe : linear_attention_recipe;
  }

  const CanonSettings& canon() const { return canon_; }
  const AnyResidual& scheme() const { return first_.scheme(); }
  const AnyMemory& memory() const { return memory_.memory(); }

  BlockSpec spec() const {
    return {first_.mixer().describe(), second_ ? second_->mixer().describe() : NoChannelMixer::Options{}, canon_,
            scheme().describe(), memory().describe()};
  }

  auto operator()(auto& ctx, const auto& stream) const {
    const auto mixed = first_(ctx, memory_(ctx, stream));
    return second_ ? (*second_)(ctx, mixed) : mixed;
  }

 private:
  template <class Spec, class... Mixers>
  using Half = Sublayer<AnyMixer<Spec, Mixers...>, CanonLayer, CanonLayer, AnyResidual>;

  CanonSettings canon_;
  Half<TokenMixerSpec, Attention<AnyPosition>, Gla, GatedDeltaNet, Mamba2, Mamba1> first_;
  std::optional<Half<ChannelMixerSpec, AnyMlp, AnyExperts>> second_;
  MemorySublayer<AnyMemory> memory_;
};

template <>
class Blocks<DynamicBlock> {
 public:
  using Options = std::vector<BlockSpec>;
  using ResidualScheme = AnyResidual;

  static Recipe recipe(const Options& specs) { return DynamicBlock::recipe(specs.front()); }

  void append(Index i, const Scope& scope, const Options& specs) {
    require(!specs.empty(), "the model has no blocks");
    const BlockSpec& spec = specs[i % std::ssize(specs)];
    require(spec.residual.kind == specs[0].residual.kind && spec.residual.sandwich == specs[0].residual.sandwich,
            "layer ", i, " has another residual scheme than layer 0, but all blocks of a model must have the same");
    blocks_.emplace_back(scope.following(DynamicBlock::recipe(spec)), spec);
  }
  void visit(Index i, const auto& f) const { f(blocks_[i]); }

 private:
  std::vector<DynamicBlock> blocks_;
};

}  // namespace detail

/// Its Options are a ModelSpec.
using DynamicModel = LanguageModel<detail::DynamicBlock>;

}  // namespace canon

#include <canon/core/restore_macros.inc>
