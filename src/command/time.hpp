// `canon time` on any device: a training step, a prompt, and the tokens that follow it.
#pragma once

#include <algorithm>
#include <canon/canon.hpp>
#include <canon/core/timing.hpp>
#include <canon/io.hpp>
#include <filesystem>
#include <vector>

#include "named_models.hpp"
#include "playground/resource_limits.hpp"

namespace canon::detail::command {

/// Calls `work` at least three times, and on until `seconds` have passed or it has had `most` calls.
double median_ms(double seconds, Index most, const auto& work) {
  std::vector<double> times;
  for (double total = 0; std::ssize(times) < most && (times.size() < 3 || total < seconds); total += times.back())
    times.push_back(seconds_of(work));
  return 1000 * median(times);
}

template <class T, class Device>
class Timer {
 public:
  Timer(const TimeArguments& arguments, const Device& device)
      : arguments_(arguments), device_(device), model_(open_model(arguments.model).spec) {
    require(arguments.batch * arguments.tokens <= max_dimension, "--batch times --tokens is ",
            arguments.batch * arguments.tokens, ", but must be at most ", max_dimension);
    if (std::same_as<Device, Cpu> && (wants("train") || !has_stored_weights())) {
      MemoryLimit::of(1).check(arguments.model.name, model_.layout().parameter_count(),
                               wants("train") ? training_bytes_per_parameter : bytes_of<T>,
                               wants("train") ? "train" : "hold");
    }
    Random random;
    std::vector<Token> sequence(arguments.tokens + 1);
    for (Index i = 0; i < arguments.batch; ++i) {
      for (Token& token : sequence) token = static_cast<Token>(random.below(model_.vocab()));
      batch_.add(sequence);
    }
  }

  Figures run() const {
    Figures figures;
    if (wants("train")) train(figures);
    if (wants("prefill") || wants("decode")) infer(figures);
    return figures;
  }

 private:
  static constexpr Index decoded = 32;

  bool wants(const std::string& work) const {
    return arguments_.only.empty() || std::ranges::count(arguments_.only, work) > 0;
  }

  /// A directory that has only a config gets random weights, as a bare config does.
  bool has_stored_weights() const {
    const std::filesystem::path path = arguments_.model.name;
    return is_file(path / weights_file) || is_file(path / index_file);
  }

  Parameters<T, Device> weights(const LoadOptions& options) const {
    if (has_stored_weights()) return Checkpoint(arguments_.model.name).load<T>(device_, model_, options);
    return {device_, model_.layout()};
  }

  void train(Figures& figures) const {
    Parameters<T, Device> trained = weights({});
    Trainer trainer(model_, trained, {.rate = {.peak = 1e-4}, .backprop = {.recompute = arguments_.recompute}});
    for (Index i = 0; i < arguments_.warmup; ++i) trainer.step(batch_);
    figures.emplace_back("train_ms", median_ms(arguments_.seconds, 1000, [&] { trainer.step(batch_); }));
    const Layout& layout = model_.layout();
    const Index copies = std::floating_point<T> ? 3 : 4;  // Gradients, two moments, and perhaps master weights.
    const Index lasting = layout.parameter_count() * (bytes_of<T> + copies * bytes_of<Accum<T>>);
    const double flops = 3 * layout.flops_per_token(arguments_.tokens) * static_cast<double>(batch_.tokens.size());
    figures.emplace_back("train_flops", std::round(flops));
    figures.emplace_back("train_bytes", lasting + trainer.peak_bytes());
    figures.emplace_back("activation_bytes", trainer.peak_bytes());
  }

  Parameters<T, Device> weights_for_inference() const {
    if constexpr (std::same_as<Device, Cpu>) {
      const std::optional<DType> type =
          arguments_.weights ? arguments_.weights : find_format(&WeightFormat::name, arguments_.dtype);
      if (type && type != DType::F32) return with_matrices_as(*type, weights({.map = true}));
    }
    return weights({});
  }

  void infer(Figures& figures) const {
    const Parameters<T, Device> stored = weights_for_inference();
    const Index batch = arguments_.batch;
    Session session(model_, stored,
                    {batch, arguments_.tokens + decoded, std::min(arguments_.tokens, ceil_div(1024, batch))});
    Arena memory(Device::allocate);
    const View<T> logits = memory.matrix<T>(batch, model_.vocab());
    const auto feed = [&](std::span<const Token> tokens) {
      session.forward(tokens, logits);
      T first{};
      device_.download(View<T>{&first, 1, 1}, logits.row_range(0, 1).columns(0, 1));  // Waits for the device.
    };
    const auto prefill = [&] {
      session.reset();
      feed(batch_.tokens);
    };
    prefill();
    if (wants("prefill")) figures.emplace_back("prefill_ms", median_ms(arguments_.seconds, 1000, prefill));
    if (!wants("decode")) return;
    const auto next = std::span(batch_.targets).first(batch);
    figures.emplace_back("decode_ms", median_ms(std::numeric_limits<double>::infinity(), decoded, [&] { feed(next); }));
  }

  const TimeArguments& arguments_;
  Device device_;
  DynamicModel model_;
  Batch batch_;
};

}  // namespace canon::detail::command
