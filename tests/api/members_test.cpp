// The public members that the other files here do not name. Each assertion holds their names and what they can be
// given.
#include <canon/io.hpp>
#include <canon/playground.hpp>
#include <canon/tasks/brevo.hpp>
#include <canon/tasks/capo.hpp>
#include <canon/tasks/copy.hpp>
#include <canon/tasks/depo.hpp>
#include <canon/tasks/lano.hpp>
#include <canon/tasks/mano.hpp>
#include <canon/tasks/ngram.hpp>
#include <canon/testing/device_kernel.hpp>
#include <canon/testing/fusion_cases.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/test.hpp"

#ifdef CANON_HAS_CUDA
#include <canon/cuda.cuh>
static_assert(requires(const canon::Cuda gpu, canon::View<float> v, canon::op::Add<float> add, canon::Arena arena) {
  gpu.run(add), gpu.run(add, arena), gpu.is_capturing(), gpu.max_blocks(), gpu.shared_limit();
  canon::Cuda::allocate(4), gpu.copy(v, v), gpu.upload(v, v), gpu.download(v, v), gpu.zero(v);
});
#endif

using namespace canon;
using namespace canon::testing;

namespace {

/// Stands for any function that a member takes.
struct Ignore {
  void operator()(const auto&... /*arguments*/) const {}
};

}  // namespace

// Basics and the CPU.
static_assert(requires(Bf16 bf16, F16 f16, const AnyView any, const Sequences sequences, Random random,
                       std::span<Token> tokens) {
  bf16.bits, f16.bits, any.data, any.rows, any.cols, any.stride, any.row(0), sequences.count(), random.shuffle(tokens);
});
static_assert(requires(Arena arena, Arena::Allocate allocate) {
  Arena(allocate), Arena::alignment, Arena::measuring(), arena.matrix<float>(1, 1);
  arena.used(), arena.peak(), arena.is_measuring(), arena.rewind(0), arena.reset();
});
static_assert(requires(const Cpu cpu, View<float> v, op::Add<float> add, Arena arena) {
  cpu.run(add), cpu.run(add, arena), cpu.threads(), cpu.bf16_products(), cpu.on_each_thread(Ignore{});
  cpu.copy(v, v), cpu.upload(v, v), cpu.download(v, v), cpu.zero(v);
});

// Operations.
static_assert(requires(const op::CanonForward<float> forward, const op::CanonBackward<float> backward, Status status) {
  forward.x, forward.taps, forward.y, forward.history, forward.bias, forward.residual, forward.silu, forward.sequences;
  forward.check(), forward.check(&status), backward.check(), backward.check(&status);
});
static_assert(requires(const op::ActivationForward<float> forward, const op::ActivationBackward<float> backward) {
  forward.x, forward.value, forward.y, forward.function, forward.check(), backward.check();
});
static_assert(requires(const op::NormForward<float> forward, const op::NormBackward<float> backward) {
  forward.x, forward.gain, forward.y, forward.norm, forward.check(), backward.check();
});
static_assert(requires(const op::LinearForward<float> forward, const op::LinearBackward<float> backward,
                       const op::Weight weight, const op::Add<float> add) {
  forward.check(), backward.check(), weight.of_expert(0), weight.outputs(), op::Weight::for_runs({}, Ignore{});
  add.a, add.b, add.y, add.check();
});
static_assert(requires(const op::AttentionForward<float> forward, const op::AttentionBackward<float> backward) {
  forward.in.heads(), forward.in.kv_heads(), forward.in.rule.span(0), forward.in.rule.slope(0, 1);
  forward.capacity(), forward.ring(forward.key_cache, Sequence{}, 0), forward.check(), backward.check();
});
static_assert(requires(const op::ScanForward<float> forward, const op::ScanBackward<float> backward,
                       const op::ScanForm form) {
  form.delta_rule, form.scale, form.decay_dim(), form.state_rows(), forward.check(), backward.check();
});
static_assert(requires(const op::Rotate<float> rotate, const op::Rotation rotation, const op::QkRotation both) {
  rotation.pairs, rotation.scaling, rotation.frequency(0), rotate.check();
  both.first_key_column(), both.key(), both.apply(Ignore{}, rotate.x, rotate.sequences, rotate.positions, false);
});
static_assert(requires(const op::NormCanonForward<float> forward, const op::NormCanonBackward<float> backward) {
  typename op::NormCanonForward<float>::IsFusion;
  typename op::NormCanonBackward<float>::IsFusion;
  forward.norm, forward.canon, forward.unfused(Ignore{}), backward.unfused(Ignore{});
});
static_assert(requires(const op::CanonRotateForward<float> forward, const op::CanonRotateBackward<float> backward) {
  typename op::CanonRotateForward<float>::IsFusion;
  typename op::CanonRotateBackward<float>::IsFusion;
  forward.canon, forward.rotation, forward.positions, forward.unfused(Ignore{}), backward.unfused(Ignore{});
});
static_assert(requires(const op::CanonGateForward<float> forward, const op::CanonGateBackward<float> backward) {
  typename op::CanonGateForward<float>::IsFusion;
  typename op::CanonGateBackward<float>::IsFusion;
  forward.canon, forward.gate, forward.unfused(Ignore{}), backward.unfused(Ignore{});
});

