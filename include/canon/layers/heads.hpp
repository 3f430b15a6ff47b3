// How a token mixer's channels divide into heads.
#pragma once

#include <canon/core/scope.hpp>

namespace canon {

/// How a token mixer's channels divide into heads.
struct Heads {
  Index count = 0;     ///< Heads of queries.
  Index kv_count = 0;  ///< Heads of keys and values. Each serves count / kv_count neighbours.
  Index size = 0;      ///< The channels of one head.
};

namespace detail {

/// The default head size: the largest up to `limit` that divides `width`, even if possible, for RoPE.
inline Index default_head_size(Index width, Index limit = 64) {
  const Index step = width % 2 == 0 ? 2 : 1;
  Index size = limit;
  while (width % size != 0) size -= step;
  return size;
}

/// The released linear models are 2048 wide or more. Smaller ones get smaller heads and states.
constexpr bool has_released_size(Index width) { return width >= 2048; }

/// Fills in what is zero, so that the heads cover `width` where that leaves a choice.
inline Heads resolve_heads(const Scope& scope, Index width, Heads heads, Index size_limit = 64) {
  if (heads.count == 0) {
    heads.size = scope.check_size("head_dim", or_default(heads.size, default_head_size(width, size_limit)));
    scope.expect(width % heads.size == 0, "head_dim ", heads.size, " does not divide ", width,
                 " channels, so set heads too");
    heads.count = width / heads.size;
  }
  scope.check_size("heads", heads.count);
  if (heads.size == 0) {
    scope.expect(width % heads.count == 0, heads.count, " heads do not divide ", width, " channels");
    heads.size = width / heads.count;
  }
  scope.check_size("head_dim", heads.size);
  scope.check_size("heads times head_dim", heads.count * heads.size);
  heads.kv_count = scope.check_size("kv_heads", or_default(heads.kv_count, heads.count));
  scope.expect(heads.count % heads.kv_count == 0, heads.kv_count, " kv_heads do not divide ", heads.count, " heads");
  return heads;
}

}  // namespace detail

}  // namespace canon
