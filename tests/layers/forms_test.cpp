// The sites K, V, O and M, shared and dynamic taps, initial taps, and Canon in some layers only.
#include <canon/io.hpp>
#include <canon/model/canon_sites.hpp>
#include <canon/model/type_name.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/canon_forms.hpp"
#include "support/command.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

DynamicModel llama_with(const CanonSettings& canon, QkNorm qk_norm = QkNorm::None, Index layers = 1) {
  return DynamicModel({.vocab = 11,
                       .width = 16,
                       .layers = layers,
                       .block = {{.mixer = AttentionSpec{.heads = 4, .kv_heads = 2, .qk_norm = qk_norm},
                                  .mlp = MlpSpec{.options = {.width = 8}},
                                  .canon = canon}},
                       .norm_eps = 1e-20});
}

/// A model of one layer. Tensors of the same name and shape start with the same values in all of them.
struct Subject {
  DynamicModel model;
  Parameters<double> weights = lively_weights<double>(model.layout());

  View<double> operator[](const std::string& name) { return weights.writable("model.layers.0." + name + ".weight"); }
  double distance_to(const Subject& other) const {
    const std::vector<Token> tokens = random_tokens(12, 11);
    return difference(logits_of(model, weights, tokens).view(), logits_of(other.model, other.weights, tokens).view());
  }
};

/// Taps that only multiply the current token by `factor`, with the residual.
void set_to_scale(View<double> taps, double factor) {
  for (Index j = 0; j < taps.rows; ++j) std::fill_n(taps.row(j), taps.cols, j + 1 == taps.rows ? factor - 1 : 0);
}

template <class M>
void check_static_form(const typename M::Options& options) {
  const M model(options);
  ModelChecks checks(model);
  CHECK_NOTHROW(checks.all());
  CHECK_NOTHROW(checks.single_precision(model));

  const TemporaryDirectory scratch;
  const auto weights = lively_weights<float>(model.layout());
  save_checkpoint(scratch / "model", model, weights);
  const Checkpoint checkpoint(scratch / "model");
  const DynamicModel dynamic(checkpoint.spec());
  const M again(options_for<M>(checkpoint.spec()));
  const std::vector<Token> tokens = random_tokens(20, 11);
  const Matrix<float> logits = logits_of(model, weights, tokens);
  CHECK(difference(logits.view(), logits_of(dynamic, checkpoint.load(Cpu{}, dynamic), tokens).view()) == 0);
  CHECK(difference(logits.view(), logits_of(again, checkpoint.load(Cpu{}, again), tokens).view()) == 0);
}

template <class Sites, class Channel = SwiGlu>
void check_in_llama() {
  check_static_form<LanguageModel<Block<Channel, Sites>>>(
      {.vocab = 11, .width = 16, .layers = 2, .block = {.mixer = {.heads = 2}, .mlp = {.width = 8}}});
}

}  // namespace

TEST_CASE("each form of Canon is a type that streams, packs, trains and saves") {
  check_in_llama<Canon<At::KVOM>, Experts<>>();
  check_in_llama<Canon<At::ABCD, DynamicLowRank<3>>>();
  check_in_llama<Canon<At::ABCD, DynamicByHead<8>, Taps<2>>>();
  check_in_llama<Canon<At::ABCD, SharedByHead<8>, WithSilu, WithBias>>();
  check_in_llama<Canon<At::ABCD, InLayers<1>, StartingAs<At::B, TapsStart::Zero>>>();
}

TEST_CASE("the forms of Canon go with other mixers, and with recomputation") {
  const DynamicModel model(every_canon_form());
  ModelChecks checks(model);
  CHECK_NOTHROW(checks.all());
  CHECK_NOTHROW(checks.single_precision(model));

  const auto weights = lively_weights<double>(model.layout());
  Batch batch;
  batch.add(random_tokens(9, 11));
  Gradients kept(weights);
  Gradients recomputed(weights);
  Backprop(model, weights).backward(batch, kept);
  Backprop(model, weights, {.recompute = true}).backward(batch, recomputed);
  for (Index i = 0; i < std::ssize(model.layout().params()); ++i)
    CHECK(difference(kept[Param{i}], recomputed[Param{i}]) < 1e-12);
}

