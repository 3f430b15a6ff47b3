// A stack of blocks between an embedding and a head.
#pragma once

#include <canon/layers/linear.hpp>
#include <canon/layers/mix_streams.hpp>
#include <canon/model/stack.hpp>
#include <span>

namespace canon {

/// The sizes of a LanguageModel, and the options of its blocks.
template <class BlockOptions>
struct ModelOptions {
  Index vocab = 0;         ///< The number of token ids. It must be set.
  Index width = 0;         ///< The channels of a token's activations. It must be set.
  Index layers = 1;        ///< The number of blocks.
  BlockOptions block{};    ///< Those of the block's policies. For a Cycle, a tuple with an entry for each part.
  bool tied = false;       ///< The head is the embedding.
  double norm_eps = 1e-5;  ///< What every RMS norm adds to the mean square.
  /// Zero gives each family's published initial values. Anything else is a config's `initializer_range`: the
  /// deviation of the embedding and, except in the Mambas, of the matrices.
  double init_deviation = 0;
  Token padding_token = -1;          ///< Its embedding gets no gradient from being looked up.
  bool zero_centered_norms = false;  ///< Every norm's gain is 1 + its weight, so weight decay pulls it to 1.
  bool scale_output_init = false;    ///< The matrix that ends each branch starts √(2 · layers) times smaller.
  bool scale_embedding = false;      ///< The embedding is multiplied by √width.

  bool operator==(const ModelOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("vocab", options.vocab);
    f("width", options.width);
    f("layers", options.layers);
    f("blocks", options.block);
    f("tied", options.tied);
    f("norm_eps", options.norm_eps);
    f("init_deviation", options.init_deviation);
    f("padding_token", options.padding_token);
    f("zero_centered_norms", options.zero_centered_norms);
    f("scale_output_init", options.scale_output_init);
    f("scale_embedding", options.scale_embedding);
  }

  /// These options for another type of block, with `other` in place of `block`.
  template <class Other>
  ModelOptions<Other> with_block(const Other& other) const {
    return {vocab,
            width,
            layers,
            other,
            tied,
            norm_eps,
            init_deviation,
            padding_token,
            zero_centered_norms,
            scale_output_init,
            scale_embedding};
  }
};

namespace detail {

/// The embedding, and the final norm and head.
class TokenEnds {
 public:
  [[gnu::noinline]] TokenEnds(const Scope& scope, Index vocab, bool tied, Token padding, bool scaled)
      : vocab_(vocab), padding_(padding), scaled_(scaled),
        table_(scope.param(Role::Embedding, "model.embed_tokens.weight", vocab, scope.width,
                           scope.recipe.embedding(scope.width))),
        norm_(scope, "model.norm", scope.width),
        head_(tied ? table_ : Linear::readout(scope, "lm_head", vocab, scope.width).weight()) {
    require(padding >= -1 && padding < vocab, "padding_token ", padding, " is outside the vocabulary of ", vocab);
    scope.record("scale_embedding", scaled);
    if (tied) scope.count({.flops = static_cast<double>(2 * vocab * scope.width)});
  }

  static Index checked(Index vocab) {
    require(vocab >= 1 && vocab <= max_dimension, "vocab is ", vocab, ", but must be from 1 to ", max_dimension);
    return vocab;
  }

  Index vocab() const { return vocab_; }

  /// `what` names the list in the error. Ids from `lowest` up are allowed.
  void check(std::span<const Token> ids, const char* what, Token lowest = 0) const {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      require(ids[i] >= lowest && ids[i] < vocab_, what, " ", ids[i], " at index ", i, " is outside the vocabulary of ",
              vocab_);
    }
  }

  auto embed(auto& ctx, Index rows) const {
    const auto x = detail::embed(ctx, rows, table_, padding_);
    return scaled_ ? scaled(ctx, x, std::sqrt(static_cast<double>(x.cols()))) : x;
  }

  template <class T>
  Tensor<T> logits(auto& ctx, Tensor<T> hidden, Tensor<T> into = {}) const {
    return canon::linear(ctx, normed(ctx, hidden), head_, {}, into);
  }

  /// The two halves of logits().
  template <class T>
  Tensor<T> normed(auto& ctx, Tensor<T> hidden) const {
    return norm_(ctx, hidden);
  }
  Param head() const { return head_; }

 private:
  Index vocab_;
  Token padding_;
  bool scaled_;
  Param table_;
  RmsNorm norm_;
  Param head_;
};

}  // namespace detail

/// Blocks between an embedding and a final norm and head. The embedding and head start as the first block's family has
/// them.
template <class S>
  requires(detail::expect_schedule<Schedule<S>>())
class LanguageModel : public Stack<S> {
 public:
  using Options = ModelOptions<typename detail::Blocks<S>::Options>;  ///< What the constructor takes.

  /// Checks the options and builds the layout. It takes no memory for weights.
  explicit LanguageModel(const Options& options)
      : Stack<S>(options, detail::TokenEnds::checked(options.vocab)), options_(options),
        ends_(this->root().following(detail::Blocks<S>::recipe(options.block)), options.vocab, options.tied,
              options.padding_token, options.scale_embedding) {}

  /// As they were given.
  const Options& options() const { return options_; }
  /// The number of token ids, and so of logits for each token.
  Index vocab() const { return ends_.vocab(); }
  const detail::TokenEnds& ends() const { return ends_; }

 private:
  Options options_;
  detail::TokenEnds ends_;
};

}  // namespace canon
