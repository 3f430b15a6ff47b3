// One call that tests a token mixer with every channel mixer and a spread of Canon settings.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/testing/model_checks.hpp>

namespace canon::testing {

/// The width of the suite's models, which a mixer's options must fit.
inline constexpr Index suite_width = 16;

}  // namespace canon::testing

namespace canon::detail {

template <class M, class Channel>
LanguageModel<Block<M, Channel, DynamicCanon>> suite_model(const typename M::Options& mixer,
                                                           const typename Channel::Options& channel,
                                                           CanonSettings canon, Index layers) {
  if (!HasSite<M>) canon.sites = canon.sites & At::ACD;
  if (!HasSite<Channel>) canon.sites = canon.sites & At::ABC;
  return LanguageModel<Block<M, Channel, DynamicCanon>>(
      {.vocab = 11, .width = testing::suite_width, .layers = layers, .block = {mixer, channel, canon}});
}

}  // namespace canon::detail

namespace canon::testing {

/// Runs ModelChecks on blocks of these two mixers, for several Canon settings.
template <class M, class Channel>
void check_mixers(const char* label, const typename M::Options& mixer = {},
                  const typename Channel::Options& channel = {}) {
  constexpr std::array<CanonSettings, 4> spread{{{.sites = At::ABCD},
                                                 {.sites = At::None},
                                                 {.sites = At::AC, .taps = 2, .residual = false},
                                                 {.sites = At::BD, .taps = 5, .silu = true, .bias = true}}};
  for (const CanonSettings& canon : spread) {
    try {
      const auto model = detail::suite_model<M, Channel>(mixer, channel, canon, canon.sites == At::ABCD ? 2 : 1);
      ModelChecks(model).all();
    } catch (const Error& error) {
      detail::fail("with ", label, " and Canon-", to_string(canon.sites), ": ", error.what());
    }
  }
}

/// Raises an Error if the mixer fails any check. `extremes` are more weights to try it with, in float as well.
template <class M>
void check_mixer(const typename M::Options& options = {},
                 const std::vector<Overrides>& extremes = {{}, strong_decay(-20), strong_decay(-90)}) {
  check_mixers<M, SwiGlu>("SwiGlu", options, {.width = 12});
  check_mixers<M, GatedMlp<Activation::SquaredRelu>>("a gated squared ReLU", options, {.width = 8});
  check_mixers<M, Mlp<Activation::Gelu>>("a plain GELU", options, {.width = 10, .bias = true});
  check_mixers<M, Experts<>>("experts", options, {.count = 3, .width = 6, .capacity = 1, .z_loss = 0.01});
  check_mixers<M, NoChannelMixer>("no channel mixer", options);

  const auto model = detail::suite_model<M, SwiGlu>(options, {}, {}, 2);
  for (const Overrides& overrides : extremes) {
    ModelChecks checks(model, overrides);
    checks.all();
    checks.single_precision(model, overrides);
  }
}

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
