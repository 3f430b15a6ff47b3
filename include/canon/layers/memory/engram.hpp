// Engram (DeepSeek, arXiv 2601.07372): hashed n-gram tables, gated by the stream and smoothed by a convolution.
#pragma once

#include <canon/layers/memory/parts.hpp>

namespace canon {

/// Which layers have an Engram, and the sizes and hashes of its tables.
struct EngramOptions {
  std::vector<Index> layers{};  ///< Those that have the memory, counting from 0. Empty means all with this block.
  Index rows = 0;               ///< The tables' sizes are the primes from here up. Zero means 5 times the vocabulary.
  Index row_width = 0;          ///< Zero means that a token's rows together are half the model's width.
  Index order = 3;              ///< The longest n-gram.
  Index heads = 8;              ///< Tables for each length from 2 up.
  Token padding = 0;            ///< Stands for what came before the sequence.
  Index seed = 0;               ///< Of the hash's multipliers.
  /// After each of these tokens, another copy of the tables serves, until the next of them or `context_reset`.
  std::vector<Index> context_tokens{};
  Token context_reset = -1;  ///< The token that returns to the first copy. -1 means none.
  bool rejecting = false;    ///< The gate can close fully. The first layer then has no memory.

  bool operator==(const EngramOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("layers", options.layers);
    f("rows", options.rows);
    f("row_width", options.row_width);
    f("order", options.order);
    f("heads", options.heads);
    f("padding", options.padding);
    f("seed", options.seed);
    f("context_tokens", options.context_tokens);
    f("context_reset", options.context_reset);
    f("rejecting", options.rejecting);
  }
};

namespace detail {

inline Index next_prime(Index after) {
  for (Index candidate = std::max<Index>(after + 1, 2);; ++candidate) {
    Index divisor = 2;
    while (divisor * divisor <= candidate && candidate % divisor != 0) ++divisor;
    if (divisor * divisor > candidate) return candidate;
  }
}

/// A norm with its own gain for each stream.
class StreamNorms {
 public:
  StreamNorms() = default;
  [[gnu::noinline]] StreamNorms(const Scope& scope, const char* name) {
    for (Index i = 0; i < scope.streams; ++i) norms_.emplace_back(scope / name, join(i).c_str(), scope.width);
  }

  template <class T, class D>
  [[gnu::noinline]] Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x) const {
    const Tensor<T> y = ctx.tensor(x.rows(), x.cols());
    const Index width = x.cols() / std::ssize(norms_);
    for (Index i = 0; i < std::ssize(norms_); ++i)
      norms_[i](ctx, x.columns(i * width, width), y.columns(i * width, width));
    return y;
  }

 private:
  std::vector<RmsNorm> norms_;
};

}  // namespace detail

/// Several streams share the tables and the value, and have the rest each to themselves.
class Engram {
 public:
  using Slot = MemorySlot;        ///< It runs before the block's two halves.
  using Options = EngramOptions;  ///< The layers that have it, and its tables.
  static constexpr PolicyName name{.stored = "engram", .type = "canon::Engram"};  ///< In configs and in C++.

  /// Checks the options at every layer, but registers tensors only at those that have the memory.
  [[gnu::noinline]] Engram(const Scope& scope, const Options& options) : options_(options) {
    const bool is_here = detail::holds_memory(scope, options);
    scope.expect(options.order >= 2 && options.order <= detail::op::NgramHash::max_order, "order is ", options.order,
                 ", but must be from 2 to ", detail::op::NgramHash::max_order);
    const Index count = (options.order - 1) * scope.check_size("heads", options.heads,
                                                               detail::op::NgramHash::max_tables / (options.order - 1));
    options_.rows = scope.check_size("rows", detail::or_default(options.rows, 5 * scope.vocab));
    options_.row_width =
        scope.check_size("row_width", detail::or_default(options.row_width, detail::ceil_div(scope.width, 2 * count)));
    if (!is_here) return;

    const Index inputs = count * options_.row_width;
    const Index all = scope.streams * scope.width;
    tables_ = detail::HashedTables(scope, hash(scope), options_);
    key_value_ =
        Linear(scope, {{"k_proj", all, Init::fan_in(inputs)}, {"v_proj", scope.width, Init::fan_in(inputs)}}, inputs);
    query_norm_ = detail::StreamNorms(scope, "q_norm");
    key_norm_ = detail::StreamNorms(scope, "k_norm");
    conv_norm_ = detail::StreamNorms(scope, "conv_norm");
    gate_ = detail::MemoryGate(scope, options.rejecting);
    taps_ = scope.param(Role::Taps, "conv.weight", all, taps, Init::constant(0));
    history_ = scope.state((taps - 1) * options.order, all);
    scope.record("order", options.order);
    scope.record("padding", options.padding);
    scope.record("seed", options.seed);
    scope.count({.flops = static_cast<double>(2 * (taps + 1) * all)});
  }

  /// False at a layer that the options leave out.
  explicit operator bool() const { return static_cast<bool>(tables_); }
  /// The options with `rows` and `row_width` filled in.
  const Options& describe() const { return options_; }

  /// Adds to x, of [tokens, streams × width], the gated value of each token's n-grams and a convolution of that.
  template <class T, class D>
  [[gnu::noinline]] Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x) const {
    const Tensor<T> both = key_value_(ctx, tables_(ctx, x.rows()));
    const auto [key, value] = both.split(x.cols(), both.cols() - x.cols());
    const Tensor<T> query = query_norm_(ctx, x);
    const Tensor<T> gated = gate_(ctx, query, key_norm_(ctx, key), value);
    const Tensor<T> smoothed =
        conv(ctx, conv_norm_(ctx, gated), taps_, history_, {.silu = true, .dilation = options_.order});
    return add(ctx, x, add(ctx, gated, smoothed));
  }

 private:
  static constexpr Index taps = 4;

  /// Each layer has its own odd multipliers, small enough that no product overflows, and goes on to further primes.
  detail::op::NgramHash hash(const Scope& scope) const {
    detail::op::NgramHash made{
        .order = options_.order, .heads = options_.heads, .padding = scope.check_token("padding", options_.padding)};
    Random random(options_.seed, detail::join("engram.", scope.layer));
    const std::uint64_t odd_numbers = (std::uint64_t{1} << 62) / scope.vocab;
    for (Index lag = 0; lag < made.order; ++lag) made.multipliers[lag] = 2 * (random.bits() % odd_numbers) + 1;
    Index& prime = scope.counter(detail::join("primes from ", options_.rows));
    for (Index i = 0; i < made.tables(); ++i) {
      do {
        prime = detail::next_prime(std::max(prime, options_.rows - 1));
      } while (scope.counter(detail::join("tables of ", prime, " rows"))++ > 0);
      made.sizes[i] = static_cast<Token>(prime);
    }
    return made;
  }

  Options options_;
  detail::HashedTables tables_;
  Linear key_value_;
  detail::StreamNorms query_norm_, key_norm_, conv_norm_;
  detail::MemoryGate gate_;
  Param taps_;
  State history_;
};

}  // namespace canon