TEST_CASE("a prompt that skips the last MLP's rows leaves Canon-M's history right") {
  for (const At sites : {At::M, At::CD | At::M}) {
    const DynamicModel model = llama_with({.sites = sites, .dynamic_rank = 2});
    const auto weights = lively_weights<double>(model.layout());
    const std::vector<Token> tokens = random_tokens(30, 11);
    Session session(model, weights, {.capacity = 30});
    Matrix<double> last(2, 11);
    session.forward(std::span(tokens).first(29), last.view().row_range(0, 1));
    session.forward(std::span(tokens).last(1), last.view().row_range(1, 1));
    CHECK(difference(last.view(), logits_of(model, weights, tokens).view().row_range(28, 2)) < 1e-12);
  }
}

TEST_CASE("without a norm, Canon-K and Canon-V are Canon-B without the queries") {
  Subject apart{.model = llama_with({.sites = At::KV})};
  Subject together{.model = llama_with({.sites = At::B})};
  const View<double> taps = together["self_attn.canonB"];
  set_to_scale(taps, 1);
  CHECK(apart.distance_to(together) > 1e-3);
  Cpu{}.copy(taps.columns(16, 8), apart["self_attn.canonK"]);
  Cpu{}.copy(taps.columns(24, 8), apart["self_attn.canonV"]);
  CHECK(apart.distance_to(together) < 1e-12);
}

TEST_CASE("Canon-K comes before the key norm") {
  Subject scaled{.model = llama_with({.sites = At::K}, QkNorm::PerHead)};
  const Subject plain{.model = llama_with({.sites = At::None}, QkNorm::PerHead)};
  CHECK(scaled.distance_to(plain) > 1e-3);
  set_to_scale(scaled["self_attn.canonK"], 3);
  CHECK(scaled.distance_to(plain) < 1e-12);
}

TEST_CASE("Canon-O and Canon-M are inside their branches") {
  Subject with_sites{.model = llama_with({.sites = At::O | At::M})};
  Subject plain{.model = llama_with({.sites = At::None})};
  set_to_scale(with_sites["canonO"], 2);
  set_to_scale(with_sites["canonM"], 3);
  CHECK(with_sites.distance_to(plain) > 1e-3);
  for (const auto& [name, extra] : {std::pair{"self_attn.o_proj", 1.0}, {"mlp.down_proj", 2.0}})
    add_scaled(plain[name], extra, Matrix<double>(plain[name]).view());
  CHECK(with_sites.distance_to(plain) < 1e-12);
}

TEST_CASE("shared taps are plain ones that repeat over a head") {
  Subject shared{.model = llama_with({.sites = At::B, .shared_head_size = 4})};
  Subject plain{.model = llama_with({.sites = At::B})};
  const View<double> narrow = shared["self_attn.canonB"];
  const View<double> wide = plain["self_attn.canonB"];
  REQUIRE(narrow.cols == 8);
  for (Index i = 0; i < wide.size(); ++i) wide.data[i] = narrow.data[i / 4];
  CHECK(shared.distance_to(plain) < 1e-12);
}

TEST_CASE("dynamic taps start as plain Canon, and adding them changes no logit") {
  const std::vector<Token> tokens = random_tokens(12, 11);
  const auto initial_logits = [&](const DynamicModel& model) {
    return logits_of(model, Parameters<double>(Cpu{}, model.layout()), tokens);
  };
  const TemporaryDirectory scratch;
  const DynamicModel base = llama_with({.sites = At::None});
  const auto weights = lively_weights<float>(base.layout());
  save_checkpoint(scratch / "base", base, weights);
  constexpr At all = At::ABCD | At::KVOM;
  for (const CanonSettings& canon :
       {CanonSettings{.sites = all, .dynamic_head_size = 4}, {.sites = all, .dynamic_rank = 2}}) {
    const DynamicModel model = llama_with(canon);
    CHECK(difference(initial_logits(model).view(), initial_logits(llama_with({.sites = all})).view()) < 1e-12);
    const auto added = Checkpoint(scratch / "base").load(Cpu{}, model, {.add_canon = true});
    CHECK(difference(logits_of(model, added, tokens).view(), logits_of(base, weights, tokens).view()) < 1e-5);
  }
}

