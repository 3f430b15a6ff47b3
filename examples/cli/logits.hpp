// `canon logits` on any device: a checkpoint's logits for some tokens, and on request its loss and gradients.
#pragma once

#include <algorithm>
#include <canon/io.hpp>
#include <optional>
#include <vector>

#include "commands.hpp"

namespace cli {

using namespace canon;

struct Input {
  std::vector<Token> tokens;
  Index batch = 0;
  Index length = 0;

  std::span<const Token> row(Index b) const { return std::span(tokens).subspan(b * length, length); }
};

inline Input read_input(const std::string& path, Index vocab) {
  const Safetensors file(path);
  const FileTensor& ids = file["input_ids"];
  require(ids.shape.size() == 2 && !ids.bytes.empty(), ids.label, " is ", detail::shape_text(ids.shape),
          ", but must be [batch, tokens] and not empty");
  Input input{{}, ids.shape[0], ids.shape[1]};
  for (const std::int64_t id : ids.integers()) {
    require(id >= 0 && id < vocab, ids.label, " holds ", id, " at index ", input.tokens.size(),
            ", which is outside the vocabulary of ", vocab);
    input.tokens.push_back(static_cast<Token>(id));
  }
  return input;
}

/// Feeds all sequences together, `chunk` tokens of each at a time.
template <class T, class Device>
std::vector<T> run_in_chunks(const DynamicModel& model, const Parameters<T, Device>& weights, const Input& input,
                             Index chunk) {
  const Index vocab = model.vocab();
  Session session(model, weights,
                  {.batch = input.batch, .capacity = input.length, .max_chunk = std::min<Index>(chunk, 512)});
  std::vector<T> logits(input.tokens.size() * vocab);
  Arena memory(Device::allocate);
  T* piece = memory.take<T>(input.batch * chunk * vocab);
  for (Index first = 0; first < input.length; first += chunk) {
    const Index count = std::min(chunk, input.length - first);
    std::vector<Token> tokens;
    for (Index b = 0; b < input.batch; ++b) std::copy_n(&input.row(b)[first], count, std::back_inserter(tokens));
    session.forward(tokens, {piece, input.batch * count, vocab});
    for (Index b = 0; b < input.batch; ++b) {
      weights.device().download(View<T>{&logits[(b * input.length + first) * vocab], count, vocab},
                                {piece + b * count * vocab, count, vocab});
    }
  }
  return logits;
}

template <class T, class Device>
void write_logits(const LogitsArguments& arguments, const Device& device) {
  constexpr DType written = dtype_of<Accum<T>>;
  const Checkpoint checkpoint(arguments.directory);
  const Input input = read_input(arguments.input, checkpoint.spec().vocab);
  // The gradients are those of the whole model on the plain loss, so nothing is frozen or dropped.
  ModelSpec spec = checkpoint.spec();
  for (BlockSpec& block : spec.block) {
    block.canon.frozen = false;
    if (auto* experts = std::get_if<ExpertsSpec>(&block.mlp)) experts->options.capacity = 0;
  }
  const DynamicModel model(spec);
  const auto weights = checkpoint.load<T>(device, model, {.map = std::same_as<Device, Cpu>});

  const Index chunk = arguments.chunk > 0 ? std::min(arguments.chunk, input.length) : input.length;
  std::vector<OutputTensor> outputs{OutputTensor::floats("logits", written, {input.batch, input.length, model.vocab()},
                                                         [&] { return run_in_chunks(model, weights, input, chunk); })};
  std::optional<Gradients<T, Device>> gradients;
  if (arguments.gradients && input.length > 1) {
    Batch batch;
    for (Index b = 0; b < input.batch; ++b) batch.add(input.row(b));
    const double loss =
        Backprop(model, weights, {.auxiliary_loss = false}).backward(batch, gradients.emplace(weights)).cross_entropy;
    outputs.push_back(OutputTensor::floats("loss", written, {1}, [loss] { return std::vector{loss}; }));
    for (const OutputTensor& tensor : detail::output_tensors(*gradients, checkpoint.config().names, written, "grad."))
      outputs.push_back(tensor);
  }
  write_safetensors(arguments.output, outputs);
}

}  // namespace cli
