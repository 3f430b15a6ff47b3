#include "support/command.hpp"

#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

using namespace canon;
using namespace canon::testing;

namespace {

struct Fixture {
  TemporaryDirectory directory;
  presets::LlamaCanon model{{.vocab = 9, .width = 16}};
  Parameters<float> weights = lively_weights<float>(model.layout());

  Fixture() { save_checkpoint(directory / "model", model, weights); }

  Outcome logits(const std::vector<Token>& ids, const TensorShape& shape, const std::string& flags = "",
                 const char* output = "out") const {
    const auto bytes = [&] {
      return std::string(reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(Token));
    };
    write_safetensors(directory / "in", std::vector<OutputTensor>{{"input_ids", "I32", shape, bytes}});
    return run_canon("logits " + quote(directory / "model") + " --input " + quote(directory / "in") + " --output " +
                     quote(directory / output) + " " + flags);
  }
};

}  // namespace

TEST_CASE_METHOD(Fixture, "canon logits gives the library's logits in any chunks") {
  const std::vector<Token> ids = random_tokens(14, 9);
  for (const char* flags : {"", "--chunk 1", "--chunk 3 --gradients", "--chunk 99 --dtype f64 --threads 2"}) {
    REQUIRE(logits(ids, {2, 7}, flags).status == 0);
    const Safetensors output(directory / "out");
    CHECK(output["logits"].shape == TensorShape{2, 7, 9});
    std::vector<float> values = output["logits"].floats<float>();
    CHECK(difference(View<float>{&values[63], 7, 9}, logits_of(model, weights, std::span(ids).last(7)).view()) < 1e-5);
    CHECK(output.tensors().contains("grad.model.layers.0.canonA.weight") ==
          (std::string(flags).find("gradients") != std::string::npos));
  }
  REQUIRE(logits({1, 2}, {2, 1}, "--gradients").status == 0);
  CHECK(Safetensors(directory / "out").tensors().size() == 1);
}

TEST_CASE_METHOD(Fixture, "the command refuses bad input in one line and writes nothing") {
  check_refused(logits({1, 9}, {1, 2}), "input_ids holds 9 at index 1");
  check_refused(logits({1, 2}, {2}), "input_ids is [2]");
  check_refused(logits({1, 2}, {1, 2}, "--chunk 0"), "--chunk");
  check_refused(logits({1, 2}, {1, 2}, "--dtype f16"), "--device cuda");
  check_refused(logits({1, 2}, {1, 2}, "", "missing/out"), "cannot create it");
  check_refused(logits({1, 2}, {1, 2}, "", "in"), "would replace the input");
  check_refused(logits({1, 2}, {1, 2}, "", "model/model.safetensors"), "a file of the checkpoint");
  write_file(directory / "model" / "config.json", "{\n\"model_type\": }");
  check_refused(logits({1, 2}, {1, 2}), "config.json: not valid JSON");
  CHECK(directory.file_count() == 2);

  check_refused(run_canon(""), "subcommand");
  check_refused(run_canon("lgits"), "lgits");
  check_refused(run_canon("info lama"), "lama: no such file, directory or preset");
  check_refused(run_canon("info llama --width 100 --heads 3"), "3 heads do not divide 100");
  check_refused(run_canon("info --width 8 " + quote(directory / "model")), "for presets");
}

TEST_CASE_METHOD(Fixture, "the command runs on CUDA, or says what is missing") {
  const Outcome outcome = logits({1, 2}, {1, 2}, "--device cuda");
  if (outcome.status != 0)
    return check_refused(outcome, outcome.errors.find("driver") != std::string::npos ? "NVIDIA driver" : "no CUDA");
  CHECK(Safetensors(directory / "out")["logits"].shape == TensorShape{1, 2, 9});
}

TEST_CASE_METHOD(Fixture, "canon info reads checkpoints, configs and presets") {
  for (const std::string& name : {quote(directory / "model"), quote(directory / "model" / "config.json"),
                                  std::string("llama-canon --vocab 9 --width 16 --layers 1")}) {
    const Json facts = Json::parse(run_canon("info --json --tokens 100 " + name).output);
    CHECK(facts["parameters"] == 2 * 9 * 16 + 3 * 16 + 4 * 16 * 16 + 3 * 16 * 64 + 4 * (5 * 16 + 128));
    CHECK(facts["canon_parameters"] == 4 * (5 * 16 + 128));
    CHECK(facts["state_bytes"] == 4 * (2 * 100 * 16 + 3 * (5 * 16 + 128)));
    CHECK(facts["flops_per_token"] == 2 * (9 * 16 + 4 * 16 * 16 + 3 * 16 * 64 + 4 * (5 * 16 + 128) + 100 * 16));
    CHECK(facts["type"] ==
          "canon::LanguageModel<canon::Block<canon::Attention<canon::Rope>, canon::SwiGlu, "
          "canon::Canon<canon::At::ABCD>>>");
  }
}

TEST_CASE("canon variants lists presets that work at any size") {
  const Json variants = Json::parse(run_canon("variants --json").output);
  CHECK(variants.size() == 14);
  for (const Json& variant : variants) {
    const std::string name = variant["name"];
    for (const char* width : {"2", "50", "96", "4096"}) {
      const Json facts = Json::parse(run_canon("info --json " + name + " --width " + width).output);
      CHECK((facts["canon_parameters"] > 0) == name.ends_with("-canon"));
    }
  }
}

TEST_CASE_METHOD(Fixture, "canon time reports each figure that is asked for") {
  const auto figures = [](const std::string& arguments) {
    const Outcome outcome = run_canon("time --batch 2 --tokens 20 --seconds 0 --json " + arguments);
    CAPTURE(arguments, outcome.errors);
    REQUIRE(outcome.status == 0);
    return Json::parse(outcome.output);
  };
  const std::string stored = quote(directory / "model");
  for (const std::string& arguments :
       {stored, stored + " --dtype bf16 --threads 2", std::string("gla-canon --width 16 --dtype f16 --recompute")}) {
    const Json all = figures(arguments);
    for (const char* key : {"train_ms", "prefill_ms", "decode_ms", "activation_bytes"}) CHECK(all.at(key) > 0);
  }
  CHECK(figures(stored)["train_flops"] == 3 * 40 * model.layout().flops_per_token(20));
  CHECK(figures("--only decode " + stored).size() == 1);
  check_refused(run_canon("time llama --tokens 0"), "--tokens");
  check_refused(run_canon("time llama --only trian"), "trian");
  check_refused(run_canon("time llama --batch 9999999 --tokens 9999999"), "--batch times --tokens");
  write_file(directory / "model/model.safetensors", "damaged, but long enough");
  check_refused(run_canon("time " + stored), "not a safetensors file");
}
