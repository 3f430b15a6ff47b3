// One table of bigrams that all layers share, as in Noumena's "Reproducing Canon, mHC, and Engram".
#pragma once

#include <canon/layers/memory/parts.hpp>
#include <canon/layers/mix_streams.hpp>

namespace canon {

namespace detail {

/// The address of symbols a, b is (multiplier · a + b) mod rows. What is not explained here is as in EngramOptions.
template <bool Gated>
struct BasicBigramOptions {
  std::vector<Index> layers{};
  Index rows = 4096;
  Index row_width = 128;
  Token first_token = 0;  ///< It is symbol 0. A pair with a token that is no symbol gives no output.
  Index symbols = 0;      ///< Zero means the rest of the vocabulary.
  Index multiplier = 1000003;
  /// Address 0 gives no output either, as published. Without that, a multiplier of `symbols` and as many rows as its
  /// square have no collisions.
  bool skips_zero = true;
  std::vector<Index> context_tokens{};
  Token context_reset = -1;
  bool rejecting = false;

  bool operator==(const BasicBigramOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("layers", options.layers);
    f("rows", options.rows);
    f("row_width", options.row_width);
    f("first_token", options.first_token);
    f("symbols", options.symbols);
    f("multiplier", options.multiplier);
    f("skips_zero", options.skips_zero);
    f("context_tokens", options.context_tokens);
    f("context_reset", options.context_reset);
    f("rejecting", options.rejecting);
  }
};

}  // namespace detail

/// The table of Bigram, its hash, and the layers that read it.
using BigramOptions = detail::BasicBigramOptions<true>;
/// The same fields for PleNgrammer, which has no gate and so refuses `rejecting`.
using PleNgrammerOptions = detail::BasicBigramOptions<false>;

namespace detail {

/// With several streams, it reads their mean and adds to each.
template <bool Gated>
class BigramMemory {
 public:
  using Slot = MemorySlot;
  using Options = BasicBigramOptions<Gated>;
  /// In configs and in C++.
  static constexpr PolicyName name{.stored = Gated ? "bigram" : "ple_ngrammer",
                                   .type = Gated ? "canon::Bigram" : "canon::PleNgrammer"};

  [[gnu::noinline]] BigramMemory(const Scope& scope, const Options& options)
      : options_(options), streams_(scope.streams) {
    const bool is_here = holds_memory(scope, options);
    scope.expect(Gated || !options.rejecting, "this memory has no gate, so it cannot be rejecting");
    const Index available = scope.vocab - scope.check_token("first_token", options.first_token);
    options_.symbols = scope.check_size("symbols", or_default(options.symbols, available), available);
    op::NgramHash hash{
        .symbols = options_.symbols, .first_symbol = options.first_token, .skips_zero = options.skips_zero};
    hash.multipliers = {1,
                        static_cast<std::uint64_t>(scope.check_size("multiplier", options.multiplier, Index{1} << 32))};
    hash.sizes = {static_cast<Token>(scope.check_size("rows", options.rows))};
    const Index inputs = scope.check_size("row_width", options.row_width);
    if (!is_here) return;

    const Scope shared = scope.shared("model.memory");
    const Init init = Init::fan_in(inputs);
    tables_ = HashedTables(shared, hash, options_);
    shared.record("first_token", options.first_token);
    shared.record("symbols", options_.symbols);
    shared.record("multiplier", options.multiplier);
    shared.record("skips_zero", options.skips_zero);
    if constexpr (Gated) {
      from_row_ = Linear(shared, {{"k_proj", scope.width, init}, {"v_proj", scope.width, init}}, inputs);
      norm_ = RmsNorm(shared, "q_norm", scope.width);
      query_ = Linear(scope, "q_proj", scope.width, scope.width, false, Init::fan_in(scope.width));
      gate_ = MemoryGate(scope, options.rejecting);
    } else {
      from_row_ = Linear(scope, "v_proj", scope.width, inputs, false, init);
    }
  }

  explicit operator bool() const { return static_cast<bool>(tables_); }
  const Options& describe() const { return options_; }

  template <class T, class D>
  [[gnu::noinline]] Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x) const {
    Tensor<T> term = from_row_(ctx, tables_(ctx, x.rows()));
    if constexpr (Gated) {
      const auto [key, value] = term.split(term.cols() / 2, term.cols() / 2);
      term = gate_(ctx, query_(ctx, norm_(ctx, mean_of(ctx, x, streams_))), key, value);
    }
    return add(ctx, x, repeated(ctx, term, streams_));
  }

 private:
  Options options_;
  Index streams_;
  HashedTables tables_;
  Linear from_row_, query_;
  RmsNorm norm_;
  MemoryGate gate_;
};

}  // namespace detail

/// x + σ(query · key / √width) · value. Only the query's projection belongs to the layer.
using Bigram = detail::BigramMemory<true>;

/// x + value, with no gate, and a projection for each layer.
using PleNgrammer = detail::BigramMemory<false>;

}  // namespace canon
