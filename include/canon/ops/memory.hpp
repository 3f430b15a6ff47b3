// Hashed n-gram memory: the rows that a token reads, and the gate on what it read.
#pragma once

#include <array>
#include <canon/core/sequences.hpp>
#include <canon/ops/internal.hpp>

namespace canon::detail::op {

/// From the latest tokens to a row of each table. Checkpoints depend on this arithmetic, so it must never change.
struct NgramHash {
  static constexpr Index max_order = 8, max_tables = 64, max_contexts = 16;

  Index vocab = 0;
  Index order = 2;  ///< Each order from 2 up to this has `heads` tables.
  Index heads = 1;
  std::array<std::uint64_t, max_order> multipliers{};  ///< For the current token, the one before, and so on.
  std::array<Token, max_tables> sizes{};
  Token padding = 0;  ///< Stands for what came before the sequence.

  /// If positive, the products are added instead of XORed, of ids counted from `first_symbol`, and an n-gram with a
  /// token outside these symbols reads no row.
  Index symbols = 0;
  Token first_symbol = 0;
  bool skips_zero = false;  ///< Address 0 reads no row either.

  /// A table has `contexts` + 1 parts of its size. Part c serves after context token c, counting from 1, and part 0
  /// before any, or after `context_reset`.
  Index contexts = 0;
  std::array<Token, max_contexts> context_tokens{};
  Token context_reset = -1;

  constexpr Index tables() const { return (order - 1) * heads; }
  /// A window is the latest `order` ids, newest first and -1 where there is none, and then the context.
  constexpr Index window_size() const { return order + 1; }

  /// Fills the window of each token of a sequence. `history` may be null. It holds the last window but its oldest id,
  /// with 1 added to the ids so that zeros are a fresh start.
  template <class Number>
  constexpr void slide(const Token* tokens, View<Token> windows, Number* history) const {
    for (Index t = 0; t < windows.rows; ++t) {
      Token* window = windows.row(t);
      const auto kept = [&](Index i) { return history != nullptr ? static_cast<Token>(history[i]) : 0; };
      for (Index lag = 1; lag < order; ++lag) window[lag] = t > 0 ? windows(t - 1, lag - 1) : kept(lag - 1) - 1;
      window[0] = tokens[t] >= 0 && tokens[t] < vocab ? tokens[t] : -1;
      window[order] = tokens[t] == context_reset ? 0 : t > 0 ? windows(t - 1, order) : kept(order - 1);
      for (Token c = 0; c < contexts; ++c) window[order] = tokens[t] == context_tokens[c] ? c + 1 : window[order];
    }
    if (history == nullptr || windows.rows == 0) return;
    const Token* last = windows.row(windows.rows - 1);
    for (Index i = 0; i < order; ++i) history[i] = static_cast<Number>(i < order - 1 ? last[i] + 1 : last[order]);
  }

  /// -1 if it reads none.
  constexpr Token row(Index table, const Token* window) const {
    std::uint64_t mix = 0;
    for (Index lag = 0; lag < table / heads + 2; ++lag) {
      const Index symbol = Index{window[lag]} - first_symbol;
      if (symbols == 0) {
        mix ^= multipliers[lag] * static_cast<std::uint64_t>(window[lag] < 0 ? padding : window[lag]);
      } else if (symbol >= 0 && symbol < symbols) {
        mix += multipliers[lag] * static_cast<std::uint64_t>(symbol);
      } else {
        return -1;
      }
    }
    const auto address = static_cast<Token>(mix % static_cast<std::uint64_t>(sizes[table]));
    return skips_zero && address == 0 ? -1 : window[order] * sizes[table] + address;
  }
};

template <class T>
struct NgramRows {
  const Token* tokens = nullptr;  ///< In device memory.
  NgramHash hash{};
  View<Token> rows{};  ///< [tables, tokens]
  Sequences sequences{};
  View<Accum<T>> history{};  ///< [slots, order], optional. Ids are exact in float, being at most 2^24.

  void check() const {
    const Arguments arguments("NgramRows");
    arguments.expect(hash.order >= 2 && hash.order <= NgramHash::max_order && hash.heads >= 1 &&
                         hash.heads <= NgramHash::max_tables / (hash.order - 1) && hash.contexts >= 0 &&
                         hash.contexts <= NgramHash::max_contexts,
                     "the hash's order, heads or contexts are out of range");
    for (Index i = 0; i < hash.tables(); ++i) arguments.expect(hash.sizes[i] > 0, "table ", i, " has no rows");
    arguments.shape("rows", rows, hash.tables(), rows.cols);
    arguments.expect(tokens != nullptr || rows.cols == 0, "tokens is a null pointer");
    check_offsets(arguments, sequences, rows.cols);
    check_state(arguments, "history", history, 1, hash.order, sequences);
  }
};

/// Each stream gets the value times its gate, max(0, (σ(query · key / √width + bias) - threshold) / (1 - threshold)).
template <class T>
struct MemoryGate {
  View<const T> query{};  ///< [tokens, streams × width]
  View<const T> key{};
  View<const T> value{};  ///< [tokens, width]
  View<const T> bias{};   ///< [1, 1], optional.
  double threshold = 0;

  constexpr Index streams() const { return query.cols / value.cols; }

  /// The gate, given the sigmoid's value.
  constexpr Accum<T> open(Accum<T> sigmoid) const {
    const auto low = static_cast<Accum<T>>(threshold);
    return sigmoid < low ? 0 : (sigmoid - low) / (1 - low);
  }
  /// The slope of a gate with respect to the sigmoid's input.
  constexpr Accum<T> slope(Accum<T> gate) const {
    const auto low = static_cast<Accum<T>>(threshold);
    return gate == 0 ? 0 : (low + gate * (1 - low)) * (1 - gate);
  }

  void check(const Arguments& arguments, Extent gates) const {
    arguments.valid("query", query);
    arguments.shape("key", key, query.rows, query.cols);
    arguments.shape("value", value, query.rows, value.cols);
    arguments.expect(value.cols > 0 && query.cols % value.cols == 0, query.cols, " channels do not make streams of ",
                     value.cols);
    arguments.optional("bias", bias, 1, 1);
    arguments.expect(threshold >= 0 && threshold < 1, "threshold is ", threshold, ", but must be from 0 up to 1");
    arguments.shape("gates", gates, query.rows, streams());
  }
};

template <class T>
struct MemoryGateForward {
  MemoryGate<T> in{};
  View<T> y{};
  View<Accum<T>> gates{};  ///< [tokens, streams]

  void check() const {
    const Arguments arguments("MemoryGateForward");
    in.check(arguments, gates);
    arguments.shape("y", y, in.query.rows, in.query.cols);
  }
};

template <class T>
struct MemoryGateBackward {
  MemoryGate<T> in{};
  View<const Accum<T>> gates{};
  View<const T> dy{};
  View<T> dquery{}, dkey{}, dvalue{};  ///< Overwritten.
  View<Accum<T>> dbias{};              ///< Added to; optional.

  void check() const {
    const Arguments arguments("MemoryGateBackward");
    in.check(arguments, gates);
    for (const auto& [name, view] : {Named{"dy", dy}, {"dquery", dquery}, {"dkey", dkey}})
      arguments.shape(name, view, in.query.rows, in.query.cols);
    arguments.shape("dvalue", dvalue, in.value.rows, in.value.cols);
    arguments.optional("dbias", dbias, 1, 1);
  }
};

}  // namespace canon::detail::op
