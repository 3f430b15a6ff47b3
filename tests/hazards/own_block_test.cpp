// A user's own layer, written with Eigen, around the Canon sites of a checkpoint.
#include <Eigen/Core>
#include <canon/io.hpp>

#include "models.hpp"
#include "support/files.hpp"

using namespace hazards;

namespace {

using Row = Eigen::RowVectorXf;

/// Attention with one head and no positions, then SwiGLU, a token at a time.
class OwnBlock {
 public:
  OwnBlock(const Parameters<float>& weights, CanonSites<float>& sites) : weights_(weights), sites_(sites) {}

  Row operator()(Row x) {
    const Row qkv = site(At::B, project(site(At::A, norm(x, "input_layernorm")),
                                        {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}));
    x += project(attend(qkv), {"self_attn.o_proj"});
    Row hidden =
        site(At::D, project(site(At::C, norm(x, "post_attention_layernorm")), {"mlp.gate_proj", "mlp.up_proj"}));
    const Index half = hidden.size() / 2;
    for (Index c = 0; c < half; ++c) hidden[c] *= hidden[half + c] / (1 + std::exp(-hidden[c]));
    return x + project(hidden.head(half), {"mlp.down_proj"});
  }

 private:
  Row site(At at, const Row& x) {
    Row y(x.size());
    sites_.forward(0, at, view_of(x), view_of(y), {});
    return y;
  }

  View<const float> tensor(const char* name) const {
    const Layout::Place place = weights_.layout().find(detail::join("model.layers.0.", name, ".weight"));
    return weights_.slices(place.param)[place.slice].as<float>();
  }
  Row norm(const Row& x, const char* name) const {
    return x.cwiseProduct(Row::Map(tensor(name).data, width)) / std::sqrt(x.squaredNorm() / width + 1e-5F);
  }
  Row project(const Row& x, std::initializer_list<const char*> names) const {
    std::vector<float> outputs;
    for (const char* name : names) {
      const View<const float> matrix = tensor(name);
      for (Index r = 0; r < matrix.rows; ++r) outputs.push_back(x.dot(Row::Map(matrix.row(r), matrix.cols)));
    }
    return Row::Map(outputs.data(), std::ssize(outputs));
  }
  Row attend(const Row& qkv) {
    seen_.push_back(qkv);
    Row sum = Row::Zero(width);
    float total = 0;
    for (const Row& earlier : seen_) {
      const float weight = std::exp(qkv.head(width).dot(earlier.segment(width, width)) / std::sqrt(float{width}));
      sum += weight * earlier.tail(width);
      total += weight;
    }
    return sum / total;
  }

  const Parameters<float>& weights_;
  CanonSites<float>& sites_;
  std::vector<Row> seen_;
};

}  // namespace

TEST_CASE("a user's own layer around a checkpoint's Canon sites equals the library's block") {
  const DynamicModel model(
      {.vocab = vocab, .width = width, .block = {{AttentionSpec{.heads = 1, .position = Nope::Options{}}, {}, {}}}});
  const TemporaryDirectory folder;
  save_checkpoint(folder / "model", model, lively_weights<float>(model.layout()));
  const auto weights = Checkpoint(folder / "model").load(Cpu{}, model, {.map = true});
  CanonSites sites(Cpu{}, canon_taps(model, weights));

  const Matrix<float> x = random_rows(6, width);
  Matrix<float> expected(6, width);
  Session(model, weights).forward(x.view(), expected.view());
  OwnBlock block(weights, sites);
  for (Index t = 0; t < 6; ++t) {
    const Row y = block(Row::Map(x.view().row(t), width));
    CHECK(relative_difference(view_of(y), expected.view().row_range(t, 1)) < tolerance);
  }
}
