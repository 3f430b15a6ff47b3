// The safetensors format: an 8-byte length, that much JSON, then little-endian, row-major data.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <canon/core/formats.hpp>
#include <canon/io/json.hpp>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace canon {

static_assert(std::endian::native == std::endian::little,
              "canon: files are read as they lie, which needs a little-endian machine");

/// The size of each dimension, outermost first. Empty for a scalar.
using TensorShape = std::vector<Index>;

namespace detail {

/// The texts that a safetensors file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

inline std::string shape_text(const TensorShape& shape) {
  std::string text;
  for (const Index size : shape) text += detail::join(text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

inline constexpr std::size_t max_rank = 16;

/// Zero for an unknown type, or one of less than a byte.
inline Index dtype_bytes(std::string_view name) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  if (is_among({"F32", "I32", "U32"})) return 4;
  if (is_among({"BF16", "F16", "I16", "U16"})) return 2;
  if (is_among({"F64", "I64", "U64", "C64"})) return 8;
  return is_among({"BOOL", "I8", "U8", "F8_E4M3", "F8_E5M2", "F8_E8M0"}) ? 1 : 0;
}

inline Index element_count(const TensorShape& shape) {
  Index count = 1;
  for (const Index size : shape) count *= size;
  return count;
}

}  // namespace detail

/// A tensor in a mapped file, which it keeps mapped. Its bytes need not be aligned.
struct FileTensor {
  std::string label;                    ///< The file and the name, for messages.
  std::string dtype;                    ///< As the file spells it, such as "BF16" or "I64".
  TensorShape shape;                    ///< It has been checked against the number of bytes.
  std::string_view bytes;               ///< Little-endian and row-major, within the mapping.
  std::shared_ptr<const void> owner{};  ///< Keeps the file mapped.

  /// `dtype` as a value. Any but F32, F64, BF16 and F16 is refused.
  DType float_type() const {
    const std::optional<DType> type = detail::find_format(&detail::WeightFormat::file_name, dtype);
    require(type.has_value(), label, " has type ", dtype, ", but must be F32, F64, BF16 or F16");
    return type.value_or(DType::F32);
  }

  /// A finite value that would become infinite is refused.
  template <Storage T>
  std::vector<T> floats() const {
    std::vector<T> values;
    detail::with_type(float_type(), [&]<class Stored>(Stored) { values = converted<T, Stored>(); });
    return values;
  }

  /// A copy of the values. Any type but I64 and I32 is refused.
  std::vector<std::int64_t> integers() const {
    require(dtype == "I64" || dtype == "I32", label, " has type ", dtype, ", but must be I64 or I32");
    return dtype == "I64" ? converted<std::int64_t, std::int64_t>() : converted<std::int64_t, std::int32_t>();
  }

 private:
  template <class T, class Stored>
  std::vector<T> converted() const {
    std::vector<T> values(bytes.size() / sizeof(Stored));
    for (std::size_t i = 0; i < values.size(); ++i) {
      Stored value;
      std::memcpy(&value, bytes.data() + i * sizeof(Stored), sizeof(Stored));
      if constexpr (Storage<T>) {
        values[i] = detail::convert_in_range<T>(value, label);
      } else {
        values[i] = value;
      }
    }
    return values;
  }
};

/// A mapped file whose header has been checked in full. Copies share the mapping.
class Safetensors {
 public:
  /// Maps the file and reads only its header. A damaged or truncated one is refused.
  explicit Safetensors(const std::filesystem::path& path);

  /// All of them, by name.
  const std::map<std::string, FileTensor>& tensors() const { return tensors_; }
  /// A name that the file lacks is refused.
  const FileTensor& operator[](const std::string& name) const {
    require(tensors_.contains(name), source_, ": tensor ", detail::excerpt(name, 200), " is missing");
    return tensors_.at(name);
  }
  /// The texts in the header's `__metadata__`.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

 private:
  void read_metadata(const Json& object);

  FileTensor parse(const std::string& name, const Json& entry, std::string_view data) const;

