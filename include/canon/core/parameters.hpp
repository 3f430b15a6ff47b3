// The values of a model's parameters.
#pragma once

#include <canon/core/device.hpp>
#include <canon/core/float_mode.hpp>
#include <canon/core/layout.hpp>
#include <canon/core/link.hpp>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace canon {

namespace detail {

/// The part of a parameter's values, or of its gradient, that holds `size` rows or channels from `first`.
template <class T>
View<T> part_of(View<T> whole, const ParamEntry& entry, Index first, Index size) {
  return entry.is_matrix() ? whole.row_range(first, size) : whole.columns(first, size);
}

/// The initial values of a slice that is [rows, cols] in memory.
template <class T>
std::vector<T> initial_values(const Slice& slice, Index rows, Index cols, std::uint64_t seed) {
  const FloatMode mode;
  Random random(seed, slice.name);
  std::vector<T> values(rows * cols);
  for (Index i = 0; i < rows * cols; ++i)
    values[i] = convert<T>(slice.init.draw(slice.init, random, i / cols, i % cols));
  return values;
}

}  // namespace detail

/// Where the values of Parameters lie, and how they start.
struct ParameterOptions {
  /// A tensor's initial values depend only on this and its name, so two variants start alike where they are alike.
  std::uint64_t seed = 0;
  /// False leaves the memory as it is, for values that are already there or about to be loaded.
  bool initialize = true;
  /// Parameters::bytes(layout) of device memory to use in place of an allocation.
  std::span<std::byte> memory{};
  /// Given a slice, may return device memory that already holds it. Such a tensor is read-only. Matrices may be of any
  /// type and lie apart; other tensors are of type T, with their slices side by side. All of a parameter's slices are
  /// bound, or none.
  std::function<AnyView(const ParamEntry&, const Slice&)> bind{};
  /// Kept alive as long as the weights are, for the sake of the bound tensors.
  std::shared_ptr<const void> owner{};
};

/// Weights on a device, in one buffer unless they are bound to the caller's tensors. Safe to share between threads
/// that only read it. Sessions and trainers follow it when it moves.
template <Storage T, class Device = Cpu>
class Parameters : public detail::links::Linkable {
  static_assert(std::floating_point<T> || !std::same_as<Device, Cpu>,
                "canon: the CPU computes in float or double; bind or map 16-bit weights instead");

 public:
  /// Every tensor that `options` does not bind gets memory and, by default, its initial values.
  Parameters(const Device& device, Layout layout, const ParameterOptions& options = {});

  /// The device memory that the weights take if none are bound, padding included.
  static Index bytes(const Layout& layout) {
    Index total = 0;
    for (const ParamEntry& entry : layout.params()) total += bytes(entry);
    return total;
  }

  /// Where the values lie, and where whatever uses them runs.
  const Device& device() const { return device_; }
  /// A copy of the one that it was made from.
  const Layout& layout() const { return layout_; }

  /// The slices of a parameter, each with its own address and type.
  std::span<const AnyView> slices(Param param) const { return at(param).slices; }

  /// A whole parameter, or an absent view for an absent handle. It must lie in one piece, as type T.
  View<const T> operator[](Param param) const {
    if (!param) return {};
    const Tensor& tensor = at(param);
    if (tensor.owned) return tensor.owned;
    const ParamEntry& entry = layout_[param];
    const AnyView& first = tensor.slices.front();
    require(first.type == dtype_of<T> && (!entry.is_matrix() || tensor.slices.size() == 1), "tensor ",
            entry.slices[0].name,
            " is bound in pieces or in another type, so only a product can use it; register it as Role::Taps, "
            "Role::Vector or Role::PerChannel");
    return {first.as<T>().data, entry.rows(), entry.cols(), first.stride};
  }

  /// True if it lies in memory that ParameterOptions::bind gave, and so is read-only.
  bool is_bound(Param param) const { return !at(param).owned; }

  /// A whole parameter, in device memory. A bound one is refused.
  View<T> writable(Param param) {
    const bool is_read_only = is_bound(param);
    require(!is_read_only, "tensor ", layout_[param].slices[0].name,
            " is bound to read-only memory; to change it, load the weights without .map, or leave it out of `trained`");
    return tensors_[param.entry].owned;
  }
  /// A tensor by name, in device memory and in the shape that its Role gives.
  View<T> writable(const std::string& name) {
    const auto [param, index] = layout_.find(name);
    const Slice& slice = layout_[param].slices[index];
    return detail::part_of(writable(param), layout_[param], slice.first, slice.size);
  }

 private:
  struct Tensor {
    std::vector<AnyView> slices;
    View<T> owned{};
  };

  const Tensor& at(Param param) const {
    require(param.entry < std::ssize(tensors_), "the weights have been moved from, or belong to another model");
    return tensors_[param.entry];
  }

  static Index bytes(const ParamEntry& entry) {
    return detail::round_up(entry.size() * detail::bytes_of<T>, Arena::alignment);
  }

  static std::vector<AnyView> bound_slices(const ParamEntry& entry, const ParameterOptions& options) {
    const detail::Arguments arguments("bind");
    std::vector<AnyView> views;
    for (const Slice& slice : entry.slices) {
      const AnyView view = options.bind(entry, slice);
      if (!view) continue;
      views.push_back(view);
      if (entry.is_matrix()) {
        arguments.shape(slice.name.c_str(), view, slice.size, entry.depth);
        continue;
      }
      arguments.shape(slice.name.c_str(), view, entry.depth, slice.size);
      arguments.expect(view.type == dtype_of<T>, slice.name, " must have the model's own scalar type");
      arguments.expect(view.data == views[0].as<T>().data + slice.first && view.stride == views[0].stride, slice.name,
                       " must lie beside ", entry.slices[0].name);
    }
    arguments.expect(views.empty() || views.size() == entry.slices.size(), entry.slices[0].name,
                     " and the tensors that share its parameter must be bound together");
    return views;
  }

  void initialize(View<T> part, const Slice& slice, std::uint64_t seed) {
    const std::vector<T> host = detail::initial_values<T>(slice, part.rows, part.cols, seed);
    device_.upload(part, View<const T>{host.data(), part.rows, part.cols});
  }

  Device device_;
  Layout layout_;
  Arena memory_;
  std::shared_ptr<const void> owner_;
  std::vector<Tensor> tensors_;
};

// It is not inline, so a file that links canon::compiled need not compile it.
template <Storage T, class Device>
Parameters<T, Device>::Parameters(const Device& device, Layout layout, const ParameterOptions& options)
    : device_(device), layout_(std::move(layout)), memory_(Device::allocate), owner_(options.owner) {
  Index owned_bytes = 0;
  for (const ParamEntry& entry : layout_.params()) {
    tensors_.push_back({.slices = options.bind ? bound_slices(entry, options) : std::vector<AnyView>{}});
    if (tensors_.back().slices.empty()) owned_bytes += bytes(entry);
  }
  memory_ = detail::arena_on(options.memory, Device::allocate, owned_bytes, "the weights");
  for (Index i = 0; const ParamEntry& entry : layout_.params()) {
    Tensor& tensor = tensors_[i++];
    if (!tensor.slices.empty()) continue;
    tensor.owned = memory_.matrix<T>(entry.rows(), entry.cols());
    for (const Slice& slice : entry.slices) {
      const View<T> part = detail::part_of(tensor.owned, entry, slice.first, slice.size);
      tensor.slices.emplace_back(part);
      if (options.initialize) initialize(part, slice, options.seed);
    }
  }
}

}  // namespace canon