// Layouts and weights.
static_assert(requires(const Init init, const Recipe recipe, const Slice slice) {
  init.draw, init.a, init.b, init.side, slice.init;
  Init::truncated_normal(1), Init::diagonal(1, 1, 0), Init::log_of_row(), Init::step_size();
  Recipe::Matrices::Scaled, Recipe::Matrices::Normal, recipe.matrix(1), recipe.embedding(1);
});
static_assert(requires(Param param, State state, const ParamEntry weights, const StateEntry kept) {
  param.entry, state.entry, weights.depth, weights.length();
  StateEntry::Kind::Recurrent, StateEntry::Kind::Cache, kept.rows, kept.cols, kept.window, kept.rows_per_slot(1);
});
static_assert(requires(Layout layout, Layout::Place place, ParamEntry weights, StateEntry kept, Work work) {
  place.slice, layout.add(weights), layout.add(kept), layout.add(work), layout.add_auxiliary_loss();
  layout.counter("name"), layout.has_tables(), layout.auxiliary_losses(), layout.unmasked_flops_per_token(1);
});
static_assert(requires(const Parameters<float> weights, Gradients<float> gradients, Param param,
                       std::span<const Token> rows) {
  typename Gradients<float>::Sum;
  Parameters<float>::bytes(weights.layout()), weights.device(), weights.is_bound(param);
  gradients.layout(), gradients.device(), gradients.touch(param, rows, 0);
});

// What a policy is given.
static_assert(requires(const Scope scope) {
  scope.vocab, scope.streams, scope.norm_eps, scope.init_deviation, scope.zero_centered_norms, scope.scale_output_init;
  scope.shared("name"), scope.following(scope.recipe), scope.recurrent_state(1, 1), scope.cache(1, 1, 0);
  scope.count_auxiliary_loss(), scope.counter("name"), scope.check_token("name", 0);
});
static_assert(requires(const Context<float, Cpu> ctx, State state, op::Add<float> add, std::span<const Token> tokens) {
  ctx.weights, ctx.arena, ctx.sequences, ctx.tape, ctx.tokens, ctx.auxiliary_loss, ctx.auxiliary_weight, ctx.recompute;
  ctx.training(), ctx.run(add), ctx.tensor(1, 1), ctx.saved<float>(1, 1), ctx.record(Ignore{}), ctx.upload(tokens);
  ctx.state(state), ctx.recurrent_state(state), ctx.positions();
});
static_assert(requires(const Tensor<float> x) {
  x.view, x.node, x.first_column, x.rows(), x.cols(), x.columns(0, 1), x.split(1, 1);
});
static_assert(requires(Tape<float, Cpu> tape, Tape<float, Cpu>::Step step, Tape<float, Cpu>::Target target,
                       Tensor<float> x, View<float> v, op::Add<float> add) {
  tape.track(v), tape.borrow(v), tape.lend_gradient(x, v), tape.record(step), tape.disown(x), tape.may_overwrite(x);
  tape.clear(), tape.backward(tape.gradients()), tape.run(add), tape.device(), tape.gradient(Param{}), tape.gradient(x);
  tape.overwrite(x), tape.scratch(1, 1), tape.add(x, v), target = tape.accumulate(x), target.view, target.add;
});
static_assert(requires(const Scope scope, const Linear linear, const RmsNorm norm, const KeyValueCache cache,
                       const MlpForm form) {
  Linear::readout(scope, "name", 1, 1, Init{}), linear.weight(), norm.gain(), norm.norm(), cache.keys, cache.values;
  form.default_width(scope, 1), form.inputs("prefix", 1);
});

