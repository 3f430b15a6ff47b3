// One value for each trained weight: gradients, and an optimiser's moments.
#pragma once

#include <algorithm>
#include <canon/core/parameters.hpp>
#include <canon/ops/embedding.hpp>
#include <functional>
#include <string>
#include <vector>

namespace canon {

/// Chooses parameters. An empty one chooses all of them.
using ParamFilter = std::function<bool(const ParamEntry&)>;

/// A ParamFilter for the tensors of Canon's sites.
inline bool canon_only(const ParamEntry& entry) { return entry.canon; }

/// Gradients in one buffer, zero at first. Backward passes add to them.
///
/// A Role::Table has memory for all its rows, but is zero outside those that were touched. Only these are cleared,
/// summed and updated, so the time of a step does not depend on the table's size.
template <Storage T, class Device = Cpu>
class Gradients {
 public:
  using Sum = Accum<T>;  ///< The type of the values: float, or double if T is.

  /// Parameters that are frozen or that `trained` rejects get no memory, and their gradients are never computed.
  explicit Gradients(const Parameters<T, Device>& weights, const ParamFilter& trained = {})
      : device_(weights.device()), layout_(weights.layout()), views_(layout_.params().size()) {
    std::vector<std::pair<Index, Index>> offsets;
    Index size = 0;
    for (const bool sparse : {false, true}) {
      flat_ = {nullptr, 1, size};
      for (Index i = 0; i < std::ssize(views_); ++i) {
        const ParamEntry& entry = layout_[Param{i}];
        if ((entry.role == Role::Table) != sparse || entry.frozen || (trained && !trained(entry))) continue;
        offsets.emplace_back(i, size);
        size += detail::round_up(entry.size(), Arena::alignment / detail::bytes_of<Sum>);
        if (sparse) tables_.push_back({.param = {i}, .is_touched = std::vector<bool>(entry.rows())});
      }
    }
    memory_ = Device::allocate(size * detail::bytes_of<Sum>);
    flat_ = {reinterpret_cast<Sum*>(memory_.get()), 1, flat_.cols};
    for (const auto& [i, offset] : offsets)
      views_[i] = {flat_.data + offset, layout_[Param{i}].rows(), layout_[Param{i}].cols()};
    device_.zero(View<Sum>{flat_.data, 1, size});
  }

  /// A copy of the weights'.
  const Layout& layout() const { return layout_; }
  /// Where the values lie.
  const Device& device() const { return device_; }

  /// Absent for an absent handle, or for a parameter that is not trained.
  View<Sum> operator[](Param param) const {
    require(param.entry < std::ssize(views_), "the gradients have been moved from, or belong to another model");
    return param ? views_[param.entry] : View<Sum>{};
  }
  /// One tensor's by name, shaped as its Role gives. Absent if it is not trained.
  View<Sum> operator[](const std::string& name) const {
    const auto [param, index] = layout_.find(name);
    const Slice& slice = layout_[param].slices[index];
    return detail::part_of(views_[param.entry], layout_[param], slice.first, slice.size);
  }

  /// Everything but the tables as one row, with zeros between the tensors.
  View<Sum> flat() const { return memory_ ? flat_ : View<Sum>{}; }

  /// Clears all the values, and forgets which rows were touched.
  void zero() {
    device_.zero(flat());
    for (Table& table : tables_) {
      scratch_.reset();
      device_.run(detail::op::ScatterRows<Sum>{detail::uploaded<Token>(device_, scratch_, table.touched),
                                               std::ssize(table.touched), View<const Sum>{}, (*this)[table.param]},
                  scratch_);
      for (const Token row : table.touched) table.is_touched[row] = false;
      table.touched.clear();
    }
  }

  /// Whoever adds to rows of a table must say so. The rows are in host memory and count from `first`. Negative ones
  /// are passed over.
  void touch(Param param, std::span<const Token> rows, Index first = 0) {
    const auto table = std::ranges::find(tables_, param.entry, [](const Table& t) { return t.param.entry; });
    require(table != tables_.end(), "touch: the parameter is not a trained table");
    for (const Token row : rows) {
      require(first >= 0 && first + row < std::ssize(table->is_touched), "touch: the table has no row ", first + row);
      if (row < 0 || table->is_touched[first + row]) continue;
      table->is_touched[first + row] = true;
      table->touched.push_back(static_cast<Token>(first + row));
    }
  }

  /// The trained tables, each with its touched rows in rising order.
  std::vector<std::pair<Param, std::vector<Token>>> touched() const {
    std::vector<std::pair<Param, std::vector<Token>>> all;
    for (const Table& table : tables_) std::ranges::sort(all.emplace_back(table.param, table.touched).second);
    return all;
  }

 private:
  struct Table {
    Param param;
    std::vector<bool> is_touched;
    std::vector<Token> touched{};
  };

  Device device_;
  Layout layout_;
  Buffer memory_{nullptr, nullptr};
  View<Sum> flat_;
  std::vector<View<Sum>> views_;
  std::vector<Table> tables_;
  Arena scratch_{Device::allocate};
};

namespace detail {

/// Calls f(param) for each parameter that has values.
template <class T, class Device>
void for_trained(const Gradients<T, Device>& values, const auto& f) {
  for (Index i = 0; i < std::ssize(values.layout().params()); ++i) {
    if (values[Param{i}]) f(Param{i});
  }
}

/// Refuses gradients that lack any of the parameters that an optimiser has `moments` for.
template <class T, class Device>
void check_covers(const Arguments& arguments, const Gradients<T, Device>& gradients,
                  const Gradients<T, Device>& moments) {
  arguments.expect(!moments.layout().params().empty(), "this object has been moved from");
  check_same_parameters(moments.layout(), gradients.layout(), "gradients");
  for_trained(moments, [&](Param param) {
    arguments.expect(static_cast<bool>(gradients[param]), "there is no gradient for ",
                     moments.layout()[param].slices[0].name);
  });
}

}  // namespace detail
}  // namespace canon
