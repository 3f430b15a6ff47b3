// Weights in safetensors files, matched strictly to a model's parameters.
#pragma once

#include <canon/io/stored_options.hpp>
#include <canon/io/tensor_names.hpp>
#include <filesystem>
#include <map>
#include <set>

namespace canon {

namespace detail {

/// The tensors of one file or of several shards.
class TensorSet {
 public:
  explicit TensorSet(std::string source) : source_(std::move(source)) {}

  void add(const Safetensors& file) {
    for (const auto& [name, tensor] : file.tensors())
      require(tensors_.emplace(name, tensor).second, tensor.label, " is in another shard too");
    require(std::ssize(tensors_) <= max_tensors, source_, ": the shards have more than ", max_tensors, " tensors");
  }
  void ignore(const std::string& name) { tensors_.erase(name); }
  /// Adds a tensor, or replaces the one of that name.
  void put(const std::string& name, const FileTensor& tensor) { tensors_.insert_or_assign(name, tensor); }

  const std::map<std::string, FileTensor>& all() const { return tensors_; }
  const FileTensor* find(const std::string& name) const {
    return tensors_.contains(name) ? &tensors_.at(name) : nullptr;
  }

  /// Refuses any tensor that is missing, extra, or of the wrong shape or type. With `add_canon`, Canon's may be
  /// missing.
  void check(const Layout& layout, const std::vector<StoredTensor>& wanted, bool add_canon) const {
    std::set<std::string> names;
    for (const StoredTensor& stored : wanted) {
      names.insert(stored.name);
      const FileTensor* tensor = find(stored.name);
      if (tensor == nullptr) {
        require(!stored.param || (add_canon && layout[stored.param].canon), source_, ": tensor ", stored.name,
                " is missing");
        continue;
      }
      require(tensor->shape == stored.shape, tensor->label, " is ", shape_text(tensor->shape), ", but the model needs ",
              shape_text(stored.shape));
      tensor->float_type();
    }
    for (const auto& [name, tensor] : tensors_)
      require(names.contains(name), tensor.label, " has no place in the model");
  }

  /// After check(). Missing taps become zeros, other missing tensors take their initial values, and bound ones are left
  /// alone.
  template <class T, class Device>
  void copy_to(Parameters<T, Device>& weights, const std::vector<StoredTensor>& wanted) const {
    for (const StoredTensor& stored : wanted) {
      if (!stored.param || weights.is_bound(stored.param)) continue;
      const ParamEntry& entry = weights.layout()[stored.param];
      const View<T> part = part_of(weights.writable(stored.param), entry, stored.first, stored.size);
      std::vector<T> host(part.size());
      if (const FileTensor* tensor = find(stored.name)) {
        host = tensor->template floats<T>();
        if (!entry.is_matrix()) host = transposed_copy(host, part.cols, part.rows);
      } else if (entry.role != Role::Taps) {
        const Slice& slice = *std::ranges::find(entry.slices, stored.first, &Slice::first);
        host = initial_values<T>(slice, part.rows, part.cols, 0);
      }
      weights.device().upload(part, View<const T>{host.data(), part.rows, part.cols});
    }
  }

  /// The same for weights that hold values already. If it fails, they keep them.
  template <class T, class Device>
  void replace(Parameters<T, Device>& weights, const std::vector<StoredTensor>& wanted) const {
    for (Index i = 0; i < std::ssize(weights.layout().params()); ++i) weights.writable(Param{i});
    for (const auto& [name, tensor] : tensors_) {
      const DType type = tensor.float_type();
      if (type != dtype_of<T> && size_of(type) >= bytes_of<T>) tensor.template floats<T>();  // It may not fit.
    }
    copy_to(weights, wanted);
  }

  /// After check(). The slices of the matrices that can be used where they lie, by name. Canon's stay writable.
  std::map<std::string, AnyView> mappable(const Layout& layout, const std::vector<StoredTensor>& wanted) const {
    std::map<std::string, AnyView> views;
    std::set<Index> misaligned;
    for (const StoredTensor& stored : wanted) {
      if (!stored.param || !layout[stored.param].is_matrix() || layout[stored.param].canon) continue;
      const FileTensor& tensor = *find(stored.name);
      const AnyView whole(tensor.bytes.data(), tensor.float_type(), stored.size, layout[stored.param].depth);
      if (reinterpret_cast<std::uintptr_t>(whole.data) % size_of(whole.type) != 0)
        misaligned.insert(stored.param.entry);
      for (const Slice& slice : layout[stored.param].slices) {
        const Index row = slice.first - stored.first;
        if (row >= 0 && row < stored.size) views[slice.name] = {whole.row(row), whole.type, slice.size, whole.cols};
      }
    }
    for (const Index entry : misaligned) {
      for (const Slice& slice : layout[Param{entry}].slices) views.erase(slice.name);
    }
    return views;
  }

 private:
  std::string source_;
  std::map<std::string, FileTensor> tensors_;
};

}  // namespace detail

/// Writes the weights of any model, a Stack or one with your own mixer too, under the names of its parameter table.
template <class T, class Device>
void save_weights(const std::filesystem::path& file, const Parameters<T, Device>& weights, DType type = dtype_of<T>) {
  detail::StagedFile staged(file);
  detail::stage_safetensors(staged, detail::output_tensors(weights, {}, type),
                            detail::stored_options(weights.layout()));
  staged.commit();
}

/// How strict load_weights is.
struct LoadWeightsOptions {
  /// Refuses a file that was saved with other options, such as another number of heads, even if its tensors fit.
  bool check_options = true;
};

/// Reads what save_weights wrote. If the file does not fit the model, the weights stay as they were.
template <class T, class Device>
void load_weights(const std::filesystem::path& file, Parameters<T, Device>& weights,
                  const LoadWeightsOptions& options = {}) {
  const Safetensors stored(file);
  detail::TensorSet tensors(file.string());
  tensors.add(stored);
  const std::vector<detail::StoredTensor> wanted = detail::stored_tensors(weights.layout());
  tensors.check(weights.layout(), wanted, false);
  if (options.check_options) detail::check_stored_options(stored.metadata(), weights.layout(), file.string());
  tensors.replace(weights, wanted);
}

}  // namespace canon