// The library's policies.
static_assert(requires(const Attention<Rope> attention, Attention<Rope>::Slot) {
  attention.site_width(), attention.describe();
});
static_assert(requires(const Gla gla, Gla::Slot, Gla::Options) {
  Gla::recipe, Gla::original, gla.site_width(), gla.describe();
});
static_assert(requires(const GatedDeltaNet gdn, GatedDeltaNet::Slot, GatedDeltaNet::Options) {
  GatedDeltaNet::recipe, gdn.site_width(), gdn.describe();
});
static_assert(requires(const Mamba1 mamba, Mamba1::Slot, Mamba1::Options) {
  Mamba1::recipe, mamba.site_width(), mamba.describe();
});
static_assert(requires(const Mamba2 mamba, Mamba2::Slot, Mamba2::Options) {
  Mamba2::recipe, mamba.site_width(), mamba.describe();
});
static_assert(requires(const Rope rope, const HardAlibi hard, Rope::Options, Nope::Options, Alibi::Options) {
  rope.describe(), Rope::rule(), rope.rotation(), hard.describe(), hard.rule(), HardAlibi::rotation();
  Nope::describe(), Nope::rule(), Nope::rotation(), Alibi::describe(), Alibi::rule(), Alibi::rotation();
});
static_assert(requires(const Experts<> experts, Experts<>::Options, NoChannelMixer::Slot) { experts.describe(); });
static_assert(requires(const Engram engram, Engram::Slot, Engram::Options, NoMemory::Slot) {
  engram.describe(), NoMemory::describe();
});
static_assert(requires(DynamicCanon::Slot, DynamicCanon::Options options) {
  DynamicCanon::required_sites, DynamicCanon::settings(options);
});
static_assert(requires(const Mhc mhc, const Sandwich<> sandwich, Context<float, Cpu> ctx, Tensor<float> x) {
  ResidualSpec::Kind::Plain, ResidualSpec::Kind::Gated, ResidualSpec::Kind::ReZero, ResidualSpec::Kind::None;
  ResidualSpec::Kind::Hyper, Residual::expand(ctx, x), Residual::collapse(ctx, x), Residual::describe();
  mhc.streams(), mhc.describe(), mhc.expand(ctx, x), mhc.collapse(ctx, x), sandwich.describe();
});

// Models, inference and training.
static_assert(requires(const Stack<Block<Gla>> stack, const ModelOptions<GlaOptions> options,
                       const ModelRef<float> model) {
  typename Stack<Block<Gla>>::BlockSchedule;
  stack.visit(0, Ignore{}), options.with_block(Mamba2Options{}), model.width(), model.takes_tokens();
});
static_assert(requires(const Session<float> session, Session<float>::Ref, CanonSites<float>::List) {
  session.device();
});
static_assert(requires(AdamW<float> adamw, Muon<float> muon, Backprop<float> passes, Backprop<float>::Ref,
                       View<float> v) {
  adamw.options(), adamw.set_steps(1), adamw.visit_state(Ignore{}), muon.options(), muon.visit_state(Ignore{});
  passes.forward(v, v, {}), LearningRate::Decay::Cosine, LearningRate::Decay::Linear, MuonOptions::Scale::Aspect;
});
static_assert(requires(const Peers& peers, std::span<float> floats, std::span<double> doubles,
                       std::span<Token> tokens) { peers.sum(floats), peers.sum(doubles), peers.gather(tokens); });

// Files and the playground.
static_assert(requires(const FileTensor read, const OutputTensor written, const Config config, const Layout layout) {
  read.label, read.owner, read.integers();
  written.name, written.dtype, written.shape, written.bytes, written.size_in_bytes();
  config.stored_parameter_count(layout), config.conv_parameter_count(layout);
});
static_assert(requires(const playground::Models models, playground::Models::Built built) {
  models.builders(), built.owner, built.model;
});

