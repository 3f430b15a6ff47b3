// A scan whose inputs a test may edit, on the device and on the CPU in double.
#pragma once

#include <canon/testing/cases.hpp>
#include <list>

#include "device_test.hpp"

namespace scan_trial {

using namespace canon;
using namespace canon::testing;

/// A matrix with the same values on both sides, until a kernel writes it.
template <class T>
class Twin {
 public:
  /// With a `gap`, the device's copy is misaligned.
  explicit Twin(Matrix<double> values, Index gap = 0)
      : host_(rounded(std::move(values))), device_(test_device(), host_.view(), gap) {}

  View<double> on(const Cpu& /*cpu*/) { return host_.view() ? host_.view() : View<double>{}; }
  View<T> on(const Cuda& /*gpu*/) const { return device_.view(); }
  Matrix<double> downloaded() const { return device_.download(); }

  /// Holds the device to `tolerance` of the largest entry, or to T's smallest step if all entries are below its range.
  void check(const char* name, double tolerance) {
    if (!host_.view()) return;
    CAPTURE(name);
    const Matrix<double> actual = downloaded();
    const bool underflows = std::same_as<T, F16> && difference(actual.view(), host_.view()) <= 0x1p-25;
    CHECK((underflows ? 0 : relative_difference(actual.view(), host_.view())) <= tolerance);
  }

 private:
  static Matrix<double> rounded(Matrix<double> values) {
    values.apply([](double value) { return static_cast<double>(T(static_cast<float>(value))); });
    return values;
  }

  Matrix<double> host_;
  detail::DeviceMatrix<T, Cuda> device_;
};

/// The values of q, k, v, g and β.
struct Inputs {
  Matrix<double> q, k, v, g, beta;

  explicit Inputs(const ScanCase& spec) {
    Random random(1);
    const Shapes shapes = spec.shapes();
    auto shape = shapes.inputs.begin();
    for (Matrix<double>* input : {&q, &k, &v, &g, &beta}) {
      *input = Matrix<double>::uniform(shape->rows, shape->cols, random, shape->low, shape->high);
      ++shape;
    }
  }
};

struct Options {
  std::vector<Index> slots{};
  Index slot_count = 0;  ///< Of a state that starts random. With none there is no state.
  Index y_gap = 0;       ///< Sends the forward pass to the simple kernel.
  Index dy_gap = 0;      ///< Sends the backward pass there.
};

template <class T>
class Trial {
 public:
  static constexpr double tolerance = DeviceKernel<T, Cuda, ScanCase>::tolerance;

  Trial(const ScanCase& spec, const Inputs& inputs, const Options& options = {})
      : y(unwritten(spec.offsets.back(), spec.heads * spec.value_dim), options.y_gap), spec_(spec),
        slots_(options.slots), dy_(drawn(spec.offsets.back(), spec.heads * spec.value_dim), options.dy_gap),
        state_(drawn(options.slot_count * spec.form().state_rows(), spec.value_dim)),
        checkpoints_(unwritten(spec.shapes().saved.rows, spec.value_dim)) {
    for (const Matrix<double>* input : {&inputs.q, &inputs.k, &inputs.v, &inputs.g, &inputs.beta}) {
      in_.emplace_back(*input);
      gradients_.emplace_back(unwritten(input->view().rows, input->view().cols));
    }
  }

  template <class Device>
  auto forward_on(const Device& device) {
    using U = std::conditional_t<std::same_as<Device, Cpu>, double, T>;
    return op::ScanForward<U>{.in = tensors<const U>(in_, device),
                              .form = spec_.form(),
                              .y = y.on(device),
                              .sequences = {spec_.offsets, slots_},
                              .state = state_.on(device),
                              .checkpoints = checkpoints_.on(device)};
  }
  template <class Device>
  auto backward_on(const Device& device) {
    using U = std::conditional_t<std::same_as<Device, Cpu>, double, T>;
    return op::ScanBackward<U>{.in = tensors<const U>(in_, device),
                               .form = spec_.form(),
                               .dy = dy_.on(device),
                               .sequences = {spec_.offsets, slots_},
                               .checkpoints = checkpoints_.on(device),
                               .gradients = tensors<U>(gradients_, device)};
  }

  /// Another call continues from the state that this one leaves.
  void check_forward() {
    test_device().run(forward_on(test_device()));
    Cpu().run(forward_on(Cpu()));
    y.check("y", tolerance);
    state_.check("state", tolerance);
  }
  void check_backward() {
    test_device().run(backward_on(test_device()));
    Cpu().run(backward_on(Cpu()));
    auto gradient = gradients_.begin();
    for (const char* name : {"dq", "dk", "dv", "dg", "dbeta"}) (gradient++)->check(name, tolerance);
  }

  Twin<T> y;

 private:
  static Matrix<double> unwritten(Index rows, Index cols) { return {rows, cols, detail::hidden_nan<double>()}; }
  static Matrix<double> drawn(Index rows, Index cols) {
    Random random(2);
    return Matrix<double>::uniform(rows, cols, random);
  }
  template <class U>
  static op::ScanTensors<U> tensors(std::list<Twin<T>>& twins, const auto& device) {
    std::array<View<U>, 5> views;
    std::ranges::transform(twins, views.begin(), [&](Twin<T>& twin) { return twin.on(device); });
    return ScanCase::tensors<U>(views);
  }

  ScanCase spec_;
  std::vector<Index> slots_;
  Twin<T> dy_;
  Twin<float> state_, checkpoints_;
  std::list<Twin<T>> in_, gradients_;
};

}  // namespace scan_trial
