// Causal softmax attention with grouped keys and values. Memory is linear in the length, backward too.
#pragma once

#include <algorithm>
#include <array>
#include <canon/core/sequences.hpp>
#include <cmath>
#include <limits>

namespace canon::op {

/// How the distance from a query back to a key changes their score. Heads count from 0.
struct DistanceRule {
  Index window = 0;        ///< A query sees this many keys, its own included. Zero means all.
  bool alibi = false;      ///< Head h of H subtracts the distance times 2^(-8(h + 1)/H).
  Index masked_heads = 0;  ///< Head h below this sees only h + 1 keys.

  /// The most keys that a query of this head sees. With no limit, it is a huge number.
  constexpr Index span(Index head) const {
    const Index keys = window > 0 ? window : std::numeric_limits<Index>::max() / 2;
    return head < masked_heads ? std::min(keys, head + 1) : keys;
  }
  /// What a head subtracts from a score for each token of distance.
  double slope(Index head, Index heads) const {
    return alibi ? std::exp2(-8 * static_cast<double>(head + 1) / static_cast<double>(heads)) : 0;
  }
};

/// Query head h reads key and value head h / (heads / kv_heads). Scores are divided by √head_dim.
template <class T>
struct AttentionInputs {
  View<const T> q{};      ///< [tokens, heads × head_dim]
  View<const T> k{};      ///< [tokens, kv_heads × head_dim]
  View<const T> v{};      ///< [tokens, kv_heads × head_dim]
  Index head_dim = 0;     ///< The channels of one head, alike in q, k and v.
  DistanceRule rule{};    ///< By default, a query sees its own key and all earlier ones alike.
  Sequences sequences{};  ///< No query sees a key of another sequence.

  /// Those of the queries.
  constexpr Index heads() const { return q.cols / head_dim; }
  /// Those of the keys and values. Their number divides heads().
  constexpr Index kv_heads() const { return k.cols / head_dim; }

  void check(const detail::Arguments& arguments) const {
    arguments.valid("q", q);
    arguments.expect(head_dim > 0 && k.cols > 0 && k.cols % head_dim == 0 && q.cols > 0 && q.cols % k.cols == 0, q.cols,
                     " query and ", k.cols, " key channels do not make groups of heads of ", head_dim);
    arguments.shape("k", k, q.rows, k.cols);
    arguments.shape("v", v, q.rows, k.cols);
    detail::check_offsets(arguments, sequences, q.rows);
  }
};

/// Causal attention: y = softmax(q·kᵀ / √head_dim) · v for each head. Its memory is linear in the length.
template <class T>
struct AttentionForward {
  AttentionInputs<T> in{};       ///< The queries, keys and values of the new tokens.
  View<T> y{};                   ///< Shaped like q.
  View<Accum<T>> log_sum_exp{};  ///< [tokens, heads], for the backward pass; optional.
  /// Optional, with `positions`: [slots × kv_heads × capacity, head_dim]. Earlier tokens are read from these, and the
  /// new ones are then stored, token p at row p mod capacity. The capacity must cover the window, or else the whole
  /// sequence; the caller, who knows the positions, sees to that.
  View<T> key_cache{};
  View<T> value_cache{};          ///< Shaped and used like `key_cache`.
  View<const Index> positions{};  ///< [slots, 1]: the tokens that came before.

  /// The tokens that a slot's cache holds. Only for a call with caches.
  constexpr Index capacity() const { return key_cache.rows / (positions.rows * in.kv_heads()); }

  /// One head's rows of either cache. Absent if the sequence has none.
  constexpr View<T> ring(View<T> cache, Sequence sequence, Index kv_head) const {
    if (!cache || sequence.slot == no_slot) return {};
    return cache.row_range((sequence.slot * in.kv_heads() + kv_head) * capacity(), capacity());
  }

  /// Refuses shapes that do not fit, and outputs that overlap inputs. Running it does this too.
  void check() const {
    const detail::Arguments arguments("AttentionForward");
    in.check(arguments);
    arguments.shape("y", y, in.q.rows, in.q.cols);
    arguments.optional("log_sum_exp", log_sum_exp, y.rows, in.heads());
    const auto& [q, k, v] = std::array<detail::Extent, 3>{in.q, in.k, in.v};
    arguments.apart({{"y", y}, {"log_sum_exp", log_sum_exp}, {"key_cache", key_cache}, {"value_cache", value_cache}},
                    {{"q", q}, {"k", k}, {"v", v}});
    if (!key_cache && !value_cache && !positions) return;
    arguments.expect(positions.rows > 0 && capacity() > 0, "the caches and the positions go together");
    detail::check_state(arguments, "positions", positions, 1, 1, in.sequences);
    arguments.shape("key_cache", key_cache, positions.rows * in.kv_heads() * capacity(), in.head_dim);
    arguments.shape("value_cache", value_cache, key_cache.rows, in.head_dim);
  }
};

/// For a forward call that had no cache. The gradients are overwritten.
template <class T>
struct AttentionBackward {
  AttentionInputs<T> in{};             ///< As in the forward call.
  View<const T> y{};                   ///< What the forward call wrote.
  View<const Accum<T>> log_sum_exp{};  ///< What the forward call wrote. It is required here.
  View<const T> dy{};                  ///< Shaped like q.
  View<T> dq{};                        ///< Shaped like q.
  View<T> dk{};                        ///< Shaped like k.
  View<T> dv{};                        ///< Shaped like v.

  /// Refuses shapes that do not fit, and outputs that overlap inputs. Running it does this too.
  void check() const {
    const detail::Arguments arguments("AttentionBackward");
    in.check(arguments);
    arguments.shape("y", y, in.q.rows, in.q.cols);
    arguments.shape("log_sum_exp", log_sum_exp, y.rows, in.heads());
    arguments.shape("dy", dy, y.rows, y.cols);
    arguments.shape("dq", dq, y.rows, y.cols);
    arguments.shape("dk", dk, y.rows, in.k.cols);
    arguments.shape("dv", dv, y.rows, in.k.cols);
    const auto& [q, k, v] = std::array<detail::Extent, 3>{in.q, in.k, in.v};
    arguments.apart({{"dq", dq}, {"dk", dk}, {"dv", dv}},
                    {{"q", q}, {"k", k}, {"v", v}, {"y", y}, {"log_sum_exp", log_sum_exp}, {"dy", dy}});
  }
};

}  // namespace canon::op
