#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "fuzz/target.hpp"
#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

Matrix<float> logits(ModelRef<float> model, const Parameters<float>& weights) {
  return logits_of(model, weights, random_tokens(20, 9), {17, 1});
}

/// Saves a model of these blocks, opens it again, and returns the `model_type` that it was saved as.
std::string round_trip(const std::vector<BlockSpec>& blocks, const std::string& expected_tensor) {
  const TemporaryDirectory directory;
  const DynamicModel model({.vocab = 9, .width = 16, .layers = 3, .block = blocks});
  const auto weights = lively_weights<float>(model.layout());
  save_checkpoint(directory.path(), model, weights);
  CHECK_NOTHROW(Safetensors(directory / "model.safetensors")[expected_tensor]);
  const Checkpoint checkpoint(directory.path());
  const DynamicModel opened(checkpoint.spec());
  CHECK(checkpoint.spec().block == describe(model).block);
  for (const bool map : {false, true}) {
    CHECK(difference(logits(opened, checkpoint.load(Cpu{}, opened, {.map = map})).view(),
                     logits(model, weights).view()) < 1e-5);
  }
  return checkpoint.config().json["model_type"];
}

struct Fixture {
  using Model = LanguageModel<Block<Canon<At::AD>>>;
  TemporaryDirectory directory;
  Model model{{.vocab = 9, .width = 16, .layers = 2}};
  Parameters<float> weights = lively_weights<float>(model.layout());

  Fixture() { save_checkpoint(directory.path(), model, weights); }

  Matrix<float> reopened(const LoadOptions& options = {}) const {
    return logits(model, Checkpoint(directory.path()).load(Cpu{}, model, options));
  }

  template <class Other>
  Matrix<float> opened_as(const LoadOptions& options = {}) const {
    const Checkpoint checkpoint(directory.path());
    const LanguageModel<Other> other(options_for<LanguageModel<Other>>(checkpoint.spec()));
    return logits(other, checkpoint.load(Cpu{}, other, options));
  }

  void rewrite(const auto& change) const {
    std::vector<OutputTensor> tensors = detail::output_tensors(weights, {}, DType::F32);
    change(tensors);
    write_safetensors(directory / "model.safetensors", tensors);
  }
};

}  // namespace

TEST_CASE("a model is saved in the authors' format where one fits") {
  const CanonSettings acd{.sites = At::ACD};
  CHECK(round_trip({{}}, "model.layers.2.mlp.up_proj.weight") == "llama");
  CHECK(round_trip({{AttentionSpec{.qk_norm = QkNorm::Whole}, MlpSpec{}, {.frozen = true}}},
                   "model.layers.0.self_attn.canonB.weight") == "LlamaCanon");
  CHECK(round_trip({{AttentionSpec{.position = Nope::Options{}}}}, "lm_head.weight") == "LlamaCanon");
  CHECK(round_trip({{AttentionSpec{.window = 4}, ExpertsSpec{}}},
                   "model.layers.1.block_sparse_moe.experts.7.w3.weight") == "mixtral");
  CHECK(round_trip({{GlaOptions{}, MlpSpec{}, acd}}, "model.layers.0.attn.g_norm_swish_gate.weight") == "GLACanon");
  CHECK(round_trip({{GatedDeltaNetOptions{}, MlpSpec{}, acd}}, "model.layers.0.mlp.both_proj.weight") ==
        "GatedDeltaNetCanon");
  CHECK(round_trip({{Mamba2Options{.conv = false, .min_step = 0.1}}}, "backbone.layers.0.mixer.conv1d.weight") ==
        "Mamba2Canon");
  CHECK(round_trip({{Mamba1Options{}, NoChannelMixer::Options{}}}, "backbone.layers.0.mixer.x_proj.weight") == "mamba");
}

