// Safetensors files and shard indexes, read on into weights.
#pragma once

#include <canon/cpu/device.hpp>
#include <canon/io/checkpoint.hpp>

#include "target.hpp"

namespace fuzz {

/// An input that starts with a brace is a header, a line feed and the data, or else an index. Any other is a whole
/// file.
struct Safetensors : Target {
  static constexpr const char* embedding = R"("e":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]})";
  static constexpr const char* taps = R"("t":{"dtype":"F32","shape":[2,1,3],"data_offsets":[8,32]})";
  canon::Layout layout;

  Safetensors() {
    layout.add({.role = canon::Role::Embedding, .depth = 2, .slices = {{"e", 2}}});
    layout.add({.role = canon::Role::Taps, .depth = 3, .slices = {{"t", 2}}});
    write_file(directory / "a.safetensors", framed(canon::detail::join("{", embedding, "}"), std::string(8, '>')));
    write_file(directory / "b.safetensors",
               framed(R"({"t":{"dtype":"F16","shape":[2,1,3],"data_offsets":[0,12]}})", std::string(12, 'b')));
  }

  std::vector<std::string> seeds() override {
    const std::string header = canon::detail::join(R"({"__metadata__":{"format":"pt"},)", embedding, ",", taps, "}");
    return {
        header + '\n' + std::string(32, '<'), framed(header, std::string(32, '=')),
        R"({"i":{"dtype":"I64","shape":[1],"data_offsets":[0,8]},"j":{"dtype":"I32","shape":[],"data_offsets":[8,12]},)"
        R"("k":{"dtype":"F64","shape":[0,5],"data_offsets":[12,12]},"l":{"dtype":"F16","shape":[1],"data_offsets":[12,14]}})"
        "\n01234567890123",
        R"({"metadata":{"total_size":20},"weight_map":{"e":"a.safetensors","t":"b.safetensors"}})"};
  }

  void read(const std::string& input) override {
    const auto [header, data] = split_line(input);
    const bool is_text = input.starts_with('{');
    const bool is_index = is_text && header.find("weight_map") != std::string::npos;
    fs::remove(directory / canon::detail::weights_file);
    if (is_index) {
      write_file(directory / canon::detail::index_file, input);
    } else {
      write_file(directory / canon::detail::weights_file, is_text ? framed(header, data) : input);
    }
    const canon::detail::TensorSet tensors = canon::detail::read_tensors(directory.path());
    for (const auto& [name, tensor] : tensors.all()) {
      const Index count = canon::detail::element_count(tensor.shape);
      if (tensor.dtype == "I64" || tensor.dtype == "I32") ensure(std::ssize(tensor.integers()) == count, tensor.label);
      if (canon::detail::find_format(&canon::detail::WeightFormat::file_name, tensor.dtype))
        ensure(std::ssize(tensor.floats<double>()) == count, tensor.label);
    }
    if (tensors.find("e") == nullptr) return;
    const std::vector<canon::detail::StoredTensor> wanted = canon::detail::stored_tensors(layout);
    tensors.check(layout, wanted, false);
    canon::Parameters<double> weights(canon::Cpu{}, layout, {.initialize = false});
    surely([&] {
      tensors.replace(weights, wanted);
      tensors.mappable(layout, wanted);
    });
    tensors.find("e")->floats<canon::F16>();
  }
};

}  // namespace fuzz
