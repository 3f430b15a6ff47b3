// Files of bare weights, and the options that they record.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

ModelSpec spec_of(const BlockSpec& block) { return {.vocab = 9, .width = 16, .block = {block}}; }

/// The error of loading the weights of one model into another, which must then be as it was.
std::string load_error(const ModelSpec& saved, const ModelSpec& loaded) {
  const TemporaryDirectory directory;
  save_weights(directory / "weights", lively_weights<float>(DynamicModel(saved).layout()));
  Parameters<float> weights(Cpu{}, DynamicModel(loaded).layout());
  const Matrix<float> before(weights[Param{0}]);
  std::string message = error_of([&] { load_weights(directory / "weights", weights); });
  CHECK((difference(weights[Param{0}], before.view()) > 0) == (message == "(no error)"));
  return message;
}

/// `difference` is the part of the message that names the option and its two values.
void check_refused(const ModelSpec& saved, const ModelSpec& loaded, const std::string& difference) {
  const std::string message = load_error(saved, loaded);
  CAPTURE(message, difference);
  CHECK(message.find(difference) != std::string::npos);
  CHECK(load_error(loaded, loaded) == "(no error)");
}

}  // namespace

TEST_CASE("weights that were saved with other options are refused") {
  struct Change {
    BlockSpec saved{}, loaded{};
    const char* difference;
  };
  using Kind = ResidualSpec::Kind;
  const std::vector<Change> changes{
      {.saved = {.mixer = AttentionSpec{.heads = 2}},
       .loaded = {.mixer = AttentionSpec{.heads = 8}},
       .difference = "model.layers.0.self_attn.heads is 2 in the file but 8 in the model"},
      {.loaded = {.mixer = AttentionSpec{.window = 4}}, .difference = "window is 0 in the file but 4"},
      {.loaded = {.mixer = AttentionSpec{.position = RopeOptions{.theta = 500}}},
       .difference = "rope_theta is 10000 in the file but 500"},
      {.loaded = {.mixer = AttentionSpec{.position = Nope::Options{}}},
       .difference = "rope_heads is 1 in the file but 0"},
      {.loaded = {.mlp = MlpSpec{.form = GeGlu::form}}, .difference = "activation is silu in the file but gelu"},
      {.loaded = {.residual = {.kind = Kind::None}}, .difference = "residual is plain in the file but none"},
      {.saved = {.residual = {.kind = Kind::Mhc}},
       .loaded = {.residual = {.kind = Kind::Hyper}},
       .difference = "residual is mhc in the file but hyper"},
      {.saved = {.canon = {}}, .loaded = {.canon = {.silu = true}}, .difference = "canonA.silu is 0 in the file but 1"},
      {.saved = {.mlp = ExpertsSpec{.options = {.width = 4}}},
       .loaded = {.mlp = ExpertsSpec{.options = {.top_k = 3, .width = 4}}},
       .difference = "top_k is 2 in the file but 3"},
      {.saved = {.mixer = Mamba2Options{}},
       .loaded = {.mixer = Mamba2Options{.max_step = 1}},
       .difference = "max_step is inf in the file but 1"},
      {.saved = {.memory = EngramOptions{}},
       .loaded = {.memory = EngramOptions{.seed = 1}},
       .difference = "seed is 0 in the file but 1"}};
  for (const Change& change : changes) check_refused(spec_of(change.saved), spec_of(change.loaded), change.difference);

  ModelSpec centered = spec_of({});
  centered.zero_centered_norms = true;
  check_refused(spec_of({}), centered, "zero_centered_norms is 0 in the file but 1");
}

TEST_CASE("options that only matter in training may differ from the file's") {
  CHECK(load_error(spec_of({.canon = {}}), spec_of({.canon = {.frozen = true}})) == "(no error)");
}

TEST_CASE("weights from a file that records no options load") {
  const TemporaryDirectory directory;
  const DynamicModel model(spec_of({}));
  const auto saved = lively_weights<float>(model.layout());
  write_safetensors(directory / "weights", detail::output_tensors(saved, {}, DType::F32));
  Parameters<float> weights(Cpu{}, model.layout());
  load_weights(directory / "weights", weights);
  CHECK(difference(weights[Param{0}], saved[Param{0}]) == 0);
}
