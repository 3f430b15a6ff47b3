// The residual schemes, and the attention-only model.
#include <canon/model/dynamic_model.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/observed.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

using Kind = ResidualSpec::Kind;

ModelSpec with_residual(const ResidualSpec& residual) {
  return {.vocab = 11,
          .width = 12,
          .layers = 2,
          .block = {{AttentionSpec{.heads = 2}, MlpSpec{.options = {.width = 10}}, {}, residual}},
          .norm_eps = 0};
}

/// Tensors of one name get the same values in every model. Those whose names end with `scaled` are then multiplied.
Matrix<double> logits_with(const ModelSpec& spec, const Overrides& overrides = {}, const Overrides& scaled = {}) {
  const DynamicModel model(spec);
  detail::check_overrides(model.layout(), overrides);
  detail::check_overrides(model.layout(), scaled);
  Parameters<double> weights(Cpu{}, model.layout());
  for (const ParamEntry& entry : model.layout().params()) {
    for (const Slice& slice : entry.slices) {
      const View<double> values = weights.writable(slice.name);
      for (const auto& [ending, value] : overrides) {
        if (slice.name.ends_with(ending)) std::fill_n(values.data, values.size(), value);
      }
      for (const auto& [ending, factor] : scaled) {
        if (slice.name.ends_with(ending)) add_scaled(values, factor - 1, values);
      }
    }
  }
  return logits_of(model, weights, random_tokens(20, 11));
}

double gap(const Matrix<double>& a, const Matrix<double>& b) { return difference(a.view(), b.view()); }

Overrides branches_times(double factor) { return {{"o_proj.weight", factor}, {"down_proj.weight", factor}}; }

}  // namespace

TEST_CASE("suite: residual schemes") {
  for (const ResidualSpec residual : {ResidualSpec{Kind::Gated},
                                      {Kind::ReZero},
                                      {Kind::None},
                                      {Kind::Plain, true},
                                      {Kind::Gated, true},
                                      {Kind::Mhc},
                                      {Kind::Mhc, true, 2},
                                      {Kind::Hyper, false, 3}}) {
    CAPTURE(static_cast<int>(residual.kind), residual.sandwich);
    ModelSpec spec = with_residual(residual);
    spec.norm_eps = 1e-5;
    const DynamicModel model(spec);
    Overrides mixed;
    if (residual.kind == Kind::Mhc || residual.kind == Kind::Hyper)
      mixed = {{"mix_bias", 0.2}};  // Or else the streams would hardly mix.
    CHECK_NOTHROW(ModelChecks(model, mixed).all());
    CHECK_NOTHROW(ModelChecks(model).single_precision(model));
  }
}

TEST_CASE("hyper-connections whose scales are zero equal the ordinary residual") {
  const Matrix<double> plain = logits_with(with_residual({}));
  for (const Kind kind : {Kind::Mhc, Kind::Hyper}) {
    for (const Index streams : {2, 4, 5}) {
      CHECK(gap(logits_with(with_residual({kind, false, streams}), {{"residual.scales", 0}}), plain) < 1e-12);
      CHECK(gap(logits_with(with_residual({kind, false, streams})), plain) > 1e-5);
    }
  }
}

TEST_CASE("mHC mixes its streams with doubly stochastic matrices") {
  const DynamicModel model(with_residual({Kind::Mhc}));
  const auto tokens = random_tokens(5, 11);
  const Observed fresh(model, Parameters<double>(Cpu{}, model.layout()), tokens);
  const Observed later(model, lively_weights<double>(model.layout(), {{"mix_bias", 0}}), tokens);
  REQUIRE(later.mixings.size() == 4);
  for (Index i = 0; i < 16; ++i) CHECK(near(fresh.mixings[3].view()(4, i), i % 5 == 0 ? 1 : 0, 1e-5));
  const double* m = later.mixings[3].view().row(4);
  CHECK(std::abs(m[0] - m[1]) > 1e-3);
  for (Index i = 0; i < 4; ++i) {
    CHECK(near(m[4 * i] + m[4 * i + 1] + m[4 * i + 2] + m[4 * i + 3], 1, 1e-14));
    CHECK(near(m[i] + m[4 + i] + m[8 + i] + m[12 + i], 1, 1e-9));
  }
}

