// The hashed memories, against their definitions.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>
#include <set>

#include "support/files.hpp"
#include "support/observed.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

constexpr Index width = 8;
using Vector = std::vector<double>;

ModelSpec with_memory(const MemorySpec& memory, const ResidualSpec& residual = {}, Index layers = 2) {
  return {.vocab = 11,
          .width = width,
          .layers = layers,
          .block = {{AttentionSpec{.heads = 2}, NoChannelMixer::Options{}, {.sites = At::None}, residual, memory}}};
}

/// A model whose attention by default adds nothing, so that each block's output is its memory's.
struct Bare {
  DynamicModel model;
  Parameters<double> weights;

  explicit Bare(const ModelSpec& spec, const Overrides& overrides = {{"o_proj.weight", 0}})
      : model(spec), weights(lively_weights<double>(model.layout(), overrides)) {}

  Vector row(const std::string& name, Index r = 0) {
    const View<double> all = weights.writable(name);
    return {all.row(r), all.row(r) + all.cols};
  }
  Vector times(const std::string& name, const Vector& x) {
    Vector y;
    for (Index r = 0; r < weights.writable(name).rows; ++r) y.push_back(dot(row(name, r), x));
    return y;
  }
  Vector normed(const std::string& name, Vector x) {
    const double rms = std::sqrt(dot(x, x) / width + 1e-5);
    for (Index c = 0; c < width; ++c) x[c] *= row(name)[c] / rms;
    return x;
  }
  static double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Vector plus(Vector y, double factor, const Vector& x) {
  for (Index c = 0; c < width; ++c) y[c] += factor * x[c];
  return y;
}

/// One mHC sublayer of two streams on a sequence's first token, where attention only passes on its value.
std::array<Vector, 2> through_mhc(Bare& bare, const std::string& layer, const std::array<Vector, 2>& x) {
  const std::string own = layer + "self_attn.residual.";
  Vector flat = x[0];
  flat.insert(flat.end(), x[1].begin(), x[1].end());
  const Vector u = bare.times(own + "maps.weight", flat);
  const auto logit = [&](Index group, const char* bias, Index i) {
    const double rms = std::sqrt(Bare::dot(flat, flat) / (2 * width) + 1e-6);
    return bare.row(own + "scales")[group] * u[2 * group + i] / rms + bare.row(own + bias)[i];
  };
  std::array<double, 4> m{};
  for (Index i = 0; i < 4; ++i) m[i] = std::exp(logit(2, "mix_bias", i));
  for (int round = 0; round < 20; ++round) {
    for (const auto& [a, b] : {std::pair{0, 2}, {1, 3}, {0, 1}, {2, 3}}) m[b] = 1 - (m[a] /= m[a] + m[b]);
  }
  Vector input(width);
  for (const Index i : {0, 1}) input = plus(input, sigmoid(logit(0, "read_bias", i)), x[i]);
  const Vector value =
      bare.times(layer + "self_attn.v_proj.weight", bare.normed(layer + "input_layernorm.weight", input));
  const Vector branch = bare.times(layer + "self_attn.o_proj.weight", value);
  std::array<Vector, 2> y;
  for (const Index i : {0, 1})
    y[i] = plus(plus(plus(Vector(width), m[2 * i], x[0]), m[2 * i + 1], x[1]), 2 * sigmoid(logit(1, "write_bias", i)),
                branch);
  return y;
}

/// The rows of the first memory's tables that a sequence trains.
std::vector<Token> rows_read(const ModelSpec& spec, const std::vector<Token>& tokens) {
  const DynamicModel model(spec);
  const Parameters<double> weights(Cpu{}, model.layout());
  Gradients gradients(weights);
  Backprop(model, weights).backward({tokens, tokens}, gradients);
  return gradients.touched().at(0).second;
}

}  // namespace

TEST_CASE("suite: memories") {
  const ResidualSpec mhc{ResidualSpec::Kind::Mhc, false, 2};
  const EngramOptions remedied{
      .rows = 5, .order = 4, .heads = 1, .context_tokens = {3, 7}, .context_reset = 0, .rejecting = true};
  const BigramOptions bigram{.rows = 17, .row_width = 5, .first_token = 1, .symbols = 9};
  for (const ModelSpec& spec :
       {with_memory(EngramOptions{.row_width = 3, .heads = 2}), with_memory(remedied, mhc), with_memory(bigram),
        with_memory(BigramOptions{.rows = 7, .row_width = 3, .context_tokens = {5}, .rejecting = true}, mhc, 3),
        with_memory(PleNgrammerOptions{.rows = 17, .row_width = 5})}) {
    CAPTURE(spec.block[0].memory.index(), spec.layers);
    const DynamicModel model(spec);
    CHECK_NOTHROW(ModelChecks(model).all());
    CHECK_NOTHROW(ModelChecks(model).single_precision(model));
  }
}

