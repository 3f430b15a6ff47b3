#include "logits.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>

namespace canon::detail::command {
namespace {

constexpr std::int64_t ignored_label = -100;  // As in transformers.

/// A tensor of whole numbers that lies beside the ids, or nothing if the file has none of that name.
std::vector<std::int64_t> read_beside(const Safetensors& file, const char* name) {
  if (!file.tensors().contains(name)) return {};
  const FileTensor& tensor = file[name];
  const TensorShape& shape = file["input_ids"].shape;
  require(tensor.shape == shape, tensor.label, " is ", shape_text(tensor.shape), ", but input_ids is ",
          shape_text(shape));
  if (tensor.dtype == "BOOL" || tensor.dtype == "U8" || tensor.dtype == "I8")
    return {tensor.bytes.begin(), tensor.bytes.end()};
  if (!find_format(&WeightFormat::file_name, tensor.dtype)) return tensor.integers();
  std::vector<std::int64_t> values;
  for (const double value : tensor.floats<double>()) {
    require(value == std::floor(value) && std::abs(value) <= max_dimension, tensor.label, " holds ", value,
            " at index ", values.size(), ", but must hold small whole numbers");
    values.push_back(static_cast<std::int64_t>(value));
  }
  return values;
}

/// Where a row's tokens start and end. Padding between them is refused, because implementations differ in whether it
/// takes up a position and a place in a convolution.
std::pair<Index, Index> unpadded_range(std::span<const std::int64_t> mask, const std::string& label, Index row) {
  for (const std::int64_t value : mask)
    require(value == 0 || value == 1, label, " holds ", value, " in row ", row, ", but must hold only 0 and 1");
  const Index first = std::ranges::find(mask, 1) - mask.begin();
  const Index end = std::find(mask.begin() + first, mask.end(), 0) - mask.begin();
  require(std::ranges::count(mask, 1) == end - first, label, " has a 0 between two tokens, in row ", row, " at index ",
          end, "; padding can only come before and after a sequence");
  return {first, end};
}

/// The file that a signal removes, if any.
std::atomic<const char*> unfinished_file = nullptr;

void remove_and_end(int number) {
  if (const char* path = unfinished_file) ::unlink(path);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

/// The output replaces whatever has its name, so it must not be something that is being read.
void check_output(const LogitsArguments& arguments) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto is_output = [&](const fs::path& path) { return fs::equivalent(path, arguments.output, ignored); };
  require(!is_output(arguments.input), arguments.output, ": the output would replace the input");
  for (const fs::directory_entry& entry : fs::directory_iterator(arguments.directory, ignored)) {
    const std::string name = entry.path().filename().string();
    require(!(name.starts_with("model") || name == "config.json") || !is_output(entry.path()), arguments.output,
            ": the output would replace a file of the checkpoint");
  }
}

}  // namespace

Batch LogitsInput::batch() const {
  Batch all;
  for (const InputRow& row : rows) {
    if (row.tokens.size() < 2) continue;
    all.add(row.tokens);
    std::copy_backward(row.labels.begin() + 1, row.labels.end(), all.targets.end());
  }
  return all;
}

LogitsInput read_logits_input(const std::string& path, Index vocab) {
  const Safetensors file(path);
  const FileTensor& tensor = file["input_ids"];
  require(tensor.shape.size() == 2 && !tensor.bytes.empty(), tensor.label, " is ", shape_text(tensor.shape),
          ", but must be [batch, tokens] and not empty");
  const std::vector<std::int64_t> ids = tensor.integers();
  const std::vector<std::int64_t> mask = read_beside(file, "attention_mask");
  const std::vector<std::int64_t> labels = read_beside(file, "labels");
  const std::vector<std::int64_t> positions = read_beside(file, "position_ids");
  const auto token_at = [&](const std::vector<std::int64_t>& values, const char* name, Index i) {
    require(values[i] >= 0 && values[i] < vocab, path, ": tensor ", name, " holds ", values[i], " at index ", i,
            ", which is outside the vocabulary of ", vocab);
    return static_cast<Token>(values[i]);
  };

  LogitsInput input{.length = tensor.shape[1]};
  for (Index b = 0; b < tensor.shape[0]; ++b) {
    const Index start = b * input.length;
    const auto [first, end] =
        mask.empty() ? std::pair{Index{0}, input.length}
                     : unpadded_range(std::span(mask).subspan(start, input.length), file["attention_mask"].label, b);
    InputRow& row = input.rows.emplace_back(InputRow{.first = first});
    for (Index i = start + first; i < start + end; ++i) {
      row.tokens.push_back(token_at(ids, "input_ids", i));
      if (!labels.empty()) row.labels.push_back(labels[i] == ignored_label ? no_target : token_at(labels, "labels", i));
      if (positions.empty() || i == start + first) continue;
      require(positions[i] > 0 && positions[i] - 1 == positions[i - 1], path, ": tensor position_ids holds ",
              positions[i], " after ", positions[i - 1], " in row ", b,
              ", but must count up by one; give each sequence a row of its own");
    }
    if (labels.empty()) row.labels = row.tokens;
  }
  return input;
}

RemovedOnSignal::RemovedOnSignal(const std::filesystem::path& path) : path_(path.string()) {
  unfinished_file = path_.c_str();
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    if (std::signal(number, remove_and_end) == SIG_IGN) std::signal(number, SIG_IGN);  // As under nohup.
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A file that cannot grow is then an error like a full disk.
}

RemovedOnSignal::~RemovedOnSignal() { unfinished_file = nullptr; }

void logits(const LogitsArguments& arguments) {
  check_output(arguments);
  check_weights_flag(arguments.weights, arguments.device);
  if (arguments.device == "cuda") return logits_on_cuda(arguments);
  require(arguments.dtype != "f16", "--dtype f16 needs --device cuda");
  const Cpu cpu({.threads = arguments.threads, .bf16_products = arguments.dtype == "bf16", .isa = arguments.isa});
  arguments.dtype == "f64" ? write_logits<double>(arguments, cpu) : write_logits<float>(arguments, cpu);
}

}  // namespace canon::detail::command
