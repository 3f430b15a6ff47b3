#include <canon/cpu.hpp>
#include <canon/inspect.hpp>
#include <canon/model/dynamic_model.hpp>

#include "playground/comparison.hpp"
#include "playground/inspection_report.hpp"
#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

ModelSpec small_spec(Index layers, const ResidualSpec& residual = {}, const MemorySpec& memory = {}) {
  return {.vocab = 7,
          .width = 8,
          .layers = layers,
          .block = {{.mlp = MlpSpec{.options = {.width = 8}}, .residual = residual, .memory = memory}},
          .init_deviation = 0.3};
}

/// Two sequences, with targets at four of their seven positions.
Batch small_batch() {
  Batch batch;
  batch.add(std::vector<Token>{3, 1, 4, 1, 5}, std::vector<std::uint8_t>{0, 0, 1, 0, 1});
  batch.add(std::vector<Token>{2, 6, 5, 0}, std::vector<std::uint8_t>{0, 0, 1, 1});
  return batch;
}

void fill(View<float> values, float value) {
  for (Index r = 0; r < values.rows; ++r) std::fill_n(values.row(r), values.cols, value);
}

}  // namespace

TEST_CASE("the cross-entropy after a layer is the loss of the model cut off there") {
  for (const ResidualSpec::Kind kind : {ResidualSpec::Kind::Plain, ResidualSpec::Kind::Mhc}) {
    const DynamicModel model(small_spec(3, {kind}));
    const Parameters<float> weights(Cpu{}, model.layout());
    const inspect::Trace trace = inspect::trace(model, weights, small_batch());
    REQUIRE(trace.cross_entropy.size() == 3);
    for (Index layer = 0; layer < 3; ++layer) {
      const DynamicModel cut(small_spec(layer + 1, {kind}));  // Tensors of one name start alike.
      const Parameters<float> own(Cpu{}, cut.layout());
      CHECK(near(trace.cross_entropy[layer], Backprop<float>(cut, own).evaluate(small_batch()).cross_entropy, 1e-5));
    }
    CHECK(trace.gates.empty());
    CHECK(trace.mixing.sublayers.size() == (kind == ResidualSpec::Kind::Mhc ? 6 : 0));
    for (const inspect::MixingGains& gains : inspect::mixing_gains(trace.mixing))
      CHECK((near(gains.from_first.forward, 1, 1e-5) && near(gains.to_last.backward, 1, 1e-3)));
    CHECK_ERROR("no targets", inspect::trace(model, weights, {{1}, {no_target}}));
    CHECK_ERROR("outside the vocabulary", inspect::trace(model, weights, {{7}, {1}}));
  }
}

TEST_CASE("a trace sees the state and the mixing that the weights dictate") {
  const DynamicModel model(small_spec(2, {.kind = ResidualSpec::Kind::Hyper, .streams = 2}));
  Parameters<float> weights(Cpu{}, model.layout());
  fill(weights.writable("model.embed_tokens.weight"), 0.5);
  for (const char* sublayer : {"0.self_attn", "0.mlp", "1.self_attn", "1.mlp"}) {
    const std::string name = detail::join("model.layers.", sublayer, ".residual.");
    for (const char* zeroed : {"scales", "write_bias"}) fill(weights.writable(name + zeroed), 0);
    std::ranges::copy(std::array<float, 4>{1, 2, 0, 3}, weights.writable(name + "mix_bias").data);
  }
  // Each row sums to 3, so every sublayer triples the state. The columns sum to 1 and 5.
  const inspect::Trace trace = inspect::trace(model, weights, small_batch());
  CHECK((near(trace.state_rms.at(0), 4.5, 1e-5) && near(trace.state_rms.at(1), 40.5, 1e-4)));
  const inspect::MixingGains second = inspect::mixing_gains(trace.mixing).at(1);
  CHECK((near(second.own.forward, 3, 1e-9) && near(second.own.backward, 5, 1e-9)));
  CHECK((near(second.from_first.forward, 9, 1e-9) && near(second.to_last.forward, 27, 1e-9)));
}

TEST_CASE("the gains of stream mixings multiply in the order of the sublayers") {
  // The first token has A and then B, whose product B·A is [[0, 3], [-2, -4]]. The second has the identity twice.
  const auto gains = inspect::mixing_gains({2, {{1, 2, 0, 1, 1, 0, 0, 1}, {0, 3, -2, 0, 1, 0, 0, 1}}});
  const auto with_identity = [](double value) { return (value + 1) / 2; };
  CHECK((gains[0].own.forward == with_identity(3) && gains[1].own.backward == with_identity(3)));
  CHECK((gains[1].from_first.forward == with_identity(6) && gains[1].from_first.backward == with_identity(2)));
  CHECK((gains[0].to_last.forward == with_identity(6) && gains[1].to_last.forward == with_identity(3)));
  CHECK(gains[1].sum_error == 3.5);
  // Its singular values have squares that sum to 29, and a product of 6.
  CHECK(near(gains[1].log10_condition, std::log10((29 + std::sqrt(29.0 * 29 - 4 * 36)) / 12) / 2, 1e-12));
  CHECK(inspect::mixing_gains({2, {{1, 1, 1, 1}}})[0].log10_condition == 16);
  CHECK_ERROR("3 values are not", inspect::mixing_gains({2, {{1, 0, 0, 1}, {1, 0, 0}}}));
}

