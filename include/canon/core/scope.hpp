// Where a layer registers its parameters and state while it is constructed.
#pragma once

#include <canon/core/layout.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace canon {

class Scope;

namespace detail {
inline Scope canon_scope(const Scope& outer, std::string_view name);
}

/// A name prefix in a Layout, with the facts about the model that every layer may need.
class Scope {
 public:
  Index width;                       ///< The channels of the model's residual stream.
  Index layer = 0;                   ///< The index of the layer that is being built, from 0.
  Index layers = 1;                  ///< How many the model has.
  Index vocab = 0;                   ///< Zero in a Stack.
  Index streams = 1;                 ///< For a memory: how many residual streams lie side by side in its input.
  double norm_eps = 1e-5;            ///< What every RMS norm adds to the mean square.
  Recipe recipe{};                   ///< The source of default initial values. Change it with following().
  double init_deviation = 0;         ///< If positive, it replaces the deviation of every recipe.
  bool zero_centered_norms = false;  ///< As in ModelOptions. RmsNorm follows it.
  bool scale_output_init = false;    ///< As in ModelOptions. output_init() follows it.

  /// The outermost scope, with no prefix. It refers to `layout`, which must outlive it.
  Scope(Layout& layout, Index model_width) : width(model_width), layout_(&layout) { check_size("width", width); }

  /// A scope whose names start with `name` and a dot.
  Scope operator/(std::string_view name) const;

  /// A scope under `name` alone, whose parameters all the layers that register them share.
  [[gnu::noinline]] Scope shared(std::string_view name) const {
    Scope common = *this;
    common.prefix_.clear();
    common.is_shared_ = true;
    return common / name;
  }

  /// This scope with another family's conventions.
  Scope following(const Recipe& family) const;

  /// Registers any parameter. Slices with no initialiser get the recipe's for a matrix.
  [[gnu::noinline]] Param param(ParamEntry entry) const {
    for (Slice& slice : entry.slices) {
      slice.name.insert(0, prefix_);
      if (slice.init.draw == nullptr) slice.init = recipe.matrix(entry.depth);
    }
    entry.canon = entry.canon || is_canon_;
    const bool is_known = is_shared_ && !entry.slices.empty() && layout_->contains(entry.slices[0].name);
    return is_known ? use_again(entry) : layout_->add(std::move(entry));
  }
  /// A parameter of one slice, with `size` as in Slice and `depth` as in ParamEntry.
  [[gnu::noinline]] Param param(Role role, std::string_view name, Index size, Index depth, Init init) const {
    return param({.role = role, .depth = depth, .slices = {{std::string(name), size, init}}});
  }
  /// A matrix of `rows` outputs and `cols` inputs.
  Param param(std::string_view name, Index rows, Index cols, Init init = {}) const {
    return param(Role::Matrix, name, rows, cols, init);
  }
  /// A parameter of shape [1, size], such as a gain or a bias.
  Param vector(std::string_view name, Index size, Init init) const { return param(Role::Vector, name, size, 1, init); }

  /// For the matrix that ends a branch.
  Init output_init(Index inputs) const {
    Init init = recipe.matrix(inputs);
    if (scale_output_init) init.a /= std::sqrt(2 * static_cast<double>(layers));
    return init;
  }

  /// Activations that each sequence carries between calls, zero at its start.
  State state(Index rows, Index cols) const { return layout_->add(StateEntry{StateEntry::Kind::History, rows, cols}); }
  /// The same in the accumulator type, for sums that must not lose precision.
  State recurrent_state(Index rows, Index cols) const {
    return layout_->add(StateEntry{StateEntry::Kind::Recurrent, rows, cols});
  }
  /// `cols` values per token in each of `heads`, for the last `window` tokens, or for all if that is zero.
  State cache(Index heads, Index cols, Index window) const {
    return layout_->add(StateEntry{StateEntry::Kind::Cache, heads, cols, window});
  }

  /// Adds arithmetic that no matrix accounts for to the model's FLOPs.
  void count(Work work) const { layout_->add(work); }
  /// Says that this layer adds to the auxiliary loss, which is a mean over such layers.
  void count_auxiliary_loss() const { layout_->add_auxiliary_loss(); }

  /// Notes an option that changes what the layer computes, but perhaps no shape. save_weights stores it, and
  /// load_weights refuses another value. The value is a number or a text. It and the name become stored data.
  void record(const char* name, const detail::Piece& value) const;

  /// A number that the layers of a model pass on to each other while they are built. It starts at zero.
  Index& counter(const std::string& name) const { return layout_->counter(name); }

  /// Refuses an option, saying which layer it belongs to.
  void expect(bool condition, const auto&... pieces) const {
    const std::string_view name(prefix_.data(), prefix_.empty() ? 0 : prefix_.size() - 1);
    require(condition, name, name.empty() ? "" : ": ", pieces...);
  }
  /// Returns `size` if it runs from 1 to `limit`.
  Index check_size(const char* option, Index size, Index limit = max_dimension) const {
    expect(size >= 1 && size <= limit, option, " is ", size, ", but must be from 1 to ", limit);
    return size;
  }

  /// Returns `token` if it is in the vocabulary. `option` names it in the error.
  Token check_token(const char* option, Index token) const {
    expect(token >= 0 && token < vocab, option, " has token ", token, ", which is outside the vocabulary of ", vocab);
    return static_cast<Token>(token);
  }

 private:
  friend Scope detail::canon_scope(const Scope& outer, std::string_view name);

  Param use_again(const ParamEntry& entry) const {
    const Param param = layout_->find(entry.slices[0].name).param;
    const ParamEntry& first = (*layout_)[param];
    require(
        first.depth == entry.depth && std::ranges::equal(first.slices, entry.slices, {}, &Slice::size, &Slice::size),
        "tensor ", entry.slices[0].name, " is shared, but layer ", layer, " gives it another shape");
    if (first.role == Role::Matrix) count({.flops = static_cast<double>(2 * first.size())});
    return param;
  }

  Layout* layout_;
  std::string prefix_;
  bool is_shared_ = false;
  bool is_canon_ = false;
};

#if CANON_DEFINES_PREBUILT
CANON_PREBUILT Scope Scope::operator/(std::string_view name) const {
  Scope inner = *this;
  inner.prefix_.append(name).push_back('.');
  return inner;
}

CANON_PREBUILT Scope Scope::following(const Recipe& family) const {
  Scope changed = *this;
  changed.recipe = family;
  if (init_deviation > 0) {
    changed.recipe.deviation = init_deviation;
    if (family.matrices == Recipe::Matrices::Scaled) changed.recipe.matrices = Recipe::Matrices::Normal;
  }
  return changed;
}

CANON_PREBUILT void Scope::record(const char* name, const detail::Piece& value) const {
  layout_->add(detail::RecordedOption{.name = prefix_ + name, .value = std::string(value.text())});
}
#endif

// An inner scope whose parameters all count as Canon's.
inline Scope detail::canon_scope(const Scope& outer, std::string_view name) {
  Scope inner = outer / name;
  inner.is_canon_ = true;
  return inner;
}

}  // namespace canon
