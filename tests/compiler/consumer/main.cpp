// Prints a block's outputs for a prompt and one more token.
#include <cmath>
#include <cstdio>

#include "engine.hpp"

int main() {
  constexpr int prompt = 19, size = (prompt + 1) * Engine::width;
  float x[size], y[size];
  for (int i = 0; i < size; ++i) x[i] = std::sin(static_cast<float>(i));

  const Engine& other = &avx_engine != nullptr ? avx_engine : plain_engine;
  Instance* instance = plain_engine.create();
  other.run(instance, x, y, prompt);
  plain_engine.run(instance, x + prompt * Engine::width, y + prompt * Engine::width, 1);
  other.destroy(instance);
  for (const float value : y) std::printf("%.9g\n", static_cast<double>(value));
}
