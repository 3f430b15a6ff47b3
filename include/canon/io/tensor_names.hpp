// From the parameter table to the tensors of a file: their names, shapes and order of elements.
#pragma once

#include <canon/io/safetensors.hpp>
#include <canon/layers/gradients.hpp>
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
  /// Tensors that the family's files hold but never use.
  std::vector<std::pair<std::string, TensorShape>> unused{};
};

/// One tensor of a file: `size` rows or channels of a parameter from `first`. An unused one has no parameter.
struct StoredTensor {
  std::string name;
  TensorShape shape;
  Param param{};
  Index first = 0;
  Index size = 0;
};

inline void replace_part(std::string& name, const std::string& from, const std::string& to) {
  const std::size_t at = name.find(from);
  if (at != std::string::npos) name.replace(at, from.size(), to);
}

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

inline std::vector<StoredTensor> stored_tensors(const Layout& layout, const TensorNames& names = {}) {
  std::vector<StoredTensor> tensors;
  for (Index i = 0; const ParamEntry& entry : layout.params()) {
    const Param param{i++};
    const bool joined = !names.joined_mlp.empty() && entry.slices[0].name.find(".mlp.gate_proj.") != std::string::npos;
    for (Slice slice : entry.slices) {
      if (joined) {
        detail::replace_part(slice.name, "gate_proj", names.joined_mlp);
        slice.size = entry.length();
      }
      for (const auto& [from, to] : names.renames) detail::replace_part(slice.name, from, to);
      tensors.push_back({slice.name, detail::stored_shape(entry, slice.size), param, slice.first, slice.size});
      if (joined) break;
    }
  }
  for (const auto& [name, shape] : names.unused) tensors.push_back({name, shape});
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
      std::vector<Stored> own(slice.rows * slice.cols);
      values.device().download(View<Stored>{own.data(), slice.rows, slice.cols}, slice.as<Stored>());
      if (!entry.is_matrix()) own = detail::transposed_copy(own, slice.rows, slice.cols);
      std::transform(own.begin(), own.end(), host.begin() + first * entry.depth, detail::convert<Accum<T>, Stored>);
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
