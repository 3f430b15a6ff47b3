// Muon, sparse updates, z-loss and the WSD schedule.
#include <Eigen/Core>
#include <canon/model/dynamic_model.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

using Dense = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
Dense dense(View<T> view) {
  Dense copy(view.rows, view.cols);
  for (Index i = 0; i < view.size(); ++i) copy.data()[i] = view(i / view.cols, i % view.cols);
  return copy;
}

Dense newton_schulz(const Dense& u) {
  if (u.rows() > u.cols()) return newton_schulz(u.transpose()).transpose();
  Dense x = u / (u.norm() + 1e-7);
  for (int i = 0; i < 5; ++i) {
    const Dense a = x.lazyProduct(x.transpose());
    const Dense b = -4.7750 * a + 2.0315 * a.lazyProduct(a);
    x = (3.4445 * x + b.lazyProduct(x)).eval();
  }
  return x;
}

/// Its matrices are tall, wide and square.
const DynamicModel& model() {
  const BlockSpec block{AttentionSpec{.heads = 2, .kv_heads = 1},
                        ExpertsSpec{.options = {.count = 2, .width = 21}},
                        {.sites = At::AB},
                        {ResidualSpec::Kind::Mhc, false, 2},
                        BigramOptions{.rows = 101, .row_width = 3}};
  static const DynamicModel made({.vocab = 11, .width = 8, .layers = 2, .block = {block}});
  return made;
}

Batch batch_of(std::uint64_t seed) {
  Batch batch;
  batch.add(random_tokens(12, 11, seed));
  return batch;
}

const std::string table = "model.memory.tables.0.weight";

template <class T>
void check_muon(MuonOptions::Scale scale, double tolerance) {
  auto weights = lively_weights<T>(model().layout());
  const MuonOptions options{.rate = 0.05, .weight_decay = 0.1, .scale = scale};
  Trainer trainer(model(), weights, {.rate = {.peak = 1e-3, .steps = 4}, .adamw = {.clip = 0.5}, .muon = options});
  std::map<std::string, Dense> momenta;
  for (Index step = 0; step < 3; ++step) {
    Gradients gradients(weights);
    Backprop(model(), weights).backward(batch_of(step), gradients);
    std::map<std::string, Dense> before;
    for (const ParamEntry& entry : model().layout().params()) {
      for (const Slice& slice : entry.slices) before[slice.name] = dense(weights.writable(slice.name));
    }
    const StepReport report = trainer.step(batch_of(step));
    REQUIRE(report.gradient_norm > 0.5);
    const double rate = report.rate * 50;
    for (const auto& [name, old] : before) {
      CAPTURE(step, name);
      const Dense now = dense(weights.writable(name));
      if (!name.ends_with("_proj.weight")) {  // AdamW's first step moves no weight by much more than its rate.
        if (step == 0) CHECK((now - old).cwiseAbs().maxCoeff() < (name == table ? 5.1e-3 : 1.5e-3));
        continue;
      }
      const Dense g = dense(gradients[name]) * 0.5 / report.gradient_norm;
      Dense& m = momenta.try_emplace(name, Dense::Zero(g.rows(), g.cols())).first->second;
      m = 0.95 * m + 0.05 * g;
      const auto outputs = static_cast<double>(g.rows()), inputs = static_cast<double>(g.cols());
      const double s = scale == MuonOptions::Scale::Aspect ? std::sqrt(std::max(1.0, outputs / inputs))
                                                           : 0.2 * std::sqrt(std::max(outputs, inputs));
      const Dense expected = (1 - rate * 0.1) * old - rate * s * newton_schulz(0.05 * g + 0.95 * m);
      CHECK((now - expected).cwiseAbs().maxCoeff() < tolerance);
    }
  }
}

/// The other process has another batch, whose gradients are known.
struct Partner : Peers {
  Gradients<double>& other;
  Gradients<double>& own;

  Partner(Gradients<double>& theirs, Gradients<double>& ours) : other(theirs), own(ours) {}

  std::vector<Token> gather(std::span<const Token> values) const override {
    std::vector<Token> all = other.touched()[0].second;
    all.insert(all.end(), values.begin(), values.end());
    return all;
  }
  void sum(std::span<float> /*values*/) const override {}
  void sum(std::span<double> values) const override {
    if (values.size() <= 2) {  // The targets, or the losses.
      values[0] *= 2;
    } else if (std::ssize(values) == other.flat().cols) {
      add_scaled({values.data(), 1, other.flat().cols}, 1, other.flat());
    } else {
      const std::vector<Token> rows = own.touched()[0].second;
      REQUIRE(values.size() == 3 * rows.size());
      for (Index i = 0; i < std::ssize(values); ++i) values[i] += other[table](rows[i / 3], i % 3);
    }
  }
};

}  // namespace

TEST_CASE("Muon's steps match a reference in double") {
  check_muon<double>(MuonOptions::Scale::Aspect, 1e-12);
  check_muon<double>(MuonOptions::Scale::LikeAdam, 1e-12);
  check_muon<float>(MuonOptions::Scale::Aspect, 1e-4);
}

