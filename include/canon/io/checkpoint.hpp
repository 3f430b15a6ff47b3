// Opening and saving a model as a Hugging Face directory.
#pragma once

#include <canon/core/narrow.hpp>
#include <canon/io/config.hpp>
#include <canon/io/model_directory.hpp>
#include <canon/io/taps_file.hpp>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>

#if CANON_DEFINES_PREBUILT_IO
#include <canon/io/name_variants.hpp>
#endif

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
  /// With `map`, the matrices that this chooses are copied all the same, so that they can be trained.
  ParamFilter copied{};
};

/// A model's spec with Canon at `sites` too, in every block. A block with no channel mixer takes only A and B.
ModelSpec with_canon(ModelSpec spec, At sites);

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
void check_described_tensors(const Layout& model, const Layout& described);

}  // namespace detail

/// An open model directory. Opening reads the config and the tensors' headers. Of their data it reads only a tied head
/// that is stored twice, to compare the copies.
class Checkpoint {
 public:
  /// `registry` has any policies and families of your own that the config names.
  explicit Checkpoint(const std::filesystem::path& directory, const Registry& registry = {});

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
      storage.bind = [&, views = tensors_->mappable(model.layout(), wanted)](const ParamEntry& entry,
                                                                             const Slice& slice) {
        const bool is_copied = options.copied && options.copied(entry);
        return views.contains(slice.name) && !is_copied ? views.at(slice.name) : AnyView{};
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

  /// This checkpoint with a file from save_taps applied, in place of any that was applied before. Its spec() has the
  /// file's Canon. Taps that were trained on other weights or settings are refused; to tell, this reads all the
  /// weights.
  Checkpoint with_taps(const std::filesystem::path& file) const;

  /// Writes the Canon tensors of a model that was loaded from this checkpoint, for with_taps. Weights in which another
  /// tensor has changed are refused. If this fails, a file that was there is left as it was.
  template <class S, class T, class Device>
  void save_taps(const std::filesystem::path& file, const LanguageModel<S>& model,
                 const Parameters<T, Device>& weights) const {
    const ModelSpec tuned = tuned_spec(model, weights.layout());
    detail::check_only_canon_changed(weights, detail::stored_tensors(model.layout(), config_.names), *tensors_);
    detail::write_taps(file, tuned, weights, *base().tensors_);
  }

  /// Writes all of a model that was loaded from this checkpoint, as save_checkpoint does, but keeps the tensors' types,
  /// the tokenizer, the chat template and the generation config. Unless Canon was added, config.json stays as it is
  /// too.
  template <class S, class T, class Device>
  void save_tuned(const std::filesystem::path& directory, const LanguageModel<S>& model,
                  const Parameters<T, Device>& weights) const {
    const ModelSpec tuned = tuned_spec(model, weights.layout());
    const bool keeps_config = tuned == base().spec();
    Config config = keeps_config ? base().config_ : Config::of(tuned, config_.json, "", registry_);
    if (!keeps_config) config.json["torch_dtype"] = detail::file_format(usual_type()).torch_name;
    config.json.erase("transformers_weights");

    std::vector<OutputTensor> tensors;
    std::map<std::string, FileTensor> unread = keeps_config ? passed_over_ : std::map<std::string, FileTensor>{};
    for (const detail::StoredTensor& stored : detail::stored_tensors(model.layout(), config.names)) {
      if (!stored.param && tensors_->find(stored.name) != nullptr) {
        unread.emplace(stored.name, *tensors_->find(stored.name));
        continue;
      }
      const DType type = stored.param ? type_of(model.layout()[stored.param].slices[0].name) : usual_type();
      tensors.push_back(OutputTensor::floats(stored.name, type, stored.shape,
                                             [&weights, stored] { return detail::stored_values(weights, stored); }));
    }
    for (const auto& [name, tensor] : unread)
      tensors.push_back({name, tensor.dtype, tensor.shape, [bytes = tensor.bytes] { return std::string(bytes); }});
    detail::write_directory(directory, config.json, tensors, SaveOptions{}.shard_bytes,
                            detail::stored_options(model.layout()), detail::read_companions(source_));
  }

 private:
  /// The directory alone, with no taps applied.
  const Checkpoint& base() const { return base_ ? *base_ : *this; }

  DType usual_type() const {
    const FileTensor* embedding = tensors_->find(config_.names.renamed(detail::embedding_name));
    return embedding != nullptr ? embedding->float_type() : DType::F32;
  }

  /// What the directory stores a tensor of the parameter table as, or would if it had it.
  DType type_of(const std::string& name) const {
    const FileTensor* tensor = base().tensors_->find(config_.names.renamed(name));
    return tensor != nullptr ? tensor->float_type() : usual_type();
  }

  /// Refuses a model that is not this checkpoint's, perhaps with more Canon.
  template <class S>
  ModelSpec tuned_spec(const LanguageModel<S>& model, const Layout& weights) const {
    detail::check_same_parameters(model.layout(), weights, "weights");
    ModelSpec tuned = describe(model);
    match(model.layout(), tuned, {.add_canon = true});
    detail::check_described_tensors(model.layout(), DynamicModel(tuned).layout());
    return tuned;
  }

  static std::string checked_name(const std::filesystem::path& directory) {
    require(detail::is_folder(directory), directory.string(),
            detail::is_file(directory) ? ": is a file, not a model directory" : ": no such directory");
    return directory.string();
  }

  /// Some files repeat a tied head, and a family may name other tensors that follow from the rest.
  void drop_redundant_tensors();

  /// Names the remedy if the model has Canon at a site where the checkpoint has none.
  void refuse_added_canon(const Layout& layout) const;

  std::vector<detail::StoredTensor> match(const Layout& layout, const ModelSpec& model,
                                          const LoadOptions& options) const;

  std::string source_;
  Registry registry_;
  Config config_;
  std::shared_ptr<detail::TensorSet> tensors_;
  std::map<std::string, FileTensor> passed_over_;  ///< What the family calls redundant.
  std::shared_ptr<const Checkpoint> base_;         ///< Null unless taps have been applied.
};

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

#if CANON_DEFINES_PREBUILT_IO
namespace detail {

CANON_PREBUILT_IO void check_described_tensors(const Layout& model, const Layout& described) {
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

CANON_PREBUILT_IO ModelSpec with_canon(ModelSpec spec, At sites) {
  for (BlockSpec& block : spec.block) block.canon.sites = block.canon.sites | sites;
  return describe(DynamicModel(spec));
}

CANON_PREBUILT_IO Checkpoint::Checkpoint(const std::filesystem::path& directory, const Registry& registry)
    : source_(checked_name(directory)), registry_(registry), config_(Config::read(directory, registry)),
      tensors_(std::make_shared<detail::TensorSet>(detail::read_tensors(directory, config_.json))) {
  config_.names = detail::names_in_use(config_, *tensors_);
  drop_redundant_tensors();
}

CANON_PREBUILT_IO Checkpoint Checkpoint::with_taps(const std::filesystem::path& file) const {
  const detail::TapsFile taps = detail::TapsFile::read(file, registry_);
  require(taps.base_fingerprint == detail::fingerprint_of(*base().tensors_), file.string(),
          ": these taps were trained on another model than ", source_, ", whose weights differ");
  detail::check_same_mathematics(base().spec(), taps.spec, true,
                                 file.string() + ": these taps were trained on another model than " + source_);
  Checkpoint tuned = base();
  tuned.base_ = std::make_shared<const Checkpoint>(base());
  tuned.config_.spec = taps.spec;
  tuned.tensors_ = std::make_shared<detail::TensorSet>(*base().tensors_);
  for (const auto& [name, tensor] : taps.tensors.all()) tuned.tensors_->put(config_.names.renamed(name), tensor);
  return tuned;
}

CANON_PREBUILT_IO void Checkpoint::drop_redundant_tensors() {
  const FileTensor* head = tensors_->find(detail::head_name);
  const FileTensor* embedding = tensors_->find(config_.names.renamed(detail::embedding_name));
  if (spec().tied && head != nullptr && embedding != nullptr && embedding != head) {
    require(head->bytes == embedding->bytes, head->label,
            " differs from the embedding, although tie_word_embeddings is true");
    tensors_->ignore(detail::head_name);
  }
  for (const auto& [name, tensor] : tensors_->all()) {
    if (config_.names.is_redundant(name)) passed_over_.emplace(name, tensor);
  }
  for (const auto& [name, tensor] : passed_over_) tensors_->ignore(name);
}

CANON_PREBUILT_IO void Checkpoint::refuse_added_canon(const Layout& layout) const {
  const DynamicModel stored(spec());
  for (const detail::StoredTensor& tensor : detail::stored_tensors(layout, config_.names)) {
    if (!tensor.param || !layout[tensor.param].canon || tensors_->find(tensor.name) != nullptr) continue;
    if (tensor.name.ends_with(".bias")) continue;  // A bias alone is another form of Canon, not another site.
    require(stored.layout().contains(layout[tensor.param].slices[0].name), source_, ": tensor ", tensor.name,
            " is missing, since the checkpoint has no Canon there; load with {.add_canon = true} to start it at zero");
  }
}

CANON_PREBUILT_IO std::vector<detail::StoredTensor> Checkpoint::match(const Layout& layout, const ModelSpec& model,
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
#endif

}  // namespace canon
