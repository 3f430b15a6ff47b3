// A variant of Canon from outside the library, whose four taps lie `dilation` tokens apart.
#pragma once

#include <canon/canon.hpp>

struct DilatedCanon {
  using Slot = canon::CanonSlot;
  static constexpr canon::PolicyName name{.stored = "example.dilated_canon", .type = "DilatedCanon"};

  struct Options {
    canon::At sites = canon::At::ABCD;
    canon::Index dilation = 2;

    static void fields(auto& options, auto& f) {  // What a config stores.
      f("sites", options.sites);
      f("dilation", options.dilation);
    }
  };

  canon::Index dilation;
  canon::Param taps;
  canon::State history;

  DilatedCanon(const canon::Scope& scope, canon::CanonPlace place, const Options& options)
      : dilation(scope.check_size("dilation", options.dilation, 64)),
        taps(scope.param(canon::Role::Taps, "weight", place.width, 4, canon::Init::fan_in(4))),
        history(scope.state(3 * dilation, place.width)) {}

  auto operator()(auto& ctx, auto x) const {
    return conv(ctx, x, taps, history, {.residual = true, .dilation = dilation});
  }
};
