// From the parameter table to the tensors of a file: their names, shapes and order of elements.
#pragma once

#include <canon/io/safetensors.hpp>
#include <canon/layers/gradients.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace canon {

namespace detail {

/// How a family of models names its tensors. The default keeps the names of the parameter table.
struct TensorNames {
  /// Each replaces a part of a name, in this order.
  std::vector<std::pair<std::string, std::string>> renames{};
  /// If set, an MLP's gate and up projections are one tensor with this name.
  std::string joined_mlp{};
  /// Tensors that the family's files hold but never use, by their names before renaming.
  std::vector<std::pair<std::string, TensorShape>> unused{};
  /// If positive, each of the two projections of this many experts is one tensor, whose first dimension they are.
  Index stacked_experts = 0;

  std::string renamed(std::string name) const {
    for (const auto& [from, to] : renames) {
      const std::size_t at = name.find(from);
      if (at != std::string::npos) name.replace(at, from.size(), to);
    }
    return name;
  }
};

/// One tensor of a file: `size` rows or channels of a parameter from `first`. An unused one has no parameter.
struct StoredTensor {
  std::string name;
  TensorShape shape;
  Param param{};
  Index first = 0;
  Index size = 0;
};

inline TensorShape stored_shape(const ParamEntry& entry, Index size) {
  if (entry.role == Role::Vector) return {size};
  return entry.role == Role::Taps ? TensorShape{size, 1, entry.depth} : TensorShape{size, entry.depth};
}

template <class T>
std::vector<T> transposed_copy(const std::vector<T>& values, Index rows, Index cols) {
  std::vector<T> result(values.size());
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < cols; ++c) result[c * rows + r] = values[r * cols + c];
  }
  return result;
}

/// The one tensor that holds all of a parameter's slices, if the family joins them.
inline std::optional<StoredTensor> joined_tensor(const Layout& layout, Param param, const TensorNames& names) {
  const ParamEntry& entry = layout[param];
  const auto whole = [&](std::string_view ending, const std::string& new_ending, TensorShape shape) {
    const std::string& first = entry.slices[0].name;
    const std::size_t at = first.find(ending);
    if (at == std::string::npos) return std::optional<StoredTensor>();
    return std::optional(StoredTensor{.name = names.renamed(std::string(first).replace(at, ending.size(), new_ending)),
                                      .shape = std::move(shape),
                                      .param = param,
                                      .size = entry.length()});
  };
  if (!names.joined_mlp.empty())
    return whole(".mlp.gate_proj.", ".mlp." + names.joined_mlp + ".", stored_shape(entry, entry.length()));
  if (names.stacked_experts == 0) return std::nullopt;
  const TensorShape stack{names.stacked_experts, entry.length() / names.stacked_experts, entry.depth};
  const auto inputs = whole(".experts.0.gate_proj.weight", ".experts.gate_up_proj", stack);
  return inputs ? inputs : whole(".experts.0.down_proj.weight", ".experts.down_proj", stack);
}

inline std::vector<StoredTensor> stored_tensors(const Layout& layout, const TensorNames& names = {}) {
  std::vector<StoredTensor> tensors;
  for (Index i = 0; const ParamEntry& entry : layout.params()) {
    const Param param{i++};
    if (const auto joined = joined_tensor(layout, param, names)) {
      tensors.push_back(*joined);
      continue;
    }
    for (const Slice& slice : entry.slices) {
      tensors.push_back({.name = names.renamed(slice.name),
                         .shape = stored_shape(entry, slice.size),
                         .param = param,
                         .first = slice.first,
                         .size = slice.size});
    }
  }
  for (const auto& [name, shape] : names.unused) tensors.push_back({.name = names.renamed(name), .shape = shape});
  return tensors;
}

template <class T, class Device>
std::vector<AnyView> slices_of(const Parameters<T, Device>& weights, Param param) {
  return {weights.slices(param).begin(), weights.slices(param).end()};
}
template <class T, class Device>
std::vector<AnyView> slices_of(const Gradients<T, Device>& gradients, Param param) {
  std::vector<AnyView> slices;
  for (const Slice& slice : gradients.layout()[param].slices) slices.emplace_back(gradients[slice.name]);
  return slices;
}

/// The values of a stored tensor in a file's order, from Parameters or Gradients. Zeros where there are none.
template <template <class, class> class Values, class T, class Device>
std::vector<Accum<T>> stored_values(const Values<T, Device>& values, const StoredTensor& stored) {
  std::vector<Accum<T>> host(detail::element_count(stored.shape));
  if (!stored.param) return host;
  const ParamEntry& entry = values.layout()[stored.param];
  for (Index i = 0; const AnyView& slice : detail::slices_of(values, stored.param)) {
    const Index first = entry.slices[i++].first - stored.first;
    if (!slice || first < 0 || first >= stored.size) continue;
    detail::with_type(slice.type, [&]<class Stored>(Stored) {
      std::vector<Stored> copy(slice.rows * slice.cols);
      values.device().download(View<Stored>{copy.data(), slice.rows, slice.cols}, slice.as<Stored>());
      if (!entry.is_matrix()) copy = detail::transposed_copy(copy, slice.rows, slice.cols);
      std::transform(copy.begin(), copy.end(), host.begin() + first * entry.depth, detail::convert<Accum<T>, Stored>);
    });
  }
  return host;
}

/// Every stored tensor of Parameters or Gradients, which must outlive the result, as `prefix` and its name.
template <class Values>
std::vector<OutputTensor> output_tensors(const Values& values, const TensorNames& names, DType type,
                                         const std::string& prefix = "") {
  std::vector<OutputTensor> tensors;
  for (const StoredTensor& stored : stored_tensors(values.layout(), names)) {
    tensors.push_back(OutputTensor::floats(prefix + stored.name, type, stored.shape,
                                           [&values, stored] { return stored_values(values, stored); }));
  }
  return tensors;
}

}  // namespace detail

}  // namespace canon
