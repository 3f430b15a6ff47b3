// Opening and saving a model as a Hugging Face directory.
#pragma once

#include <canon/core/narrow.hpp>
#include <canon/io/config.hpp>
#include <canon/io/model_directory.hpp>
#include <canon/io/name_variants.hpp>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>

namespace canon {

/// How Checkpoint::load fills the weights.
struct LoadOptions {
  /// The model may have Canon at sites where the checkpoint has none. Their taps start at zero, so the outputs do not
  /// change until they are trained. The other tensors of a CanonVariant start at their usual initial values.
  bool add_canon = false;
  /// Matrices stay in the mapped files, in their stored type, and cannot be trained. Only for the CPU.
  bool map = false;
  /// Matrices are converted to this type as with_matrices_as does, straight from the files, and cannot be trained. It
  /// takes the place of `map`. Only for the CPU.
  std::optional<DType> matrices{};
};

/// An open model directory. Opening reads the config and the tensors' headers. Of their data it reads only a tied head
/// that is stored twice, to compare the copies.
class Checkpoint {
 public:
  /// `registry` has any policies and families of your own that the config names.
  explicit Checkpoint(const std::filesystem::path& directory, const Registry& registry = {})
      : source_(checked_name(directory)), config_(Config::read(directory, registry)),
        tensors_(std::make_shared<detail::TensorSet>(detail::read_tensors(directory, config_.json))) {
    config_.names = detail::names_in_use(config_, *tensors_);
    drop_redundant_tensors();
  }

  /// Its config.json.
  const Config& config() const { return config_; }
  /// For a DynamicModel, or for options_for with a static type.
  const ModelSpec& spec() const { return config_.spec; }

  /// New weights for `model`, which must have the checkpoint's tensors and settings.
  template <class T = float, class Device, class S>
  Parameters<T, Device> load(const Device& device, const LanguageModel<S>& model,
                             const LoadOptions& options = {}) const {
    const std::vector<detail::StoredTensor> wanted = match(model.layout(), detail::nearest_spec(model), options);
    ParameterOptions storage{.initialize = false};
    if (options.map || options.matrices) {
      require(std::same_as<Device, Cpu>, "only the CPU can use ", options.matrices ? "converted" : "mapped",
              " weights");
      storage.owner = tensors_;
      storage.bind = [views = tensors_->mappable(model.layout(), wanted)](const ParamEntry&, const Slice& slice) {
        return views.contains(slice.name) ? views.at(slice.name) : AnyView{};
      };
    }
    Parameters<T, Device> weights(device, model.layout(), storage);
    tensors_->copy_to(weights, wanted);
    if constexpr (std::same_as<Device, Cpu>) {
      if (options.matrices) return with_matrices_as(*options.matrices, weights);
    }
    return weights;
  }

  /// The same, into weights that exist. If the checkpoint does not fit, they stay as they were.
  template <class S, class T, class Device>
  void load_into(const LanguageModel<S>& model, Parameters<T, Device>& weights, const LoadOptions& options = {}) const {
    require(!options.map && !options.matrices, "weights that exist cannot be mapped or converted; use load");
    detail::check_same_parameters(model.layout(), weights.layout(), "weights");
    tensors_->replace(weights, match(model.layout(), detail::nearest_spec(model), options));
  }

 private:
  static std::string checked_name(const std::filesystem::path& directory) {
    require(detail::is_folder(directory), directory.string(),
            detail::is_file(directory) ? ": is a file, not a model directory" : ": no such directory");
    return directory.string();
  }

  /// Some files repeat a tied head, and a family may name other tensors that follow from the rest.
  void drop_redundant_tensors() {
    const FileTensor* head = tensors_->find(detail::head_name);
    const FileTensor* embedding = tensors_->find(config_.names.renamed(detail::embedding_name));
    std::vector<std::string> redundant;
    if (spec().tied && head != nullptr && embedding != nullptr && embedding != head) {
      require(head->bytes == embedding->bytes, head->label,
              " differs from the embedding, although tie_word_embeddings is true");
      redundant.emplace_back(detail::head_name);
    }
    for (const auto& [name, tensor] : tensors_->all()) {
      if (config_.names.is_redundant(name)) redundant.push_back(name);
    }
    for (const std::string& name : redundant) tensors_->ignore(name);
  }

