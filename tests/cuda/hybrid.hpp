// A model with a layer of every kind. nvcc compiles this file too, so it has no CPU back end.
#pragma once

#include <canon/cuda.cuh>
#include <canon/model/dynamic_model.hpp>
#include <canon/train/trainer.hpp>
#include <vector>

namespace canon::testing {

inline const DynamicModel& hybrid() {
  const CanonSettings abc{.sites = At::ABC, .taps = 3};
  const MlpSpec mlp{.options = {.width = 8}};
  static const DynamicModel model({.vocab = 11,
                                   .width = 16,
                                   .layers = 6,
                                   .block = {{AttentionSpec{.heads = 2, .kv_heads = 1}, mlp, {}},
                                             {AttentionSpec{.heads = 2, .window = 5, .position = Alibi::Options{}},
                                              ExpertsSpec{.options = {.count = 3, .top_k = 3, .width = 8}}, abc},
                                             {GlaOptions{}, NoChannelMixer::Options{}, abc},
                                             {GatedDeltaNetOptions{}, NoChannelMixer::Options{}},
                                             {Mamba2Options{.heads = 2, .state_size = 4}, NoChannelMixer::Options{}},
                                             {Mamba1Options{.state_size = 2}, mlp, {.silu = true}}}});
  return model;
}

/// Hyper-connections, every memory, and the options of the attention-only model.
inline const DynamicModel& rivals() {
  const AttentionSpec attention{.heads = 2, .window = 3, .qk_norm = QkNorm::PerHead};
  const ResidualSpec mhc{.kind = ResidualSpec::Kind::Mhc, .sandwich = true, .streams = 2};
  const CanonSettings a{.sites = At::A};
  const EngramOptions engram{.rows = 7, .row_width = 3, .heads = 1, .context_tokens = {4}, .rejecting = true};
  static const DynamicModel model(
      {.vocab = 11,
       .width = 8,
       .layers = 2,
       .block = {{attention, NoChannelMixer::Options{}, a, mhc, BigramOptions{.rows = 13, .row_width = 4}},
                 {attention, MlpSpec{.options = {.width = 12}}, a, mhc, engram}},
       .zero_centered_norms = true,
       .scale_embedding = true});
  return model;
}

/// The losses of two steps on one batch. With Muon, the model is rivals() and there is a z-loss.
template <class T, class Device>
std::vector<double> training_losses(const Device& device, bool with_muon) {
  const DynamicModel& model = with_muon ? rivals() : hybrid();
  Parameters<T, Device> weights(device, model.layout());
  Batch batch;
  batch.add(std::vector<Token>{3, 1, 4, 1, 5, 9, 2, 6, 10});
  batch.add(std::vector<Token>{0, 7, 8});
  TrainerOptions options{.rate = {.peak = 1e-3}};
  if (with_muon) options = {.rate = {.peak = 1e-2}, .backprop = {.z_loss = 0.01}, .muon = MuonOptions{}};
  Trainer trainer(model, weights, options);
  const double first = trainer.step(batch).loss.total();
  return {first, trainer.step(batch).loss.total()};
}

/// The same, from hybrid.cu.
std::vector<double> training_losses_on_cuda(const Cuda& gpu, DType type, bool with_muon);

}  // namespace canon::testing
