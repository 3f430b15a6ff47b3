// `canon logits` on any device: a checkpoint's logits for some tokens, and on request its loss and gradients.
#pragma once

#include <algorithm>
#include <canon/io.hpp>
#include <optional>
#include <vector>

#include "logits_input.hpp"
#include "model_subcommands.hpp"
#include "with_taps.hpp"

namespace canon::detail::command {

/// While this lives, a signal that ends the program removes a file first. It serves the file systems, such as NFS, on
/// which a staged file must have a name.
class RemovedOnSignal {
 public:
  explicit RemovedOnSignal(const std::filesystem::path& path);
  RemovedOnSignal(const RemovedOnSignal&) = delete;
  RemovedOnSignal& operator=(const RemovedOnSignal&) = delete;
  ~RemovedOnSignal();

 private:
  std::string path_;
};

/// Appends logits in device memory to a file, as Accum<T>. The host holds about a megabyte of them at a time.
template <class T>
void append_logits(StagedFile& file, const auto& device, View<const T> logits) {
  const Index step = std::clamp<Index>((Index{1} << 18) / logits.cols, 1, std::max<Index>(logits.rows, 1));
  std::vector<T> host(step * logits.cols);
  std::vector<Accum<T>> written(host.size());
  for (Index first = 0; first < logits.rows; first += step) {
    const View<T> part{host.data(), std::min(step, logits.rows - first), logits.cols};
    device.download(part, logits.row_range(first, part.rows));
    std::ranges::transform(host, written.begin(), convert<Accum<T>, T>);
    file.write({reinterpret_cast<const char*>(written.data()), part.size() * sizeof(Accum<T>)});
  }
}

/// Feeds `chunk` tokens of a sequence at a time, and writes their logits into the tensor that starts at byte `start` of
/// the file. Several sequences go together only while all their logits fit in 16 MiB.
template <class T, class Device>
void stream_logits(const DynamicModel& model, const Parameters<T, Device>& weights, const LogitsInput& input,
                   Index chunk, StagedFile& file, Index start) {
  const Index vocab = model.vocab();
  const Index token_bytes = vocab * bytes_of<Accum<T>>;
  const Index together = std::clamp<Index>((Index{16} << 20) / (chunk * token_bytes), 1, std::ssize(input.rows));
  Session session(model, weights,
                  {.batch = together, .capacity = input.length, .max_chunk = std::min<Index>(chunk, 512)});
  Arena memory(Device::allocate);
  const View<T> logits = memory.matrix<T>(together * chunk, vocab);

  for (Index first_row = 0; first_row < std::ssize(input.rows); first_row += together) {
    const auto rows = std::span(input.rows).subspan(first_row, std::min(together, std::ssize(input.rows) - first_row));
    for (Index slot = 0; slot < together; ++slot) session.reset(slot);
    for (Index done = 0; done < input.length; done += chunk) {
      std::vector<Token> tokens;
      std::vector<Index> offsets{0};
      for (const InputRow& row : rows) {
        for (Index t = done; t < std::min(done + chunk, std::ssize(row.tokens)); ++t) tokens.push_back(row.tokens[t]);
        offsets.push_back(std::ssize(tokens));
      }
      if (tokens.empty()) break;
      session.forward(tokens, logits.row_range(0, std::ssize(tokens)), Sequences{.offsets = offsets});
      for (Index i = 0; i < std::ssize(rows); ++i) {
        if (offsets[i + 1] == offsets[i]) continue;
        file.seek(start + ((first_row + i) * input.length + rows[i].first + done) * token_bytes);
        append_logits<T>(file, weights.device(), logits.row_range(offsets[i], offsets[i + 1] - offsets[i]));
      }
    }
  }
}

template <class T, class Device>
void write_logits(const LogitsArguments& arguments, const Device& device) {
  constexpr DType written = dtype_of<Accum<T>>;
  constexpr Index default_chunk = 256;
  const Checkpoint checkpoint = checkpoint_with_taps(arguments.directory, arguments.taps);
  const LogitsInput input = read_logits_input(arguments.input, checkpoint.spec().vocab);
  // The gradients are those of the whole model on the plain loss, so nothing is frozen or dropped.
  ModelSpec spec = checkpoint.spec();
  for (BlockSpec& block : spec.block) {
    block.canon.frozen = false;
    if (auto* experts = std::get_if<ExpertsSpec>(&block.mlp)) experts->options.capacity = 0;
  }
  const DynamicModel model(spec);
  const auto weights =
      checkpoint.load<T>(device, model, {.map = std::same_as<Device, Cpu>, .matrices = arguments.weights});
  StagedFile file(arguments.output);
  const RemovedOnSignal cleanup(file.temporary_path());

  std::vector<OutputTensor> outputs;
  std::optional<Gradients<T, Device>> gradients;
  if (const Batch batch = input.batch(); arguments.gradients && batch.target_count() > 0) {
    const double loss =
        Backprop(model, weights, {.auxiliary_loss = false}).backward(batch, gradients.emplace(weights)).cross_entropy;
    outputs = output_tensors(*gradients, checkpoint.config().names, written, "grad.");
    outputs.push_back(OutputTensor::floats("loss", written, {1}, [loss] { return std::vector{loss}; }));
  }

  // The logits come first in the file, and are written last. Those of padding are never written, and so are zeros.
  outputs.insert(outputs.begin(), OutputTensor{.name = "logits",
                                               .dtype = std::string(format_of(written).file_name),
                                               .shape = {std::ssize(input.rows), input.length, model.vocab()},
                                               .bytes = nullptr});
  const std::string header = safetensors_header(outputs);
  const Index logits_end = std::ssize(header) + outputs[0].size_in_bytes();
  file.write(header);
  file.resize(logits_end);
  file.seek(logits_end);
  write_tensors(file, std::span(outputs).subspan(1));
  const Index chunk = std::min(or_default(arguments.chunk, default_chunk), input.length);
  stream_logits(model, weights, input, chunk, file, std::ssize(header));
  file.flush();
  file.commit();
}

}  // namespace canon::detail::command
