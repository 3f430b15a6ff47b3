// What a host may have done to its process, before and between our calls.
#include <sys/resource.h>

#include <atomic>
#include <cfenv>
#include <fstream>
#include <optional>
#include <set>
#include <thread>

#include "models.hpp"
#include "support/child.hpp"

using namespace hazards;

namespace {

/// Large enough that the kernels divide their work.
Matrix<float> wide_logits(const Cpu& cpu) {
  const DynamicModel model({.vocab = 300, .width = 128, .block = {BlockSpec{}}});
  return logits_of(model, Parameters<float>(cpu, model.layout()), random_tokens(300, 300));
}

bool same_bits(const Matrix<float>& a, const Matrix<float>& b) { return difference(a.view(), b.view()) == 0; }

/// From building a model to training and sampling, with decays strong enough to overflow and underflow.
Matrix<float> whole_life(const ModelSpec& spec, const Cpu& cpu) {
  const DynamicModel model(spec);
  Parameters<float> weights(cpu, model.layout());
  for (const ParamEntry& entry : model.layout().params()) {
    for (const Slice& slice : entry.slices) {
      const View<float> values = weights.writable(slice.name);
      if (slice.name.ends_with("dt_bias") || slice.name.ends_with("gk_proj.1.bias"))
        std::fill_n(values.data, values.size(), -200.0F);
    }
  }
  const std::vector<Token> tokens = random_tokens(70, vocab);
  Batch batch;
  batch.add(tokens);
  Trainer(model, weights, {.rate = {.peak = 0.125}, .muon = MuonOptions{}}).step(batch);
  const Parameters<float> narrow = with_matrices_as(DType::F16, weights);
  Session session(model, narrow);
  return logits_of(model, narrow, generate(session, tokens, {.max_tokens = 9, .temperature = 1e-3}), {5, 1});
}

}  // namespace

TEST_CASE("a forked child uses and destroys its parent's device, whose threads it does not have") {
  std::optional<Cpu> cpu(CpuOptions{.threads = 3});
  const Matrix<float> expected = wide_logits(*cpu);
  CHECK(holds_in_child([&] {
    std::atomic<Index> sum = 0;
    cpu->on_each_thread([&](Index thread) { sum += thread + 1; });
    const bool same = same_bits(wide_logits(*cpu), expected);
    cpu.reset();
    return sum == 6 && same;
  }));
  CHECK(same_bits(wide_logits(*cpu), expected));
}

TEST_CASE("held to one core, a pool gives the same bits and still has a thread for each job") {
  const Matrix<float> expected = wide_logits(Cpu({.threads = 4}));
  CHECK(holds_in_child([&] {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    const bool is_held = sched_setaffinity(0, sizeof cores, &cores) == 0;
    const Cpu cpu({.threads = 4});
    const bool same = same_bits(wide_logits(cpu), expected);
    std::array<std::thread::id, 4> ids;
    cpu.on_each_thread([&](Index thread) { ids.at(thread) = std::this_thread::get_id(); });
    return is_held && same && std::set(ids.begin(), ids.end()).size() == 4;
  }));
}

// A sanitizer's shadow memory does not fit under a limit on the address space.
#ifndef CANON_SANITIZED
TEST_CASE("a thread that cannot start is an Error, and those that did start are released") {
  CHECK(holds_in_child([] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t bytes = pages * static_cast<rlim_t>(getpagesize()) + (rlim_t{256} << 20);
    const rlimit limit{.rlim_cur = bytes, .rlim_max = bytes};
    return setrlimit(RLIMIT_AS, &limit) == 0 &&
           error_of([] { Cpu({.threads = 1024}); }).starts_with("cannot start thread ") &&
           Cpu({.threads = 3}).threads() == 3;
  }));
}
#endif

TEST_CASE("the pool's threads take none of the host's signals") {
  CHECK(holds_in_child([] {
    const Cpu cpu({.threads = 3});
    cpu.on_each_thread([](Index) {});
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
    kill(getpid(), SIGUSR1);  // A worker that took it would end the process.
    int signal = 0;
    return sigwait(&wanted, &signal) == 0 && signal == SIGUSR1;
  }));
}

TEST_CASE("the host's rounding mode changes no result, and is kept") {
  for (const ModelSpec& spec : {every_mixer_spec(), every_memory_spec()}) {
    const Matrix<float> expected = whole_life(spec, Cpu{});
    for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
      CHECK(holds_in_child([&] {
        std::fesetround(mode);
        const Matrix<float> logits = whole_life(spec, Cpu({.threads = 2}));
        const volatile float tiny = 1e-30F;
        const bool is_kept = mode == FE_UPWARD ? 1 + tiny > 1 : 1 - tiny < 1;
        return is_kept && same_bits(logits, expected);
      }));
    }
  }
}

TEST_CASE("a host that traps floating-point faults is not stopped by ours") {
  for (const ModelSpec& spec : {every_mixer_spec(), every_memory_spec()}) {
    const Matrix<float> expected = whole_life(spec, Cpu{});
    CHECK(holds_in_child([&] {
      feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
      return same_bits(whole_life(spec, Cpu({.threads = 2})), expected);
    }));
  }
}
