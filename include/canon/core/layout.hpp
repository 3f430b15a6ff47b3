// The table of a model's parameters and state. Storage, files and optimisers are loops over it.
#pragma once

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/core/init.hpp>
#include <canon/core/prebuilt.hpp>
#include <string>
#include <unordered_map>
#include <vector>

namespace canon {

/// The largest size of any one dimension.
inline constexpr Index max_dimension = Index{1} << 24;
/// The most layers, experts or taps.
inline constexpr Index max_repeats = 4096;
/// The most named tensors in a model or a file.
inline constexpr Index max_tensors = Index{1} << 17;

/// A handle to a parameter. The default names none, which leaves an optional parameter out.
struct Param {
  Index entry = -1;  ///< Its index in Layout::params.
  /// False if it names none.
  explicit operator bool() const { return entry >= 0; }
};

/// A handle to what a layer remembers of each sequence between calls.
struct State {
  Index entry = -1;  ///< Its index in Layout::states.
  /// False if it names none, as the default does.
  explicit operator bool() const { return entry >= 0; }
};

/// What a parameter is for. This fixes its shape in memory and in files.
enum class Role : std::uint8_t {
  Matrix,      ///< [outputs, inputs]
  Embedding,   ///< [tokens, width]
  Vector,      ///< [1, channels]; in files [channels]. Gains, biases and values per head.
  Taps,        ///< [taps, channels]; in files [channels, 1, taps].
  PerChannel,  ///< [values, channels]; in files [channels, values].
  Table,       ///< [rows, width], of which a step trains only the rows that it read.
};

/// A named part of a parameter: a range of a matrix's rows, or of the channels of any other role.
struct Slice {
  std::string name;  ///< In full, as in the library's own files. A Scope adds its prefix.
  Index size = 0;    ///< Its rows, or its channels.
  Init init{};       ///< Left out, a Scope gives it the recipe's for a matrix.
  Index first = 0;   ///< Its first row or channel in the parameter. Set by the layout.
};

/// One parameter: named tensors that lie together, so that one kernel takes them all.
struct ParamEntry {
  Role role = Role::Matrix;     ///< Says along which dimension the slices follow each other.
  Index depth = 1;              ///< The dimension that slices share: inputs, taps or values.
  std::vector<Slice> slices{};  ///< At least one, in their order in memory.
  bool frozen = false;          ///< Never trained.
  bool canon = false;           ///< Belongs to one of Canon's sites.
  bool readout = false;         ///< A matrix whose outputs are scores and not features, such as the head or a router.

  /// True if its slices are ranges of rows, and not of columns.
  bool is_matrix() const { return role == Role::Matrix || role == Role::Embedding || role == Role::Table; }
  /// The sum of the slices' sizes, once a layout has placed them.
  Index length() const { return slices.back().first + slices.back().size; }
  /// The first dimension in memory. See Role.
  Index rows() const { return is_matrix() ? length() : depth; }
  /// The second dimension in memory.
  Index cols() const { return is_matrix() ? depth : length(); }
  /// In elements, over all its slices.
  Index size() const { return length() * depth; }
};

/// The shape of what one layer remembers of each sequence.
struct StateEntry {
  /// What a state holds, which fixes its type and how it grows.
  enum class Kind : std::uint8_t {
    History,    ///< `rows` × `cols` activations.
    Recurrent,  ///< `rows` × `cols` in the accumulator type.
    Cache,      ///< `rows` heads, each with `cols` activations for every remembered token.
  };
  Kind kind = Kind::History;  ///< Says what `rows` and `cols` count.
  Index rows = 0;             ///< For one sequence. In a cache, the heads.
  Index cols = 0;             ///< The values in a row.
  Index window = 0;           ///< A cache needs only this many tokens. Zero means all of them.

  /// The rows of `cols` values that a sequence of up to `capacity` tokens needs.
  Index rows_per_slot(Index capacity) const {
    return kind != Kind::Cache ? rows : rows * (window > 0 ? std::min(window, capacity) : capacity);
  }
};

/// Forward arithmetic for one token that the weight matrices do not account for.
struct Work {
  double flops = 0;          ///< The part that does not depend on the token's position.
  double flops_per_key = 0;  ///< For each earlier token that is attended to.
  Index window = 0;          ///< The most keys that a token attends to. Zero means no limit.
};

namespace detail {

/// An option that changes what a model computes, though perhaps not the shapes of its tensors.
struct RecordedOption {
  std::string name, value;
};

}  // namespace detail

/// The table of a model's parameters, state and arithmetic. Layers fill it through a Scope. It holds no values.
class Layout {
 public:
  /// Where a name leads.
  struct Place {
    Param param;      ///< The parameter that holds the tensor.
    Index slice = 0;  ///< The tensor's index among that parameter's slices.
  };

  /// An empty table.
  Layout();
  ///@{
  /// A layout is a value.
  Layout(const Layout&);
  Layout(Layout&&) noexcept;
  Layout& operator=(const Layout&);
  Layout& operator=(Layout&&) noexcept;
  ~Layout();
  ///@}

  /// Registers a parameter, and sets the `first` of its slices. Their names must be new.
  Param add(ParamEntry entry);
  /// Registers a state, of which every slot has a copy.
  State add(StateEntry entry) {
    require(entry.rows >= 0 && entry.cols > 0, "a state cannot be [", entry.rows, ", ", entry.cols, "]");
    states_.push_back(entry);
    return {std::ssize(states_) - 1};
  }
  /// Adds to the count of FLOPs.
  void add(Work work) { work_.push_back(work); }
  void add(detail::RecordedOption option);
  /// Counts one more layer in auxiliary_losses().
  void add_auxiliary_loss() { ++auxiliary_losses_; }
  /// As Scope::counter.
  Index& counter(const std::string& name);