  /// The format has every byte belong to exactly one tensor.
  void check_coverage(std::string_view data) const;

  std::string source_;
  std::shared_ptr<const detail::MappedFile> file_;
  std::map<std::string, FileTensor> tensors_;
  detail::Metadata metadata_;
};

/// A tensor to write. Its bytes are made only when its turn comes, so a model is never held twice.
struct OutputTensor {
  std::string name;                    ///< No two in a file may share one.
  std::string dtype;                   ///< As the format spells it, such as "BF16" or "I64".
  TensorShape shape;                   ///< With at most 16 dimensions.
  std::function<std::string()> bytes;  ///< Makes size_in_bytes() of data, little-endian and row-major.

  /// Rounds what `values` returns, a vector of numbers, to `type`.
  static OutputTensor floats(const std::string& name, DType type, TensorShape shape, auto values) {
    const auto convert = [name, type, values] {
      std::string bytes;
      detail::with_type(type, [&]<class Stored>(Stored) {
        const std::string label = "tensor " + name;
        for (const double value : values()) {
          const auto stored = detail::convert_in_range<Stored>(value, label);
          bytes.append(reinterpret_cast<const char*>(&stored), sizeof stored);
        }
      });
      return bytes;
    };
    return {name, std::string(detail::file_format(type).file_name), std::move(shape), convert};
  }

  /// What the shape and the type call for.
  Index size_in_bytes() const { return detail::element_count(shape) * detail::dtype_bytes(dtype); }
};

namespace detail {

/// The start of a file whose tensors' bytes follow in their order.
std::string safetensors_header(std::span<const OutputTensor> tensors, const Metadata& metadata = {});

inline void write_tensors(StagedFile& file, std::span<const OutputTensor> tensors) {
  for (const OutputTensor& tensor : tensors) {
    const std::string bytes = tensor.bytes();
    require(std::ssize(bytes) == tensor.size_in_bytes(), "tensor ", tensor.name, " has ", bytes.size(),
            " bytes, but its shape takes ", tensor.size_in_bytes());
    file.write(bytes);
  }
}

inline void stage_safetensors(StagedFile& file, std::span<const OutputTensor> tensors, const Metadata& metadata = {}) {
  file.write(safetensors_header(tensors, metadata));
  write_tensors(file, tensors);
  file.flush();
}

}  // namespace detail

/// If this fails, a file that was at `path` is left as it was.
inline void write_safetensors(const std::filesystem::path& path, std::span<const OutputTensor> tensors) {
  detail::StagedFile file(path);
  detail::stage_safetensors(file, tensors);
  file.commit();
}

#if CANON_DEFINES_PREBUILT_IO
CANON_PREBUILT_IO Safetensors::Safetensors(const std::filesystem::path& path)
    : source_(path.string()), file_(std::make_shared<detail::MappedFile>(path)) {
  const std::string_view bytes = file_->bytes();
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), std::min(sizeof length, bytes.size()));
  const bool has_header = bytes.size() > 8 && bytes[8] == '{';
  if (!has_header || length > bytes.size() - 8) {
    if (length > detail::max_json_bytes) detail::refuse_known_signature(bytes, source_, "safetensors");
    require(bytes.size() > 8, source_, ": the file is truncated: it has only ", bytes.size(), " bytes");
    require(has_header, source_, ": this is not a safetensors file");
    detail::fail(source_, ": the file is truncated: its header runs past its ", bytes.size(), " bytes");
  }
  const Json header = detail::parse_json(bytes.substr(8, length), source_);
  require(std::ssize(header) - (header.contains("__metadata__") ? 1 : 0) <= max_tensors, source_,
          ": the file has more than ", max_tensors, " tensors");
  const std::string_view data = bytes.substr(8 + length);
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") {
      read_metadata(item.value());
    } else {
      tensors_.emplace(item.key(), parse(item.key(), item.value(), data));
    }
  }
  check_coverage(data);
}

