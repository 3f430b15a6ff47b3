// What happens inside a model, layer by layer, as it reads a batch.
#pragma once

#include <canon/inspect/host_values.hpp>
#include <canon/layers/observer.hpp>
#include <canon/model/model_ref.hpp>
#include <canon/train/head_loss.hpp>
#include <cmath>
#include <map>

namespace canon::inspect {

/// A memory's gate, over all streams at the positions that have a target.
struct GateStatistics {
  double mean = 0;   ///< Of the gate's values.
  double zeros = 0;  ///< The share that are exactly 0.
};

/// H_res of every sublayer, in order. Each list has a row-major `streams` × `streams` matrix for every token.
struct StreamMaps {
  Index streams = 0;  ///< How many residual streams there are. Zero without hyper-connections.
  std::vector<std::vector<double>> sublayers{};  ///< From the first sublayer to the last.
};

/// What happens inside a model, layer by layer, as it reads a batch.
struct Trace {
  /// LogitScope: the loss if the final norm and the head came straight after each block. The last is the model's own.
  std::vector<double> cross_entropy{};
  std::vector<double> state_rms{};          ///< After each block, over all tokens. Streams are averaged first.
  std::map<Index, GateStatistics> gates{};  ///< By layer, for those with a gated memory.
  StreamMaps mixing{};                      ///< Empty without hyper-connections.
};

}  // namespace canon::inspect

namespace canon::detail {

template <class T, class Device>
class Tracer final : public Observer<T> {
 public:
  Tracer(const TokenEnds& ends, const Parameters<T, Device>& weights, const Batch& batch)
      : ends_(&ends), weights_(&weights), targets_(batch.targets), scored_(static_cast<double>(batch.target_count())) {}

  inspect::Trace take() { return std::move(trace_); }

  void block_output(Index /*layer*/, View<const T> state) override {
    const std::vector<double> values = host_values(device(), state);
    trace_.state_rms.push_back(std::sqrt(sum_of_squares(values) / static_cast<double>(values.size())));
    arena_.reset();
    Context<T, Device> ctx{.weights = *weights_, .arena = arena_};
    const Tensor<T> hidden = ctx.tensor(state.rows, state.cols);
    device().copy(hidden.view, state);
    const View<double> loss = arena_.template matrix<double>(1, 1);
    device().zero(loss);
    head_loss(ctx, *ends_, hidden, {.targets = ctx.upload(targets_), .weight = 1 / scored_, .loss = loss.data});
    trace_.cross_entropy.push_back(host_values<double>(device(), loss)[0]);
  }

  void stream_mixing(Index /*layer*/, View<const Accum<T>> maps) override {
    trace_.mixing.streams = std::lround(std::sqrt(maps.cols));
    trace_.mixing.sublayers.push_back(host_values(device(), maps));
  }

  void memory_gates(Index layer, View<const Accum<T>> gates) override {
    inspect::GateStatistics sums;
    for (Index i = 0; const double gate : host_values(device(), gates)) {
      if (targets_[i++ / gates.cols] == no_target) continue;
      sums.mean += gate;
      sums.zeros += gate == 0 ? 1 : 0;
    }
    const double count = scored_ * static_cast<double>(gates.cols);
    trace_.gates[layer] = {sums.mean / count, sums.zeros / count};
  }

 private:
  const Device& device() const { return weights_->device(); }

  const TokenEnds* ends_;
  const Parameters<T, Device>* weights_;
  std::span<const Token> targets_;
  double scored_;
  Arena arena_{Device::allocate};
  inspect::Trace trace_;
};

}  // namespace canon::detail

namespace canon::inspect {

/// One forward pass over the whole batch. Nothing is trained.
template <class T, class Device>
Trace trace(std::type_identity_t<ModelRef<T, Device>> model, const Parameters<T, Device>& weights, const Batch& batch) {
  const detail::Arguments arguments("trace");
  const detail::TokenEnds& ends = model.ends();
  const Index rows = std::ssize(batch.tokens);
  detail::check_same_parameters(model.layout(), weights.layout(), "weights");
  arguments.expect(std::ssize(batch.targets) == rows, "the batch has ", batch.targets.size(), " targets for ", rows,
                   " tokens");
  arguments.expect(batch.target_count() > 0, "the batch has no targets");
  ends.check(batch.tokens, "token");
  ends.check(batch.targets, "target", no_target);
  detail::check_offsets(arguments, {batch.offsets}, rows);

  detail::Tracer<T, Device> tracer(ends, weights, batch);
  Arena arena(Device::allocate);
  Context<T, Device> ctx{.weights = weights, .arena = arena, .sequences = {batch.offsets}};
  ctx.tokens = ctx.upload(std::span(batch.tokens));
  ctx.observer = &tracer;
  model(ctx, ends.embed(ctx, rows));
  return tracer.take();
}

}  // namespace canon::inspect
