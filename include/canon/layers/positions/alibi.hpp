// Positions as a penalty on distance.
#pragma once

#include <canon/layers/positions/position.hpp>

namespace canon {

/// Head h of H, counted from 1, subtracts the distance times 2^(-8h/H) from each score.
struct Alibi {
  static constexpr PolicyName name{.stored = "alibi", .type = "canon::Alibi"};  ///< In configs and in C++.
  /// The slopes follow from the number of heads, so there is nothing to choose.
  struct Options {
    bool operator==(const Options&) const = default;
  };

  /// Takes any number of heads.
  Alibi(const Scope&, const Heads&, Options) {}
  /// There are no defaults to fill in.
  static Options describe() { return {}; }
  /// Turns on the penalty on distance.
  static op::DistanceRule rule() { return {.alibi = true}; }
  /// No head is rotated.
  static op::Rotation rotation() { return {}; }
};

/// Each masked head h, counted from 1, sees only the last h tokens. The others see everything, with no position.
class HardAlibi {
 public:
  static constexpr PolicyName name{.stored = "hard_alibi", .type = "canon::HardAlibi"};  ///< In configs and in C++.
  /// How many heads are masked.
  struct Options {
    Index masked_heads = 0;  ///< Zero means half of them.

    bool operator==(const Options&) const = default;
    /// Calls f(key, member) for each member, as a config stores it.
    static void fields(auto& options, auto& f) { f("masked_heads", options.masked_heads); }
  };

  /// Refuses to mask more heads than there are.
  HardAlibi(const Scope& scope, const Heads& heads, Options options)
      : masked_heads_(detail::or_default(options.masked_heads, heads.count / 2)) {
    scope.expect(masked_heads_ >= 0 && masked_heads_ <= heads.count, "cannot mask ", masked_heads_, " of ", heads.count,
                 " heads");
  }
  /// The options with `masked_heads` filled in.
  Options describe() const { return {masked_heads_}; }
  /// Limits how far back the masked heads see.
  op::DistanceRule rule() const { return {.masked_heads = masked_heads_}; }
  /// No head is rotated.
  static op::Rotation rotation() { return {}; }

 private:
  Index masked_heads_;
};

}  // namespace canon
