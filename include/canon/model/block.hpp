// A block, composed from policies given in any order.
#pragma once

#include <canon/layers/canon_variant.hpp>
#include <canon/layers/channel_mixers/mlp.hpp>
#include <canon/layers/read_rows.hpp>
#include <canon/layers/residuals/residual.hpp>
#include <canon/layers/sublayer.hpp>
#include <canon/layers/token_mixers/attention.hpp>
#include <type_traits>

namespace canon {

/// The default for a block's memory.
struct NoMemory {
  using Slot = MemorySlot;  ///< It takes the place of a memory such as Engram.
  static constexpr PolicyName name{.stored = "none", .type = "canon::NoMemory"};  ///< In configs and in C++.
  /// There is nothing to choose.
  struct Options {
    bool operator==(const Options&) const = default;
  };

  /// Registers nothing.
  NoMemory(const Scope&, Options) {}
  /// False, since no layer has a memory.
  explicit operator bool() const { return false; }
  /// There are no defaults to fill in.
  static Options describe() { return {}; }
  /// Returns x as it is.
  auto operator()(auto&, auto x) const { return x; }
};

/// The options of a Block, with a member for each of its policies.
template <class MixerOptions, class ChannelOptions, class CanonOptions, class ResidualOptions, class MemoryOptions>
struct BlockOptions {
  MixerOptions mixer{};        ///< The token mixer's.
  ChannelOptions mlp{};        ///< The channel mixer's.
  CanonOptions canon{};        ///< Empty, unless the policy is DynamicCanon or a CanonVariant.
  ResidualOptions residual{};  ///< Empty, unless the scheme has several streams.
  MemoryOptions memory{};      ///< Empty, unless the block has a memory.
};

namespace detail {

template <class M>
constexpr Recipe recipe_of() {
  if constexpr (requires { M::recipe; }) return M::recipe;
  return {};
}

/// Stands in for a part that a block does not have.
struct NoPart {
  NoPart(const auto&... /*arguments*/) {}
  auto operator()(auto&, const auto& stream) const { return stream; }
};

template <class Sites, At... Site>
constexpr bool has_library_canon = ((std::derived_from<typename Sites::template Layer<Site>, CanonLayer> ||
                                     std::same_as<typename Sites::template Layer<Site>, EmptySite>) &&
                                    ...);

/// The type that `Block<...>` names, with its policies in one order.
template <class Token, class Channel, class Sites, class Scheme, class Memory = NoMemory>
class BasicBlock {
 public:
  using Options = BlockOptions<typename Token::Options, typename Channel::Options, typename Sites::Options,
                               typename Scheme::Options, typename Memory::Options>;
  using ResidualScheme = Scheme;
  static constexpr bool has_channel_mixer = !std::same_as<Channel, NoChannelMixer>;

  /// `scope` should follow recipe(options).
  BasicBlock(const Scope& scope, const Options& options)
      : canon_(Sites::settings(options.canon)),
        first_(scope, detail::token_sublayer, options.mixer, canon_, options.residual),
        second_(scope, detail::channel_sublayer, options.mlp, canon_, options.residual),
        memory_(scope, detail::streams_of(scheme()), options.memory), given_(options) {}

  static constexpr Recipe recipe(const Options&) { return detail::recipe_of<Token>(); }

  /// The settings of the library's Canon, without the sites of a half that the block does not have.
  CanonSettings canon() const {
    CanonSettings settings{.sites = At::None};
    if constexpr (!HoldsVariant<Sites>) settings = canon_;
    if (!has_channel_mixer) settings.sites = settings.sites & token_half_sites;
    return settings;
  }
  const Scheme& scheme() const { return first_.scheme(); }
  const Memory& memory() const { return memory_.memory(); }
  const Token& token_mixer() const { return first_.mixer(); }
  const Channel& channel_mixer() const
    requires has_channel_mixer
  {
    return second_.mixer();
  }

  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, const Tensor<T>& stream) const {
    return run(ctx, stream, ReadRows::All);
  }
  template <class T, class D>
  Tensor<T> run(Context<T, D>& ctx, const Tensor<T>& stream, [[maybe_unused]] detail::ReadRows read) const {
    const Tensor<T> mixed = first_(ctx, memory_(ctx, stream));
    if constexpr (has_plain_mlp_half) {
      return detail::run_mlp_half(second_, ctx, mixed, canon_, read);
    } else {
      return second_(ctx, mixed);
    }
  }

 private:
  friend struct BlockAccess;

  static constexpr bool has_plain_mlp_half = std::derived_from<Channel, AnyMlp> && opens_branch<Channel> &&
                                             std::same_as<Scheme, Residual> &&
                                             has_library_canon<Sites, At::C, At::D, At::M> && !HoldsVariant<Sites>;