TEST_CASE("Engram computes its definition") {
  Bare bare(with_memory(EngramOptions{.rows = 20, .row_width = 3, .heads = 2, .padding = 6}, {}, 1));
  const std::vector<Token> tokens = random_tokens(14, 11);
  const std::string own = "model.layers.0.memory.";
  const std::array<std::uint64_t, 4> primes{23, 29, 31, 37};
  // Stored checkpoints depend on these.
  const std::array<std::uint64_t, 3> multipliers{713174343096390055, 832519159804390587, 768841800890057537};

  const Observed seen(bare.model, bare.weights, tokens);
  std::vector<Vector> conv_inputs;
  for (Index t = 0; t < 14; ++t) {
    Vector rows;
    for (Index table = 0; table < 4; ++table) {
      std::uint64_t mix = 0;
      for (Index lag = 0; lag < 2 + table / 2; ++lag) mix ^= multipliers[lag] * (t >= lag ? tokens[t - lag] : 6);
      const std::string name = own + "tables." + std::to_string(table) + ".weight";
      REQUIRE(bare.weights.writable(name).rows == static_cast<Index>(primes[table]));
      for (const double value : bare.row(name, static_cast<Index>(mix % primes[table]))) rows.push_back(value);
    }
    const Vector x = bare.row("model.embed_tokens.weight", tokens[t]);
    const Vector key = bare.normed(own + "k_norm.0.weight", bare.times(own + "k_proj.weight", rows));
    const double gate = sigmoid(Bare::dot(bare.normed(own + "q_norm.0.weight", x), key) / std::sqrt(width));
    Vector value = bare.times(own + "v_proj.weight", rows);
    for (double& v : value) v *= gate;
    conv_inputs.push_back(bare.normed(own + "conv_norm.0.weight", value));
    CHECK(near(seen.gates.at(0).view()(t, 0), gate, 1e-13));
    for (Index c = 0; c < width; ++c) {
      double u = 0;
      for (Index j = 0; j < 4 && 3 * j <= t; ++j)
        u += bare.row(own + "conv.weight", 3 - j)[c] * conv_inputs[t - 3 * j][c];
      CHECK(near(seen.outputs.at(0).view()(t, c), x[c] + value[c] + u * sigmoid(u), 1e-12));
    }
  }
}

TEST_CASE("mHC, and Engram on its streams, compute their definitions") {
  const EngramOptions engram{.layers = {0}, .rows = 20, .row_width = 3, .order = 2, .heads = 1};
  Bare bare(with_memory(engram, {ResidualSpec::Kind::Mhc, false, 2}), {{"mix_bias", 0.2}, {"scales", 0.7}});
  const std::string own = "model.layers.0.memory.";
  const Vector embedding = bare.row("model.embed_tokens.weight", 4);
  const Vector row = bare.row(own + "tables.0.weight", Index{713174343096390055} * 4 % 23);
  const Vector keys = bare.times(own + "k_proj.weight", row);
  std::array<Vector, 2> x;
  for (const Index i : {0, 1}) {
    const auto normed = [&](const char* norm, const Vector& v) {
      return bare.normed(detail::join(own, norm, ".", i, ".weight"), v);
    };
    const Vector key = normed("k_norm", {keys.begin() + i * width, keys.begin() + (i + 1) * width});
    const double gate = sigmoid(Bare::dot(normed("q_norm", embedding), key) / std::sqrt(width));
    const Vector value = plus(Vector(width), gate, bare.times(own + "v_proj.weight", row));
    x[i] = plus(embedding, 1, value);
    for (Index c = 0; c < width; ++c) {
      const double u = bare.row(own + "conv.weight", 3)[i * width + c] * normed("conv_norm", value)[c];
      x[i][c] += u * sigmoid(u);
    }
  }
  x = through_mhc(bare, "model.layers.1.", through_mhc(bare, "model.layers.0.", x));
  const Observed seen(bare.model, bare.weights, std::vector<Token>{4});
  for (Index c = 0; c < width; ++c) CHECK(near(seen.outputs.at(1).view()(0, c), (x[0][c] + x[1][c]) / 2, 1e-12));
}