TEST_CASE("any other model is saved in the library's own format") {
  const std::vector<BlockSpec> unusual{
      {AttentionSpec{.heads = 4, .position = HardAlibi::Options{}}},
      {AttentionSpec{.heads = 2, .position = RopeOptions{.heads = 1}}},
      {AttentionSpec{.window = 3, .qk_norm = QkNorm::Whole}, MlpSpec{}, {.sites = At::A}},
      {AttentionSpec{}, MlpSpec{{false, Activation::SquaredRelu}}},
      {AttentionSpec{}, ExpertsSpec{.options = {.top_k = 1, .capacity = 2}}, {.sites = At::ABC}},
      {Gla::original, NoChannelMixer::Options{}},
      {GatedDeltaNetOptions{}, MlpSpec{{true, Activation::Gelu}}},
      {Mamba1Options{}, MlpSpec{}, {.taps = 2}},
  };
  for (const BlockSpec& block : unusual) CHECK(round_trip({block}, "model.norm.weight") == "canon");
  CHECK(round_trip({{Mamba2Options{}}, {}}, "model.layers.2.self_attn.A_log") == "canon");
}

TEST_CASE_METHOD(Fixture, "16-bit shards replace the older files and keep the others") {
  write_file(directory / "tokenizer.json", "{}");
  for (const DType type : {DType::BF16, DType::F16}) {
    save_checkpoint(directory.path(), model, weights,
                    {.type = type, .shard_bytes = 4000, .extra_config = {{"eos_token_id", 2}}});
    CHECK(!fs::exists(directory / "model.safetensors"));
    CHECK(Config::read(directory.path()).json["eos_token_id"] == 2);
    const double error = difference(reopened().view(), logits(model, weights).view());
    CHECK((error > 0 && error < (type == DType::F16 ? 0.02 : 0.2)));
    CHECK(difference(reopened({.map = true}).view(), reopened().view()) < 1e-5);
  }
  const Matrix<float> rounded = reopened();
  save_checkpoint(directory.path(), model, Checkpoint(directory.path()).load(Cpu{}, model, {.map = true}));
  CHECK(directory.file_count() == 3);
  CHECK(difference(reopened().view(), rounded.view()) == 0);
}

TEST_CASE_METHOD(Fixture, "a padding id among the extra keys keeps the authors' format") {
  save_checkpoint(directory.path(), model, weights, {.extra_config = {{"pad_token_id", 3}}});
  const Checkpoint checkpoint(directory.path());
  CHECK(checkpoint.config().json["model_type"] == "LlamaCanon");
  CHECK(checkpoint.spec().padding_token == 3);
}

TEST_CASE_METHOD(Fixture, "a save replaces a model whose index is damaged") {
  write_file(directory / "model.safetensors.index.json", R"({"weight_map": {"a)");
  save_checkpoint(directory.path(), model, weights);
  CHECK(directory.file_count() == 2);
}

TEST_CASE_METHOD(Fixture, "a weight that is too large for a narrower type is named, and nothing is loaded") {
  Parameters<double> wide(Cpu{}, model.layout(), {.seed = 1});
  wide.writable("lm_head.weight")(0, 0) = 1e300;
  save_checkpoint(directory.path(), model, wide, {.type = DType::F64});
  const Matrix<float> before = logits(model, weights);
  CHECK_ERROR("lm_head.weight holds 1e+300", Checkpoint(directory.path()).load_into(model, weights));
  CHECK(difference(logits(model, weights).view(), before.view()) == 0);
  weights.writable("lm_head.weight")(0, 0) = 7e4;
  CHECK_ERROR("lm_head.weight holds 70000, which is too large for F16", with_matrices_as(DType::F16, weights));
}

TEST_CASE_METHOD(Fixture, "a failed save leaves the older model whole") {
  const Matrix<float> before = reopened();
  weights.writable("lm_head.weight")(0, 0) = 1e9;
  CHECK_ERROR("lm_head.weight holds",
              save_checkpoint(directory.path(), model, weights, {.type = DType::F16, .shard_bytes = 4000}));
  CHECK(directory.file_count() == 2);
  CHECK(difference(reopened().view(), before.view()) == 0);
}

