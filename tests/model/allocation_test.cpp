// A program of its own, because it replaces the allocator.
#include <mutex>
#include <thread>

#include "hazards/models.hpp"
#include "watched_calls.hpp"

using namespace hazards;

namespace {

#ifdef CANON_SANITIZED
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

/// Allocations, locks and new threads.
using Calls = std::array<long, 3>;

Calls calls_during(const auto& work) {
  const Calls before{watched::allocations, watched::locks, watched::threads};
  work();
  return {watched::allocations - before[0], watched::locks - before[1], watched::threads - before[2]};
}

}  // namespace

TEST_CASE("the watch sees malloc, new, locks and threads") {
  void* volatile memory = nullptr;
  CHECK(calls_during([&] { memory = std::malloc(1); })[0] == 1);
  std::free(memory);
  CHECK(calls_during([&] {
          const Buffer buffer = Cpu::allocate(1);
          memory = buffer.get();
        })[0] == 1);
  if (is_sanitized) return;
  std::mutex mutex;
  CHECK(calls_during([&] { const std::scoped_lock lock(mutex); })[1] == 1);
  CHECK(calls_during([&] { [[maybe_unused]] static const void* const once = memory; })[1] == 1);
  CHECK(calls_during([] { std::thread([] {}).join(); })[2] == 1);
}

TEST_CASE("after set-up, nothing allocates, takes a lock or starts a thread") {
  ModelSpec spec = every_mixer_spec();
  spec.width = 48;  // Wide enough for the kernels to divide their work.
  const DynamicModel model(spec);
  Index jobs = 0;
  const auto own_threads = [&](Index count, const std::function<void(Index)>& job) {
    for (Index i = 0; i < count; ++i, ++jobs) job(i);
  };
  for (const CpuOptions& options :
       {CpuOptions{}, {.bf16_products = true}, {.threads = 2}, {.threads = 3, .parallel_for = own_threads}}) {
    CAPTURE(options.threads, options.bf16_products);
    const Cpu cpu(options);
    Embedded<float, Cpu> own(cpu, model, {.batch = 2, .capacity = 400, .max_chunk = 140});
    Session<float>& session = own.session;
    CanonSites sites(cpu, canon_taps(model, own.weights), {.batch = 2});
    const std::vector<Token> tokens = random_tokens(300, vocab);
    Matrix<float> logits(300, vocab);
    Matrix<float> x = random_rows(300, spec.width);
    Matrix<float> y = x;
    Bytes snapshot(session.snapshot_bytes_at(400));
    const Indices slots{1, 0};
    Status status;

    const Calls calls = calls_during([&] {
      for (const Index count : {1, 300, 1, 13}) {
        const Sequences one{.slots = std::span(slots).first(1)};
        session.forward(std::span(tokens).first(count), logits.view().row_range(0, count), one);
        sites.forward(0, At::A, x.view().row_range(0, count), y.view().row_range(0, count), one);
      }
      session.save(1, snapshot);
      session.reorder(slots);
      session.copy(0, 1);
      session.restore(0, snapshot);
      session.reset();
      session.forward(tokens, logits.view().row_range(0, 2));
      session.forward(x.view(), y.view());
      session.forward(x.view(), y.view(), &status);
    });
    CHECK(calls == Calls{});
    CHECK_ERROR("is full", throw Error(status.message()));
  }
  CHECK(jobs > 0);
}

TEST_CASE("hashed memories and residual schemes allocate nothing either") {
  for (const ResidualSpec::Kind scheme : other_schemes) {
    const DynamicModel model(every_memory_spec(scheme));
    Embedded<float, Cpu> own(Cpu{}, model, {.max_chunk = 40});
    const std::vector<Token> tokens = random_tokens(50, vocab);
    const Calls calls = calls_during([&] {
      for (const Index count : {1, 50, 1}) own.session.forward(std::span(tokens).first(count), {});
    });
    CHECK(calls == Calls{});
  }
}

TEST_CASE("the sizes that a session asks for are those that it needs") {
  const DynamicModel& model = every_mixer();
  const SessionMemory needed = Session<float>::memory_needed(model, Cpu{});
  const Dirty memory(Cpu{}, needed.weights + needed.workspace);
  const Parameters<float> weights(Cpu{}, model.layout(), {.memory = memory.span().first(needed.weights)});
  const std::span<std::byte> rest = memory.span().subspan(needed.weights);
  CHECK_NOTHROW(Session(model, weights, {.workspace = rest}));
  CHECK_ERROR("supplied for the workspace", Session(model, weights, {.workspace = rest.first(rest.size() - 1)}));
  CHECK_ERROR("supplied for the state", Session(model, weights, {.state = rest.first(needed.state - 1)}));
  CHECK_ERROR("for the weights", Parameters<float>(Cpu{}, model.layout(), {.memory = rest.first(needed.weights - 1)}));

  ModelSpec huge = every_mixer_spec();
  huge.width = 1 << 18;
  const DynamicModel too_large(huge);
  CHECK(Session<float>::memory_needed(too_large, Cpu{}).weights > Index{1} << 42);
}

TEST_CASE("a million decoded tokens leave memory flat, and the logits right") {
  constexpr Index length = is_sanitized ? 6'000 : 1'000'000;
  constexpr Index recent = 3'000;
  const NoChannelMixer::Options none;
  const DynamicModel model({.vocab = vocab,
                            .width = 4,
                            .layers = 5,
                            .block = {{AttentionSpec{.window = 7}, none, {.sites = At::B}},
                                      {GlaOptions{.conv = false, .output_gate = false}, none},
                                      {GatedDeltaNetOptions{.conv = false, .output_gate = false}, none},
                                      {Mamba2Options{.state_size = 2}, none},
                                      {Mamba1Options{.state_size = 2, .conv = false}, none}}});
  const auto weights = lively_weights<float>(model.layout(), {{"A_log", 0}, {"dt_bias", -3}, {"dt_proj.bias", -3}});
  Session session(model, weights, {.capacity = 7, .max_chunk = 1});
  const std::vector<Token> tokens = random_tokens(length, vocab);
  Matrix<float> last(16, vocab);
  const Calls calls = calls_during([&] {
    for (Index t = 0; t < length; ++t)
      session.forward(std::span(tokens).subspan(t, 1), last.view().row_range(t % 16, 1));
  });
  CHECK(calls == Calls{});
  CHECK(session.position() == length);
  CHECK(session.snapshot_bytes_at(length) == session.snapshot_bytes_at(7));

  // The states have forgotten what came before the recent tokens, and RoPE depends only on distances.
  const Matrix<float> expected = logits_of(model, weights, std::span(tokens).last(recent));
  CHECK(difference(last.view(), expected.view().row_range(recent - 16, 16)) < tolerance);
}