CANON_PREBUILT_IO void Safetensors::read_metadata(const Json& object) {
  for (const auto& item : object.items()) {
    if (item.value().is_string()) metadata_.emplace(item.key(), item.value().get<std::string>());
  }
}

CANON_PREBUILT_IO FileTensor Safetensors::parse(const std::string& name, const Json& entry,
                                                std::string_view data) const {
  FileTensor tensor{detail::join(source_, ": tensor ", detail::excerpt(name, 200)), {}, {}, {}, file_};
  require(entry.is_object(), tensor.label, " is not described by an object");
  const detail::Fields fields(entry, tensor.label + ": ");
  const auto sizes = [&](const char* key) {
    const auto is_size = [](const Json& item) {
      return item.is_number_unsigned() && item.get<std::uint64_t>() < 1ULL << 56;
    };
    const bool is_list = fields.has(key) && entry[key].is_array() && entry[key].size() <= detail::max_rank;
    fields.expect(is_list && std::all_of(entry[key].begin(), entry[key].end(), is_size), key, "a list of at most ",
                  detail::max_rank, " sizes below 2^56");
    return entry[key].get<TensorShape>();
  };
  tensor.dtype = fields.text("dtype", "");
  fields.expect(detail::dtype_bytes(tensor.dtype) > 0, "dtype", "a known type");
  tensor.shape = sizes("shape");
  const TensorShape offsets = sizes("data_offsets");
  fields.expect(offsets.size() == 2 && offsets[0] <= offsets[1], "data_offsets", "a start and an end");
  require(offsets[1] <= std::ssize(data), tensor.label, " ends at byte ", offsets[1], " of ", data.size(),
          ": the file is truncated");
  auto bytes = static_cast<double>(detail::dtype_bytes(tensor.dtype));  // An integer could overflow to the right size.
  for (const Index size : tensor.shape) bytes *= static_cast<double>(std::max<Index>(size, 1));
  fields.expect(bytes < 0x1p52, "shape", "of a size that a file can hold");
  const Index expected = detail::element_count(tensor.shape) * detail::dtype_bytes(tensor.dtype);
  require(expected == offsets[1] - offsets[0], tensor.label, " has ", offsets[1] - offsets[0], " bytes, but ",
          tensor.dtype, " ", detail::shape_text(tensor.shape), " takes ", expected);
  tensor.bytes = data.substr(offsets[0], expected);
  return tensor;
}

CANON_PREBUILT_IO void Safetensors::check_coverage(std::string_view data) const {
  std::multimap<const char*, const FileTensor*> by_start;
  for (const auto& [name, tensor] : tensors_) {
    if (!tensor.bytes.empty()) by_start.emplace(tensor.bytes.data(), &tensor);
  }
  const char* end = data.data();
  for (const auto& [start, tensor] : by_start) {
    require(start == end, tensor->label,
            start < end ? " overlaps another tensor" : " follows bytes that belong to no tensor");
    end += tensor->bytes.size();
  }
  require(end == data.data() + data.size(), source_, ": the last ", data.data() + data.size() - end,
          " bytes belong to no tensor");
}

namespace detail {

CANON_PREBUILT_IO std::string safetensors_header(std::span<const OutputTensor> tensors, const Metadata& metadata) {
  Json header{{"__metadata__", metadata}};
  header["__metadata__"]["format"] = "pt";
  require(std::ssize(tensors) <= max_tensors, "a file can have at most ", max_tensors, " tensors, not ",
          tensors.size());
  Index end = 0;
  for (const OutputTensor& tensor : tensors) {
    require(tensor.shape.size() <= max_rank, "tensor ", tensor.name, " has more than ", max_rank, " dimensions");
    require(!header.contains(tensor.name), "tensor ", tensor.name, " is written twice");
    require(dtype_bytes(tensor.dtype) > 0, "tensor ", tensor.name, " has the unknown type ", tensor.dtype);
    header[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {end, end + tensor.size_in_bytes()}}};
    end += tensor.size_in_bytes();
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text) + 8, 64) - 8, ' ');  // The data then starts on a cache line.
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace detail
#endif

}  // namespace canon
