// Saving what was fine-tuned: the taps alone, or the whole model as its source had it.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

const std::vector<Token> some_tokens{3, 1, 4, 1, 5, 9, 2, 6};

ModelSpec tiny_spec(const BlockSpec& block = {.mixer = AttentionSpec{.heads = 2}}) {
  return {.vocab = 11, .width = 16, .layers = 2, .block = {block}};
}

void save_base(const fs::path& directory, const ModelSpec& spec = tiny_spec(), std::uint64_t seed = 0,
               const SaveOptions& options = {.type = DType::BF16}) {
  const DynamicModel model(spec);
  save_checkpoint(directory, model, Parameters<float>(Cpu{}, model.layout(), {.seed = seed}), options);
}

/// A checkpoint with Canon added, after a few steps.
struct Tuned {
  Checkpoint base;
  DynamicModel model;
  Parameters<float> weights;

  explicit Tuned(Checkpoint source, At sites = At::ABCD, const ParamFilter& trained = canon_only)
      : base(std::move(source)), model(with_canon(base.spec(), sites)),
        weights(base.load(Cpu{}, model, {.add_canon = true, .map = true, .copied = trained})) {
    Batch batch;
    batch.add(some_tokens);
    Trainer trainer(model, weights, {.rate = {.peak = 0.05}, .adamw = {.weight_decay = 0}, .trained = trained});
    while (trainer.steps() < 3) trainer.step(batch);
  }

  double distance_to(const Checkpoint& other) const {
    const DynamicModel opened(other.spec());
    return difference(logits_of(opened, other.load(Cpu{}, opened, {.map = true}), some_tokens).view(),
                      logits_of(model, weights, some_tokens).view());
  }
};

bool is_output_projection(const ParamEntry& entry) { return entry.slices[0].name.ends_with("o_proj.weight"); }

}  // namespace

TEST_CASE("taps give their base the tuned model's logits, whatever names its family has") {
  const BlockSpec mamba{.mixer = Mamba1Options{}, .mlp = NoChannelMixer::Options{}};
  for (const ModelSpec& spec : {tiny_spec(), tiny_spec({.mixer = GlaOptions{.heads = 2}}), tiny_spec(mamba)}) {
    const TemporaryDirectory directory;
    save_base(directory / "base", spec);
    const Tuned tuned(Checkpoint(directory / "base"));
    CAPTURE(tuned.base.config().json["model_type"].dump());
    CHECK(tuned.distance_to(tuned.base) > 0.01);
    tuned.base.save_taps(directory / "taps", tuned.model, tuned.weights);
    CHECK(tuned.distance_to(tuned.base.with_taps(directory / "taps")) == 0);

    tuned.base.save_tuned(directory / "whole", tuned.model, tuned.weights);
    CHECK(tuned.distance_to(Checkpoint(directory / "whole")) < tuned.distance_to(tuned.base) / 50);
  }
}

TEST_CASE("taps follow their base into other shards, and are refused on any other model") {
  const TemporaryDirectory directory;
  const fs::path taps = directory / "taps";
  save_base(directory / "base");
  const Tuned tuned(Checkpoint(directory / "base"), At::AC);
  tuned.base.save_taps(taps, tuned.model, tuned.weights);

  save_base(directory / "shards", tiny_spec(), 0, {.type = DType::BF16, .shard_bytes = 2000});
  CHECK(tuned.distance_to(Checkpoint(directory / "shards").with_taps(taps)) == 0);

  save_base(directory / "other", tiny_spec(), 1);
  CHECK_ERROR("whose weights differ", Checkpoint(directory / "other").with_taps(taps));
  std::string bytes = read_file(directory / "base" / "model.safetensors");
  bytes[bytes.size() - 2] ^= 1;
  write_file(directory / "other" / "model.safetensors", bytes);
  CHECK_ERROR("whose weights differ", Checkpoint(directory / "other").with_taps(taps));
  save_base(directory / "other", tiny_spec({.mixer = AttentionSpec{.heads = 4}}));
  CHECK_ERROR("mixer.head", Checkpoint(directory / "other").with_taps(taps));

  CHECK_ERROR("not a file of taps", tuned.base.with_taps(directory / "base" / "model.safetensors"));
  bytes = read_file(taps);
  const std::string version = R"("canon.taps_version":"1)";
  bytes[bytes.find(version) + version.size() - 1] = '2';
  write_file(taps, bytes);
  CHECK_ERROR("canon.taps_version is", tuned.base.with_taps(taps));
}

