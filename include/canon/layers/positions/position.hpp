// What attention asks of a position policy, and the policy that gives no position.
#pragma once

#include <canon/layers/description.hpp>
#include <canon/layers/heads.hpp>
#include <canon/ops/attention.hpp>
#include <canon/ops/rope.hpp>
#include <concepts>

namespace canon {

/// A position gives a rotation of the query heads, which their keys follow, and a rule for distances.
template <class P>
concept Position =
    std::constructible_from<P, const Scope&, const Heads&, const typename P::Options&> && requires(const P& position) {
      { position.rule() } -> std::same_as<op::DistanceRule>;
      { position.rotation() } -> std::same_as<op::Rotation>;
    };

namespace detail {

/// A constraint that fails with advice.
template <bool IsPosition>
consteval bool expect_position() {
  static_assert(IsPosition, "canon: Attention takes a position, such as Rope, Nope or Alibi");
  return true;
}

}  // namespace detail

/// No positional encoding.
struct Nope {
  static constexpr PolicyName name{.stored = "nope", .type = "canon::Nope"};  ///< In configs and in C++.
  /// There is nothing to choose.
  struct Options {
    bool operator==(const Options&) const = default;
  };

  /// Takes any heads.
  Nope(const Scope&, const Heads&, Options) {}
  /// There are no defaults to fill in.
  static Options describe() { return {}; }
  /// Distance does not change a score.
  static op::DistanceRule rule() { return {}; }
  /// No head is rotated.
  static op::Rotation rotation() { return {}; }
};

}  // namespace canon
