// A token mixer from outside the library. This is all it takes to train and decode.
#pragma once

#include <canon/canon.hpp>

struct GatedConv {
  using Slot = canon::TokenMixerSlot;
  struct Options {};

  canon::Index d;
  canon::Param in, taps, out;
  canon::State history;

  GatedConv(const canon::Scope& s, Options)
      : d(s.width), in(s.param("in", 2 * d, d)), taps(s.param(canon::Role::Taps, "taps", d, 4, {})),
        out(s.param("out", d, d)), history(s.state(3, d)) {}

  canon::Index site_width() const { return 2 * d; }  // opts in to Canon-B

  auto operator()(auto& ctx, auto x, const auto& site) const {
    auto h = site(ctx, linear(ctx, x, in));  // Canon-B, or nothing
    auto v = conv(ctx, h.columns(d, d), taps, history);
    return linear(ctx, glu(ctx, h.columns(0, d), v), out);
  }
};