TEST_CASE("Engram sits at the layers that it is given, each with new primes") {
  ModelSpec spec = with_memory(EngramOptions{.layers = {1, 3}, .rows = 20, .heads = 1}, {}, 4);
  spec.block.push_back(spec.block[0]);
  spec.block.push_back(with_memory(EngramOptions{.layers = {1}}).block[0]);
  spec.block.push_back(with_memory(EngramOptions{.rows = 22, .heads = 1}).block[0]);
  const DynamicModel model(spec);
  std::vector<Index> sizes;
  for (const ParamEntry& entry : model.layout().params()) {
    for (const Slice& slice : entry.slices) {
      if (entry.role == Role::Table) sizes.push_back(slice.size);
    }
  }
  CHECK(sizes == std::vector<Index>{23, 29, 31, 37});
  CHECK(model.layout().contains("model.layers.3.memory.conv.weight"));
  CHECK(!model.layout().contains("model.layers.2.memory.conv.weight"));
}

TEST_CASE("the bigram memories compute their definitions") {
  const std::vector<Token> tokens{4, 5, 0, 9, 2, 2, 10, 7, 3, 8};
  const auto address = [&](Index t) -> Index {
    const auto is_symbol = [&](Index i) { return i >= 0 && tokens[i] >= 2 && tokens[i] < 10; };
    return is_symbol(t - 1) && is_symbol(t) ? (1000003 * (tokens[t - 1] - 2) + tokens[t] - 2) % 16 : 0;
  };
  for (const int form : {0, 1, 2}) {
    CAPTURE(form);
    const BigramOptions gated{.rows = 16, .row_width = 3, .first_token = 2, .symbols = 8, .rejecting = form == 1};
    const PleNgrammerOptions ungated{.rows = 16, .row_width = 3, .first_token = 2, .symbols = 8};
    Bare bare(with_memory(form < 2 ? MemorySpec(gated) : ungated));
    if (form == 1) bare.weights.writable("model.layers.1.memory.gate_bias")(0, 0) = -1;
    const Observed seen(bare.model, bare.weights, tokens);
    std::set<bool> closed;
    for (Index t = 0; t < 10; ++t) {
      Vector x = bare.row("model.embed_tokens.weight", tokens[t]);
      const Vector row = bare.row("model.memory.tables.0.weight", address(t));
      for (Index layer = form == 1 ? 1 : 0; layer < 2 && address(t) != 0; ++layer) {
        const std::string own = "model.layers." + std::to_string(layer) + ".memory.";
        double gate = 1;
        if (form < 2) {
          const Vector query = bare.times(own + "q_proj.weight", bare.normed("model.memory.q_norm.weight", x));
          const double s = Bare::dot(query, bare.times("model.memory.k_proj.weight", row)) / std::sqrt(width);
          gate = form == 0 ? sigmoid(s) : std::max(0.0, (sigmoid(s - 1) - 0.25) / 0.75);
        }
        closed.insert(gate == 0);
        const Vector value = bare.times((form < 2 ? "model.memory." : own) + "v_proj.weight", row);
        for (Index c = 0; c < width; ++c) x[c] += gate * value[c];
      }
      for (Index c = 0; c < width; ++c) CHECK(near(seen.outputs.at(1).view()(t, c), x[c], 1e-12));
    }
    CHECK(closed.size() == (form == 1 ? 2 : 1));
  }
}

TEST_CASE("a table can be free of collisions, and context tokens choose its part") {
  BigramOptions options{.rows = 9, .row_width = 1, .symbols = 3, .multiplier = 3, .skips_zero = false};
  CHECK(rows_read(with_memory(options), {0, 0, 1, 0, 2, 1, 1, 2, 2, 0}) ==
        std::vector<Token>{0, 1, 2, 3, 4, 5, 6, 7, 8});
  options.context_tokens = {8, 9};
  options.context_reset = 10;
  CHECK(rows_read(with_memory(options), {0, 1, 9, 0, 2, 8, 1, 0, 10, 1, 1}) == std::vector<Token>{1, 4, 9 + 3, 18 + 2});
}

