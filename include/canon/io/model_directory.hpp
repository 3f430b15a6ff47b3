// The files of a Hugging Face model directory: config.json, and safetensors in one file or in shards.
#pragma once

#include <canon/io/weights.hpp>
#include <filesystem>
#include <list>

namespace canon::detail {

inline constexpr const char* weights_file = "model.safetensors";
inline constexpr const char* index_file = "model.safetensors.index.json";

/// True if the directory has weights, or an index of them, under the usual name.
inline bool has_usual_weights(const fs::path& directory) {
  return is_present(directory / weights_file) || is_present(directory / index_file);
}

TensorSet read_tensors(const fs::path& directory, const Json& config = Json::object());

/// The weight files that a directory's model has now, as far as its index can be read.
std::set<std::string> weight_files(const fs::path& directory);

/// Files by their paths within a model's directory, with their contents.
using Companions = std::map<std::string, std::string>;

/// What goes with a model beside its weights and config.json: the tokenizer, the chat templates, the settings for
/// generation, and any code that the config refers to.
Companions read_companions(const fs::path& directory);

/// Every file is complete on disk before any takes its name. `metadata` goes into a file that has all the tensors.
void write_directory(const fs::path& path, const Json& config, std::span<const OutputTensor> tensors, Index shard_bytes,
                     const Metadata& metadata, const Companions& companions = {});

#if CANON_DEFINES_PREBUILT_IO
/// True for the name of a file that has this ending and lies in the model's directory itself.
inline bool is_plain_name(const std::string& name, std::string_view ending) {
  const auto is_plain = [](unsigned char letter) { return letter >= ' ' && letter != '/' && letter != '\\'; };
  return name.ends_with(ending) && name.size() <= 255 && std::all_of(name.begin(), name.end(), is_plain);
}

/// The tensors that an index file gives to each shard.
inline std::map<std::string, std::vector<std::string>> read_shards(const fs::path& path) {
  const Json index = read_json(path);
  const Fields map = Fields(index, path.string() + ": ").object("weight_map");
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& item : map.json().items()) {
    const Json& shard = item.value();
    if (!shard.is_string() || !is_plain_name(shard.get<std::string>(), ".safetensors")) {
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

/// The file that holds a directory's weights, or the index of their shards.
inline std::string weights_source(const fs::path& directory, const Json& config) {
  const Fields fields(config, (directory / "config.json").string() + ": ");
  if (constexpr const char* key = "transformers_weights"; fields.has(key)) {
    std::string name = fields.text(key, "");
    fields.expect(is_plain_name(name, ".safetensors") || is_plain_name(name, ".safetensors.index.json"), key,
                  "the name of a .safetensors or .safetensors.index.json file in the same directory");
    // Version 0.1 copied the key into the configs that it saved, but wrote the weights under the usual names.
    if (is_present(directory / name) || !has_usual_weights(directory)) return name;
  }
  for (const char* name : {weights_file, index_file}) {
    if (is_present(directory / name)) return name;
  }
  fail(directory.string(), ": there is no ", weights_file, " or ", index_file, other_weights(directory));
}

CANON_PREBUILT_IO TensorSet read_tensors(const fs::path& directory, const Json& config) {
  TensorSet tensors(directory.string());
  const fs::path source = directory / weights_source(directory, config);
  if (source.extension() == ".safetensors") {
    tensors.add(Safetensors(source));
    return tensors;
  }
  for (const auto& [shard, names] : read_shards(source)) {
    const Safetensors file(directory / shard);
    for (const std::string& name : names) file[name];
    tensors.add(file);
  }
  return tensors;
}

CANON_PREBUILT_IO std::set<std::string> weight_files(const fs::path& directory) {
  std::set<std::string> files{weights_file, index_file};
  try {
    for (const auto& [shard, names] : read_shards(directory / index_file)) files.insert(shard);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a missing or damaged index names no shard.
  }
  return files;
}

/// Cuts the tensors into runs of at most `shard_bytes`, or of one tensor.
inline std::vector<std::vector<OutputTensor>> cut_into_shards(std::span<const OutputTensor> tensors,
                                                              Index shard_bytes) {
  require(shard_bytes > 0, "shard_bytes is ", shard_bytes, ", but must be positive");
  std::vector<std::vector<OutputTensor>> shards;
  for (Index filled = 0; const OutputTensor& tensor : tensors) {
    if (shards.empty() || filled + tensor.size_in_bytes() > shard_bytes) shards.emplace_back(), filled = 0;
    shards.back().push_back(tensor);
    filled += tensor.size_in_bytes();
  }
  return shards;
}

inline std::string shard_name(std::size_t index, std::size_t count) {
  const auto padded = [](std::size_t number) {
    const std::string digits = join(number);
    return std::string(5 - std::min<std::size_t>(digits.size(), 5), '0') + digits;
  };
  return count == 1 ? weights_file : join("model-", padded(index + 1), "-of-", padded(count), ".safetensors");
}

CANON_PREBUILT_IO Companions read_companions(const fs::path& directory) {
  const auto is_companion = [](const std::string& name) {
    constexpr std::array starts{"tokenizer",     "vocab.",         "merges.",           "special_tokens_map.",
                                "added_tokens.", "chat_template.", "generation_config."};
    constexpr std::array endings{".model", ".tiktoken", ".jinja", "processor_config.json", ".py"};
    return !name.starts_with('.') &&
           (std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); }) ||
            std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); }));
  };
  Companions companions;
  for (const fs::path folder : {"", "additional_chat_templates"}) {
    std::error_code error;
    for (fs::directory_iterator entry(directory / folder, error), end; entry != end; entry.increment(error)) {
      const fs::path& file = entry->path();
      if (!is_companion(file.filename().string()) || is_folder(file)) continue;
      std::string& contents = companions[(folder / file.filename()).string()];
      if (std::error_code unknown; fs::file_size(file, unknown) != 0) contents = MappedFile(file).bytes();
    }
  }
  return companions;
}

