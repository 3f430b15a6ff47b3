// Checking a loaded model, on any device, against the authors' outputs.
#pragma once

#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "reference.hpp"

inline std::vector<fs::path> cases() {
  std::vector<fs::path> paths(fs::directory_iterator(reference_directory() / "models"), {});
  std::ranges::sort(paths);
  CHECK(paths.size() >= 33);
  return paths;
}

/// What transformers gave for a model of each stock family. tests/python/families.py writes these.
inline std::vector<fs::path> transformers_cases() {
  std::vector<fs::path> paths(fs::directory_iterator(CANON_TRANSFORMERS_DIR), {});
  std::ranges::sort(paths);
  CHECK(paths.size() >= 6);
  return paths;
}

template <class Device>
void check_weights(std::type_identity_t<canon::ModelRef<float, Device>> model,
                   const canon::Parameters<float, Device>& weights, const canon::detail::TensorNames& names,
                   const canon::Safetensors& expected) {
  using namespace canon;
  using namespace canon::testing;
  const std::vector<std::int64_t> ids = expected["input_ids"].integers();
  const std::vector<Token> tokens(ids.begin(), ids.end());
  const Index length = expected["input_ids"].shape[1];
  const Matrix<double> logits = matrix_of<double>(expected, "logits");
  Batch batch;
  for (Index first = 0; first < std::ssize(tokens); first += length) {
    const auto row = std::span(tokens).subspan(first, length);
    const std::vector<Index> pieces = first == 0 ? std::vector<Index>{length} : std::vector<Index>{20, 1, 1, 2, 9};
    CHECK(difference(logits_of(model, weights, row, pieces).view(), logits.view().row_range(first, length)) <=
          Tolerance<float>::logits);
    batch.add(row);
  }
  Gradients gradients(weights);
  CHECK(near(Backprop(model, weights).backward(batch, gradients).cross_entropy, expected["loss"].floats<double>()[0],
             Tolerance<float>::loss));
  for (const detail::StoredTensor& stored : detail::stored_tensors(model.layout(), names)) {
    CAPTURE(stored.name);
    std::vector<float> actual = detail::stored_values(gradients, stored);
    std::vector<double> wanted = expected["grad." + stored.name].floats<double>();
    CHECK(relative_difference(column(actual), column(wanted)) <= Tolerance<float>::gradient);
  }
}
