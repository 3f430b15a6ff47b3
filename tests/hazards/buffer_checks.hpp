// The caller's buffers: their sizes, strides and overlaps, forward and backward.
#pragma once

#include "models.hpp"

namespace hazards {

/// The blocks' output for `x` on the CPU, from dense buffers and in one call.
inline Matrix<float> plain_output(const Matrix<float>& x) {
  const auto weights = lively_weights<float>(every_mixer().layout());
  Matrix<float> y(x.view().rows, width);
  Session(every_mixer(), weights).forward(x.view(), y.view());
  return y;
}

/// Buffers and a cache that fit exactly. Separate buffers are strided and misaligned, and one buffer serves as both.
template <class Device>
void check_exact_buffers(const Device& device, Index rows) {
  CAPTURE(rows);
  const Matrix<float> host = random_rows(rows, width);
  Embedded<float, Device> own(device, every_mixer(), {.capacity = rows, .max_chunk = rows});
  const detail::DeviceMatrix<float, Device> x(device, host.view(), 3);
  const detail::DeviceMatrix<float, Device> y(device, Matrix<float>(rows, width, nan_value).view(), 5);
  own.session.forward(x.view(), y.view());
  CHECK(difference(x.download().view(), host.view()) == 0);
  CHECK(relative_difference(y.download().view(), plain_output(host).view()) < tolerance);

  own.session.reset();
  own.session.forward(x.view(), x.view());
  CHECK(difference(x.download().view(), y.download().view()) == 0);
}

/// Changing the tokens from the fifth on leaves the first four outputs exactly as they were.
template <class Device>
void check_causality(const Device& device, Index rows, int trials) {
  Embedded<float, Device> own(device, every_mixer(), {.capacity = rows, .max_chunk = rows});
  const auto output = [&](int trial) {
    Matrix<float> host = random_rows(rows, width, trial);
    Cpu{}.copy(host.view().row_range(0, 4), random_rows(4, width).view());
    const detail::DeviceMatrix<float, Device> x(device, host.view());
    own.session.reset();
    own.session.forward(x.view(), x.view());
    return x.download();
  };
  const Matrix<double> first = output(0);
  for (int trial = 1; trial <= trials; ++trial) {
    CAPTURE(rows, trial);
    const Matrix<double> changed = output(trial);
    CHECK(difference(changed.view().row_range(0, 4), first.view().row_range(0, 4)) == 0);
    CHECK(difference(changed.view().row_range(4, 1), first.view().row_range(4, 1)) > 0);
  }
}

/// The input's gradient and the weights' after backward passes that add to each other, over packed sequences.
template <class Device>
std::array<Matrix<double>, 2> gradients_on(const Device& device, const Matrix<float>& dy, Index gap, int passes) {
  const Index rows = dy.view().rows;
  const auto weights = lively_weights<float>(every_mixer().layout(), {}, device);
  const detail::DeviceMatrix<float, Device> x(device, random_rows(rows, width).view(), gap);
  const detail::DeviceMatrix<float, Device> y(device, dy.view(), gap);
  const detail::DeviceMatrix<float, Device> upstream(device, dy.view(), gap);
  const detail::DeviceMatrix<float, Device> dx(device, Matrix<float>(rows, width, nan_value).view(), gap);
  Backprop backprop(every_mixer(), weights, {.auxiliary_loss = false});
  Gradients gradients(weights);
  for (int pass = 0; pass < passes; ++pass) {
    backprop.forward(x.view(), y.view(), Indices{0, 2, rows});
    backprop.backward(upstream.view(), dx.view(), gradients);
  }
  CHECK(difference(upstream.download().view(), dy.view()) == 0);
  return {dx.download(), Matrix<double>(downloaded(device, gradients.flat()).view())};
}

/// An uneven, strided output gradient. The input's gradient is overwritten, the weights' are added to, and nothing
/// crosses a boundary.
template <class Device>
void check_strided_gradients(const Device& device) {
  Matrix<float> dy = random_rows(9, width, 1);
  Cpu{}.zero(dy.view().row_range(0, 2));
  auto [expected_dx, expected_weights] = gradients_on(Cpu{}, dy, 0, 1);
  expected_weights.apply([](double value) { return 2 * value; });
  const auto [dx, weights] = gradients_on(device, dy, 3, 2);
  CHECK(relative_difference(dx.view(), expected_dx.view()) < tolerance);
  CHECK(relative_difference(weights.view(), expected_weights.view()) < tolerance);
  CHECK(difference(dx.view().row_range(0, 2), Matrix<float>(2, width).view()) == 0);
}

/// The mixers' own operations refuse an output that lies in another argument.
template <class Device>
void check_overlaps_are_refused(const Device& device) {
  Arena memory(Device::allocate);
  const auto fresh = [&](Index rows = 2, Index cols = 2) { return memory.matrix<float>(rows, cols); };
  const View<float> x = fresh();
  const View<float> out = fresh();
  const View<float> g = fresh(2, 1);
  const View<Index> positions = memory.matrix<Index>(1, 1);
  device.zero(positions);

  const op::AttentionInputs<float> qkv{x, x, x, 2};
  CHECK_ERROR("y overlaps q", device.run(op::AttentionForward<float>{qkv, x}));
  CHECK_ERROR("key_cache overlaps q", device.run(op::AttentionForward<float>{qkv, out, {}, x, fresh(), positions}));
  CHECK_ERROR("overlaps value_cache", device.run(op::AttentionForward<float>{qkv, fresh(), {}, out, out, positions}));
  CHECK_ERROR("dq overlaps dy", device.run(op::AttentionBackward<float>{qkv, x, g, out, out, fresh(), fresh()}));
  CHECK_ERROR("dk overlaps dv", device.run(op::AttentionBackward<float>{qkv, x, g, x, fresh(), out, out}));

  const op::ScanTensors<const float> scanned{x, x, x, g};
  CHECK_ERROR("y overlaps q", device.run(op::ScanForward<float>{scanned, {1, 2, 2}, x}));
  CHECK_ERROR("y overlaps state", device.run(op::ScanForward<float>{scanned, {1, 2, 2}, out, {}, out}));
  CHECK_ERROR("dv overlaps dy", device.run(op::ScanBackward<float>{
                                    scanned, {1, 2, 2}, out, {}, fresh(), {fresh(), fresh(), out, fresh(2, 1)}}));

  const detail::op::SelectiveTensors<const float> selected{x, x, x, x};
  CHECK_ERROR("y overlaps x", device.run(detail::op::SelectiveScanForward<float>{selected, x, x}));
  CHECK_ERROR("y overlaps state", device.run(detail::op::SelectiveScanForward<float>{selected, x, out, {}, out}));
  CHECK_ERROR("dx overlaps dy", device.run(detail::op::SelectiveScanBackward<float>{
                                    selected, x, out, {}, fresh(), {out, fresh(), fresh(), fresh()}}));
}

/// RoPE's angles and a window's ring are right at positions that neither a float nor 32 bits can hold.
template <class Device>
void check_far_positions(const Device& device) {
  Arena memory(Device::allocate);
  const View<Index> position = memory.matrix<Index>(1, 1);
  for (const Index start : {Index{1'000'003}, (Index{1} << 32) + 1}) {
    CAPTURE(start);
    device.upload(position, {&start, 1, 1});
    const op::Rotation rotation{1, 4, 4, 10};
    const detail::DeviceMatrix<float, Device> x(device, Matrix<float>(3, 4, 1).view());
    device.run(op::Rotate<float>{x.view(), rotation, {}, position});
    const double angle = static_cast<double>(start + 2) / std::sqrt(10.0);
    CHECK(near(x.download().view()(2, 1), std::cos(angle) - std::sin(angle), 1e-5));
    CHECK(near(x.download().view()(2, 3), std::cos(angle) + std::sin(angle), 1e-5));

    // Keys of zero weigh all alike, so each output is the mean of the last three values.
    Matrix<float> ring(3, 1);
    for (const Index back : {1, 2, 3}) ring.view()((start - back) % 3, 0) = static_cast<float>(-3 * back);
    const detail::DeviceMatrix<float, Device> keys(device, Matrix<float>(3, 1).view());
    const detail::DeviceMatrix<float, Device> values(device, ring.view());
    const detail::DeviceMatrix<float, Device> zeros(device, Matrix<float>(5, 1).view());
    const detail::DeviceMatrix<float, Device> y(device, Matrix<float>(5, 1).view());
    for (const auto& [first, count] : {std::pair<Index, Index>{0, 1}, {1, 4}}) {
      const View<float> zero = zeros.view().row_range(0, count);
      device.run(op::AttentionForward<float>{{zero, zero, zero, 1, {.window = 3}},
                                             y.view().row_range(first, count),
                                             {},
                                             keys.view(),
                                             values.view(),
                                             position});
      device.run(detail::op::Advance{position, {}, count});
    }
    std::vector<float> means{-3, -1, 0, 0, 0};
    CHECK(difference(y.download().view(), column(means)) < 1e-6);
  }
}

}  // namespace hazards
