#include <canon/cpu.hpp>
#include <set>

#include "reference.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

template <class T>
Matrix<T> transposed(const Matrix<T>& matrix) {
  Matrix<T> result(matrix.view().cols, matrix.view().rows);
  for (Index r = 0; r < matrix.view().rows; ++r) {
    for (Index c = 0; c < matrix.view().cols; ++c) result.view()(c, r) = matrix.view()(r, c);
  }
  return result;
}

std::vector<Index> offsets_of(const Safetensors& file, const std::string& prefix) {
  const TensorShape& shape = file[prefix + "x"].shape;
  if (!file.tensors().contains(prefix + "seq_idx")) return equal_offsets(shape[0], shape[1]);
  const std::vector<std::int64_t> ids = file[prefix + "seq_idx"].integers();
  std::vector<Index> offsets;
  for (Index t = 0; t <= std::ssize(ids); ++t) {
    if (t % shape[1] == 0 || ids[t] != ids[t - 1]) offsets.push_back(t);
  }
  return offsets;
}

/// Returns how many results it compared.
template <class T>
int check_case(const Safetensors& file, const std::string& prefix, bool residual) {
  const auto get = [&](const char* field) { return matrix_of<T>(file, prefix + field); };
  int compared = 0;
  const auto check = [&](const char* field, const Matrix<T>& actual, const Matrix<T>& skip = {}) {
    CAPTURE(prefix, field, residual);
    Matrix<double> expected = matrix_of<double>(file, prefix + field);
    REQUIRE(static_cast<bool>(expected.view()));
    ++compared;
    if (residual && skip.view()) add_scaled(expected.view(), 1, Matrix<double>(skip.view()).view());
    CHECK(difference(actual.view(), expected.view()) <= Tolerance<T>::convolution);
  };
  const Matrix<T> x = get("x");
  const Matrix<T> dy = get("dy");
  const Matrix<T> taps = transposed(get("weight"));
  const Matrix<T> bias = get("bias");
  const bool silu = file[prefix + "silu"].integers()[0] != 0;
  const std::vector<Index> offsets = offsets_of(file, prefix);
  const Index cols = x.view().cols;
  const Matrix<T> no_history((std::ssize(offsets) - 1) * (taps.view().rows - 1), cols);
  const bool has_state = file.tensors().contains(prefix + "initial_state");
  const Matrix<T> start = has_state ? get("initial_state") : no_history;

  Matrix<T> y = x;
  Matrix<T> history = start;
  Cpu{}.run(
      op::CanonForward<T>{x.view(), taps.view(), y.view(), history.view(), bias.view(), residual, silu, {offsets}});
  check("y", y, x);
  if (!file.tensors().contains(prefix + "seq_idx")) check("final_state", history);

  Matrix<T> dx = x;
  Matrix<T> dtaps(taps.view().rows, cols);
  Matrix<T> dbias(1, cols);
  Matrix<T> dhistory = no_history;
  Cpu{}.run(op::CanonBackward<T>{x.view(),
                                 taps.view(),
                                 dy.view(),
                                 dx.view(),
                                 dtaps.view(),
                                 start.view(),
                                 bias.view(),
                                 residual,
                                 silu,
                                 {offsets},
                                 dbias.view(),
                                 dhistory.view()});
  check("grad.x", dx, dy);
  check("grad.weight", transposed(dtaps));
  if (bias.view()) check("grad.bias", dbias);
  if (has_state) check("grad.initial_state", dhistory);
  return compared;
}

/// The tensors of a case that are not inputs.
int result_count(const Safetensors& file, const std::string& prefix) {
  const std::set<std::string> inputs{"x", "dy", "weight", "bias", "silu", "seq_idx", "initial_state"};
  int count = 0;
  for (const auto& [name, tensor] : file.tensors())
    count += name.starts_with(prefix) && !inputs.contains(name.substr(prefix.size())) ? 1 : 0;
  return count;
}

}  // namespace

TEST_CASE("reference: the bare convolution") {
  if (skipped()) return;
  const Safetensors file(reference_directory() / "ops" / "canon_conv.safetensors");
  int cases = 0;
  for (const auto& [name, tensor] : file.tensors()) {
    if (!name.ends_with(".silu")) continue;
    ++cases;
    const std::string prefix = name.substr(0, name.rfind('.') + 1);
    CAPTURE(prefix);
    for (const bool residual : {false, true}) {
      CHECK(check_case<float>(file, prefix, residual) == result_count(file, prefix));
      CHECK(check_case<double>(file, prefix, residual) == result_count(file, prefix));
    }
  }
  CHECK(cases >= 10);
}
