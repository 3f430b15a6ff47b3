// A file of taps: a model's Canon tensors alone, with what it takes to know the checkpoint that they were trained on.
#pragma once

#include <canon/io/checksum.hpp>
#include <canon/io/config.hpp>
#include <canon/io/weights.hpp>

namespace canon::detail {

inline constexpr const char* taps_format_version = "1";

// The keys of its metadata.
inline constexpr const char* taps_version_key = "canon.taps_version";
inline constexpr const char* taps_base_key = "canon.base";
inline constexpr const char* taps_config_key = "canon.config";

/// Covers every tensor's name, type and bytes, and is the same however they are cut into shards. Files of taps store
/// it, so its values must never change.
inline std::string fingerprint_of(const TensorSet& tensors) {
  std::string summary;
  for (const auto& [name, tensor] : tensors.all())
    summary += join(name, " ", tensor.dtype, " ", fingerprint(tensor.bytes), "\n");
  return fingerprint(summary);
}

/// Canon's tensors, under the names of the parameter table.
inline std::vector<StoredTensor> canon_tensors(const Layout& layout) {
  std::vector<StoredTensor> tensors = stored_tensors(layout);
  std::erase_if(tensors, [&](const StoredTensor& tensor) { return !layout[tensor.param].canon; });
  return tensors;
}

/// Refuses weights of which a file of taps would lose something. `stored` is what the base's files call their tensors.
template <class T, class Device>
void check_only_canon_changed(const Parameters<T, Device>& weights, const std::vector<StoredTensor>& stored,
                              const TensorSet& base) {
  for (const StoredTensor& tensor : stored) {
    if (!tensor.param || weights.layout()[tensor.param].canon || weights.is_bound(tensor.param)) continue;
    const FileTensor& original = *base.find(tensor.name);
    require(std::ranges::equal(stored_values(weights, tensor), original.floats<T>(), {}, {}, convert<Accum<T>, T>),
            original.label, " has other values in these weights, which the taps alone would lose; use save_tuned");
  }
}

/// The config of type `canon`, on one line.
std::string own_config_text(const ModelSpec& spec);

/// `spec` describes the model that `weights` are for.
template <class T, class Device>
void write_taps(const fs::path& file, const ModelSpec& spec, const Parameters<T, Device>& weights,
                const TensorSet& base) {
  std::vector<OutputTensor> tensors;
  for (const StoredTensor& tensor : canon_tensors(weights.layout())) {
    tensors.push_back(OutputTensor::floats(tensor.name, dtype_of<Accum<T>>, tensor.shape,
                                           [&weights, tensor] { return stored_values(weights, tensor); }));
  }
  require(!tensors.empty(), file.string(), ": the model has no Canon, so there are no taps to save");
  StagedFile staged(file);
  stage_safetensors(staged, tensors,
                    {{taps_version_key, taps_format_version},
                     {taps_base_key, fingerprint_of(base)},
                     {taps_config_key, own_config_text(spec)}});
  staged.commit();
}

/// A file of taps that has been checked in itself, but not yet against a base.
struct TapsFile {
  TensorSet tensors;
  std::string base_fingerprint{};
  ModelSpec spec{};  ///< Of the base with the taps.

  static TapsFile read(const fs::path& path, const Registry& registry);
};

#if CANON_DEFINES_PREBUILT_IO
CANON_PREBUILT_IO std::string own_config_text(const ModelSpec& spec) { return write_own(spec).dump(); }

CANON_PREBUILT_IO TapsFile TapsFile::read(const fs::path& path, const Registry& registry) {
  const std::string source = path.string();
  const Safetensors file(path);
  const auto text = [&](const char* key) {
    require(file.metadata().contains(key), source, ": this is not a file of taps, since its metadata has no ", key);
    return file.metadata().at(key);
  };
  const std::string version = text(taps_version_key);
  require(version == taps_format_version, source, ": ", taps_version_key, " is ", excerpt(version),
          ", but this version of the library reads only ", taps_format_version);
  const std::string config = join(source, ": ", taps_config_key);
  TapsFile taps{.tensors = TensorSet(source), .base_fingerprint = text(taps_base_key)};
  taps.spec = Config::parse(parse_json(text(taps_config_key), config), config, registry).spec;
  taps.tensors.add(file);
  const DynamicModel model(taps.spec);
  taps.tensors.check(model.layout(), canon_tensors(model.layout()), false);
  return taps;
}
#endif

}  // namespace canon::detail
