// Weights, sessions, Canon sites, training and inspection.
#include <canon/canon.hpp>
#include <canon/inspect.hpp>
#include <canon/model/dynamic_model.hpp>

#include "support/test.hpp"

#ifdef CANON_HAS_CUDA
#include <canon/cuda.cuh>
static_assert(canon::Backend<canon::Cuda> && requires(cudaStream_t stream, const canon::Cuda gpu) {
  canon::Cuda(stream);
  canon::Cuda::unavailable();
  gpu.stream(), gpu.blas(), gpu.card(), gpu.synchronize();
});
#endif

// examples/decoding_loop.cpp defines canon::on_error, which exists only without exceptions.

using namespace canon;

namespace {

const DynamicModel& model() {
  const BlockSpec block{.canon = {}, .residual = {ResidualSpec::Kind::Mhc}, .memory = BigramOptions{.rows = 7}};
  static const DynamicModel made({.vocab = 5, .width = 8, .layers = 2, .block = {block}});
  return made;
}

const std::vector<Token> text{1, 2, 3, 4, 1, 2};

struct Alone : Peers {
  void sum(std::span<float> /*values*/) const override {}
  void sum(std::span<double> /*values*/) const override {}
  std::vector<Token> gather(std::span<const Token> own) const override { return {own.begin(), own.end()}; }
};

}  // namespace

static_assert(Backend<Cpu> && Storage<Bf16> && Storage<F16> && std::same_as<Accum<Bf16>, float>);
static_assert(dtype_of<F16> == DType::F16 && size_of(DType::BF16) == 2);

TEST_CASE("api: views, errors and random numbers") {
  std::vector<float> values{1, 2, 3, 4, 5, 6};
  Status status;
  const View<float> view = view_of(std::span(values), 3, &status);
  CHECK((status.ok() && view.columns(1, 2).row_range(1, 1)(0, 1) == 6 && view.size() == 6 && *view.row(1) == 4));
  const AnyView any = View<const float>{.data = values.data(), .rows = 2, .cols = 2, .stride = 3};
  CHECK((any.type == DType::F32 && any.as<float>()(1, 1) == 5));
  CHECK((!view_of(std::span(values), 4, &status) && status.message()[0] != 0));
  CHECK_THROWS_AS(require(false, "a piece, and ", 2), Error);
  CHECK(static_cast<float>(Bf16(1.5F)) + static_cast<float>(F16(0.5F)) == 2);

  const std::vector<Index> offsets = equal_offsets(2, 3);
  const std::array<Index, 2> slots{1, no_slot};
  const Sequence second = Sequences{.offsets = offsets, .slots = slots}.at(1, 6);
  CHECK((second.first == 3 && second.length == 3 && second.slot == no_slot));
  Random random(1, "stream"), same(1, "stream");
  CHECK((random.bits() == same.bits() && random.below(3) < 3 && random.uniform(2, 3) > 2 && random.normal() != 0));
}

TEST_CASE("api: a session on the caller's memory") {
  const ParallelFor in_turn = [](Index count, const auto& job) {
    for (Index i = 0; i < count; ++i) job(i);
  };
  const Cpu cpu(CpuOptions{.threads = 2, .parallel_for = in_turn, .bf16_products = false});
  const ModelRef<float> ref = model();
  SessionOptions options{.batch = 2, .capacity = 16, .max_chunk = 4, .state = {}, .workspace = {}, .model_id = 7};
  const SessionMemory needed = Session<float>::memory_needed(ref, cpu, options);
  const Index total = needed.weights + needed.state + needed.workspace;
  const Buffer buffer = Cpu::allocate(total);
  Arena arena(std::span(buffer.get(), total));
  const auto take = [&](Index bytes) { return std::span(arena.take<std::byte>(bytes), bytes); };
  const Parameters<float> weights(
      cpu, ref.layout(),
      ParameterOptions{.seed = 1, .initialize = true, .memory = take(needed.weights), .bind = {}, .owner = {}});
  options.state = take(needed.state);
  options.workspace = take(needed.workspace);
  Session session(ref, weights, options);

  std::vector<float> logits(10);
  session.forward(text, {logits.data(), 2, 5});
  std::vector<std::byte> snapshot(session.snapshot_bytes_at(session.position(1)));
  CHECK(session.save(1, snapshot) == std::ssize(snapshot));
  session.forward(DeviceTokens{.ids = std::span(text).first(2)}, {});
  session.reset(0);
  session.restore(0, snapshot);
  session.reorder(std::array<Index, 2>{1, 0});
  session.copy(1, 0);
  session.synchronize();
  CHECK(std::array{session.position(0), session.room(0), session.batch(), session.vocab()} ==
        std::array<Index, 4>{3, 13, 2, 5});

  const Parameters<float> borrowed = borrow_weights(Cpu{}, weights);
  Session other(model(), borrowed);
  const GenerateOptions greedy{.max_tokens = 1, .temperature = 0, .seed = 0, .stop = -1, .slot = 0};
  Random random;
  CHECK(generate(other, std::span(text).first(3), greedy)[0] == sample<float>(std::span(logits).first(5), 0, random));
  const Param head = ref.layout().find("lm_head.weight").param;
  CHECK(with_matrices_as(DType::BF16, weights).slices(head)[0].type == DType::BF16);
}

