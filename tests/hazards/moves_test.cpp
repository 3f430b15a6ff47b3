// Models, weights, sessions and trainers that move, together or apart.
#include <memory>
#include <optional>

#include "models.hpp"

using namespace hazards;

namespace {

using Small = LanguageModel<Block<Canon<>>>;

const Small::Options small{.vocab = vocab, .width = width, .layers = 2};

Batch some_batch() {
  Batch batch;
  batch.add(random_tokens(20, vocab));
  return batch;
}

Matrix<float> next_logits(Session<float>& session) {
  Matrix<float> logits(1, vocab);
  session.forward(random_tokens(3, vocab), logits.view());
  return logits;
}

bool agree(Session<float>& a, Session<float>& b) {
  return difference(next_logits(a).view(), next_logits(b).view()) == 0;
}

template <class M>
struct Engine {
  M model;
  Parameters<float> weights;
  Session<float> session;
  Trainer<float> trainer;

  /// The seed also chooses the model's epsilon, so that a session on its neighbour's model would show.
  explicit Engine(std::uint64_t seed)
      : model({.vocab = vocab, .width = width, .layers = 2, .norm_eps = 0.01 * static_cast<double>(seed + 1)}),
        weights(Cpu{}, model.layout(), {.seed = seed}), session(model, weights),
        trainer(model, weights, {.muon = MuonOptions{}}) {}

  /// Trains and decodes beside an engine that has stayed where it was made.
  bool works_like(Engine& fixed) {
    const double loss = trainer.step(some_batch()).loss.total();
    return loss == fixed.trainer.step(some_batch()).loss.total() && agree(session, fixed.session);
  }
};

template <class M>
std::vector<Engine<M>> grown_engines() {
  std::vector<Engine<M>> engines;
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    engines.emplace_back(seed);  // NOLINT(performance-inefficient-vector-operation): growing is what moves them.
  }
  return engines;
}

template <class M>
void check_seeds(std::vector<Engine<M>>& engines, const std::vector<std::uint64_t>& seeds) {
  REQUIRE(engines.size() == seeds.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    Engine<M> fixed(seeds[i]);
    CHECK(engines[i].works_like(fixed));
    CHECK(engines[i].works_like(fixed));
  }
}

}  // namespace

TEST_CASE("engines work after their vector grows, erases and swaps") {
  auto engines = grown_engines<Small>();
  engines.erase(engines.begin() + 1);
  std::swap(engines.front(), engines.back());
  check_seeds(engines, {4, 2, 3, 0});
}

TEST_CASE("engines whose model is a const member work after their vector grows") {
  auto engines = grown_engines<const Small>();
  check_seeds(engines, {0, 1, 2, 3, 4});
}

TEST_CASE("a session sees other weights that are put in its variable") {
  const Small model(small);
  const Parameters<float> second(Cpu{}, model.layout(), {.seed = 2});
  Session expected(model, second);
  Parameters<float> weights(Cpu{}, model.layout(), {.seed = 1});
  Parameters<float> other(Cpu{}, model.layout(), {.seed = 2});
  Session session(model, weights);
  std::swap(weights, other);
  CHECK(agree(session, expected));
  other = std::move(weights);
  CHECK(agree(session, expected));
  weights = Parameters<float>(Cpu{}, model.layout(), {.seed = 3});
  CHECK_FALSE(agree(session, expected));
}

TEST_CASE("a session or trainer whose model or weights are gone says so") {
  std::optional<Small> model(small);
  std::optional<Parameters<float>> weights(std::in_place, Cpu{}, model->layout());
  Session session(*model, *weights);
  Trainer trainer(*model, *weights);
  weights.reset();
  CHECK_ERROR("weights must outlive", next_logits(session));
  CHECK_ERROR("weights must outlive", trainer.step(some_batch()));
  model.reset();
  Status status;
  session.forward(random_tokens(1, vocab), {}, &status);
  CHECK(std::string(status.message()).starts_with("Session: the model must outlive"));
  CHECK_ERROR("the model must outlive", trainer.step(some_batch()));
}

TEST_CASE("a backward pass is refused if what its tape points to has moved") {
  const Stack<Block<>> model({.width = width});
  Parameters<float> weights(Cpu{}, model.layout());
  Gradients gradients(weights);
  Matrix<float> x(3, width);
  Matrix<float> y(3, width);
  Backprop backprop(model, weights, {.recompute = true});
  backprop.forward(x.view(), y.view());
  const Parameters<float> moved = std::move(weights);
  CHECK_ERROR("have moved since the forward pass", backprop.backward(y.view(), x.view(), gradients));
  backprop.forward(x.view(), y.view());
  CHECK_NOTHROW(backprop.backward(y.view(), x.view(), gradients));
}

// NOLINTBEGIN(bugprone-use-after-move,performance-move-const-arg): such uses are what these cases are about.

TEST_CASE("a device or an arena that was moved from still works") {
  Cpu cpu({.threads = 2});
  const Cpu taker = std::move(cpu);
  std::array<Index, 2> calls{};
  cpu.on_each_thread([&](Index thread) { ++calls.at(thread); });
  CHECK(calls == std::array<Index, 2>{1, 1});

  Arena arena(Cpu::allocate, 1024);
  const float* first = arena.take<float>(16);
  const Arena holder = std::move(arena);
  CHECK(holder.used() == 64);
  CHECK(arena.used() == 0);
  const float* next = arena.take<float>(16);
  CHECK((next < first || next >= first + 256));

  alignas(Arena::alignment) std::array<std::byte, 128> memory{};
  Arena supplied(memory);
  arena = std::move(supplied);
  CHECK_ERROR("the supplied memory has 0 bytes", supplied.take<float>(1));
}

TEST_CASE("whatever else was moved from refuses work") {
  const Small model(small);
  Parameters<float> weights(Cpu{}, model.layout());
  Session session(model, weights);
  CanonSites sites(Cpu{}, canon_taps(model, weights));
  Trainer trainer(model, weights);
  Gradients gradients(weights);
  AdamW adamw(weights);
  Muon muon(weights);
  const Gradients sound(weights);
  const std::tuple taker{std::move(session), std::move(sites), std::move(trainer), std::move(gradients),
                         std::move(adamw),   std::move(muon),  std::move(weights)};

  Matrix<float> x(1, width);
  Matrix<float> y(1, width);
  CHECK_ERROR("moved from", next_logits(session));
  CHECK_ERROR("moved from", session.forward(x.view(), y.view()));
  CHECK_ERROR("moved from", session.synchronize());
  CHECK_ERROR("moved from", session.reset(0));
  Status status;
  session.forward(random_tokens(2, vocab), {}, &status);
  CHECK(std::string(status.message()) == "Session: this object has been moved from");
  CHECK_ERROR("moved from", sites.forward(0, At::A, x.view(), y.view(), {}));
  CHECK_ERROR("moved from", trainer.step(some_batch()));
  CHECK_ERROR("moved from", adamw.step(sound, 0.1));
  CHECK_ERROR("moved from", muon.step(sound, 0.1));
  CHECK_ERROR("moved from", gradients[Param{0}]);
  CHECK_ERROR("moved from", weights[Param{0}]);
  CHECK_FALSE(gradients.flat());
}

// NOLINTEND(bugprone-use-after-move,performance-move-const-arg)
