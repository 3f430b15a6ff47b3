// From the parameter table to the tensors of a file: their names, shapes and order of elements.
#pragma once

#include <canon/core/convert.hpp>
#include <canon/io/safetensors.hpp>
#include <canon/io/tensor_rules.hpp>
#include <canon/layers/gradients.hpp>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace canon {

namespace detail {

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

inline std::vector<StoredTensor> stored_tensors(const Layout& layout, const TensorNames& names = {}) {
  std::vector<StoredTensor> tensors;
  for (Index i = 0; const ParamEntry& entry : layout.params()) {
    const Param param{i++};
    for (const Slice& slice : entry.slices) {
      const auto [name, rule] = names.find(slice.name);
      const bool joins = rule != nullptr && rule->kind == TensorRule::Kind::Joined;
      const Index size = joins ? entry.length() : slice.size;
      TensorShape shape = stored_shape(entry, size);
      if (joins && rule->stack > 0) {
        require(entry.is_matrix() && size % rule->stack == 0, "tensor ", slice.name, " cannot start a stack of ",
                rule->stack);
        shape = {rule->stack, size / rule->stack, entry.depth};
      }
      require(!joins || slice.first == 0, "a joined rule must name the first slice of its parameter, not ", slice.name);
      tensors.push_back({.name = name, .shape = shape, .param = param, .first = slice.first, .size = size});
      if (joins) break;
    }
  }
  for (const auto& [name, shape] : names.unused()) tensors.push_back({.name = name, .shape = shape});
  std::set<std::string_view> taken;
  for (const StoredTensor& tensor : tensors)
    require(taken.insert(tensor.name).second, "the family's rules give two tensors the name ", tensor.name);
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
    std::vector<Accum<T>> part = detail::host_values<Accum<T>>(values.device(), slice);
    if (!entry.is_matrix()) part = detail::transposed_copy(part, slice.rows, slice.cols);
    std::ranges::copy(part, host.begin() + first * entry.depth);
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