TEST_CASE("mHC with Canon, Engram and windows decodes in pieces, and is saved and opened") {
  using Local = Block<Mhc, Canon<At::ABCD>>;
  using Net = LanguageModel<Cycle<Local, Block<Engram, Canon<At::ABCD>, Mhc>>>;
  Net::Options options{.vocab = 11, .width = width, .layers = 3};
  std::get<0>(options.block).mixer.window = 5;
  std::get<1>(options.block).mixer.window = 9;
  std::get<1>(options.block).memory = {.row_width = 2, .heads = 2, .seed = 3, .context_tokens = {2}};
  const Net model(options);
  CHECK_NOTHROW(ModelChecks(model, {{"mix_bias", 0}}).all());

  const TemporaryDirectory directory;
  const auto weights = lively_weights<double>(model.layout());
  save_checkpoint(directory / "model", model, weights);
  const Checkpoint checkpoint(directory / "model");
  const DynamicModel opened(checkpoint.spec());
  const auto tokens = random_tokens(30, 11);
  for (const bool map : {false, true}) {
    CHECK(difference(logits_of(opened, checkpoint.load<double>(Cpu{}, opened, {.map = map}), tokens).view(),
                     logits_of(model, weights, tokens).view()) == 0);
  }
  CHECK(describe(Net(options_for<Net>(checkpoint.spec()))) == checkpoint.spec());
  std::get<1>(options.block).memory.seed = 4;
  CHECK_ERROR("memory.seed", checkpoint.load<double>(Cpu{}, Net(options)));
}

TEST_CASE("every residual scheme and memory is saved and opened") {
  const TemporaryDirectory directory;
  std::vector<ModelSpec> specs{presets::san({.vocab = 11, .width = width, .layers = 2}),
                               with_memory(BigramOptions{.layers = {1}, .rows = 9, .row_width = 2, .rejecting = true}),
                               with_memory(PleNgrammerOptions{.rows = 9, .row_width = 2, .skips_zero = false})};
  for (int kind = 0; kind < 6; ++kind) specs.push_back(with_memory({}, {ResidualSpec::Kind(kind), kind % 2 == 0, 3}));
  for (const ModelSpec& spec : specs) {
    const DynamicModel model(spec);
    const auto weights = lively_weights<double>(model.layout());
    save_checkpoint(directory / "model", model, weights);
    const Checkpoint checkpoint(directory / "model");
    CHECK(checkpoint.spec() == describe(model));
    const auto tokens = random_tokens(9, 11);
    CHECK(difference(logits_of(model, checkpoint.load<double>(Cpu{}, model), tokens).view(),
                     logits_of(model, weights, tokens).view()) == 0);
  }
}

TEST_CASE("memories refuse what they cannot do") {
  CHECK_ERROR("layers has 2", DynamicModel(with_memory(EngramOptions{.layers = {2}})));
  CHECK_ERROR("layers has 0", DynamicModel(with_memory(EngramOptions{.layers = {0}, .rejecting = true})));
  CHECK_ERROR("order is 1", DynamicModel(with_memory(EngramOptions{.order = 1})));
  CHECK_ERROR("context_tokens has token 11", DynamicModel(with_memory(BigramOptions{.context_tokens = {11}})));
  CHECK_ERROR("symbols is 9", DynamicModel(with_memory(BigramOptions{.first_token = 3, .symbols = 9})));
  CHECK_ERROR("no gate", DynamicModel(with_memory(PleNgrammerOptions{.rejecting = true})));
  CHECK_ERROR("a Stack", Stack<Block<Engram>>({.width = 8}));
  ModelSpec two_shapes = with_memory(BigramOptions{});
  two_shapes.block.push_back(with_memory(BigramOptions{.rows = 5}).block[0]);
  CHECK_ERROR("is shared", DynamicModel{two_shapes});
  ModelSpec elsewhere = with_memory(EngramOptions{.layers = {1}});
  elsewhere.block.push_back(with_memory({}).block[0]);
  CHECK_ERROR("layers has 1, but the block at that layer has no such memory", DynamicModel{elsewhere});

  Bare bare(with_memory(EngramOptions{.layers = {1}}));
  Session session(bare.model, bare.weights);
  Matrix<double> x(2, width);
  CHECK_ERROR("needs tokens", session.forward(x.view(), x.view()));
  Status status;
  session.forward(x.view(), x.view(), &status);
  CHECK((!status.ok() && session.position() == 0));
}
