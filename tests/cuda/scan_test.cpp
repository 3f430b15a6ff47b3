// GLA, Gated DeltaNet and Mamba-2 on tensor cores.
#include <numeric>

#include "scan_trial.hpp"

using namespace scan_trial;

namespace {

using Family = ScanCase::Family;
constexpr std::array families{Family::GatedDeltaNet, Family::Mamba2, Family::Gla};

std::vector<std::string> kernels_of(Family family) {
  if (family == Family::GatedDeltaNet) {
    return {"scan_delta_scores", "scan_delta_states", "scan_outputs", "scan_delta_state_gradients",
            "scan_delta_gradients"};
  }
  const bool by_channel = family == Family::Gla;
  return {by_channel ? "scan_channel_scores" : "scan_scores", "scan_states", "scan_outputs", "scan_state_gradients",
          by_channel ? "scan_channel_gradients" : "scan_gradients"};
}

std::vector<Index> packed(const std::vector<Index>& lengths) {
  std::vector<Index> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

/// One head, with the smallest tiles.
ScanCase narrow_case(Family family, const std::vector<Index>& lengths) {
  return {.family = family, .offsets = packed(lengths), .heads = 1, .key_dim = 64, .value_dim = 32};
}

template <class T>
void check_both_ways_in(const ScanCase& spec, const Inputs& inputs, const Options& options, int order) {
  CAPTURE(spec.family, dtype_of<T>);
  set_thread_order(order);
  check_reaches(kernels_of(spec.family), [&] {
    Trial<T> trial(spec, inputs, options);
    trial.check_forward();
    trial.check_backward();
  });
}

/// The two types take different orders, and over the three families each takes all.
void check_both_ways(const ScanCase& spec, const Inputs& inputs, const Options& options = {}) {
  check_both_ways_in<Bf16>(spec, inputs, options, static_cast<int>(spec.family));
  if (repeats_cases()) check_both_ways_in<F16>(spec, inputs, options, static_cast<int>(spec.family) + 1);
}
void check_both_ways(const ScanCase& spec) { check_both_ways(spec, Inputs(spec)); }

void fill_row(Matrix<double>& matrix, Index row, double value) {
  std::fill_n(matrix.view().row(row), matrix.view().cols, value);
}

TEST_CASE("scans on tensor cores: lengths around each edge") {
  if (no_card()) return;
  for (const Family family : families) {
    CAPTURE(family);
    ScanCase spec = narrow_case(family, {1, 15, 0, 16, 17, 63, 64, 65, 127, 129, 0});
    spec.low_decay = -0.05;
    check_fast(spec, kernels_of(family));
    spec.offsets = packed({255, 257});
    check_both_ways_in<F16>(spec, Inputs(spec), {}, 2);
  }
}

TEST_CASE("scans on tensor cores: sizes of head") {
  if (no_card()) return;
  for (const Family family : families) {
    CAPTURE(family);
    check_fast(ScanCase{.family = family, .offsets = {0, 81}, .heads = 1, .key_dim = 128, .value_dim = 256},
               kernels_of(family));
    for (const auto& [keys, values] : {std::pair{64, 64}, {128, 128}, {72, 40}}) {
      CAPTURE(keys, values);
      const ScanCase spec{.family = family, .offsets = {0, 70}, .heads = 1, .key_dim = keys, .value_dim = values};
      check_both_ways_in<F16>(spec, Inputs(spec), {}, 2);
    }
  }
}

TEST_CASE("scans on tensor cores: sequences of one length, past a checkpoint") {
  if (no_card()) return;
  for (const Family family : families) {
    ScanCase spec = narrow_case(family, {321, 321});
    spec.low_decay = -0.01;
    const Inputs inputs(spec);
    check_both_ways_in<F16>(spec, inputs, {.slot_count = 2}, 2);
  }
}

TEST_CASE("scans on tensor cores: heads that share inputs, and no beta") {
  if (no_card()) return;
  for (const Family family : families)
    check_both_ways({.family = family, .offsets = {0, 70}, .heads = 4, .key_dim = 16, .value_dim = 8, .groups = 2});
  // More heads share q and k than one block takes.
  check_both_ways(
      {.family = Family::Mamba2, .offsets = {0, 20}, .heads = 16, .key_dim = 8, .value_dim = 8, .groups = 1});
  for (const Family family : {Family::GatedDeltaNet, Family::Mamba2}) {
    ScanCase spec = narrow_case(family, {70});
    Inputs inputs(spec);
    inputs.beta = {};
    spec.heads = 2;  // They share every input.
    check_both_ways(spec, inputs);
  }
}

TEST_CASE("scans on tensor cores: strong decays") {
  if (no_card()) return;
  for (const Family family : families) {
    ScanCase spec = narrow_case(family, {100});
    Inputs inputs(spec);
    fill_row(inputs.g, 0, -90);
    fill_row(inputs.g, 77, -90);
    check_both_ways(spec, inputs, {.slot_count = 1});
    // The mild decays that follow in the same chunk must keep their digits.
    for (Index t = 0; t < 40; ++t) fill_row(inputs.g, t, -detail::hidden_infinity());
    check_both_ways(spec, inputs, {.slot_count = 1});
    for (const auto& [low, high] : {std::pair{-20.0, -20.0}, {-90.0, 0.0}, {-7.0, -5.0}}) {
      CAPTURE(low, high);
      spec.low_decay = low;
      spec.high_decay = high;
      check_both_ways(spec);
    }
  }
}

TEST_CASE("scans on tensor cores: a token whose beta is zero still has its gradient") {
  if (no_card()) return;
  for (const Family family : {Family::GatedDeltaNet, Family::Mamba2}) {
    const ScanCase spec = narrow_case(family, {70});
    Inputs inputs(spec);
    for (Index t = 0; t < spec.offsets.back(); ++t) fill_row(inputs.beta, t, t % 3 == 0 ? 0 : 1);
    check_both_ways(spec, inputs);
  }
}

TEST_CASE("scans on tensor cores: slots carry the state from call to call") {
  if (no_card()) return;
  for (const Family family : families) {
    CAPTURE(family);
    const ScanCase spec{.family = family,
                        .offsets = packed({66, 5, 0, 17}),
                        .heads = 2,
                        .key_dim = family == Family::Mamba2 ? 24 : 128,
                        .value_dim = 40,
                        .low_decay = -0.02};
    set_thread_order(static_cast<int>(family));
    check_reaches(kernels_of(family), [&] {
      Trial<Bf16> trial(spec, Inputs(spec), {.slots = {3, no_slot, 1, 0}, .slot_count = 4});
      trial.check_forward();
      trial.check_forward();
      trial.check_backward();
    });
  }
}

TEST_CASE("scans on tensor cores share their checkpoints with the simple ones") {
  if (no_card()) return;
  ScanCase spec = narrow_case(Family::GatedDeltaNet, {3, 270});
  spec.key_dim = spec.value_dim = 8;
  spec.heads = spec.groups = 2;
  spec.low_decay = -0.01;
  for (const Index gap : {0, 1}) {
    const std::vector<std::string> kernels = kernels_run_by([&] {
      Trial<F16> trial(spec, Inputs(spec), {.slot_count = 2, .y_gap = gap, .dy_gap = 1 - gap});
      trial.check_forward();
      trial.check_backward();
    });
    if (!is_emulated()) continue;
    CHECK(std::ranges::count(kernels, gap == 1 ? "scan_forward_simple" : "scan_backward_simple") > 0);
    CHECK(std::ranges::count(kernels, gap == 1 ? "scan_delta_gradients" : "scan_outputs") > 0);
  }
}

TEST_CASE("scans on tensor cores: a token changes no earlier output, and filler none but its own") {
  if (no_card()) return;
  for (const Family family : families) {
    CAPTURE(family);
    constexpr Index changed = 21, filler = 40;
    const ScanCase spec = narrow_case(family, {filler, 1});
    Inputs inputs(spec);
    const auto outputs = [&] {
      Trial<Bf16> trial(spec, inputs);
      check_reaches({"scan_outputs"}, [&] { test_device().run(trial.forward_on(test_device())); });
      return trial.y.downloaded();
    };
    const Matrix<double> first = outputs();
    for (Matrix<double>* input : {&inputs.q, &inputs.k, &inputs.v, &inputs.g}) {
      fill_row(*input, changed, -0.3);
      fill_row(*input, filler, detail::hidden_nan<double>());
    }
    const Matrix<double> second = outputs();
    CHECK(difference(first.view().row_range(0, changed), second.view().row_range(0, changed)) == 0);
    const double later = difference(first.view().row_range(0, filler), second.view().row_range(0, filler));
    CHECK((later > 0 && later < 100));
  }
}

TEST_CASE("a dry run of a scan covers ragged and misaligned calls") {
  if (no_card()) return;
  const Cuda& gpu = test_device();
  for (const Family family : families) {
    CAPTURE(family);
    const auto peak = [&](Arena arena, const std::vector<Index>& lengths, Index gap) {
      const ScanCase spec = narrow_case(family, lengths);
      Trial<Bf16> trial(spec, Inputs(spec), {.y_gap = gap, .dy_gap = gap});
      gpu.run(trial.forward_on(gpu), arena);
      gpu.run(trial.backward_on(gpu), arena);
      trial.y.downloaded();  // Waits for the kernels.
      return arena.peak();
    };
    const Index measured = peak(Arena::measuring(), {33, 33}, 1);
    CHECK(peak(Arena(Cuda::allocate), {1, 65}, 0) <= measured);
    CHECK(peak(Arena(Cuda::allocate), {1, 9}, 1) <= measured);
  }
}

}  // namespace
