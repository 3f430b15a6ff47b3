// The checks of canon::testing refuse a kernel that leaves out an optional argument or result, and pass the library's.
#include <canon/testing/device_kernel.hpp>
#include <canon/testing/fusion_cases.hpp>
#include <canon/testing/internal_cases.hpp>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// The reference is that of Case, but in float each operation first goes through `Spoil`.
template <class Case, class Spoil>
struct Spoilt {
  Case spec;
  Spoil spoil;

  Shapes shapes() const { return spec.shapes(); }
  auto spoiling(const auto& run) const {
    return [&](auto op) {
      if constexpr (std::invocable<Spoil, decltype(op)&>) spoil(op);
      run(op);
    };
  }
  void forward(const auto& run, const Operands<double>& o) const { spec.forward(run, o); }
  void forward(const auto& run, const Operands<float>& o) const { spec.forward(spoiling(run), o); }
  void backward(const auto& run, const Operands<float>& o) const
    requires Kernel<float, Case>::has_backward
  {
    spec.backward(spoiling(run), o);
  }
};

template <class Case, class Spoil>
void check_spoilt(const Case& spec, const Spoil& spoil, bool quick = false) {
  Kernel<float, Spoilt<Case, Spoil>>({spec, spoil}).check(quick);
}

CanonCase with_history() {
  return {.rows = 12, .cols = 8, .offsets = {0, 2, 2, 5, 12}, .history = true, .slots = {3, 0, no_slot, 1}};
}

/// A case of a user's own, which keeps the history among its inputs.
struct HistoryAsInput {
  static Shapes shapes() { return {.inputs = {{6, 8}, parameter(4, 8), {3, 8}}, .output = {6, 8}}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::CanonForward<T>{.x = o.in[0], .taps = o.in[1], .y = o.y, .history = o.in[2]});
  }
};

struct ScanWithState {
  static Shapes shapes() { return {.inputs = {{5, 2}, {5, 2}, {5, 3}, {5, 1, -0.2, 0}, {2, 3}}, .output = {5, 3}}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ScanForward<T>{.in = {.q = o.in[0], .k = o.in[1], .v = o.in[2], .g = o.in[3]},
                           .form = {.heads = 1, .key_dim = 2, .value_dim = 3},
                           .y = o.y,
                           .state = o.in[4]});
  }
};

struct RotateLater {
  bool inverse = false;

  Shapes shapes() const {
    return {.inputs = {{3, 4}}, .output = {3, 4}, .in_place = true, .indices = {inverse ? 0 : 7}};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    const View<const Index> positions = inverse ? View<const Index>{} : View<const Index>{o.indices, 1, 1};
    run(op::Rotate<T>{
        .x = o.y, .rotation = {.heads = 1, .head_dim = 4, .channels = 4}, .positions = positions, .inverse = inverse});
  }
};

struct AttendToCache {
  static Shapes shapes() {
    return {.inputs = {{2, 4}, {2, 4}, {2, 4}, {8, 4}, {8, 4}}, .output = {2, 4}, .indices = {3}};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::AttentionForward<T>{.in = {.q = o.in[0], .k = o.in[1], .v = o.in[2], .head_dim = 4},
                                .y = o.y,
                                .key_cache = o.in[3],
                                .value_cache = o.in[4],
                                .positions = {o.indices, 1, 1}});
  }
};

/// A back end whose Canon reads the history, but updates a copy of it.
struct ForgetfulDevice : Cpu {
  void run(const auto& op, Arena& scratch) const { Cpu::run(op, scratch); }
  void run(op::CanonForward<float> op, Arena& scratch) const {
    Matrix<float> copy(op.history);
    op.history = copy.view();
    Cpu::run(op, scratch);
  }
};

template <class Case>
void check_passes(const Case& spec) {
  CHECK_NOTHROW(Kernel<float, Case>(spec).check());
  CHECK_NOTHROW(Kernel<double, Case>(spec, {}, 3).check());
}

}  // namespace

TEST_CASE("harness: the library's kernels pass with a history, a state, positions or a cache") {
  for (const Index taps : {1, 2, 4, 6}) {
    CanonCase canon = with_history();
    canon.taps = taps;
    canon.bias = canon.silu = taps == 2;
    check_passes(canon);
  }
  check_passes(NormCanonCase{{with_history()}});
  check_passes(CanonRotateCase{{with_history()}, {{1, 4, 4}, 1, 1}});
  check_passes(HistoryAsInput{});
  check_passes(ScanWithState{});
  check_passes(RotateLater{});
  check_passes(RotateLater{.inverse = true});
  check_passes(AttendToCache{});
}

TEST_CASE("harness: a Canon kernel that ignores its history or does not update it is refused") {
  const auto ignore = [](op::CanonForward<float>& op) { op.history = {}; };
  Matrix<float> copy;
  const auto update_a_copy = [&](op::CanonForward<float>& op) {
    op.history = (copy = Matrix<float>(op.history)).view();
  };
  CHECK_ERROR("the output is off", check_spoilt(HistoryAsInput{}, ignore));
  CHECK_ERROR("input 2 is off", check_spoilt(HistoryAsInput{}, update_a_copy));
  CHECK_ERROR("the output is off", check_spoilt(with_history(), ignore));
  CHECK_ERROR("the updated state is off", check_spoilt(with_history(), update_a_copy));
  CHECK_ERROR("the updated state is off", DeviceKernel<float, ForgetfulDevice, CanonCase>(with_history(), {}).check());
  CHECK_ERROR("input 2 is off", DeviceKernel<float, ForgetfulDevice, HistoryAsInput>({}, {}).check());
}

TEST_CASE("harness: a backward pass that ignores the history or its gradient is refused") {
  for (const bool quick : {false, true}) {
    CHECK_ERROR("finite differences",
                check_spoilt(with_history(), [](op::CanonBackward<float>& op) { op.history = {}; }, quick));
    CHECK_ERROR("finite differences",
                check_spoilt(with_history(), [](op::CanonBackward<float>& op) { op.dhistory = {}; }, quick));
  }
}

TEST_CASE("harness: a kernel that ignores a state, positions, a cache or the loss is refused") {
  CHECK_ERROR("the output is off", check_spoilt(ScanWithState{}, [](op::ScanForward<float>& op) { op.state = {}; }));
  CHECK_ERROR("the output is off", check_spoilt(RotateLater{}, [](op::Rotate<float>& op) { op.positions = {}; }));
  CHECK_ERROR("the output is off",
              check_spoilt(RotateLater{.inverse = true}, [](op::Rotate<float>& op) { op.inverse = false; }));
  CHECK_ERROR("the output is off", check_spoilt(AttendToCache{}, [](op::AttentionForward<float>& op) {
                op.key_cache = op.value_cache = {};
                op.positions = {};
              }));
  double elsewhere = 0;
  CHECK_ERROR("the scalar is 0", check_spoilt(detail::cases::CrossEntropyCase{.vocab = 5, .targets = {1, 4}},
                                              [&](detail::op::CrossEntropy<float>& op) { op.loss = &elsewhere; }));
}