CANON_PREBUILT_IO void write_directory(const fs::path& path, const Json& config, std::span<const OutputTensor> tensors,
                                       Index shard_bytes, const Metadata& metadata, const Companions& companions) {
  const std::vector<std::vector<OutputTensor>> shards = cut_into_shards(tensors, shard_bytes);
  const fs::path directory = anchored(path);
  create_folder(directory);

  std::set<std::string> stale = weight_files(directory);
  // A link's target may belong to other models too, as a blob in a Hugging Face cache does.
  StagingOptions staging{.follow_link = false};
  const auto older = std::ranges::find_if(stale, [&](const std::string& name) { return is_file(directory / name); });
  if (older != stale.end()) staging.predecessor = directory / *older;

  std::list<StagedFile> files;
  const auto stage = [&](const std::string& name) -> StagedFile& {
    stale.erase(name);
    return files.emplace_back(directory / name, staging);
  };
  const auto stage_text = [&](const std::string& name, std::string_view text) {
    stage(name).write(text);
    files.back().flush();
  };
  for (const auto& [name, contents] : companions) {
    create_folder((directory / name).parent_path());
    stage_text(name, contents);
  }
  Json index;
  Index total = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shard_name(i, shards.size());
    stage_safetensors(stage(name), shards[i], shards.size() == 1 ? metadata : Metadata{});
    for (const OutputTensor& tensor : shards[i]) {
      index["weight_map"][tensor.name] = name;
      total += tensor.size_in_bytes();
    }
  }
  index["metadata"]["total_size"] = total;
  if (shards.size() > 1) stage_text(index_file, python_json(index));
  stage_text("config.json", python_json(config));

  for (StagedFile& file : files) file.rename();
  sync_folder(directory);  // The older model goes only once the new one is sure to stay.
  for (const std::string& name : stale) {
    std::error_code error;
    fs::remove(directory / name, error);
    require(!error, (directory / name).string(), ": cannot remove this part of the older model: ", error.message());
  }
  sync_folder(directory);
}
#endif

}  // namespace canon::detail