TEST_CASE_METHOD(Fixture, "a missing, extra or misshapen tensor is named, and nothing is loaded") {
  Parameters<float> target(Cpu{}, model.layout());
  const Matrix<float> before = logits(model, target);
  const auto load = [&] { Checkpoint(directory.path()).load_into(model, target); };
  rewrite([](auto& tensors) { tensors.pop_back(); });
  CHECK_ERROR("tensor lm_head.weight is missing", load());
  rewrite([](auto& tensors) { tensors.back().shape = {16, 9}; });
  CHECK_ERROR("tensor lm_head.weight is [16, 9], but the model needs [9, 16]", load());
  rewrite([](auto& tensors) { tensors.back().dtype = "I32"; });
  CHECK_ERROR("tensor lm_head.weight has type I32", load());
  rewrite([](auto& tensors) {
    tensors.push_back(tensors.back());
    tensors.back().name = "stray";
  });
  CHECK_ERROR("tensor stray has no place in the model", load());
  fs::resize_file(directory / "model.safetensors", fs::file_size(directory / "model.safetensors") - 1);
  CHECK_ERROR("truncated", load());
  CHECK(difference(logits(model, target).view(), before.view()) == 0);

  rewrite([](auto&) {});
  load();
  CHECK(difference(logits(model, target).view(), logits(model, weights).view()) == 0);
}

TEST_CASE_METHOD(Fixture, "a type that would compute something else is refused") {
  CHECK_ERROR("model.layers.0.mlp.canonD.weight has no place", opened_as<Block<Canon<At::A>>>());
  CHECK_ERROR("model.layers.0.self_attn.canonB.weight is missing", opened_as<Block<Canon<At::ABCD>>>());
  CHECK_ERROR("canon.silu is false in the checkpoint but true in the model",
              opened_as<Block<Canon<At::AD, WithSilu>>>());
  CHECK_ERROR("mixer.position.type is \"rope\"", opened_as<Block<Attention<Nope>, Canon<At::AD>>>());
  const Model other_theta({.vocab = 9, .width = 16, .layers = 2, .block = {{.position = {.theta = 500}}}});
  CHECK_ERROR("mixer.position.theta", Checkpoint(directory.path()).load(Cpu{}, other_theta));
}

TEST_CASE_METHOD(Fixture, "added Canon starts at zero and changes nothing") {
  CHECK(difference(opened_as<Block<Canon<At::ABCD>>>({.add_canon = true}).view(), reopened().view()) == 0);
  CHECK_ERROR("load with {.add_canon = true}", opened_as<Block<Canon<At::ABCD>>>());
  CHECK_ERROR("needs Canon with a residual", opened_as<Block<Canon<At::ABCD, WithoutResidual>>>({.add_canon = true}));
  rewrite([](auto& tensors) { tensors.erase(tensors.begin() + 1); });
  CHECK_ERROR("canonA.weight is missing", opened_as<Block<Canon<At::ABCD>>>({.add_canon = true}));
}

TEST_CASE_METHOD(Fixture, "a shard index must stay in its directory and match its shards") {
  fs::rename(directory / "model.safetensors", directory / "a.safetensors");
  CHECK_ERROR("there is no model.safetensors", reopened());
  const auto index = [&](const std::string& entries) {
    write_file(directory / "model.safetensors.index.json", "{\"weight_map\": {" + entries + "}}");
  };
  for (const std::string name : {"../a", "/a", "b/../a", R"(..\\a)", R"(a.safetensors\u0000)", R"(a\n)"}) {
    index(R"("lm_head.weight": ")" + name + ".safetensors\"");
    CHECK_ERROR("index.json: weight_map.lm_head.weight is", reopened());
    CHECK_ERROR("in the same directory", reopened());
  }
  index(R"("lm_head.weight": "b.safetensors")");
  CHECK_ERROR("b.safetensors: cannot open it", reopened());
  index(R"("other": "a.safetensors")");
  CHECK_ERROR("a.safetensors: tensor other is missing", reopened());
}

