// Users' policies in specs and configs.
#include "support/added_policies.hpp"

#include <canon/io.hpp>
#include <canon/model/type_name.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/command.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

Registry both_scalars() { return added::registry<RunsOn<float>, RunsOn<double>>(); }

/// Its `fields` leaves out a member that lies in what would otherwise be padding.
struct Forgets : added::Projection {
  static constexpr PolicyName name{.stored = "test.forgets", .type = "Forgets"};
  struct Options {
    double kept = 0;
    bool also_kept = false;
    bool forgotten = false;

    static void fields(auto& options, auto& f) {
      f("kept", options.kept);
      f("also_kept", options.also_kept);
    }
  };
  Forgets(const Scope& scope, const Options& /*options*/) : Projection(scope, {}) {}
};

template <class... Kinds>
void check_each_kind(const std::variant<Kinds...>& /*spec*/) {
  const auto check = []<class Options>(const Options& options) {
    if constexpr (!std::same_as<Options, AddedSpec> && !std::same_as<Options, AttentionSpec>)
      CHECK_NOTHROW(detail::check_all_fields(options, "a policy"));
  };
  (check(Kinds{}), ...);
}

}  // namespace

TEST_CASE("each of the library's policies stores all of its options") {
  check_each_kind(PositionSpec{});
  check_each_kind(TokenMixerSpec{});
  check_each_kind(ChannelMixerSpec{});
  check_each_kind(MemorySpec{});
  CHECK_NOTHROW(detail::check_fields(AttentionSpec{}, "attention"));
  CHECK_NOTHROW(detail::check_fields(CanonSettings{}, "Canon"));
  CHECK_NOTHROW(detail::check_fields(ResidualSpec{}, "the residual"));
  CHECK_NOTHROW(detail::check_fields(ModelSpec{}, "the model"));
}

TEST_CASE("added policies pass the model checks, in a static model and in a dynamic one") {
  const added::Model fixed = added::model();
  const DynamicModel dynamic(both_scalars().resolve(describe(fixed)));
  CHECK_NOTHROW(ModelChecks(fixed).all());
  CHECK_NOTHROW(ModelChecks(dynamic).all());
  const auto logits = [](ModelRef<double> model) {
    return logits_of(model, lively_weights<double>(model.layout()), random_tokens(30, 11));
  };
  CHECK(difference(logits(fixed).view(), logits(dynamic).view()) == 0);
}

TEST_CASE("a model of added policies is saved with its options, and reopens from its config") {
  const TemporaryDirectory directory;
  const added::Model model = added::model();
  const auto weights = lively_weights<float>(model.layout());
  save_checkpoint(directory.path(), model, weights);

  const Checkpoint checkpoint(directory.path(), both_scalars());
  CHECK(checkpoint.spec() == describe(model));
  const Json& first = checkpoint.config().json["model"]["blocks"][0];
  CHECK(first["mixer"] == Json{{"type", "test.conv"},
                               {"taps", 2},
                               {"gate", {{"function", "gelu"}, {"is_used", true}}},
                               {"note", "naïve \"note\""}});
  CHECK(first["canon"] == Json{{"type", "example.dilated_canon"}, {"sites", "ABC"}, {"dilation", 3}});
  CHECK(type_name(checkpoint.spec()) ==
        "canon::LanguageModel<canon::Cycle<canon::Block<added::ConvMixer, added::Projection, DilatedCanon>, "
        "canon::Block<canon::Attention<added::OnePair>, canon::SwiGlu, added::Echo>>>");

  const std::vector<Token> tokens = random_tokens(30, 11);
  const Matrix<float> expected = logits_of(model, weights, tokens);
  const auto check_reopened = [&](const auto& reopened) {
    CHECK(difference(logits_of(reopened, checkpoint.load(Cpu{}, reopened), tokens).view(), expected.view()) == 0);
  };
  check_reopened(DynamicModel(checkpoint.spec()));
  check_reopened(added::Model(options_for<added::Model>(checkpoint.spec())));

  added::Model::Options other = options_for<added::Model>(checkpoint.spec());
  std::get<0>(other.block).canon.dilation = 2;
  CHECK_ERROR("canon.dilation is 3 in the checkpoint but 2", checkpoint.load(Cpu{}, added::Model(other)));
  CHECK_ERROR("test.conv", Checkpoint(directory.path()));
  check_refused(run_canon("info " + quote(directory.path())), "test.conv");
}

TEST_CASE("a bad option of an added policy is refused by its key") {
  const Json sound = Config::of(describe(added::model())).json;
  const Registry registry = both_scalars();
  const auto parse_with = [&](const std::string& path, const Json& value) {
    Json changed = sound;
    changed[Json::json_pointer("/model/blocks/" + path)] = value;
    return Config::parse(changed, "config", registry);
  };
  CHECK_ERROR("taps", parse_with("0/mixer/taps", "two"));
  CHECK_ERROR("taps", parse_with("0/mixer/taps", 1.5));
  CHECK_ERROR("taps", parse_with("0/mixer/taps", Index{1} << 40));
  CHECK_ERROR("gate.function", parse_with("0/mixer/gate/function", "tanh"));
  CHECK_ERROR("gate", parse_with("0/mixer/gate", 3));
  CHECK_ERROR("tapz", parse_with("0/mixer/tapz", 2));
  CHECK_ERROR("is_usd", parse_with("0/mixer/gate/is_usd", false));
  CHECK_ERROR("layers", parse_with("1/memory/layers", 1));
  CHECK_ERROR("dilation", parse_with("0/canon/dilation", 0));
  CHECK_ERROR("no place for Canon-D", parse_with("0/canon/sites", "D"));
  CHECK_ERROR("test.echo", parse_with("0/mixer", {{"type", "test.echo"}}));

  const Config with_defaults = parse_with("0/mixer", {{"type", "test.conv"}});
  CHECK(std::get<AddedSpec>(with_defaults.spec.block[0].mixer) == registry.spec<added::ConvMixer>());
}

TEST_CASE("a registry says what it lacks") {
  Registry registry;
  CHECK_ERROR("test.conv has not been added", registry.spec<added::ConvMixer>());
  CHECK_ERROR("fields() must visit each member", registry.add<Forgets>());
  registry.add<added::Projection>();
  CHECK_ERROR("added twice", registry.add<added::Projection>());

  const auto run_in_double = [](const ModelSpec& spec) {
    const DynamicModel model(spec);
    logits_of(model, lively_weights<double>(model.layout()), random_tokens(3, 11));
  };
  const AddedSpec projection = registry.spec<added::Projection>();
  CHECK_ERROR("RunsOn<double, Cpu>", run_in_double({.vocab = 11, .width = 8, .block = {{.mlp = projection}}}));
  CHECK_ERROR("is not a token mixer", run_in_double({.vocab = 11, .width = 8, .block = {{.mixer = projection}}}));
  CHECK_ERROR("registry.resolve", run_in_double(describe(added::model())));
}
