// The 8-bit and 4-bit formats: their bytes, and models whose matrices are in them.
#include <canon/inspect/host_values.hpp>
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "hazards/models.hpp"
#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// The bytes of one block whose first values are these, and whose others are zero.
std::vector<std::uint8_t> encoded(DType type, std::vector<double> values) {
  values.resize(32);
  std::vector<std::uint8_t> bytes(size_of(type, 32));
  detail::format_of(type).encode(values, bytes.data(), "the row");
  return bytes;
}

std::vector<std::uint8_t> padded(std::vector<std::uint8_t> bytes, std::size_t size, std::uint8_t filler) {
  bytes.resize(size, filler);
  return bytes;
}

/// Weights of T that hold the values of `narrow`.
template <class T>
Parameters<T> values_of(const Parameters<T>& narrow) {
  Parameters<T> weights(Cpu{}, narrow.layout());
  for (Index i = 0; i < std::ssize(narrow.layout().params()); ++i) {
    if (narrow.layout().params()[i].is_matrix()) {
      std::ranges::copy(detail::host_values(narrow, Param{i}), weights.writable(Param{i}).data);
    } else {
      Cpu{}.copy(weights.writable(Param{i}), narrow[Param{i}]);
    }
  }
  return weights;
}

}  // namespace

TEST_CASE("blocks have the bytes of GGUF's Q8_0 and Q4_0") {
  // The scale is 0.5, which is 0x3800. Halves round away from zero.
  CHECK(encoded(DType::Q8, {-63.5, 0.25, -0.25, 0.7, 63.4}) == padded({0, 0x38, 0x81, 1, 0xff, 1, 127}, 34, 0));
  // The scale is -0.5, since the first largest value becomes -8. Its opposite can only be 7.
  std::vector<double> values{4, -4, 0.25, -0.25};
  values.resize(17);
  values[16] = 1;
  CHECK(encoded(DType::Q4, values) == padded({0, 0xb8, 0x60, 0x8f, 0x88, 0x89}, 18, 0x88));
  CHECK(encoded(DType::Q8, {}) == padded({}, 34, 0));
  CHECK(encoded(DType::Q4, {}) == padded({0, 0x80}, 18, 0x88));
}

TEST_CASE("a block refuses what its scale cannot hold") {
  CHECK_ERROR("the row holds a value of magnitude", encoded(DType::Q8, {1e7}));
  CHECK_ERROR("only finite ones below 524160", encoded(DType::Q4, {-6e5}));
  CHECK_ERROR("only finite ones", encoded(DType::Q4, {0, std::numeric_limits<double>::quiet_NaN()}));
  CHECK_ERROR("no single elements", size_of(DType::Q8));
}

TEST_CASE("every layer runs with matrices in blocks, and gives the logits of their values") {
  for (ModelSpec spec : {hazards::every_mixer_spec(), hazards::every_memory_spec(ResidualSpec::Kind::Mhc)}) {
    spec.width = 32;
    const DynamicModel model(spec);
    const std::vector<Token> tokens = random_tokens(24, spec.vocab);
    const std::vector<Index> pieces{20, 1, 3};
    for (const DType type : {DType::Q8, DType::Q4}) {
      const Parameters<double> narrow = with_matrices_as(type, lively_weights<double>(model.layout()));
      for (Index i = 0; const ParamEntry& entry : model.layout().params())
        CHECK(narrow.slices(Param{i++})[0].type == (entry.is_matrix() && entry.cols() % 32 == 0 ? type : DType::F64));
      CHECK(difference(logits_of(model, narrow, tokens, pieces).view(),
                       logits_of(model, values_of(narrow), tokens, pieces).view()) < Tolerance<double>::logits);
    }
  }
}

TEST_CASE("weights in blocks load from a checkpoint, and are saved as their values") {
  const TemporaryDirectory directory;
  const DynamicModel model({.vocab = 9, .width = 32, .block = {{.canon = {}}}});
  const std::vector<Token> tokens = random_tokens(7, 9);
  const auto weights = lively_weights<float>(model.layout());
  save_checkpoint(directory / "float", model, weights);
  const auto narrow = Checkpoint(directory / "float").load<float>(Cpu{}, model, {.matrices = DType::Q4});
  CHECK(difference(logits_of(model, narrow, tokens).view(),
                   logits_of(model, with_matrices_as(DType::Q4, weights), tokens).view()) == 0);

  save_checkpoint(directory / "values", model, narrow);
  CHECK(difference(logits_of(model, Checkpoint(directory / "values").load<float>(Cpu{}, model), tokens).view(),
                   logits_of(model, values_of(narrow), tokens).view()) == 0);
  CHECK_ERROR("safetensors has no type for q8", save_checkpoint(directory / "q8", model, weights, {.type = DType::Q8}));
  CHECK(!fs::exists(directory / "q8"));
}
