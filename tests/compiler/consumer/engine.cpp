#include "engine.hpp"

#include <canon/canon.hpp>

#ifndef ENGINE
#define ENGINE plain_engine
#endif

using namespace canon;

struct Instance {
  Stack<Block<Attention<Rope>, SwiGlu, Canon<At::ABCD>>> block{{.width = Engine::width}};
  Parameters<float> weights{Cpu{}, block.layout()};
  Session<float> session{block, weights, {.capacity = 64}};
};

namespace {

Instance* create() { return new Instance; }
void run(Instance* instance, const float* x, float* y, int tokens) {
  instance->session.forward({x, tokens, Engine::width}, {y, tokens, Engine::width});
}
void destroy(Instance* instance) { delete instance; }

}  // namespace

const Engine ENGINE{create, run, destroy};