  using CanonOptions = std::conditional_t<HoldsVariant<Sites>, typename Sites::Options, CanonSettings>;
  template <At Site>
  using LayerAt = typename Sites::template Layer<Site>;
  using TokenSites =
      std::conditional_t<std::same_as<LayerAt<At::K>, EmptySite> && std::same_as<LayerAt<At::V>, EmptySite>,
                         LayerAt<At::B>, WithKeyValueSites<LayerAt<At::B>, LayerAt<At::K>, LayerAt<At::V>>>;
  using TokenHalf = Sublayer<Token, LayerAt<At::A>, TokenSites, Scheme, CanonOptions, LayerAt<At::O>>;
  using ChannelHalf = Sublayer<Channel, LayerAt<At::C>, LayerAt<At::D>, Scheme, CanonOptions, LayerAt<At::M>>;

  CanonOptions canon_;
  TokenHalf first_;
  std::conditional_t<has_channel_mixer, ChannelHalf, NoPart> second_;
  detail::MemorySublayer<Memory> memory_;
  // A config holds an added policy's options as they were given.
  [[no_unique_address]] std::conditional_t<Added<Token> || Added<Channel> || Added<Memory>, Options, NoPart> given_;
};

template <class... Policies>
inline constexpr bool skips_unread_rows<BasicBlock<Policies...>> = true;

/// What describing a block needs of it, beside its public members.
struct BlockAccess {
  static const auto& given_options(const auto& block) { return block.given_; }
  static const auto& canon_options(const auto& block) { return block.canon_; }
};

/// The first of the policies that fills a slot, or the default.
template <class Slot, class Default, class... Policies>
struct Choose {
  using Type = Default;
};
template <class Slot, class Default, class First, class... Rest>
struct Choose<Slot, Default, First, Rest...>
    : std::conditional_t<Fills<First, Slot>, Choose<Slot, First>, Choose<Slot, Default, Rest...>> {};

template <class... Policies>
struct ResolveBlock {
  template <class Slot>
  static constexpr int count = (0 + ... + Fills<Policies, Slot>);

  using Token = typename Choose<TokenMixerSlot, Attention<Rope>, Policies...>::Type;
  using Channel = typename Choose<ChannelMixerSlot, SwiGlu, Policies...>::Type;
  using CanonPolicy = typename Choose<CanonSlot, NoCanon, Policies...>::Type;
  static constexpr bool is_variant = CanonVariant<CanonPolicy>;
  static constexpr bool is_library_canon = requires { CanonPolicy::required_sites; };
  using Sites = std::conditional_t<is_library_canon, CanonPolicy,
                                   std::conditional_t<is_variant, VariantSites<CanonPolicy>, NoCanon>>;
  using Scheme = typename Choose<ResidualSlot, Residual, Policies...>::Type;
  using Memory = typename Choose<MemorySlot, NoMemory, Policies...>::Type;
  static constexpr bool no_channel_mixer = std::same_as<Channel, NoChannelMixer>;
  // As plain values, which spares the reader the compiler's account of each concept.
  static constexpr bool constructible = Mixer<Token> && (no_channel_mixer || Mixer<Channel>);
  static constexpr bool holds_b = HasSite<Token>;
  static constexpr bool holds_kv = HasKeyValueSites<Token>;
  static constexpr bool holds_d = no_channel_mixer || HasSite<Channel>;
  static constexpr int positions = (0 + ... + Position<Policies>);

  static_assert(positions == 0, "canon: a position goes inside the mixer, as in Block<Attention<Rope>>");
  static_assert(count<TokenMixerSlot> + count<ChannelMixerSlot> + count<CanonSlot> + count<ResidualSlot> +
                        count<MemorySlot> + positions ==
                    sizeof...(Policies),
                "canon: each argument of Block must be a policy, with `using Slot = ...` and `struct Options`");
  static_assert(count<TokenMixerSlot> <= 1,
                "canon: a Block has one token mixer; for a hybrid, use Cycle<Block<...>, Block<...>>");
  static_assert(count<ChannelMixerSlot> <= 1, "canon: a Block has one channel mixer");
  static_assert(count<CanonSlot> <= 1,
                "canon: a Block has one Canon policy; join the sites, as in Canon<At::A | At::C>");
  static_assert(count<ResidualSlot> <= 1, "canon: a Block has one residual scheme");
  static_assert(count<MemorySlot> <= 1, "canon: a Block has one memory");
  static_assert(constructible, "canon: a mixer needs a constructor from (const Scope&, Options)");
  static_assert(is_library_canon || is_variant,
                "canon: a variant of Canon needs `At sites` in its Options, and a constructor from (const Scope&, "
                "CanonPlace, Options)");
  static_assert(!contains(Sites::required_sites, At::B) || holds_b,
                "canon: this token mixer has no place for Canon-B; drop At::B, or give the mixer site_width()");
  static_assert(!overlap(Sites::required_sites, At::KV) || holds_kv,
                "canon: only Attention has a place for Canon-K and Canon-V");
  static_assert(!contains(Sites::required_sites, At::D) || holds_d,
                "canon: this channel mixer has no place for Canon-D (experts do not see a token's neighbours); use "
                "Canon<At::ABC>, or At::M in place of D");

  using Type = BasicBlock<Token, Channel, Sites, Scheme, Memory>;
};

}  // namespace detail

/// Takes at most one policy for each slot. The defaults are Attention<Rope>, SwiGlu, NoCanon, Residual and NoMemory.
template <class... Policies>
using Block = typename detail::ResolveBlock<Policies...>::Type;

}  // namespace canon
