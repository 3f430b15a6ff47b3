// Blocks on the caller's activations, with no embedding, final norm or head.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/core/link.hpp>
#include <canon/layers/memory/requests.hpp>
#include <canon/layers/read_rows.hpp>
#include <canon/layers/residuals/residual.hpp>
#include <canon/model/schedule.hpp>
#include <cmath>

namespace canon {

/// The sizes of a Stack, and the options of its blocks.
template <class BlockOptions>
struct StackOptions {
  Index width = 0;            ///< The channels of a token's activations. It must be set.
  Index layers = 1;           ///< The number of blocks.
  BlockOptions block{};       ///< Those of the block's policies. For a Cycle, a tuple with an entry for each part.
  double norm_eps = 1e-5;     ///< What every RMS norm adds to the mean square.
  double init_deviation = 0;  ///< As in ModelOptions. Zero gives each family's published initial values.
  bool zero_centered_norms = false;  ///< Every norm's gain is 1 + its weight.
  bool scale_output_init = false;    ///< The matrix that ends each branch starts √(2 · layers) times smaller.
};

namespace detail {

/// What every model has, whatever its blocks. A model holds no weights and never changes.
class ModelBase : public links::Linkable {
 public:
  /// The table of its parameters and state, from which Parameters are made.
  const Layout& layout() const { return layout_; }
  /// The channels of a token's activations.
  Index width() const { return options_.width; }
  /// The number of blocks.
  Index layers() const { return options_.layers; }

 protected:
  /// `vocab` is zero for a Stack.
  ModelBase(const auto& options, Index vocab)
      : options_{options.width,
                 options.layers,
                 {},
                 options.norm_eps,
                 options.init_deviation,
                 options.zero_centered_norms,
                 options.scale_output_init},
        vocab_(vocab) {
    check();
    root().record("norm_eps", options_.norm_eps);
    root().record("zero_centered_norms", options_.zero_centered_norms);
  }

  Scope root();
  Scope layer_scope(Index layer);

  void check_streams(Index layer, Index streams);
  void check_memory(Index layer, bool has_memory);

 private:
  void check();

  Layout layout_;
  StackOptions<std::tuple<>> options_;
  Index vocab_, streams_ = 1;
};

#if CANON_DEFINES_PREBUILT
CANON_PREBUILT Scope ModelBase::root() {
  Scope scope(layout_, width());
  scope.layers = layers();
  scope.vocab = vocab_;
  scope.norm_eps = options_.norm_eps;
  scope.init_deviation = options_.init_deviation;
  scope.zero_centered_norms = options_.zero_centered_norms;
  scope.scale_output_init = options_.scale_output_init;
  return scope;
}

CANON_PREBUILT Scope ModelBase::layer_scope(Index layer) {
  Scope scope = root() / join("model.layers.", layer);
  scope.layer = layer;
  return scope;
}

CANON_PREBUILT void ModelBase::check_streams(Index layer, Index streams) {
  if (layer == 0) streams_ = streams;
  require(streams == streams_, "layer ", layer, " has ", streams, " residual streams, but layer 0 has ", streams_);
}

CANON_PREBUILT void ModelBase::check_memory(Index layer, bool has_memory) {
  require(has_memory || requests_for_memory(root(), layer) == 0, "a memory's layers has ", layer,
          ", but the block at that layer has no such memory");
}

CANON_PREBUILT void ModelBase::check() {
  root().check_size("layers", layers(), max_repeats);
  for (const auto& [name, value] :
       {std::pair{"norm_eps", options_.norm_eps}, {"init_deviation", options_.init_deviation}})
    require(value >= 0 && detail::is_finite(value), name, " is ", value, ", but must be zero or more");
}
#endif

}  // namespace detail

/// Blocks on the caller's activations, with no embedding, final norm or head. It holds no weights and never changes.
/// `Stack<B>` with its default of one layer is a block that works alone.
template <class S>
  requires(detail::expect_schedule<Schedule<S>>())
class Stack : public detail::ModelBase {
 public:
  using Options = StackOptions<typename detail::Blocks<S>::Options>;  ///< What the constructor takes.
  using BlockSchedule = S;                                            ///< The Schedule that it was given.

  /// Checks the options and builds the layout. It takes no memory for weights.
  explicit Stack(const Options& options) : Stack(options, 0) {}

  /// Calls f with the block of a layer.
  void visit(Index layer, const auto& f) const {
    require(layer >= 0 && layer < layers(), "layer ", layer, " is not one of the ", layers());
    blocks_.visit(layer, f);
  }

  /// Runs the blocks. Unless the context is training, `x` is overwritten.
  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, Tensor<T> x) const {
    return run_blocks(ctx, x, detail::ReadRows::All);
  }
  // The same, but rows that are not read may be left unfinished.
  template <class T, class D>
  Tensor<T> run_blocks(Context<T, D>& ctx, Tensor<T> x, detail::ReadRows read) const {
    require(ctx.tokens != nullptr || !layout().has_tables(), "this model's memory needs tokens, not only activations");
    blocks_.visit(0, [&](const auto& block) { x = block.scheme().expand(ctx, x); });
    for (Index i = 0; i < layers(); ++i) {
      blocks_.visit(i, [&]<class B>(const B& block) {
        if constexpr (detail::skips_unread_rows<B>) {
          x = block.run(ctx, x, i + 1 == layers() ? read : detail::ReadRows::All);
        } else {
          x = block(ctx, x);
        }
      });
      if (ctx.observer != nullptr) show(ctx, i, x);
    }
    return collapse(ctx, x);
  }

 protected:
  Stack(const auto& options, Index vocab) : ModelBase(options, vocab) {
    for (Index i = 0; i < layers(); ++i) {
      blocks_.append(i, layer_scope(i), options.block);
      blocks_.visit(i, [&](const auto& block) { this->check_streams(i, detail::streams_of(block.scheme())); });
    }
    for (Index i = 0; i < layers(); ++i)
      blocks_.visit(i, [&](const auto& block) { this->check_memory(i, detail::is_active(block.memory())); });
  }

 private:
  template <class T, class D>
  Tensor<T> collapse(Context<T, D>& ctx, Tensor<T> x) const {
    blocks_.visit(layers() - 1, [&](const auto& block) { x = block.scheme().collapse(ctx, x); });
    return x;
  }

  template <class T, class D>
  void show(Context<T, D> ctx, Index layer, Tensor<T> x) const {
    const Index mark = ctx.arena.used();
    ctx.tape = nullptr;
    ctx.observer->block_output(layer, collapse(ctx, x).view);
    ctx.arena.rewind(mark);
  }

  detail::Blocks<S> blocks_;
};

}  // namespace canon
