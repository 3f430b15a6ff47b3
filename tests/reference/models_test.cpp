#include "models.hpp"

#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>
#include <sstream>

using namespace canon;
using namespace canon::testing;

namespace {

/// Compares what `canon logits` writes with a case's expected tensors.
template <class T>
void check_outputs(const Safetensors& actual, const Safetensors& expected, bool gradients) {
  for (const auto& item : expected.tensors()) {
    const std::string& name = item.first;
    if (name == "input_ids" || (!gradients && name != "logits")) continue;
    CAPTURE(name);
    REQUIRE(actual[name].shape == item.second.shape);
    const Matrix<double> got = matrix_of<double>(actual, name);
    const Matrix<double> wanted = matrix_of<double>(expected, name);
    if (name.starts_with("grad.")) {
      CHECK(relative_difference(got.view(), wanted.view()) <= Tolerance<T>::gradient);
    } else {
      CHECK(difference(got.view(), wanted.view()) <= (name == "loss" ? Tolerance<T>::loss : Tolerance<T>::logits));
    }
  }
  CHECK(actual.tensors().size() == (gradients ? expected.tensors().size() - 1 : 1));
}

template <class T>
void check_command(const fs::path& model, const fs::path& expected, const std::string& flags) {
  CAPTURE(model, flags);
  const TemporaryDirectory directory;
  const Outcome outcome = run_canon("logits " + quote(model) + " --input " + quote(expected) + " --output " +
                                    quote(directory / "out") + " " + flags);
  REQUIRE(outcome.errors.empty());
  check_outputs<T>(Safetensors(directory / "out"), Safetensors(expected),
                   flags.find("--gradients") != std::string::npos);
}

/// Returns the copy's model_type.
Json check_saved_copy(const fs::path& path) {
  const TemporaryDirectory copy;
  const Checkpoint checkpoint(path);
  const DynamicModel model(checkpoint.spec());
  const auto weights = checkpoint.load(Cpu{}, model, {.map = true});
  save_checkpoint(copy.path(), model, weights, {.extra_config = checkpoint.config().json});
  check_command<float>(copy.path(), path / "expected.safetensors", "--gradients");
  return Config::read(copy.path()).json["model_type"];
}

template <class... Policies>
void check_static(const char* name) {
  CAPTURE(name);
  using Net = LanguageModel<Block<Policies...>>;
  const fs::path path = reference_directory() / "models" / name;
  const Checkpoint checkpoint(path);
  const Net model(options_for<Net>(checkpoint.spec()));
  check_weights(model, checkpoint.load(Cpu{}, model), checkpoint.config().names,
                Safetensors(path / "expected.safetensors"));
}

}  // namespace

TEST_CASE("reference: every model through the command") {
  if (skipped()) return;
  for (const fs::path& path : cases()) {
    const fs::path expected = path / "expected.safetensors";
    check_command<float>(path, expected, "--gradients");
    check_command<double>(path, expected, "--gradients --dtype f64");
    for (const char* chunk : {"1", "2", "5", "33", "64"})
      check_command<float>(path, expected, std::string("--chunk ") + chunk);
  }
}

TEST_CASE("reference: every model saves again under the authors' names") {
  if (skipped()) return;
  for (const fs::path& path : cases()) check_saved_copy(path);
}

TEST_CASE("the stock families give transformers' logits and gradients, and keep their type when saved") {
  for (const fs::path& path : transformers_cases()) {
    check_command<float>(path, path / "expected.safetensors", "--chunk 5");
    CHECK(check_saved_copy(path) == Config::read(path).json["model_type"]);
  }
}

TEST_CASE("reference: every Canon option and mixer through its static type") {
  if (skipped()) return;
  for (const char* name : {"llama_no_canon", "hf_llama3_bf16_sharded", "hf_llama3_v5_config"}) check_static<>(name);
  for (const char* name : {"llama_abcd", "llama_partial_rope", "llama_nope", "llama_tied"})
    check_static<Canon<At::ABCD>>(name);
  for (const char* name : {"llama_released_1b", "llama_released_8b"})
    check_static<Attention<QuarterChannelsRope>, Canon<At::ABCD>>(name);
  check_static<Canon<At::AC>>("llama_ac");
  check_static<Canon<At::BD>>("llama_bd_gqa_qknorm");
  check_static<Canon<At::ABCD, WithSilu>>("llama_activation");
  check_static<Canon<At::ABCD, WithoutResidual>>("llama_nonresidual");
  check_static<Canon<At::ABCD, Taps<2>>>("llama_kernel2");
  check_static<Canon<At::ABCD, Taps<3>>>("llama_kernel3_bias");
  check_static<Gla, Canon<At::ACD>>("gla5_fast_decay");
  check_static<GatedDeltaNet, Canon<At::ABCD>>("gdn_abcd_noconv");
  check_static<Mamba2, NoChannelMixer, Canon<At::B>>("mamba2_options");
  check_static<Mamba1, NoChannelMixer>("hf_mamba1");
  check_static<Experts<>>("hf_mixtral");
}

TEST_CASE("reference: Attention<Nope> is the case whose rotation is scaled away") {
  if (skipped()) return;
  const fs::path path = reference_directory() / "models" / "llama_nope";
  const presets::NopeCanon model(options_for<presets::NopeCanon>(Config::read(path).spec));
  Parameters<float> weights(Cpu{}, model.layout());
  load_weights(path / "model.safetensors", weights);
  check_weights(model, weights, {}, Safetensors(path / "expected.safetensors"));
}

TEST_CASE("reference: the released configs have their parameter counts") {
  if (skipped()) return;
  std::istringstream table(read_file(reference_directory() / "configs" / "parameters.tsv"));
  std::string name;
  std::getline(table, name);
  int rows = 0;
  for (std::string type; table >> name >> type; ++rows) {
    CAPTURE(name);
    const Json facts = Json::parse(run_canon("info --json " + quote(reference_directory() / "configs" / name)).output);
    for (const char* key : {"parameters", "canon_parameters", "conv_b_parameters", "tensors"}) {
      Index expected = 0;
      table >> expected;
      CHECK(facts[key] == expected);
    }
  }
  CHECK(rows >= 24);
}