TEST_CASE("the single-stream schemes scale, norm or keep only the branch") {
  const ModelSpec plain = with_residual({});
  CHECK(gap(logits_with(with_residual({Kind::Gated})), logits_with(plain, {}, branches_times(0.5))) < 1e-12);
  CHECK(gap(logits_with(with_residual({Kind::ReZero})), logits_with(plain, {}, branches_times(0))) < 1e-12);
  CHECK(gap(logits_with(with_residual({Kind::ReZero}), {{"residual.scale", 3}}),
            logits_with(plain, {}, branches_times(3))) < 1e-12);
  // A norm follows each of these branches, so their size cannot matter.
  for (const ResidualSpec residual : {ResidualSpec{Kind::None}, {Kind::Gated, true}}) {
    const ModelSpec spec = with_residual(residual);
    CHECK(gap(logits_with(spec), logits_with(spec, {}, branches_times(7))) < 1e-11);
  }
  CHECK(gap(logits_with(with_residual({Kind::Gated, true})),
            logits_with(with_residual({Kind::Plain, true}), {{"residual.norm.weight", 0.5}})) < 1e-12);
}

TEST_CASE("residual schemes refuse streams that cannot work") {
  CHECK_ERROR("streams is 1", DynamicModel(with_residual({Kind::Mhc, false, 1})));
  ModelSpec spec = with_residual({Kind::Mhc});
  spec.block.push_back(with_residual({Kind::Mhc, false, 2}).block[0]);
  CHECK_ERROR("layer 1 has 2 residual streams", DynamicModel{spec});
  spec.block[1].residual = {};
  CHECK_ERROR("another residual scheme", DynamicModel{spec});
}

TEST_CASE("the attention-only model and its controls have their published sizes") {
  std::vector<Index> counts;
  counts.reserve(presets::published_san.size());
  for (const auto& [name, sizes] : presets::published_san)
    counts.push_back(DynamicModel(presets::san(sizes)).layout().parameter_count());
  CHECK(counts == std::vector<Index>{24'130'580, 24'122'376, 43'788'946, 87'055'400});
  CHECK(presets::San(options_for<presets::San>(presets::san())).layout().parameter_count() == counts[0]);
}

TEST_CASE("suite: the attention-only model") {
  ModelSpec spec = presets::san({.vocab = 11, .width = 16, .layers = 2, .heads = 4});
  spec.block[0].canon = {.sites = At::AB};
  const DynamicModel model(spec);
  CHECK_NOTHROW(ModelChecks(model).all());
  CHECK_NOTHROW(ModelChecks(model).single_precision(model));
}

TEST_CASE("the attention-only model's options do what they say") {
  ModelSpec plain = with_residual({});
  plain.block[0].mixer = AttentionSpec{.heads = 2, .qk_norm = QkNorm::PerHead};
  const auto with = [&](bool ModelSpec::* option) {
    ModelSpec spec = plain;
    spec.*option = true;
    return spec;
  };
  CHECK(gap(logits_with(with(&ModelSpec::zero_centered_norms), {{"norm.weight", 0.5}}),
            logits_with(plain, {{"norm.weight", 1.5}})) < 1e-12);
  CHECK(gap(logits_with(with(&ModelSpec::zero_centered_norms)), logits_with(plain)) < 1e-12);
  CHECK(gap(logits_with(with(&ModelSpec::scale_output_init)), logits_with(plain, {}, branches_times(0.5))) < 1e-12);
  CHECK(gap(logits_with(with(&ModelSpec::scale_embedding)),
            logits_with(plain, {}, {{"embed_tokens.weight", std::sqrt(12.0)}})) < 1e-12);

  // Each head is normalised alone, so the size of one head's queries cannot matter.
  const DynamicModel model(plain);
  auto weights = lively_weights<double>(model.layout());
  const auto tokens = random_tokens(9, 11);
  const Matrix<double> before = logits_of(model, weights, tokens);
  const View<double> head = weights.writable("model.layers.0.self_attn.q_proj.weight").row_range(6, 6);
  add_scaled(head, 99, head);
  CHECK(gap(logits_of(model, weights, tokens), before) < 1e-12);
}
