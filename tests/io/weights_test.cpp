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

bool is_refused(const BlockSpec& saved, const BlockSpec& loaded) {
  return load_error(spec_of(saved), spec_of(loaded)).find(" in the file but ") != std::string::npos;
}

}  // namespace

TEST_CASE("weights that were saved with other options are refused") {
  const BlockSpec two_heads{.mixer = AttentionSpec{.heads = 2}};
  CHECK(is_refused(two_heads, {.mixer = AttentionSpec{.heads = 8}}));
  CHECK(load_error(spec_of(two_heads), spec_of(two_heads)) == "(no error)");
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