TEST_CASE("api: Canon sites") {
  const Parameters<float> weights(Cpu{}, model().layout());
  CHECK(canon_taps(model(), weights).size() == 8);
  const std::array<float, 4> w{1000, 100, 10, 1};
  const std::vector taps{CanonTaps<float>{
      .layer = 3, .site = At::C, .taps = {w.data(), 4, 1}, .bias = {}, .residual = true, .silu = false}};
  const CanonSitesOptions options{.batch = 1, .memory = {}, .model_id = 0};
  CanonSites sites(Cpu{}, taps, options);
  std::vector<float> x{1, 2, 3}, y(3);
  sites.forward(3, At::C, column(x), column(y), {});
  CHECK(y == std::vector<float>{2, 14, 126});
  CHECK(
      (sites.width(3, At::C) == 1 && sites.snapshot_bytes() > 0 && CanonSites<float>::memory_needed(Cpu{}, taps) > 0));
}

TEST_CASE("api: a trainer's step is that of its parts") {
  const Alone alone;
  const ParamFilter all_but_canon = [](const ParamEntry& entry) { return !canon_only(entry); };
  const LearningRate rate{
      .peak = 0.01, .warmup = 0, .steps = 10, .floor = 0.1, .decay = LearningRate::Decay::Wsd, .decay_steps = 2};
  const AdamWOptions adamw{
      .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-6, .weight_decay = 0.1, .clip = 0, .decayed = {}, .table_rate = 2};
  const MuonOptions muon{.rate = 0.02, .momentum = 0.9, .weight_decay = 0.1, .scale = MuonOptions::Scale::LikeAdam};
  const BackpropOptions backprop{
      .workspace = {}, .auxiliary_loss = true, .recompute = true, .group_tokens = 64, .z_loss = 1e-4};
  Batch batch;
  batch.add(text, std::array<std::uint8_t, 6>{0, 1, 0, 1, 1, 1});
  CHECK(
      (batch.targets[1] == no_target && batch.target_count() == 4 && batch.offsets.back() == std::ssize(batch.tokens)));

  Parameters<float> weights(Cpu{}, model().layout()), same(Cpu{}, model().layout());
  Trainer trainer(
      model(), weights,
      TrainerOptions{
          .rate = rate, .adamw = adamw, .trained = all_but_canon, .backprop = backprop, .peers = &alone, .muon = muon});
  const StepReport report = trainer.step(batch);

  Backprop passes(model(), same, backprop);
  Gradients gradients(same, all_but_canon);
  const Loss loss = passes.backward(batch, gradients);
  AdamW rest(same, adamw, [&](const ParamEntry& entry) { return all_but_canon(entry) && !hidden_matrices(entry); });
  CHECK(rest.step(gradients, rate(0)) == report.gradient_norm);
  Muon(same, muon).step(gradients, muon.rate);
  CHECK(
      (loss.total() == report.loss.cross_entropy + report.loss.auxiliary && loss.targets == 4 && report.rate == 0.01));
  CHECK(passes.evaluate(batch).cross_entropy == trainer.evaluate(batch).cross_entropy);
  CHECK((trainer.steps() == 1 && trainer.optimizer().steps() == rest.steps() &&
         trainer.peak_bytes() == passes.peak_bytes()));

  Index tensors = 0;
  trainer.visit_state([&](const char* /*kind*/, Param /*param*/, View<float> /*values*/) { ++tensors; });
  trainer.set_steps(5);
  CHECK((tensors > 0 && trainer.steps() == 5 && gradients.touched().size() == 1));
  gradients.zero();
  CHECK((gradients["lm_head.weight"](0, 0) == 0 && gradients.flat().rows == 1));
}

TEST_CASE("api: inspection") {
  const Parameters<float> weights(Cpu{}, model().layout());
  Batch batch;
  batch.add(text);
  const inspect::Trace trace = inspect::trace(model(), weights, batch);
  const inspect::LogitScope scope = inspect::logit_scope(trace.cross_entropy);
  CHECK(
      (scope.gains.size() == 1 && scope.envelope.size() == 2 && scope.late_share >= 0 && trace.state_rms.size() == 2));
  const inspect::GateStatistics gate = trace.gates.at(1);
  CHECK((gate.mean > 0 && gate.zeros == 0));
  const inspect::StreamMaps& maps = trace.mixing;
  const inspect::MixingGains last = inspect::mixing_gains(maps).back();
  for (const inspect::Gain& gain : {last.own, last.from_first, last.to_last})
    CHECK((near(gain.forward, 1, 1e-4) && near(gain.backward, 1, 1e-4)));
  CHECK((maps.streams == 4 && maps.sublayers.size() == 4 && last.sum_error < 1e-4 && last.log10_condition < 1e-3));
  CHECK(inspect::gradient_norms(model(), weights, batch).size() == 2);
  const std::array<double, 4> identity{1, 0, 0, 1};
  const inspect::MatrixRank rank = inspect::matrix_rank({identity.data(), 2, 2});
  CHECK((near(rank.stable, 2, 1e-12) && near(rank.effective, 2, 1e-12)));
  CHECK(inspect::ranks_by_type(weights).contains("self_attn.q_proj"));
}
