// A policy for each part of a block, as a user would write them, with options of every kind that a config holds.
#pragma once

#include <canon/canon.hpp>
#include <string>
#include <vector>

#include "../../examples/dilated_canon.hpp"

namespace added {

struct ConvMixer {
  using Slot = canon::TokenMixerSlot;
  static constexpr canon::PolicyName name{.stored = "test.conv", .type = "added::ConvMixer"};

  struct Gate {
    canon::Activation function = canon::Activation::Silu;
    bool is_used = true;

    static void fields(auto& options, auto& f) {
      f("function", options.function);
      f("is_used", options.is_used);
    }
  };
  struct Options {
    int taps = 3;
    Gate gate{};
    std::string note{};

    static void fields(auto& options, auto& f) {
      f("taps", options.taps);
      f("gate", options.gate);
      f("note", options.note);
    }
  };

  canon::Index width;
  Gate gate;
  canon::Param in, taps;
  canon::State history;

  ConvMixer(const canon::Scope& scope, const Options& options)
      : width(scope.width), gate(options.gate), in(scope.param("in", 2 * width, width)),
        taps(scope.param(canon::Role::Taps, "taps", width, options.taps, {})),
        history(scope.state(options.taps - 1, width)) {}

  canon::Index site_width() const { return 2 * width; }

  auto operator()(auto& ctx, auto x, const auto& site) const {
    const auto [left, right] = site(ctx, linear(ctx, x, in)).split(width, width);
    const auto mixed = conv(ctx, right, taps, history);
    return gate.is_used ? glu(ctx, left, mixed, gate.function) : add(ctx, left, mixed);
  }
};

/// A channel mixer with no place for Canon-D.
struct Projection {
  using Slot = canon::ChannelMixerSlot;
  static constexpr canon::PolicyName name{.stored = "test.projection", .type = "added::Projection"};
  struct Options {};

  canon::Param weight;

  Projection(const canon::Scope& scope, Options /*options*/)
      : weight(scope.param("weight", scope.width, scope.width)) {}
  auto operator()(auto& ctx, auto x, const auto& /*site*/) const { return linear(ctx, x, weight); }
};

/// Rotates only the first pair of each head.
struct OnePair {
  static constexpr canon::PolicyName name{.stored = "test.one_pair", .type = "added::OnePair"};
  struct Options {
    double slowdown = 1;

    static void fields(auto& options, auto& f) { f("slowdown", options.slowdown); }
  };

  canon::op::Rotation first_pair;

  OnePair(const canon::Scope& /*scope*/, const canon::Heads& heads, const Options& options)
      : first_pair{.heads = heads.count, .head_dim = heads.size, .channels = 2, .scaling = {options.slowdown}} {}
  static canon::op::DistanceRule rule() { return {}; }
  canon::op::Rotation rotation() const { return first_pair; }
};

/// A memory that adds a projection of the stream, in some layers.
struct Echo {
  using Slot = canon::MemorySlot;
  static constexpr canon::PolicyName name{.stored = "test.echo", .type = "added::Echo"};
  struct Options {
    std::vector<canon::Index> layers{0};

    static void fields(auto& options, auto& f) { f("layers", options.layers); }
  };

  canon::Param weight;

  Echo(const canon::Scope& scope, const Options& options) {
    if (std::ranges::count(options.layers, scope.layer) > 0) weight = scope.param("weight", scope.width, scope.width);
  }
  explicit operator bool() const { return static_cast<bool>(weight); }
  auto operator()(auto& ctx, auto x) const { return add(ctx, x, linear(ctx, x, weight)); }
};

using Model = canon::LanguageModel<
    canon::Cycle<canon::Block<ConvMixer, Projection, DilatedCanon>, canon::Block<canon::Attention<OnePair>, Echo>>>;

/// No option has its default.
inline Model model() {
  Model::Options options{.vocab = 11, .width = 8, .layers = 2};
  auto& [first, second] = options.block;
  first.mixer = {.taps = 2, .gate = {.function = canon::Activation::Gelu}, .note = "naïve \"note\""};
  first.canon = {.sites = canon::At::ABC, .dilation = 3};
  second.mixer = {.heads = 2, .position = {.slowdown = 2.5}};
  second.mlp.width = 8;
  second.memory.layers = {1, 7};
  return Model(options);
}

template <class... Targets>
canon::Registry registry() {
  canon::Registry all;
  all.add<ConvMixer, Targets...>();
  all.add<Projection, Targets...>();
  all.add<OnePair, Targets...>();
  all.add<Echo, Targets...>();
  all.add<DilatedCanon, Targets...>();
  return all;
}

}  // namespace added
