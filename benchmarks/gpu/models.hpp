// A block of the 1.3B Llama with and without Canon, and a training step of the whole model.
#pragma once

#include <canon/testing/device_kernel.hpp>
#include <canon/testing/model_checks.hpp>

#include "timer.hpp"

namespace bench {

template <class Sites>
using LlamaBlock = Block<Attention<Rope>, Sites>;

template <class Sites>
LlamaBlock<Sites>::Options block_options() {
  return {{.head_dim = sizes.head_dim}, {.width = sizes.mlp_width}};
}

/// Work that is captured once, so that the host's launches are no part of its time.
class Graph {
 public:
  explicit Graph(const std::function<void()>& work) {
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), "begin a capture");
    work();
    check(cudaStreamEndCapture(stream_, &graph_), "end a capture");
    check(cudaGraphInstantiate(&executable_, graph_, 0), "prepare a graph");
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  void replay() const { check(cudaGraphLaunch(executable_, stream_), "replay a graph"); }

 private:
  cudaStream_t stream_ = Timer::get().gpu.stream();
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

template <class Sites>
class TimedBlock {
 public:
  /// The passes of "forward" and "backward" are those of training. In "decoding", one token follows a prompt.
  double seconds(std::string_view phase) {
    const auto forward = [&] { backprop_.forward(x_.view(), y_.view()); };
    if (phase == "forward") return timer_.seconds(forward);
    if (phase == "backward") {
      forward();
      return timer_.seconds([&] { backprop_.backward(x_.view(), y_.view(), gradients_); });
    }
    if (!step_) {
      session_.forward(x_.view(), y_.view());
      step_.emplace([&] { session_.forward(x_.view().row_range(0, 1), y_.view().row_range(0, 1)); });
    }
    return timer_.seconds([&step = *step_] { step.replay(); });
  }

 private:
  const Timer& timer_ = Timer::get();
  Stack<LlamaBlock<Sites>> block_{{.width = sizes.width, .block = block_options<Sites>()}};
  Parameters<Bf16, Cuda> weights_{timer_.gpu, block_.layout()};
  Gradients<Bf16, Cuda> gradients_{weights_};
  Backprop<Bf16, Cuda> backprop_{block_, weights_};
  Session<Bf16, Cuda> session_{
      block_, weights_, {.capacity = sizes.tokens + sizes.runs + 2, .max_chunk = sizes.tokens}};
  Random random_;
  detail::DeviceMatrix<Bf16, Cuda> x_{timer_.gpu, Matrix<float>::uniform(sizes.tokens, sizes.width, random_).view()};
  detail::DeviceMatrix<Bf16, Cuda> y_{timer_.gpu, Matrix<float>(sizes.tokens, sizes.width).view()};
  std::optional<Graph> step_;
};

inline void add_block() {
  const std::string dimensions = shape(sizes.tokens, sizes.width, sizes.mlp_width);
  for (const std::string phase : {"forward", "backward", "decoding"}) {
    add_benchmark("llama_block/" + phase, sizes.runs, [=](benchmark::State& state) {
      TimedBlock<Canon<At::ABCD>> with;
      TimedBlock<NoCanon> without;
      const auto [seconds, base] =
          time_pair(state, [&] { return with.seconds(phase); }, [&] { return without.seconds(phase); });
      const double share = 100 * (seconds / base - 1);
      state.counters["%canon_adds"] = share;
      state.counters["us_canon_adds"] = 1e6 * (seconds - base);
      report({.work = "llama_block/" + phase, .shape = dimensions, .seconds = seconds});
      report({.work = "canon_cost/" + phase,
              .shape = dimensions,
              .seconds = seconds - base,
              .rate = share,
              .unit = "% more"});
    });
  }
}

inline LanguageModel<LlamaBlock<Canon<At::ABCD>>> llama_canon(Index layers) {
  return LanguageModel<LlamaBlock<Canon<At::ABCD>>>(
      {.vocab = sizes.vocab, .width = sizes.width, .layers = layers, .block = block_options<Canon<At::ABCD>>()});
}

/// Weights whose layers all start alike, because the host would take long to draw a billion values.
inline Parameters<Bf16, Cuda> repeated_layers(const Layout& layout) {
  const Cuda& gpu = Timer::get().gpu;
  const Parameters<Bf16, Cuda> drawn(gpu, llama_canon(1).layout());
  Parameters<Bf16, Cuda> weights(gpu, layout, {.initialize = false});
  for (const ParamEntry& entry : layout.params()) {
    std::string name = entry.slices[0].name;
    const View<Bf16> whole = weights.writable(layout.find(name).param);
    const std::size_t layer = name.find_first_of("0123456789");
    if (layer != std::string::npos) name.replace(layer, name.find('.', layer) - layer, "0");
    gpu.copy(whole, drawn[drawn.layout().find(name).param]);
  }
  gpu.synchronize();
  return weights;
}

/// Forward, backward, clipping and AdamW, on one sequence. It gets no timing unless it learns that sequence.
inline void add_training_step() {
  add_benchmark("training_step", sizes.runs, [](benchmark::State& state) {
    const auto model = llama_canon(sizes.layers);
    Parameters<Bf16, Cuda> weights = repeated_layers(model.layout());
    Trainer<Bf16, Cuda> trainer(model, weights, {.rate = {.peak = 1e-4}});
    Batch batch;
    batch.add(random_tokens(sizes.tokens + 1, sizes.vocab));
    const double first = trainer.step(batch).loss.total();
    double last = first;
    const auto step = [&] { return Timer::get().seconds([&] { last = trainer.step(batch).loss.total(); }); };
    const double seconds = time_pair(state, step, [] { return 0; }).first;
    require(last < first, "the loss went from ", first, " to ", last);
    const double rate = static_cast<double>(sizes.tokens) / seconds;
    state.counters["tokens/s"] = rate;
    report({.work = "training_step",
            .shape = shape(sizes.tokens, sizes.width, sizes.mlp_width, sizes.layers, sizes.vocab),
            .seconds = seconds,
            .rate = rate,
            .unit = "tokens/s"});
  });
}

}  // namespace bench
