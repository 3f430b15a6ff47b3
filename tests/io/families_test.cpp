// The table of families, users' own rows in it, and the rules that name tensors.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

ModelSpec small(const BlockSpec& block = {}) { return {.vocab = 11, .width = 16, .layers = 2, .block = {block}}; }

const BlockSpec alibi{.mixer = AttentionSpec{.heads = 2, .position = Alibi::Options{}}};

/// A format for attention with ALiBi, whose files have these rules.
Registry with_alibi_family(const std::vector<TensorRule>& rules) {
  Registry registry;
  registry.add({.model_type = "toy",
                .keys = {"depth"},
                .read =
                    [rules](const Json& config) {
                      ModelSpec spec = small(alibi);
                      spec.layers = config.at("depth").get<Index>();
                      return FamilyModel{.spec = spec, .rules = rules};
                    },
                .write = [](const ModelSpec& spec) { return Json{{"depth", spec.layers}}; }});
  return registry;
}

}  // namespace

TEST_CASE("a pattern matches a whole name, part by part") {
  const auto renamed = [](const TensorRule& rule, const std::string& name) {
    return detail::TensorNames{.rules = {rule}}.renamed(name);
  };
  const TensorRule one{.memory = "layers.{layer}.up", .file = "h.{layer}.w1"};
  CHECK(renamed(one, "layers.12.up") == "h.12.w1");
  for (const char* other : {"layers.1.2.up", "layers.1.up.bias", "model.layers.1.up", "layers.1.upper", "layers.up"})
    CHECK(renamed(one, other) == other);
  const TensorRule any{.memory = "a.*.{last}", .file = "{last}.*"};
  CHECK(renamed(any, "a.b.c.d.e") == "e.b.c.d");
  CHECK_ERROR("stands for nothing", renamed({.memory = "a", .file = "{layer}"}, "a"));
  CHECK_ERROR("matches two rules",
              detail::TensorNames{.rules = {one, {.memory = "*", .file = "x.*"}}}.renamed("layers.0.up"));
}

TEST_CASE("a user's family renames, joins and pads its tensors, and opens what it saved") {
  using enum TensorRule::Kind;
  const Registry registry = with_alibi_family(
      {{.memory = "model.layers.{layer}.mlp.*", .file = "h.{layer}.ffn.*"},
       {.memory = "model.layers.{layer}.self_attn.q_proj.weight", .file = "h.{layer}.qkv", .kind = Joined},
       {.file = "h.{layer}.spare", .kind = Unused, .shape = {3}}});
  const TemporaryDirectory directory;
  const DynamicModel model(small(alibi));
  const auto weights = lively_weights<float>(model.layout());
  save_checkpoint(directory.path(), model, weights, {.registry = registry});

  const Safetensors file(directory / "model.safetensors");
  CHECK(file["h.1.qkv"].shape == TensorShape{48, 16});
  CHECK(file["h.1.spare"].floats<float>() == std::vector<float>(3));
  CHECK(file.tensors().contains("h.0.ffn.down_proj.weight"));
  CHECK(!file.tensors().contains("model.layers.0.self_attn.k_proj.weight"));

  const Checkpoint checkpoint(directory.path(), registry);
  CHECK(checkpoint.config().json["model_type"] == "toy");
  const std::vector<Token> tokens = random_tokens(9, 11);
  const DynamicModel reopened(checkpoint.spec());
  CHECK(difference(logits_of(reopened, checkpoint.load(Cpu{}, reopened), tokens).view(),
                   logits_of(model, weights, tokens).view()) == 0);
  CHECK_ERROR("model_type", Checkpoint(directory.path()));
}

TEST_CASE("a family's faults are errors that leave nothing behind") {
  Registry registry = with_alibi_family({});
  CHECK_ERROR("a function to read", registry.add(Family{.model_type = "other"}));
  for (const char* taken : {"toy", "llama", "canon"})
    CHECK_ERROR("already", registry.add({.model_type = taken, .read = [](const Json&) { return FamilyModel{}; }}));
  CHECK_ERROR("depth", Config::parse({{"model_type", "toy"}}, "config", registry));

  const TemporaryDirectory directory;
  const DynamicModel model(small(alibi));
  const Registry colliding = with_alibi_family({{.memory = "model.layers.{layer}.mlp.*", .file = "ffn.*"}});
  CHECK_ERROR("ffn.", save_checkpoint(directory.path(), model, Parameters<float>(Cpu{}, model.layout()),
                                      {.registry = colliding}));
  CHECK(directory.file_count() == 0);
}

TEST_CASE("a format that does not fit is refused or passed over, with the setting at fault") {
  const ModelSpec with_canon = small({.canon = {}});
  CHECK(Config::of(with_canon).json["model_type"] == "LlamaCanon");
  CHECK(Config::of(with_canon).fallback_reason.empty());
  CHECK_ERROR("canon.sites is \"ABCD\"", Config::of(with_canon, Json::object(), "llama"));
  CHECK_ERROR("does not have the token mixer attention", Config::of(with_canon, Json::object(), "mamba"));
  CHECK_ERROR("no model_type", Config::of(with_canon, Json::object(), "lama"));

  const Config chosen = Config::of(with_canon, Json::object(), "canon");
  CHECK(chosen.json["model_type"] == "canon");
  CHECK(chosen.fallback_reason.empty());

  const Config fallen = Config::of(small(alibi));
  CAPTURE(fallen.fallback_reason);
  CHECK(fallen.json["model_type"] == "canon");
  CHECK(fallen.fallback_reason.find("alibi") != std::string::npos);

  ModelSpec scaled = with_canon;
  scaled.scale_embedding = true;
  CHECK(Config::of(scaled).fallback_reason.find("LlamaCanon does not fit: it cannot say that scale_embedding") !=
        std::string::npos);
}

TEST_CASE("the config of one family never changes a model of another") {
  const std::vector<ModelSpec> specs{small(),
                                     small({.mixer = AttentionSpec{.qk_norm = QkNorm::Whole}, .canon = {.silu = true}}),
                                     small({.mlp = ExpertsSpec{}}),
                                     small({.mixer = GlaOptions{}, .canon = {.sites = At::ACD}}),
                                     small({.mixer = GatedDeltaNetOptions{}}),
                                     small({.mixer = Mamba2Options{}}),
                                     small({.mixer = Mamba1Options{}, .mlp = NoChannelMixer::Options{}})};
  for (const ModelSpec& spec : specs) {
    const Config alone = Config::of(spec);
    for (const ModelSpec& other : specs) {
      const Json extra = Config::of(other).json;
      CAPTURE(alone.json["model_type"].dump(), extra["model_type"].dump());
      const Config mixed = Config::of(spec, extra);
      CHECK(mixed.json["model_type"] == alone.json["model_type"]);
      CHECK(mixed.spec == alone.spec);
    }
  }
}
