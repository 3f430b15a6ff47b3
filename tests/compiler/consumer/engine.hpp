// A block behind three functions, so that each can come from a file with other flags.
#pragma once

struct Instance;

struct Engine {
  static constexpr int width = 24;

  Instance* (*create)();
  void (*run)(Instance* instance, const float* x, float* y, int tokens);
  void (*destroy)(Instance* instance);
};

extern const Engine plain_engine;
[[gnu::weak]] extern const Engine avx_engine;  ///< Its address is null in a program without it.