TEST_CASE("gate statistics cover the positions that have a target") {
  const DynamicModel model(
      small_spec(3, {}, BigramOptions{.rows = 11, .row_width = 4, .first_token = 1, .rejecting = true}));
  Parameters<float> weights(Cpu{}, model.layout());
  fill(weights.writable("model.layers.1.memory.q_proj.weight"), 0);
  fill(weights.writable("model.layers.2.memory.gate_bias"), -100);
  const inspect::Trace trace = inspect::trace(model, weights, small_batch());
  REQUIRE((trace.gates.size() == 2 && !trace.gates.contains(0)));
  CHECK((near(trace.gates.at(1).mean, (0.5 - 0.25) / 0.75, 1e-6) && trace.gates.at(1).zeros == 0));
  CHECK((trace.gates.at(2).mean == 0 && trace.gates.at(2).zeros == 1));

  // A sequence's first position has no bigram, so its key is zero.
  fill(weights.writable("model.layers.2.memory.gate_bias"), 0);
  Batch first_only = small_batch();
  first_only.targets = {1, no_target, no_target, no_target, 6, no_target, no_target};
  CHECK(near(inspect::trace(model, weights, first_only).gates.at(2).mean, 1.0 / 3, 1e-6));
  CHECK(!near(inspect::trace(model, weights, small_batch()).gates.at(2).mean, 1.0 / 3, 1e-3));
}

TEST_CASE("LogitScope's derived values") {
  const inspect::LogitScope scope = inspect::logit_scope(std::vector{5.0, 3.0, 4.0, 3.5, 1.0, 2.0});
  CHECK(scope.gains == std::vector{2.0, -1.0, 0.5, 2.5, -1.0});
  CHECK(scope.envelope == std::vector{5.0, 3.0, 3.0, 3.0, 1.0, 1.0});
  CHECK(scope.late_share == 0.5);
  CHECK(inspect::logit_scope(std::vector{2.0}).late_share == 0);
  CHECK(inspect::logit_scope(std::vector{2.0, 2.0, 3.0}).late_share == 0);
}

TEST_CASE("ranks follow from the singular values, and are averaged by type of matrix") {
  // Orthogonal rows of lengths 3 and 6.
  const std::vector<double> wide{1, 2, 2, 4, 2, -4};
  const std::vector<double> tall{1, 4, 2, 2, 2, -4};
  for (const View<const double> matrix :
       {View<const double>{wide.data(), 2, 3}, View<const double>{tall.data(), 3, 2}}) {
    CHECK(near(inspect::matrix_rank(matrix).stable, 45.0 / 36, 1e-12));
    CHECK(near(inspect::matrix_rank(matrix).effective, 3 / std::cbrt(4), 1e-12));
  }
  const DynamicModel model(small_spec(2));
  Parameters<float> weights(Cpu{}, model.layout());
  fill(weights.writable("model.layers.0.self_attn.k_proj.weight"), 2);
  const View<float> identity = weights.writable("model.layers.1.self_attn.k_proj.weight");
  fill(identity, 0);
  for (Index i = 0; i < 8; ++i) identity.row(i)[i] = 1;
  const auto ranks = inspect::ranks_by_type(weights);
  CHECK((ranks.size() == 8 && ranks.contains("mlp.down_proj") && ranks.contains("lm_head")));
  CHECK((near(ranks.at("self_attn.k_proj").stable, 4.5, 1e-9) &&
         near(ranks.at("self_attn.k_proj").effective, 4.5, 1e-5)));
}

