// Checks that each function of libtorch.hpp passes its arguments on, and gives each of them its own gradient.
#include <ATen/TensorOperators.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>

#include <canon/core/error.hpp>
#include <canon_layers/libtorch.hpp>
#include <functional>
#include <iostream>

namespace {

using at::Tensor;
using namespace canon_layers;

Tensor random_input(at::IntArrayRef shape) { return at::randn(shape, at::kDouble).requires_grad_(); }

/// Compares each input's gradient with finite differences, along a random direction.
void check_gradients(const char* name, const std::vector<Tensor>& inputs, const std::function<Tensor()>& function) {
  constexpr double step = 1e-6;
  for (const Tensor& input : inputs) input.mutable_grad().reset();
  const Tensor y = function();
  const Tensor dy = random_input(y.sizes()).detach();
  y.backward(dy);
  for (const Tensor& input : inputs) {
    const Tensor direction = random_input(input.sizes()).detach();
    const auto loss_after_moving = [&](double distance) {
      input.detach().add_(direction, distance);
      return (function() * dy).sum().item<double>();
    };
    const double ahead = loss_after_moving(step);
    const double behind = loss_after_moving(-2 * step);
    loss_after_moving(step);
    const auto analytic = (input.grad() * direction).sum().item<double>();
    canon::require(std::abs(analytic - (ahead - behind) / (2 * step)) < 1e-5, name, " has a wrong gradient");
  }
}

}  // namespace

int main() try {
  const Tensor x = random_input({1, 9, 12});
  const Tensor weight = random_input({12, 1, 4});
  const Tensor bias = random_input({12});
  const Tensor gain = random_input({12});
  const Tensor history = random_input({2, 3, 12});
  const Options options{.bias = bias, .cu_seqlens = at::tensor({0, 2, 9}), .residual = false, .silu = true};
  const Rotation rotation{.query_heads = 1, .key_heads = 1, .head_dim = 4};
  check_gradients("plain Canon", {x, weight}, [&] { return canon_forward(x, weight); });
  check_gradients("Canon", {x, weight, bias, history}, [&] { return canon_forward(x, weight, options, history); });
  check_gradients("norm_canon", {x, gain, weight, bias}, [&] { return norm_canon(x, gain, 0.5, weight, options); });
  check_gradients("canon_rotate", {x, weight, bias}, [&] { return canon_rotate(x, weight, rotation, options); });
  check_gradients("canon_gate", {x, weight, bias}, [&] { return canon_gate(x, weight, options); });

  const auto check_same = [](const char* name, const Tensor& a, const Tensor& b) {
    canon::require(at::allclose(a, b), name, " has a wrong result");
  };
  const Tensor y = canon_forward(x, weight, options);
  const Tensor gates = y.slice(2, 0, 6);
  const Tensor normed = x * (x.square().mean(2, true) + 0.5).rsqrt() * gain;
  check_same(
      "Canon", y.select(1, 2),
      (bias + x.select(1, 2) * weight.select(2, 3).t()) * (bias + x.select(1, 2) * weight.select(2, 3).t()).sigmoid());
  check_same("norm_canon", norm_canon(x, gain, 0.5, weight, options), canon_forward(normed, weight, options));
  check_same("canon_gate", canon_gate(x, weight, options), gates * gates.sigmoid() * y.slice(2, 6));
  const Tensor second = y[0][1];  // At position 1, the first pair of each head has turned by one radian.
  check_same("canon_rotate", canon_rotate(x, weight, rotation, options)[0][1][4],
             second[4] * std::cos(1.0) - second[6] * std::sin(1.0));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
