// Trains a Canon layer in LibTorch to add the token before last, and then decodes with it a token at a time.
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include <canon_layers/libtorch.hpp>
#include <iostream>

int main() try {
  constexpr int batch = 4;
  constexpr int tokens = 64;
  constexpr int channels = 8;
  const at::Tensor x = at::randn({batch, tokens, channels});
  const at::Tensor target = x.clone();
  target.slice(1, 2).add_(x.slice(1, 0, -2));

  const at::Tensor taps = at::zeros({channels, 4}).requires_grad_();
  for (int step = 0; step < 50; ++step) {
    taps.mutable_grad().reset();
    (canon_layers::canon_forward(x, taps) - target).square().mean().backward();
    taps.detach().sub_(taps.grad(), 2.0);
  }

  const at::Tensor state = at::zeros({batch, 3, channels});
  double error = 0;
  for (int t = 0; t < tokens; ++t) {
    const at::Tensor y = canon_layers::canon_update(x.narrow(1, t, 1), state, taps);
    error = std::max(error, (y - target.narrow(1, t, 1)).abs().max().item<double>());
  }
  std::cout << "The tap two tokens back is " << taps[0][1].item<double>() << ", and the largest error is " << error
            << '\n';
  return error < 1e-4 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