TEST_CASE("a layer's gradient norm is the loss's steepest slope in that layer's weights") {
  ModelSpec spec = small_spec(2);
  spec.width = 4;
  const DynamicModel model(spec);
  Parameters<float> weights(Cpu{}, model.layout());
  Backprop<float> backprop(model, weights);
  std::array<double, 2> squares{};
  for (Index i = 0; const ParamEntry& entry : model.layout().params()) {
    const View<float> values = weights.writable(Param{i++});
    if (!entry.slices[0].name.starts_with("model.layers.")) continue;
    for (float& value : std::span(values.data, values.size())) {
      const auto loss_at = [&](float moved) {
        const float own = std::exchange(value, moved);
        const double loss = backprop.evaluate(small_batch()).cross_entropy;
        value = own;
        return loss;
      };
      squares.at(entry.slices[0].name[13] - '0') +=
          std::pow((loss_at(value + 0x1p-9F) - loss_at(value - 0x1p-9F)) * 256, 2);
    }
  }
  const std::vector<double> norms = inspect::gradient_norms(model, weights, small_batch());
  REQUIRE(norms.size() == 2);
  for (const int layer : {0, 1}) CHECK(near(norms[layer] / std::sqrt(squares[layer]), 1, 0.01));
}

TEST_CASE("a comparison records inspections by slice, and plots them") {
  using namespace detail::playground;
  const Experiment experiment = parse_experiment(R"({"task": {"name": "memory-small", "length": 4}, "seeds": 1,
    "model": {"width": 8, "layers": 2, "mlp_width": 8}, "rates": [0.01],
    "training": {"steps": 2, "batch": 2, "evaluations": 1, "inspections": 2, "validation_size": 24, "test_size": 1},
    "variants": ["llama", {"name": "<b>", "residual": "mhc", "memory": "engram"}]})");
  const TemporaryDirectory directory;
  const std::optional<Summary> summary = Comparison(experiment, directory.path()).run();
  if (!summary) detail::fail("the comparison stopped");
  for (std::size_t v = 0; v < 2; ++v) {
    const Inspections& steps = summary->inspected.at(v).seeds.at(0).steps;
    const History::Values& scores = summary->variants[v].chosen().runs[0].validation.at(2);
    REQUIRE(steps.size() == 3);
    const Inspection::Parts& losses = steps.at(2).measures.at("cross_entropy");
    CHECK(losses.size() == 5);
    for (const auto& [slice, curve] : losses)
      CHECK(near(curve.at(1), scores.at(slice == "all" ? "loss" : slice + ".loss"), 1e-5));
    CHECK(steps.at(2).measures.contains("gate") == (v == 1));
  }

  // AdamW's first step moves every weight by the rate, decay apart. A block has 448 weights near 0 and 16 gains of 1.
  const Inspection& first = summary->inspected[0].seeds[0].steps.at(1);
  CHECK(near(first.measures.at("update").at("all").at(1), 0.01 * std::sqrt(464 / (16 + 448 * 0.02 * 0.02)), 0.015));

  const std::string page = read_file(directory / "report.html");
  for (const char* part : {"(LogitScope): mode_b", "Stable rank: mlp.down_proj", "Mean memory gate: scrambled",
                           "from the first sublayer: forward", "Gradient norm"})
    CHECK(page.find(part) != std::string::npos);
  for (const char* part : {"<b>", "nan", "inf"}) CHECK(page.find(part) == std::string::npos);
  CHECK(read_file(directory / "inspections.csv").find("\n\"'<b>\",0,2,\"gate\",\"mode_a\",1,0.") != std::string::npos);
}

TEST_CASE("a NaN shows in every measure that follows from it") {
  const double broken = std::nan("");
  const inspect::LogitScope scope = inspect::logit_scope(std::vector{3.0, 2.0, broken});
  CHECK((scope.envelope.at(1) == 2 && std::isnan(scope.envelope.at(2)) && std::isnan(scope.late_share)));
  const auto gains = inspect::mixing_gains({.streams = 2, .sublayers = {{1, 0, 0, 1}, {1, 0, 0, broken}}});
  CHECK((gains.at(0).own.forward == 1 && gains.at(0).log10_condition == 0));
  for (const double value : {gains[1].own.forward, gains[1].own.backward, gains[0].to_last.forward, gains[1].sum_error,
                             gains[1].log10_condition})
    CHECK(std::isnan(value));
}

TEST_CASE("the tables of an inspection keep a layer with a NaN, and leave out one with no gates") {
  // A run's metrics have null for both.
  const auto steps = detail::playground::parse_inspections(
      R"({"step": 0, "inspection": {"state_rms": {"all": [1, null]}, "cross_entropy_gain": {"all": [null, null]},)"
      R"( "gate": {"all": [null, 0.5, null]}, "gate_zeros": {"all": [null, 0, 0]}}})",
      "");
  const std::string text = detail::playground::inspection_text(steps);
  CAPTURE(text);
  for (const char* table : {"state\nlayer  0  1\nall    1  NaN\n", "takes off\nlayer  1\nall    NaN\n",
                            "gate\nlayer  1    2\nall    0.5  NaN\n"})
    CHECK(text.find(table) != std::string::npos);
  CHECK(detail::playground::inspection_html("m", "", steps).find("not drawn. The first is at layer 2") !=
        std::string::npos);
}
