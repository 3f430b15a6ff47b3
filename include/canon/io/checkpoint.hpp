// Hugging Face model directories: config.json, and safetensors in one file or in shards.
#pragma once

#include <canon/io/config.hpp>
#include <canon/io/weights.hpp>
#include <filesystem>
#include <list>
#include <memory>

namespace canon {

namespace detail {

inline constexpr const char* weights_file = "model.safetensors";
inline constexpr const char* index_file = "model.safetensors.index.json";

/// The tensors that an index file gives to each shard.
inline std::map<std::string, std::vector<std::string>> read_shards(const fs::path& path) {
  const Json index = read_json(path);
  const Fields map = Fields(index, path.string() + ": ").object("weight_map");
  const auto is_shard = [](const std::string& name) {
    const auto is_plain = [](unsigned char letter) { return letter >= ' ' && letter != '/' && letter != '\\'; };
    return name.ends_with(".safetensors") && name.size() <= 255 && std::all_of(name.begin(), name.end(), is_plain);
  };
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& item : map.json().items()) {
    const Json& shard = item.value();
    if (!shard.is_string() || !is_shard(shard.get<std::string>())) {
      fail(map.prefix(), excerpt(item.key(), 200), " is ", shown(shard),
           ", but must be the name of a .safetensors file in the same directory");
    }
    shards[shard.get<std::string>()].push_back(item.key());
  }
  return shards;
}

/// What a directory with no safetensors has in their place, as the end of a message.
inline std::string other_weights(const fs::path& directory) {
  std::set<std::string> pickles;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name.ends_with(".pth") || name.ends_with(".pt") ||
        (name.starts_with("pytorch_model") && name.ends_with(".bin")))
      pickles.insert(name);
  }
  return pickles.empty() ? ""
                         : join("; ", excerpt(*pickles.begin()), " is a PyTorch pickle, which must be converted first");
}

inline TensorSet read_tensors(const fs::path& directory) {
  TensorSet tensors(directory.string());
  if (is_present(directory / weights_file)) {
    tensors.add(Safetensors(directory / weights_file));
    return tensors;
  }
  if (!is_present(directory / index_file))
    fail(directory.string(), ": there is no ", weights_file, " or ", index_file, other_weights(directory));
  for (const auto& [shard, names] : read_shards(directory / index_file)) {
    const Safetensors file(directory / shard);
    for (const std::string& name : names) file[name];
    tensors.add(file);
  }
  return tensors;
}

}  // namespace detail

struct LoadOptions {
  /// The model may have Canon at sites where the checkpoint has none. Their taps start at zero, so the outputs do not
  /// change until they are trained.
  bool add_canon = false;
  /// Matrices stay in the mapped files, in their stored type, and cannot be trained. Only for the CPU.
  bool map = false;
};

