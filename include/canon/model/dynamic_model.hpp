// One model type that takes its whole structure from a ModelSpec, so that a checkpoint opens with no rebuild.
// It runs the same layers as the static types, and so gives the same numbers.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/layers/residuals/any_residual.hpp>
#include <canon/model/registry.hpp>
#include <optional>
#include <variant>
#include <vector>

namespace canon {

namespace detail {

class DynamicBlock {
 public:
  using ResidualScheme = AnyResidual;

  DynamicBlock(const Scope& scope, const BlockSpec& spec);

  static Recipe recipe(const BlockSpec& spec) {
    const auto* added = std::get_if<AddedSpec>(&spec.mixer);
    return added != nullptr ? entry_of(*added, BlockPart::TokenMixer).recipe : TokenMixers::recipes[spec.mixer.index()];
  }

  const CanonSettings& canon() const { return canon_.settings; }
  const AnyResidual& scheme() const { return first_.scheme(); }
  const AnyMemory<Memories>& memory() const { return memory_.memory(); }

  BlockSpec spec() const;

  auto operator()(auto& ctx, const auto& stream) const { return run(ctx, stream, ReadRows::All); }
  template <class T, class D>
  Tensor<T> run(Context<T, D>& ctx, const Tensor<T>& stream, ReadRows read) const;

 private:
  template <class List>
  using Half = Sublayer<AnyMixer<List>, AnySite, AnyInnerSite, AnyResidual, AnyCanon, AnySite>;

  static AnyCanon canon_of(const BlockSpec& spec);

  AnyCanon canon_;
  Half<TokenMixers> first_;
  std::optional<Half<ChannelMixers>> second_;
  MemorySublayer<AnyMemory<Memories>> memory_;
  bool has_plain_mlp_half_;
};

template <>
inline constexpr bool skips_unread_rows<DynamicBlock> = true;

template <>
class Blocks<DynamicBlock> {
 public:
  using Options = std::vector<BlockSpec>;
  using ResidualScheme = AnyResidual;

  static Recipe recipe(const Options& specs) { return DynamicBlock::recipe(specs.front()); }

  void append(Index i, const Scope& scope, const Options& specs);
  void visit(Index i, const auto& f) const { f(blocks_[i]); }

 private:
  std::vector<DynamicBlock> blocks_;
};

template <class T, class D>
Tensor<T> DynamicBlock::run(Context<T, D>& ctx, const Tensor<T>& stream, ReadRows read) const {
  const Tensor<T> mixed = first_(ctx, memory_(ctx, stream));
  if (!second_) return mixed;
  return detail::run_mlp_half(*second_, ctx, mixed, canon_.settings, has_plain_mlp_half_ ? read : ReadRows::All);
}

#if !CANON_DEFINES_PREBUILT_IO && !defined(__CUDACC__)
extern template Tensor<float> DynamicBlock::run(Context<float, Cpu>&, const Tensor<float>&, ReadRows) const;
extern template Tensor<double> DynamicBlock::run(Context<double, Cpu>&, const Tensor<double>&, ReadRows) const;
#endif

#if CANON_DEFINES_PREBUILT_IO
CANON_PREBUILT_IO DynamicBlock::DynamicBlock(const Scope& scope, const BlockSpec& spec)
    : canon_(canon_of(spec)), first_(scope, token_sublayer, spec.mixer, canon_, spec.residual),
      memory_(scope, scheme().streams(), spec.memory),
      has_plain_mlp_half_(std::holds_alternative<MlpSpec>(spec.mlp) && !spec.canon_variant && is_plain_sum(scheme())) {
  if (!std::holds_alternative<NoChannelMixer::Options>(spec.mlp))
    second_.emplace(scope, channel_sublayer, spec.mlp, canon_, spec.residual);
}

CANON_PREBUILT_IO BlockSpec DynamicBlock::spec() const {
  return {.mixer = first_.mixer().describe(),
          .mlp = second_ ? second_->mixer().describe() : NoChannelMixer::Options{},
          .canon = canon_.settings,
          .residual = scheme().describe(),
          .memory = memory().describe(),
          .canon_variant = canon_.variant};
}

CANON_PREBUILT_IO AnyCanon DynamicBlock::canon_of(const BlockSpec& spec) {
  require(!spec.canon_variant || spec.canon.sites == At::None,
          "a block has either canon.sites or a canon_variant, not both");
  return {.settings = normalized(spec).canon, .variant = spec.canon_variant};
}

CANON_PREBUILT_IO void Blocks<DynamicBlock>::append(Index i, const Scope& scope, const Options& specs) {
  require(!specs.empty(), "the model has no blocks");
  const BlockSpec& spec = specs[i % std::ssize(specs)];
  require(spec.residual.kind == specs[0].residual.kind && spec.residual.sandwich == specs[0].residual.sandwich,
          "layer ", i, " has another residual scheme than layer 0, but all blocks of a model must have the same");
  blocks_.emplace_back(scope.following(DynamicBlock::recipe(spec)), spec);
}
#endif

}  // namespace detail

/// A LanguageModel whose structure is chosen at run time. Its Options are a ModelSpec.
using DynamicModel = LanguageModel<detail::DynamicBlock>;

}  // namespace canon

#include <canon/core/restore_macros.inc>
