// Trains on the CPU a model whose host code hybrid.cu has too, and prints every bit of the losses.
#include <canon/cpu.hpp>
#include <cstdio>

#include "hybrid.hpp"

int main() try {
  for (const double loss : canon::testing::training_losses<float>(canon::Cpu{}, false)) std::printf("%a\n", loss);
} catch (const std::exception&) {
  return 1;
}