/// An open model directory. Opening reads the config and the tensors' headers. Of their data it reads only a tied head
/// that is stored twice, to compare the copies.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& directory)
      : source_(checked_name(directory)), config_(Config::read(directory)),
        tensors_(std::make_shared<detail::TensorSet>(detail::read_tensors(directory))) {
    drop_redundant_tensors();
  }

  const Config& config() const { return config_; }
  /// For a DynamicModel, or for options_for with a static type.
  const ModelSpec& spec() const { return config_.spec; }

  /// New weights for `model`, which must have the checkpoint's tensors and settings.
  template <class T = float, class Device, class S>
  Parameters<T, Device> load(const Device& device, const LanguageModel<S>& model,
                             const LoadOptions& options = {}) const {
    const std::vector<detail::StoredTensor> wanted = match(model.layout(), describe(model), options);
    ParameterOptions storage{.initialize = false};
    if (options.map) {
      require(std::same_as<Device, Cpu>, "only the CPU can use mapped weights");
      storage.owner = tensors_;
      storage.bind = [views = tensors_->mappable(model.layout(), wanted)](const ParamEntry&, const Slice& slice) {
        return views.contains(slice.name) ? views.at(slice.name) : AnyView{};
      };
    }
    Parameters<T, Device> weights(device, model.layout(), storage);
    tensors_->copy_to(weights, wanted);
    return weights;
  }

  /// The same, into weights that exist. If the checkpoint does not fit, they stay as they were.
  template <class S, class T, class Device>
  void load_into(const LanguageModel<S>& model, Parameters<T, Device>& weights, const LoadOptions& options = {}) const {
    require(!options.map, "weights that exist cannot be mapped; use load");
    detail::check_same_parameters(model.layout(), weights.layout(), "weights");
    tensors_->replace(weights, match(model.layout(), describe(model), options));
  }

 private:
  static std::string checked_name(const std::filesystem::path& directory) {
    require(detail::is_folder(directory), directory.string(),
            detail::is_file(directory) ? ": is a file, not a model directory" : ": no such directory");
    return directory.string();
  }

  /// Some files repeat a tied head, and old Llamas store their RoPE frequencies.
  void drop_redundant_tensors() {
    const FileTensor* head = tensors_->find("lm_head.weight");
    std::vector<std::string> redundant;
    for (const auto& [name, tensor] : tensors_->all()) {
      const bool is_embedding = name.ends_with("embed_tokens.weight") || name.ends_with("embeddings.weight");
      if (is_embedding && spec().tied && head != nullptr) {
        require(head->bytes == tensor.bytes, head->label,
                " differs from the embedding, although tie_word_embeddings is true");
        redundant.emplace_back("lm_head.weight");
      }
      if (name.ends_with(".rotary_emb.inv_freq")) redundant.push_back(name);
    }
    for (const std::string& name : redundant) tensors_->ignore(name);
  }

  std::vector<detail::StoredTensor> match(const Layout& layout, const ModelSpec& model,
                                          const LoadOptions& options) const {
    if (options.add_canon) {  // The checkpoint's own Canon must still be complete.
      const DynamicModel own(spec());
      tensors_->check(own.layout(), detail::stored_tensors(own.layout(), config_.names), false);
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

struct SaveOptions {
  DType type = DType::F32;
  Index shard_bytes = Index{5} << 30;  ///< A larger model is cut into files of at most this size, or of one tensor.
  Json extra_config = Json::object();  ///< Keys to carry over, such as the config that the model was loaded from.
};

namespace detail {

/// The weight files that a directory's model has now, as far as its index can be read.
inline std::set<std::string> weight_files(const fs::path& directory) {
  std::set<std::string> files{weights_file, index_file};
  try {
    for (const auto& [shard, names] : read_shards(directory / index_file)) files.insert(shard);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a missing or damaged index names no shard.
  }
  return files;
}

/// Every file is complete on disk before any takes its name.
inline void write_directory(const fs::path& directory, const Json& config, std::span<const OutputTensor> tensors,
                            Index shard_bytes) {
  require(shard_bytes > 0, "shard_bytes is ", shard_bytes, ", but must be positive");
  std::vector<std::vector<OutputTensor>> shards;
  Index total = 0;
  for (Index filled = 0; const OutputTensor& tensor : tensors) {
    if (shards.empty() || filled + tensor.size_in_bytes() > shard_bytes) shards.emplace_back(), filled = 0;
    shards.back().push_back(tensor);
    filled += tensor.size_in_bytes();
    total += tensor.size_in_bytes();
  }
  create_folder(directory);

  std::set<std::string> stale = weight_files(directory);
  std::list<StagedFile> files;
  const auto stage = [&](const std::string& name) -> StagedFile& {
    stale.erase(name);
    return files.emplace_back(directory / name);
  };
  const auto stage_json = [&](const char* name, const Json& json) {
    stage(name).write(python_json(json));
    files.back().flush();
  };
  const auto padded = [](std::size_t number) { return std::to_string(100000 + number).substr(1); };
  Json index{{"metadata", {{"total_size", total}}}};
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1
                                 ? weights_file
                                 : join("model-", padded(i + 1), "-of-", padded(shards.size()), ".safetensors");
    stage_safetensors(stage(name), shards[i]);
    for (const OutputTensor& tensor : shards[i]) index["weight_map"][tensor.name] = name;
  }
  if (shards.size() > 1) stage_json(index_file, index);
  stage_json("config.json", config);
  for (StagedFile& file : files) file.commit();
  for (const std::string& name : stale) {
    std::error_code error;
    fs::remove(directory / name, error);
    require(!error, (directory / name).string(), ": cannot remove this part of the older model: ", error.message());
  }
}

}  // namespace detail

/// Writes a model directory, in the authors' format where one fits. It replaces a model that is there and keeps other
/// files. If writing fails, the older model is left whole.
template <class S, class T, class Device>
void save_checkpoint(const std::filesystem::path& directory, const LanguageModel<S>& model,
                     const Parameters<T, Device>& weights, const SaveOptions& options = {}) {
  detail::check_same_parameters(model.layout(), weights.layout(), "weights");
  Config config = Config::of(describe(model), options.extra_config);
  config.json["torch_dtype"] =
      std::array{"float32", "float64", "bfloat16", "float16"}[static_cast<std::size_t>(options.type)];
  detail::write_directory(directory, config.json, detail::output_tensors(weights, config.names, options.type),
                          options.shard_bytes);
}

}  // namespace canon