TEST_CASE("with Muon, a gradient that is not finite changes nothing") {
  auto weights = lively_weights<double>(model().layout(), {{"lm_head.weight", INFINITY}});
  const View<double> matrix = weights.writable("model.layers.0.self_attn.q_proj.weight");
  const Matrix<double> before(matrix), rows(weights.writable(table));
  CHECK(!std::isfinite(Trainer(model(), weights, {.muon = MuonOptions{}}).step(batch_of(0)).gradient_norm));
  CHECK(difference(matrix, before.view()) == 0);
  CHECK(difference(weights.writable(table), rows.view()) == 0);
}

TEST_CASE("a step updates only the rows that it read, at five times the rate and with no decay") {
  auto weights = lively_weights<double>(model().layout());
  Gradients gradients(weights);
  AdamW adamw(weights, {.weight_decay = 0.5, .clip = 0});
  Dense mean = Dense::Zero(101, 3), variance = mean;
  for (Index step = 1; step <= 3; ++step) {
    gradients.zero();
    CHECK(dense(gradients[table]).norm() == 0);
    Backprop(model(), weights).backward(batch_of(step), gradients);
    const Dense g = dense(gradients[table]);
    Dense expected = dense(weights.writable(table));
    const std::vector<Token> rows = gradients.touched().at(0).second;
    CHECK(std::ssize(rows) == (g.rowwise().norm().array() > 0).count());
    for (const Token r : rows) {
      mean.row(r) = 0.9 * mean.row(r) + 0.1 * g.row(r);
      variance.row(r) = 0.95 * variance.row(r) + 0.05 * g.row(r).cwiseAbs2();
      for (Index c = 0; c < 3; ++c) {
        expected(r, c) -= 0.05 * mean(r, c) / (1 - std::pow(0.9, step)) /
                          (std::sqrt(variance(r, c) / (1 - std::pow(0.95, step))) + 1e-8);
      }
    }
    const double norm = std::sqrt(g.squaredNorm() + inner_product(gradients.flat(), gradients.flat()));
    CHECK(near(adamw.step(gradients, 0.01), norm, 1e-12));
    CHECK((dense(weights.writable(table)) - expected).cwiseAbs().maxCoeff() < 1e-14);
  }
}

TEST_CASE("peers sum the rows of a table that any of them read") {
  auto alone = lively_weights<double>(model().layout());
  auto shared = lively_weights<double>(model().layout());
  Gradients other(shared), both(shared);
  Backprop backprop(model(), shared);
  backprop.backward(batch_of(1), other, 0.5);
  for (const std::uint64_t seed : {0, 1}) backprop.backward(batch_of(seed), both);
  const Partner partner(other, both);
  Trainer(model(), shared, {.peers = &partner}).step(batch_of(0));
  Trainer(model(), alone).step(std::array{batch_of(0), batch_of(1)});
  CHECK(difference(shared.writable(table), alone.writable(table)) < 1e-12);
}

TEST_CASE("recomputation gives a memory's and the streams' gradients too") {
  const auto weights = lively_weights<double>(model().layout());
  Gradients kept(weights), again(weights);
  Backprop(model(), weights).backward(batch_of(0), kept);
  Backprop(model(), weights, {.recompute = true}).backward(batch_of(0), again);
  CHECK(relative_difference(again.flat(), kept.flat()) < 1e-13);
  CHECK(relative_difference(again[table], kept[table]) < 1e-13);
}

TEST_CASE("the z-loss is reported apart, and its gradient passes finite differences") {
  const DynamicModel plain({.vocab = 11, .width = 8, .block = {{}}});
  auto weights = lively_weights<double>(plain.layout());
  Batch batch = batch_of(0);
  batch.targets[3] = no_target;
  const Matrix<double> logits = logits_of(plain, weights, batch.tokens);
  double expected = 0;
  for (Index t = 0; t < 11; ++t)
    expected += t == 3 ? 0 : 0.1 * std::pow(std::log(dense(logits.view()).row(t).array().exp().sum()), 2) / 10;

  Backprop backprop(plain, weights, {.z_loss = 0.1});
  Gradients gradients(weights), unused(weights);
  const Loss loss = backprop.backward(batch, gradients);
  CHECK(near(loss.auxiliary, expected, 1e-13));
  CHECK(near(loss.cross_entropy, backprop.evaluate(batch).total(), 1e-13));
  double& weight = weights.writable("lm_head.weight")(2, 5);
  weight += 1e-6;
  const double ahead = backprop.backward(batch, unused).total();
  weight -= 2e-6;
  CHECK(near(gradients["lm_head.weight"](2, 5), (ahead - backprop.backward(batch, unused).total()) / 2e-6, 1e-8));
  CHECK_ERROR("z_loss is -1", Backprop(plain, weights, {.z_loss = -1}));
}

TEST_CASE("the WSD schedule holds its peak, and then falls along a cosine") {
  LearningRate rate{.peak = 2, .warmup = 10, .steps = 200, .floor = 0.05, .decay = LearningRate::Decay::Wsd};
  for (const auto& [step, factor] : {std::pair{5, 0.5}, {10, 1}, {170, 1}, {180, 0.7625}, {185, 0.525}, {200, 0.05}})
    CHECK(near(rate(step), 2 * factor, 1e-14));
  rate.decay_steps = 100;
  CHECK(near(rate(150), 2 * 0.525, 1e-14));
  rate.decay_steps = 191;
  CHECK_ERROR("does not fit", rate(0));
}