  /// In the order of registration, which Param::entry follows.
  const std::vector<ParamEntry>& params() const { return params_; }
  /// In the order of registration, which State::entry follows.
  const std::vector<StateEntry>& states() const { return states_; }
  const std::vector<detail::RecordedOption>& recorded_options() const { return options_; }
  /// The handle must be one of this layout's. That is not checked.
  const ParamEntry& operator[](Param param) const { return params_[param.entry]; }

  /// Whether a slice has this full name.
  bool contains(const std::string& name) const { return places_.contains(name); }
  /// The slice with this full name. An unknown one is refused.
  Place find(const std::string& name) const {
    const auto found = places_.find(name);
    require(found != places_.end(), "the model has no tensor ", name);
    return found->second;
  }

  /// The elements of all parameters, with frozen ones and tables. A shared or tied one counts once.
  Index parameter_count() const { return parameter_count_; }
  /// Those of them that belong to Canon's sites.
  Index canon_parameter_count() const {
    Index count = 0;
    for (const ParamEntry& entry : params_) count += entry.canon ? entry.size() : 0;
    return count;
  }
  /// True if a layer looks up the tokens themselves, so that activations alone are not enough to run the blocks.
  bool has_tables() const { return has_tables_; }
  /// How many layers add to the auxiliary loss, which is their mean.
  Index auxiliary_losses() const { return auxiliary_losses_; }

  /// The values that one sequence of `tokens` keeps between calls.
  double state_values(Index tokens) const {
    double values = 0;
    for (const StateEntry& entry : states_)
      values += static_cast<double>(entry.rows_per_slot(tokens)) * static_cast<double>(entry.cols);
    return values;
  }

  /// The forward pass's FLOPs per token, averaged over a sequence of `tokens`. Training takes three times as many.
  double flops_per_token(Index tokens) const {
    return flops_with(tokens, [=](double span) { return span * (1 - span / (2 * static_cast<double>(tokens))); });
  }
  /// The same as scaling studies count them: every query meets a whole window of keys, or all `tokens`.
  double unmasked_flops_per_token(Index tokens) const {
    return flops_with(tokens, [](double span) { return span; });
  }

 private:
  double flops_with(Index tokens, const auto& mean_keys) const {
    double flops = 0;
    for (const ParamEntry& entry : params_) {
      if (entry.role == Role::Matrix) flops += 2 * static_cast<double>(entry.size());
    }
    for (const Work& work : work_) {
      const Index span = work.window > 0 ? std::min(work.window, tokens) : tokens;
      flops += work.flops + work.flops_per_key * mean_keys(static_cast<double>(span));
    }
    return flops;
  }

  std::vector<ParamEntry> params_;
  std::vector<StateEntry> states_;
  std::vector<Work> work_;
  std::vector<detail::RecordedOption> options_;
  std::unordered_map<std::string, Place> places_;
  std::unordered_map<std::string, Index> counters_;
  Index parameter_count_ = 0;
  Index auxiliary_losses_ = 0;
  bool has_tables_ = false;
};

#if CANON_DEFINES_PREBUILT
CANON_PREBUILT Layout::Layout() = default;
CANON_PREBUILT Layout::Layout(const Layout&) = default;
CANON_PREBUILT Layout::Layout(Layout&&) noexcept = default;
CANON_PREBUILT Layout& Layout::operator=(const Layout&) = default;
CANON_PREBUILT Layout& Layout::operator=(Layout&&) noexcept = default;
CANON_PREBUILT Layout::~Layout() = default;

CANON_PREBUILT Param Layout::add(ParamEntry entry) {
  const Param param{std::ssize(params_)};
  require(!entry.slices.empty(), "a parameter needs a name");
  Index first = 0;
  for (Index i = 0; Slice & slice : entry.slices) {
    require(std::min(slice.size, entry.depth) > 0 && std::max(slice.size, entry.depth) <= max_dimension, "tensor ",
            slice.name, " would be ", slice.size, " by ", entry.depth, ", but sizes run from 1 to ", max_dimension);
    require(places_.emplace(slice.name, Place{param, i++}).second, "tensor ", slice.name, " is registered twice");
    require(std::ssize(places_) <= max_tensors, "tensor ", slice.name, " takes the model past 2^17 tensors");
    slice.first = first;
    first += slice.size;
    parameter_count_ += slice.size * entry.depth;
    require(parameter_count_ < Index{1} << 48, "tensor ", slice.name, " takes the model past 2^48 parameters");
  }
  has_tables_ = has_tables_ || entry.role == Role::Table;
  params_.push_back(std::move(entry));
  return param;
}

CANON_PREBUILT void Layout::add(detail::RecordedOption option) { options_.push_back(std::move(option)); }

CANON_PREBUILT Index& Layout::counter(const std::string& name) { return counters_[name]; }
#endif

namespace detail {

/// Refuses weights or gradients that were made for another model.
inline void check_same_parameters(const Layout& model, const Layout& given, const char* what) {
  const auto& wanted = model.params();
  for (std::size_t i = 0; i < std::min(wanted.size(), given.params().size()); ++i) {
    const ParamEntry& entry = given.params()[i];
    require(entry.slices[0].name == wanted[i].slices[0].name && entry.rows() == wanted[i].rows() &&
                entry.cols() == wanted[i].cols(),
            "the ", what, " belong to another model: they differ at tensor ", wanted[i].slices[0].name);
  }
  require(wanted.size() == given.params().size(), "the ", what, " belong to another model: it has ",
          given.params().size(), " parameter tensors, not ", wanted.size());
}

}  // namespace detail
}  // namespace canon