TEST_CASE("each site's taps start as it says") {
  const TapsStarts start = TapsStarts{}
                               .with(At::ABCD, TapsStart::Zero)
                               .with(At::B, TapsStart::Small)
                               .with(At::C, TapsStart::Identity)
                               .with(At::D, TapsStart::Mean);
  const DynamicModel model = llama_with({.sites = At::ABCD | At::O, .start = start});
  Subject subject{.model = model, .weights = Parameters<double>(Cpu{}, model.layout())};
  const auto first_channel = [&](const char* site) {
    const View<double> taps = subject[site];
    return std::vector{taps(0, 0), taps(1, 0), taps(2, 0), taps(3, 0)};
  };
  const auto rms = [&](const char* site) {
    return std::sqrt(inner_product(subject[site], subject[site]) / static_cast<double>(subject[site].size()));
  };
  CHECK(rms("canonA") == 0);
  CHECK(near(rms("self_attn.canonB"), 0.02, 0.005));
  CHECK(first_channel("canonC") == std::vector<double>{0, 0, 0, 1});
  CHECK(first_channel("mlp.canonD") == std::vector<double>(4, 0.25));
  CHECK(near(rms("canonO"), 0.29, 0.06));
  CHECK(Config::of(describe(llama_with({.start = start}))).json["model_type"] == "LlamaCanon");
}

TEST_CASE("only the layers of a range have Canon, and canon_taps lists their sites in order") {
  const DynamicModel model =
      llama_with({.sites = At::B | At::K | At::M, .layers = {.first = 1, .end = 5, .step = 2}}, QkNorm::None, 6);
  const Parameters<float> weights(Cpu{}, model.layout());
  std::string places;
  for (const CanonTaps<float>& taps : canon_taps(model, weights))
    places += detail::join(taps.layer, to_string(taps.site));
  CHECK(places == "1K1B1M3K3B3M");
  CHECK(model.layout().canon_parameter_count() == Index{2} * 4 * (8 + 32 + 16));
  CHECK(CanonSites(Cpu{}, canon_taps(model, weights)).width(3, At::K) == 8);

  const DynamicModel dynamic = llama_with({.dynamic_rank = 2});
  const Parameters<float> others(Cpu{}, dynamic.layout());
  CHECK_ERROR("shared or dynamic taps", canon_taps(dynamic, others));
}

TEST_CASE("forms of Canon that cannot be are refused") {
  CHECK_ERROR("shared_head_size is 5, which does not divide", llama_with({.shared_head_size = 5}));
  CHECK_ERROR("dynamic_head_size is -1", llama_with({.dynamic_head_size = -1}));
  CHECK_ERROR("dynamic_rank is -1", llama_with({.dynamic_rank = -1}));
  CHECK_ERROR("set only one of", llama_with({.shared_head_size = 2, .dynamic_rank = 2}));
  CHECK_ERROR("no silu and no bias", llama_with({.silu = true, .dynamic_rank = 2}));
  CHECK_ERROR("takes none of 1 layers", llama_with({.layers = {.first = 1}}));
  CHECK_ERROR("step 0", llama_with({.layers = {.step = 0}}));
  CHECK_ERROR("no place for Canon-K",
              DynamicModel({.vocab = 5, .width = 16, .block = {{.mixer = GlaOptions{}, .canon = {.sites = At::K}}}}));
}

TEST_CASE("a config holds the forms of Canon, which no other family claims") {
  const ModelSpec spec = describe(DynamicModel(every_canon_form()));
  Json json = Config::of(spec).json;
  CHECK(Config::parse(json).spec == spec);
  Json& sites = json["model"]["blocks"][0]["canon"]["sites"];
  CHECK(sites == "AKVOM");
  sites = "MOVKA";
  CHECK(Config::parse(json).spec == spec);
  for (const char* wrong : {"AA", "Q", "kv"}) {
    sites = wrong;
    CHECK_ERROR("some of the letters A, B, C, D, K, V, O and M", Config::parse(json));
  }
  for (const CanonSettings& canon :
       {CanonSettings{.sites = At::AB | At::M}, {.layers = {.step = 2}}, {.dynamic_rank = 1}})
    CHECK(Config::of(describe(llama_with(canon))).json["model_type"] == "canon");
  CHECK(detail::type_name(spec.block[0].canon) ==
        "canon::Canon<canon::At::A | canon::At::KV | canon::At::O | canon::At::M, canon::Taps<3>, "
        "canon::StartingAs<canon::At::K, canon::TapsStart::Identity>, "
        "canon::StartingAs<canon::At::M, canon::TapsStart::Zero>, canon::DynamicByHead<4>>");
}
