// A model with its block types erased, so that sessions and trainers are compiled once for all of them.
#pragma once

#include <canon/model/language_model.hpp>
#include <concepts>

namespace canon {

/// A LanguageModel or a Stack.
template <class M>
concept Model = std::derived_from<M, detail::ModelBase>;

namespace detail {

/// False for a type that derives from one, whose own operator() must run.
template <class M>
inline constexpr bool is_language_model = false;
template <class S>
inline constexpr bool is_language_model<LanguageModel<S>> = true;

}  // namespace detail

/// Refers to a model, which must outlive it but may move.
template <class T, class Device = Cpu>
class ModelRef {
 public:
  /// Implicit, so a model can be passed wherever a ModelRef is asked for.
  template <Model M>
  ModelRef(const M& model) : model_(model, "the model"), run_(&run<M>) {
    if constexpr (requires { model.ends(); }) ends_ = &ends_of<M>;
  }
  template <Model M>
  ModelRef(const M&&) = delete;  // A temporary model would be gone before it is used.

  /// The model's table of parameters and state.
  const Layout& layout() const { return model_->layout(); }
  /// The channels of a token's activations.
  Index width() const { return model_->width(); }
  /// True for a LanguageModel, and false for a Stack.
  bool takes_tokens() const { return ends_ != nullptr; }

  const detail::TokenEnds& ends() const {
    require(takes_tokens(), "a Stack takes activations, not tokens; use a LanguageModel");
    return ends_(*model_);
  }

  // Where the model now is, or null if it has been destroyed.
  const detail::ModelBase* address() const { return model_.get(); }

  /// Runs the blocks.
  Tensor<T> operator()(Context<T, Device>& ctx, Tensor<T> x) const { return run_blocks(ctx, x, detail::ReadRows::All); }
  // The same, but rows that are not read may be left unfinished.
  Tensor<T> run_blocks(Context<T, Device>& ctx, Tensor<T> x, detail::ReadRows read) const {
    return run_(*model_, ctx, x, read);
  }

 private:
  template <class M>
  static Tensor<T> run(const detail::ModelBase& model, Context<T, Device>& ctx, Tensor<T> x,
                       [[maybe_unused]] detail::ReadRows read) {
    if constexpr (detail::is_language_model<M>) {
      return static_cast<const M&>(model).run_blocks(ctx, x, read);
    } else {
      return static_cast<const M&>(model)(ctx, x);
    }
  }

  template <class M>
  static const detail::TokenEnds& ends_of(const detail::ModelBase& model) {
    return static_cast<const M&>(model).ends();
  }

  detail::links::Link<const detail::ModelBase> model_;
  const detail::TokenEnds& (*ends_)(const detail::ModelBase&) = nullptr;
  Tensor<T> (*run_)(const detail::ModelBase&, Context<T, Device>&, Tensor<T>, detail::ReadRows);
};

}  // namespace canon
