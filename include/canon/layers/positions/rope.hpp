// Rotary positions, on all of each head or on a part.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/layers/positions/position.hpp>
#include <cmath>

namespace canon {

/// The frequencies of Rope, and which heads and channels it rotates.
struct RopeOptions {
  double theta = 10000;                 ///< Pair i, from 0, turns by theta^(-2i / channels) radians for each token.
  Index channels = 0;                   ///< Rotated in each head, from the first; even. Zero means the type's share.
  Index heads = 0;                      ///< Rotated query heads, from the first. Zero means the type's share.
  RopePairs pairs = RopePairs::Halves;  ///< Which two channels turn together.
  RopeScaling scaling{};                ///< Slows the rotation for a longer context. The default changes nothing.

  bool operator==(const RopeOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("theta", options.theta);
    f("channels", options.channels);
    f("heads", options.heads);
    f("pairs", options.pairs);
    f("scaling", options.scaling);
  }
};

/// Rotates pairs of channels of q and k by angles that grow with the position, so that a score depends on distance.
class Rope {
 public:
  using Options = RopeOptions;                                                ///< The frequencies, and what is rotated.
  static constexpr PolicyName name{.stored = "rope", .type = "canon::Rope"};  ///< In configs and in C++.

  /// By default it rotates every channel of every head. Rotated heads must be whole groups that share a key.
  Rope(const Scope& scope, const Heads& heads, const Options& options) : Rope(scope, heads, options, 1, 1) {}

  /// The options with `channels` and `heads` filled in.
  Options describe() const {
    return {rotation_.theta, rotation_.channels, rotation_.heads, rotation_.pairs, rotation_.scaling};
  }
  /// There is no penalty or mask on distance.
  static op::DistanceRule rule() { return {}; }
  /// That of the query heads, which their keys follow.
  op::Rotation rotation() const { return rotation_; }

 protected:
  [[gnu::noinline]] Rope(const Scope& scope, const Heads& heads, const Options& options, Index head_divisor,
                         Index channel_divisor)
      : rotation_{detail::or_default(options.heads, heads.count / head_divisor),
                  heads.size,
                  detail::or_default(options.channels, heads.size / channel_divisor),
                  options.theta,
                  options.pairs,
                  options.scaling} {
    const Index group = heads.count / heads.kv_count;
    const RopeScaling& scaling = options.scaling;
    scope.expect(rotation_.channels >= 2 && rotation_.channels <= heads.size && rotation_.channels % 2 == 0,
                 "RoPE cannot rotate ", rotation_.channels, " of a head's ", heads.size,
                 " channels: it needs an even number from 2 up");
    scope.expect(rotation_.heads >= 1 && rotation_.heads <= heads.count && rotation_.heads % group == 0,
                 "RoPE cannot rotate ", rotation_.heads, " of ", heads.count, " heads: it needs whole groups of ",
                 group, ", and at least one");
    scope.expect(options.theta > 0 && detail::is_finite(options.theta), "RoPE's theta is ", options.theta,
                 ", but must be positive");
    scope.expect(scaling.factor > 0, "RoPE's scaling factor is ", scaling.factor, ", but must be positive");
    scope.expect(scaling.original_context == 0 ||
                     (scaling.original_context > 0 && scaling.high_frequency > scaling.low_frequency),
                 "RoPE's scaling needs a positive original context, and its high frequency above its low one");
    scope.expect(scaling.blend == RopeBlend::Llama3 || (options.theta > 1 && scaling.low_frequency > 0),
                 "YaRN needs a theta above 1, and a positive low frequency");
    scope.expect(scaling.amplitude > 0 && detail::is_finite(scaling.amplitude), "RoPE's amplitude is ",
                 scaling.amplitude, ", but must be positive");
  }

 private:
  op::Rotation rotation_;
};

/// RoPE on one in HeadDivisor of the heads, and on one in ChannelDivisor of their channels.
template <int HeadDivisor, int ChannelDivisor>
  requires(HeadDivisor >= 1 && ChannelDivisor >= 1)
struct PartialRope : Rope {
  /// The divisors apply only where the options leave `heads` or `channels` at zero.
  PartialRope(const Scope& scope, const Heads& heads, const Options& options)
      : Rope(scope, heads, options, HeadDivisor, ChannelDivisor) {}
};

using QuarterRope = PartialRope<2, 2>;          ///< The form in the paper's main figures.
using QuarterHeadsRope = PartialRope<4, 1>;     ///< Every channel of a quarter of the heads.
using QuarterChannelsRope = PartialRope<1, 4>;  ///< The form of the released Canon models.

}  // namespace canon
