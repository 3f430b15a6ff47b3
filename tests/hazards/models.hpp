// What the checks in this folder share. They are written for any device: the tests here run them on the CPU, and those
// in ../cuda on the emulator and on a card.
#pragma once

#include <canon/model/dynamic_model.hpp>
#include <canon/model/san.hpp>
#include <canon/testing/device_kernel.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/test.hpp"

namespace hazards {

using namespace canon;
using namespace canon::testing;

using Indices = std::vector<Index>;
using Bytes = std::vector<std::byte>;

inline constexpr Index vocab = 11;
inline constexpr Index width = 16;
inline constexpr double tolerance = 1e-4;
inline constexpr float nan_value = std::numeric_limits<float>::quiet_NaN();

/// A layer of every token mixer, with every kind of position and of channel mixer among them.
inline ModelSpec every_mixer_spec() {
  const CanonSettings abc{.sites = At::ABC, .taps = 3};
  const MlpSpec mlp{.options = {.width = 8}};
  const NoChannelMixer::Options none;
  return {.vocab = vocab,
          .width = width,
          .layers = 7,
          .block = {{AttentionSpec{.heads = 4, .kv_heads = 2, .qk_norm = QkNorm::Whole}, mlp, {}},
                    {AttentionSpec{.heads = 2, .window = 5, .position = Alibi::Options{}},
                     ExpertsSpec{.options = {.count = 3, .width = 8}}, abc},
                    {AttentionSpec{.heads = 2, .kv_heads = 1, .position = HardAlibi::Options{}}, none},
                    {GlaOptions{.heads = 2, .kv_heads = 1}, none, abc},
                    {GatedDeltaNetOptions{}, none, {.sites = At::B, .taps = 1}},
                    {Mamba2Options{.heads = 4, .state_size = 4, .groups = 2}, none},
                    {Mamba1Options{.state_size = 2}, mlp, {.taps = 5, .residual = false, .silu = true, .bias = true}}}};
}

inline const DynamicModel& every_mixer() {
  static const DynamicModel model(every_mixer_spec());
  return model;
}

/// Every hashed memory, beside a window and a recurrent mixer with Canon, inside one residual scheme.
inline ModelSpec every_memory_spec(ResidualSpec::Kind scheme = ResidualSpec::Kind::Mhc) {
  const ResidualSpec residual{.kind = scheme, .sandwich = scheme == ResidualSpec::Kind::Gated, .streams = 2};
  const AttentionSpec window{.heads = 2, .window = 3, .qk_norm = QkNorm::PerHead};
  const MlpSpec mlp{.options = {.width = 8}};
  const EngramOptions engram{.rows = 7, .row_width = 3, .heads = 2, .context_tokens = {4, 5}, .context_reset = 6};
  return {.vocab = vocab,
          .width = width,
          .layers = 3,
          .block = {{window, mlp, {}, residual, BigramOptions{.rows = 13, .row_width = 4}},
                    {GlaOptions{}, NoChannelMixer::Options{}, {}, residual, engram},
                    {window, mlp, {}, residual, PleNgrammerOptions{.rows = 13, .row_width = 4}}},
          .scale_embedding = true};
}

inline constexpr std::array other_schemes{ResidualSpec::Kind::Mhc, ResidualSpec::Kind::Hyper, ResidualSpec::Kind::Gated,
                                          ResidualSpec::Kind::ReZero, ResidualSpec::Kind::None};

/// Device memory of exactly some size, full of NaN in every type.
template <class Device>
class Dirty {
 public:
  Dirty(const Device& device, Index bytes) : buffer_(Device::allocate(bytes)), size_(bytes) {
    device.upload(View<std::byte>{buffer_.get(), 1, bytes}, {Bytes(bytes, std::byte{0xff}).data(), 1, bytes});
  }
  std::span<std::byte> span() const { return {buffer_.get(), size_}; }

 private:
  Buffer buffer_;
  std::size_t size_;
};

/// Lively weights and a session, on no more memory than it asked for before there were weights.
template <class T, class Device>
struct Embedded {
  SessionMemory needed;
  Dirty<Device> state, workspace;
  Parameters<T, Device> weights;
  Session<T, Device> session;

  Embedded(const Device& device, const DynamicModel& model, const SessionOptions& options)
      : needed(Session<T, Device>::memory_needed(model, device, options)), state(device, needed.state),
        workspace(device, needed.workspace), weights(lively_weights<T>(model.layout(), {}, device)),
        session(
            model, weights,
            {options.batch, options.capacity, options.max_chunk, state.span(), workspace.span(), options.model_id}) {}
};

template <class T, class Device>
Bytes snapshot_of(Session<T, Device>& session, Index slot) {
  Bytes snapshot(session.snapshot_bytes_at(session.position(slot)));
  CHECK(session.save(slot, snapshot) == std::ssize(snapshot));
  return snapshot;
}

inline Matrix<float> random_rows(Index rows, Index cols, std::uint64_t seed = 0) {
  Random random(seed);
  return Matrix<float>::uniform(rows, cols, random);
}

/// Checks that a statement, which passes `status` to a call, both raises an error and returns it.
#define CHECK_REFUSED(text, ...)                               \
  do {                                                         \
    canon::Status* status = nullptr;                           \
    CHECK_ERROR(text, __VA_ARGS__);                            \
    canon::Status returned;                                    \
    status = &returned;                                        \
    CHECK_NOTHROW([&] { __VA_ARGS__; }());                     \
    CHECK_ERROR(text, throw canon::Error(returned.message())); \
  } while (false)

}  // namespace hazards
