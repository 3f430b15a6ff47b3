// Rotary positions, and the counters that say where each sequence stands.
#pragma once

#include <algorithm>
#include <canon/core/sequences.hpp>
#include <canon/ops/internal.hpp>
#include <cmath>
#include <numbers>

namespace canon {

/// Which two of a head's R rotated channels make pair i.
enum class RopePairs : std::uint8_t {
  Halves,    ///< (i, i + R/2), as in Hugging Face models.
  Adjacent,  ///< (2i, 2i + 1), as in the released Canon models.
};

/// How the share of the scaling grows, from the pairs that keep their speed to those that are slowed in full.
enum class RopeBlend : std::uint8_t {
  Llama3,         ///< Evenly with a pair's frequency.
  Yarn,           ///< Evenly with a pair's index, between ends that are rounded outward to whole pairs.
  UnroundedYarn,  ///< The same with no rounding.
};

/// Slows the rotation down for longer contexts.
struct RopeScaling {
  double factor = 1;  ///< How many times slower a scaled pair turns.
  /// Zero divides every frequency by `factor`. Otherwise pairs that turn more than `high_frequency` times in this many
  /// tokens keep their speed, those under `low_frequency` are divided, and the ones between are blended.
  Index original_context = 0;
  double low_frequency = 1;             ///< In turns over `original_context`. A slower pair is scaled in full.
  double high_frequency = 4;            ///< In turns over `original_context`. A faster pair is not scaled.
  RopeBlend blend = RopeBlend::Llama3;  ///< For the pairs between those two.
  double amplitude = 1;                 ///< Multiplies the rotated channels, of both q and k.

  /// YaRN with its published constants (Peng et al., arXiv 2309.00071).
  static RopeScaling yarn(double slowdown, Index trained_context) {
    return {.factor = slowdown,
            .original_context = trained_context,
            .low_frequency = 1,
            .high_frequency = 32,
            .blend = RopeBlend::Yarn,
            .amplitude = slowdown > 1 ? 1 + 0.1 * std::log(slowdown) : 1};
  }

  bool operator==(const RopeScaling&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("factor", options.factor);
    f("original_context", options.original_context);
    f("low_frequency", options.low_frequency);
    f("high_frequency", options.high_frequency);
    f("blend", options.blend);
    f("amplitude", options.amplitude);
  }
};

namespace op {

/// Rotates the first `channels` of each of the first `heads` heads.
struct Rotation {
  Index heads = 0;                      ///< Any further heads stay as they are.
  Index head_dim = 0;                   ///< The channels from the start of one head to the next.
  Index channels = 0;                   ///< Even, and at most `head_dim`.
  double theta = 10000;                 ///< Before scaling, pair i turns theta^(-2i / channels) radians per token.
  RopePairs pairs = RopePairs::Halves;  ///< Which channels turn together.
  RopeScaling scaling{};                ///< By default, none.

  /// Radians per token.
  double frequency(Index pair) const {
    const double base = std::pow(theta, -2 * static_cast<double>(pair) / static_cast<double>(channels));
    if (scaling.original_context == 0) return base / scaling.factor;
    const double share = scaling.blend == RopeBlend::Llama3 ? llama3_share(base) : yarn_share(pair);
    const double kept = std::clamp(share, 0.0, 1.0);
    return base * (kept + (1 - kept) / scaling.factor);
  }

 private:
  // These two give the share of its speed that a pair keeps, before it is held between 0 and 1.

  double llama3_share(double base) const {
    const double turns = static_cast<double>(scaling.original_context) * base / (2 * std::numbers::pi);
    return (turns - scaling.low_frequency) / (scaling.high_frequency - scaling.low_frequency);
  }

  double yarn_share(Index pair) const {
    const auto pair_that_makes = [&](double turns) {
      const double tokens_per_radian = static_cast<double>(scaling.original_context) / (2 * std::numbers::pi * turns);
      return static_cast<double>(channels) * std::log(tokens_per_radian) / (2 * std::log(theta));
    };
    const double fast = pair_that_makes(scaling.high_frequency);
    const double slow = pair_that_makes(scaling.low_frequency);
    const bool rounds = scaling.blend == RopeBlend::Yarn;
    const double first = std::max(rounds ? std::floor(fast) : fast, 0.0);
    const double last = std::min(rounds ? std::ceil(slow) : slow, static_cast<double>(channels - 1));
    return 1 - (static_cast<double>(pair) - first) / (last != first ? last - first : 0.001);
  }
};

/// In place. The backward pass is the same operation on the gradient, with `inverse`.
template <class T>
struct Rotate {
  View<T> x{};                    ///< [tokens, at least heads × head_dim]
  Rotation rotation{};            ///< Which channels turn, and how fast.
  Sequences sequences{};          ///< Each counts its positions on from its slot's.
  View<const Index> positions{};  ///< [slots, 1]: the tokens that came before. Left out, none did.
  bool inverse = false;           ///< Turns the other way.

  /// Refuses shapes that do not fit. Running it does this too.
  void check() const {
    const detail::Arguments arguments("Rotate");
    arguments.valid("x", x);
    arguments.expect(rotation.channels >= 0 && rotation.channels % 2 == 0 && rotation.channels <= rotation.head_dim,
                     "cannot rotate ", rotation.channels, " of ", rotation.head_dim, " channels");
    arguments.expect(rotation.heads * rotation.head_dim <= x.cols, rotation.heads, " heads do not fit in x");
    detail::check_offsets(arguments, sequences, x.rows);
    detail::check_state(arguments, "positions", positions, 1, 1, sequences);
  }
};

}  // namespace op

namespace detail::op {

/// Adds each sequence's length to the position of its slot.
struct Advance {
  View<Index> positions{};
  Sequences sequences{};
  Index rows = 0;

  void check() const {
    const detail::Arguments arguments("Advance");
    arguments.expect(static_cast<bool>(positions), "positions is a null pointer");
    detail::check_offsets(arguments, sequences, rows);
    detail::check_state(arguments, "positions", positions, 1, 1, sequences);
  }
};

}  // namespace detail::op

}  // namespace canon