// Tasks.
static_assert(requires(tasks::Predictor& predictor, tasks::Tally tally, const tasks::Measure measure,
                       tasks::Score score, std::span<const Token> tokens) {
  predictor.read(tokens), predictor.prompt(tokens), predictor.append(0), predictor.parameters(1);
  measure.at("name", 1), tally.add(measure, 1, 1, 1), tally.add_with_whole(measure, 1, 1), score.chance, score.count;
});
static_assert(requires(tasks::Instance instance, tasks::Window window, const tasks::Stream stream,
                       const tasks::Words words, std::span<const Token> tokens) {
  instance.slice, instance.add(1, true), instance.add(tokens, true), window.ends, stream.random(0, "name");
  words.last_token(), words.how_many(), words.take(tokens);
});
static_assert(requires(const tasks::Grammar grammar, tasks::Grammar::Rule, tasks::Grammar::Symbol,
                       tasks::Grammar::Level, const tasks::Lano lano) {
  tasks::Grammar::max_depth, tasks::Grammar::max_symbols, tasks::Grammar::max_length, tasks::Grammar::standard();
  grammar.depth(), grammar.terminals(), grammar.size(0), grammar.longest(), tasks::Lano::bos, lano.grammar();
});
static_assert(requires(const tasks::Brevo brevo, const tasks::Brevo::Question question, std::span<const Token> tokens) {
  question.parents, question.query, question.ancestry(), question.depth(), question.is_answered_by({});
  tasks::Brevo::bos, brevo.query(), brevo.ans(), brevo.eos(), brevo.question(tokens), brevo.check(question, tokens);
});
static_assert(requires(const tasks::Depo depo, tasks::Depo::Query query, std::span<const Token> tokens) {
  query.hops, query.start, query.answer, query.answer_at;
  tasks::Depo::bos, depo.ans(), depo.hop(1), depo.separator(), depo.solve(tokens);
});
static_assert(requires(const tasks::Mano mano, const tasks::Ngram ngram, std::span<const Token> tokens) {
  mano.op('+'), mano.bos(), mano.len(1), mano.ans(1), mano.synonym(), mano.solve(tokens);
  ngram.first_symbol(), ngram.bos(), ngram.mode_a(), ngram.mode_b();
});
static_assert(requires(const tasks::Capo capo, tasks::CapoOptions options, const tasks::Copy copy) {
  options.sizes, tasks::Capo::domains, tasks::Capo::biography_length, capo.windows_for(1, 1), copy.length();
});

// The tools for tests.
static_assert(requires(Matrix<float> matrix, Random random, const Shapes shapes, Operands<float> o) {
  Matrix<float>::uniform(1, 1, random, -1, 1, 0), matrix.apply(std::negate{}), matrix.gaps_untouched();
  shapes.tokens, shapes.indices, shapes.elements();
  o.in, o.gradient, o.sum, o.y, o.dy, o.saved, o.tokens, o.indices, o.scalar;
});
static_assert(requires(Kernel<float, CanonCase> kernel, DeviceKernel<float, Cpu, CanonCase> on_device) {
  Kernel<float, CanonCase>::has_backward, kernel.forward(), kernel.backward(), kernel.check(true), kernel.operands();
  DeviceKernel<float, Cpu, CanonCase>::tolerance, on_device.forward(), on_device.backward();
});
static_assert(requires(const CanonCase canon, const NormCase norm, const ActivationCase gate, const RotateCase rotate,
                       const AddCase add, Ignore run, Operands<float> o) {
  canon.shapes(), canon.forward(run, o), canon.backward(run, o), norm.shapes(), norm.forward(run, o),
      norm.backward(run, o);
  gate.shapes(), gate.forward(run, o), gate.backward(run, o), add.shapes(), add.forward(run, o);
  rotate.shapes(), rotate.forward(run, o), rotate.backward(run, o);
});
static_assert(requires(const LinearCase linear, const AttentionCase attention, const ScanCase scan, Ignore run,
                       Operands<float> o) {
  linear.experts(), linear.shapes(), linear.slices(o.y), linear.forward(run, o), linear.backward(run, o);
  attention.shapes(), attention.inputs(o), attention.forward(run, o), attention.backward(run, o);
  ScanCase::Family::Gla, ScanCase::Family::GatedDeltaNet, scan.groups, scan.method, scan.low_decay, scan.high_decay;
  scan.form(), scan.shapes(), ScanCase::tensors<float>(o.in), scan.forward(run, o), scan.backward(run, o);
});
static_assert(requires(const NormCanonCase norm, const CanonRotateCase rotate, const CanonGateCase gate,
                       op::CanonGateForward<float> fusion, Ignore run, Operands<float> o) {
  norm.shapes_with({}), norm.dispatch(run, fusion), norm.conv(o, o.y, o.y), norm.conv_backward(o, o.y, o.y, o.y);
  norm.shapes(), norm.forward(run, o), norm.backward(run, o);
  rotate.rotation, rotate.shapes(), rotate.forward(run, o), rotate.backward(run, o);
  gate.function, gate.shapes(), CanonGateCase::half(o.y, 0), gate.forward(run, o), gate.backward(run, o);
});
static_assert(requires(ModelChecks checks, ModelRef<float> model, Overrides overrides) {
  ModelChecks::length, checks.all(), checks.splits(), checks.packing(), checks.slots(), checks.gradients();
  checks.single_precision(model, overrides);
});

TEST_CASE("api: a case with a state") {
  const CanonCase spec{.rows = 5, .cols = 2, .offsets = {0, 2, 5}, .history = true, .slots = {2, 0}};
  CHECK(spec.shapes().state.rows == 9);
  Kernel<float, CanonCase> kernel(spec);
  CHECK((kernel.operands().state.rows == 9 && kernel.operands().dstate.cols == 2));
  CHECK_NOTHROW(kernel.check());
}