TEST_CASE("taps that were trained further, at more sites, still belong to the first base") {
  const TemporaryDirectory directory;
  save_base(directory / "base");
  const Tuned first(Checkpoint(directory / "base"), At::A);
  first.base.save_taps(directory / "first", first.model, first.weights);
  const Tuned second(first.base.with_taps(directory / "first"), At::D);
  second.base.save_taps(directory / "second", second.model, second.weights);
  const Checkpoint applied = first.base.with_taps(directory / "second");
  CHECK(applied.spec().block[0].canon.sites == At::AD);
  CHECK(second.distance_to(applied) == 0);
  CHECK(first.distance_to(applied.with_taps(directory / "first")) == 0);
}

TEST_CASE("only the chosen matrices leave the mapped file, and then the taps alone cannot be saved") {
  const TemporaryDirectory directory;
  save_base(directory / "base");
  const Tuned tuned(Checkpoint(directory / "base"), At::ABCD, is_output_projection);
  for (Index i = 0; const ParamEntry& entry : tuned.model.layout().params())
    CHECK(tuned.weights.is_bound(Param{i++}) == (entry.is_matrix() && !is_output_projection(entry)));
  CHECK_ERROR("o_proj.weight has other values", tuned.base.save_taps(directory / "taps", tuned.model, tuned.weights));
  CHECK(!fs::exists(directory / "taps"));
}

TEST_CASE("a whole tuned model keeps its source's config, types, tokenizer and templates") {
  const TemporaryDirectory directory;
  const fs::path base = directory / "base";
  // Saved afresh, a model with no Canon would become a llama.
  save_base(base, tiny_spec(), 0, {.type = DType::F16, .extra_config = {{"eos_token_id", 7}}, .format = "LlamaCanon"});
  fs::create_directory(base / "additional_chat_templates");
  const std::vector<std::string> companions{"tokenizer_config.json", "generation_config.json", "chat_template.jinja",
                                            "merges.txt", "additional_chat_templates/tools.jinja"};
  for (const std::string& name : companions) write_file(base / name, name == "merges.txt" ? "" : name);
  write_file(directory / "blob", "a tokenizer");
  fs::create_symlink("../blob", base / "tokenizer.json");
  write_file(base / "pytorch_model.bin", "older weights");

  for (const At sites : {At::None, At::AC}) {
    const fs::path output = directory / ("tuned" + to_string(sites));
    const Tuned tuned(Checkpoint(base), sites, is_output_projection);
    tuned.base.save_tuned(output, tuned.model, tuned.weights);
    const Checkpoint saved(output);
    CHECK(tuned.distance_to(saved) < tuned.distance_to(tuned.base) / 50);
    CHECK((saved.config().json == tuned.base.config().json) == (sites == At::None));
    CHECK(saved.config().json["eos_token_id"] == 7);
    const Safetensors file(output / "model.safetensors");
    for (const auto& [name, tensor] : file.tensors()) CHECK(tensor.dtype == "F16");
    for (const std::string& name : companions)
      CHECK((fs::exists(output / name) && read_file(output / name) == read_file(base / name)));
    CHECK((!fs::is_symlink(output / "tokenizer.json") && read_file(output / "tokenizer.json") == "a tokenizer"));
    CHECK(!fs::exists(output / "pytorch_model.bin"));
  }
}