  /// Names the remedy if the model has Canon at a site where the checkpoint has none.
  void refuse_added_canon(const Layout& layout) const {
    const DynamicModel stored(spec());
    for (const detail::StoredTensor& tensor : detail::stored_tensors(layout, config_.names)) {
      if (!tensor.param || !layout[tensor.param].canon || tensors_->find(tensor.name) != nullptr) continue;
      if (tensor.name.ends_with(".bias")) continue;  // A bias alone is another form of Canon, not another site.
      require(
          stored.layout().contains(layout[tensor.param].slices[0].name), source_, ": tensor ", tensor.name,
          " is missing, since the checkpoint has no Canon there; load with {.add_canon = true} to start it at zero");
    }
  }

  std::vector<detail::StoredTensor> match(const Layout& layout, const ModelSpec& model,
                                          const LoadOptions& options) const {
    if (options.add_canon) {  // The checkpoint's own Canon must still be complete.
      const DynamicModel stored(spec());
      tensors_->check(stored.layout(), detail::stored_tensors(stored.layout(), config_.names), false);
    } else {
      refuse_added_canon(layout);
    }
    std::vector<detail::StoredTensor> wanted = detail::stored_tensors(layout, config_.names);
    tensors_->check(layout, wanted, options.add_canon);
    detail::check_same_mathematics(spec(), model, options.add_canon, source_);
    return wanted;
  }

  std::string source_;
  Config config_;
  std::shared_ptr<detail::TensorSet> tensors_;
};

/// What save_checkpoint writes.
struct SaveOptions {
  DType type = DType::F32;             ///< Of the stored tensors. Files have no Q8 or Q4.
  Index shard_bytes = Index{5} << 30;  ///< A larger model is cut into files of at most this size, or of one tensor.
  /// Keys to carry over, such as the config that the model was loaded from. Those that describe a model are dropped.
  Json extra_config = Json::object();
  /// The `model_type` to write, such as "llama". A model that does not fit is refused, with the setting at fault. Left
  /// empty, it is the first family that fits, or else "canon".
  std::string format{};
  Registry registry{};  ///< For families of your own. Your policies are saved without it.
};

namespace detail {

/// Refuses a model whose config would open with other tensors, as when a derived policy registers more.
inline void check_described_tensors(const Layout& model, const Layout& described) {
  const auto shapes = [](const Layout& layout) {
    std::set<std::pair<std::string, TensorShape>> all;
    for (const StoredTensor& tensor : stored_tensors(layout)) all.emplace(tensor.name, tensor.shape);
    return all;
  };
  std::vector<std::pair<std::string, TensorShape>> different;
  std::ranges::set_symmetric_difference(shapes(model), shapes(described), std::back_inserter(different));
  if (!different.empty())
    fail("tensor ", different[0].first, " is not as the library's policies have it", undescribed_advice);
}

}  // namespace detail

/// Writes a model directory, in the authors' format where one fits. It replaces a model that is there and keeps other
/// files. If writing fails, the older model is left whole.
template <class S, class T, class Device>
void save_checkpoint(const std::filesystem::path& directory, const LanguageModel<S>& model,
                     const Parameters<T, Device>& weights, const SaveOptions& options = {}) {
  detail::check_same_parameters(model.layout(), weights.layout(), "weights");
  Config config = Config::of(describe(model), options.extra_config, options.format, options.registry);
  detail::check_described_tensors(model.layout(), DynamicModel(config.spec).layout());
  config.json["torch_dtype"] = detail::file_format(options.type).torch_name;
  detail::write_directory(directory, config.json, detail::output_tensors(weights, config.names, options.type),
                          options.shard_bytes, detail::stored_options(model.layout()));
}

}  // namespace canon