TEST_CASE_METHOD(Fixture, "a Hugging Face cache opens, and saving there leaves its blobs alone") {
  const Matrix<float> before = reopened();
  for (const Index shard_bytes : {4000, 1 << 20}) {
    save_checkpoint(directory.path(), model, weights, {.shard_bytes = shard_bytes});
    const TemporaryDirectory cache;
    const fs::path snapshot = cache / "snapshots/0a1b";
    fs::create_directories(snapshot);
    fs::create_directory(cache / "blobs");
    std::map<fs::path, std::string> blobs;
    for (const fs::directory_entry& file : fs::directory_iterator(directory.path())) {
      const std::string blob = detail::join("blobs/", blobs.size());
      write_file(cache / blob, blobs[cache / blob] = read_file(file));
      fs::create_symlink("../../" + blob, snapshot / file.path().filename());
    }
    fs::create_directory_symlink(snapshot, cache / "main");
    CHECK(difference(logits(model, Checkpoint(cache / "main").load(Cpu{}, model)).view(), before.view()) == 0);

    fs::rename(cache / "blobs", cache / "gone");
    CHECK_ERROR("config.json: is a link to ../../blobs/", Checkpoint{snapshot});
    fs::rename(cache / "gone", cache / "blobs");
    save_checkpoint(snapshot, model, weights, {.type = DType::BF16});
    for (const auto& [blob, bytes] : blobs) CHECK(read_file(blob) == bytes);
  }
}

TEST_CASE_METHOD(Fixture, "a directory without its weights says what it has") {
  fs::rename(directory / "model.safetensors", directory / "pytorch_model-00001-of-00002.bin");
  CHECK_ERROR("pytorch_model-00001-of-00002.bin is a PyTorch pickle", reopened());
  fs::create_symlink("blob", directory / "model.safetensors");
  CHECK_ERROR("model.safetensors: is a link to blob, which is missing", reopened());
}

TEST_CASE_METHOD(Fixture, "weights at any offset in the file load, mapped or not") {
  const Matrix<float> before = reopened();
  const std::string bytes = read_file(directory / "model.safetensors");
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  for (const std::size_t shift : {1, 2, 4}) {
    write_file(directory / "model.safetensors",
               fuzz::framed(bytes.substr(8, length) + std::string(shift, ' '), bytes.substr(8 + length)));
    CHECK(difference(reopened().view(), before.view()) == 0);
    CHECK(difference(reopened({.map = true}).view(), before.view()) < 1e-5);
  }
}

TEST_CASE_METHOD(Fixture, "weights with Canon-D leave a model without it as it was") {
  const LanguageModel<Block<Canon<At::A>>> other({.vocab = 9, .width = 16, .layers = 2});
  Parameters<float> target(Cpu{}, other.layout());
  const Matrix<float> before = logits(other, target);
  CHECK_ERROR("model.layers.0.mlp.canonD.weight has no place", Checkpoint(directory.path()).load_into(other, target));
  CHECK_ERROR("model.layers.0.mlp.canonD.weight has no place", load_weights(directory / "model.safetensors", target));
  CHECK(difference(logits(other, target).view(), before.view()) == 0);
}

TEST_CASE("the weights of a bare block are saved without a config") {
  const TemporaryDirectory directory;
  const Stack<Block<Mamba1, Canon<>>> block({.width = 8});
  auto weights = lively_weights<double>(block.layout());
  save_weights(directory / "block.safetensors", weights);
  Parameters<double> loaded(Cpu{}, block.layout());
  load_weights(directory / "block.safetensors", loaded);
  for (Index i = 0; i < std::ssize(block.layout().params()); ++i)
    CHECK(difference(loaded[Param{i}], weights[Param{i}]) == 0);
}
