// What the hashed memories share: where they sit, reading their tables, and their gate.
#pragma once

#include <canon/layers/linear.hpp>
#include <canon/layers/memory/requests.hpp>
#include <canon/layers/policy.hpp>
#include <vector>

namespace canon::detail {

/// Checks the options that every memory has, and says whether this layer gets one.
template <class Options>
bool holds_memory(const Scope& scope, const Options& options) {
  scope.expect(scope.vocab > 0, "a memory reads tokens, which a Stack does not have; use a LanguageModel");
  const Index first = options.rejecting ? 1 : 0;  // The first layer's query has seen no context to reject by.
  scope.expect(first < scope.layers, "a rejecting gate skips the first layer, so the model needs at least two");
  for (const Index layer : options.layers) {
    scope.expect(layer >= first && layer < scope.layers, "layers has ", layer, ", but they must be from ", first,
                 " to ", scope.layers - 1);
    ++requests_for_memory(scope, layer);
  }
  return scope.layer >= first && (options.layers.empty() || std::ranges::count(options.layers, scope.layer) > 0);
}

/// Tables, and the latest tokens of each sequence.
class HashedTables {
 public:
  HashedTables() = default;

  /// Completes `hash` with the options' context tokens, and registers its tables in `owner`.
  template <class Options>
  [[gnu::noinline]] HashedTables(const Scope& owner, const op::NgramHash& hash, const Options& options) : hash_(hash) {
    hash_.vocab = owner.vocab;
    hash_.contexts = std::ssize(options.context_tokens);
    owner.expect(hash_.contexts <= op::NgramHash::max_contexts, "there are ", hash_.contexts,
                 " context_tokens, but must be at most ", op::NgramHash::max_contexts);
    for (Index c = 0; c < hash_.contexts; ++c)
      hash_.context_tokens[c] = owner.check_token("context_tokens", options.context_tokens[c]);
    if (options.context_reset != -1) hash_.context_reset = owner.check_token("context_reset", options.context_reset);

    ParamEntry entry{.role = Role::Table, .depth = options.row_width};
    for (Index i = 0; i < hash_.tables(); ++i)
      entry.slices.push_back({join("tables.", i, ".weight"), hash_.sizes[i] * (hash_.contexts + 1), Init::normal(1)});
    tables_ = owner.param(std::move(entry));
    history_ = owner.recurrent_state(1, hash_.order);
    std::string contexts;
    for (const Index token : options.context_tokens) contexts += join(contexts.empty() ? "" : " ", token);
    owner.record("context_tokens", contexts);
    owner.record("context_reset", options.context_reset);
  }

  explicit operator bool() const { return static_cast<bool>(tables_); }

  /// A row of each table, side by side. The backward pass waits for the device, to learn which rows those were.
  template <class T, class D>
  [[gnu::noinline]] Tensor<T> operator()(Context<T, D>& ctx, Index tokens) const {
    const std::span<const AnyView> tables = ctx.weights.slices(tables_);
    const Index width = tables[0].cols;
    const View<Token> rows = ctx.arena.template matrix<Token>(hash_.tables(), tokens);
    const Tensor<T> y = ctx.tensor(tokens, rows.rows * width);
    ctx.run(op::NgramRows<T>{ctx.tokens, hash_, rows, ctx.sequences, ctx.recurrent_state(history_)});
    for (Index i = 0; i < rows.rows; ++i)
      ctx.run(op::EmbeddingForward<T>{rows.row(i), tables[i], y.view.columns(i * width, width)});
    ctx.record([=, param = tables_](Tape<T, D>& tape) {
      if (!tape.gradient(param)) return;
      std::vector<Token> host(rows.size());
      tape.device().download(View<Token>{host.data(), rows.rows, tokens}, rows);
      for (Index i = 0, first = 0; i < rows.rows; first += tables[i++].rows) {
        tape.gradients().touch(param, std::span(host).subspan(i * tokens, tokens), first);
        tape.run(op::EmbeddingBackward<T>{rows.row(i), tape.gradient(y).columns(i * width, width),
                                          tape.gradient(param).row_range(first, tables[i].rows)});
      }
    });
    return y;
  }

 private:
  op::NgramHash hash_;
  Param tables_;
  State history_;
};

/// op::MemoryGate. A rejecting one has a bias and a threshold, and so can be exactly zero.
class MemoryGate {
 public:
  MemoryGate() = default;
  MemoryGate(const Scope& scope, bool rejecting)
      : layer_(scope.layer), bias_(rejecting ? scope.vector("gate_bias", 1, Init::constant(0)) : Param{}) {}

  template <class T, class D>
  [[gnu::noinline]] Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> query, Tensor<T> key, Tensor<T> value) const {
    const op::MemoryGate<T> in{query.view, key.view, value.view, ctx.weights[bias_], bias_ ? 0.25 : 0};
    const Tensor<T> y = ctx.tensor(query.rows(), query.cols());
    const View<Accum<T>> gates = ctx.arena.template matrix<Accum<T>>(query.rows(), in.streams());
    ctx.run(op::MemoryGateForward<T>{in, y.view, gates});
    if (ctx.observer != nullptr) ctx.observer->memory_gates(layer_, gates);
    ctx.record([=, bias = bias_](Tape<T, D>& tape) {
      tape.run(op::MemoryGateBackward<T>{in, gates, tape.gradient(y), tape.overwrite(query), tape.overwrite(key),
                                         tape.overwrite(value), tape.gradient(bias)});
    });
    return y;
  }

 private:
  Index layer_ = 0;
  Param bias_;
};

}  // namespace canon::detail
