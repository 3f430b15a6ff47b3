// Files that earlier releases wrote.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

TEST_CASE("stored: the checkpoints of version 1 give their logits") {
  const fs::path stored = fs::path(CANON_STORED_DIR) / "v1";
  const std::vector<Token> tokens{3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3};
  for (const char* name : {"own", "llama-canon"}) {
    CAPTURE(name);
    const Checkpoint checkpoint(stored / name);
    const DynamicModel model(checkpoint.spec());
    const auto expected = Safetensors(stored / "logits.safetensors")[name].floats<double>();
    const auto logits = testing::logits_of(model, checkpoint.load<double>(Cpu{}, model), tokens);
    CHECK(testing::difference(logits.view(), View<const double>{expected.data(), 16, 11}) < 1e-10);
  }
}

TEST_CASE("stored: the run of version 1 resumes, and ends as it did") {
  const TemporaryDirectory directory;
  fs::copy(fs::path(CANON_STORED_DIR) / "v1" / "run", directory / "run");
  const Outcome outcome = run_canon(
      "train llama-canon --task depo-small --width 8 --layers 1 --mlp-width 8 --steps 20 --batch 2"
      R"( --optimizer muon --rate 0.01 --decay wsd --z-loss 1e-4 --variant '{"memory": "engram"}')"
      R"( --training '{"log_every": 1, "evaluations": 2, "inspections": 1, "validation_size": 2, "test_size": 2}' --output )" +
      quote(directory / "run"));
  CAPTURE(outcome.errors);
  REQUIRE(outcome.status == 0);
  CHECK(outcome.errors.find("Resuming at step 14") != std::string::npos);
  // Of the same run with no stop. Another processor rounds differently.
  const Safetensors ended(directory / "run" / "model" / "model.safetensors");
  const Safetensors expected(fs::path(CANON_STORED_DIR) / "v1" / "ended.safetensors");
  for (const auto& [name, tensor] : expected.tensors()) {
    CAPTURE(name);
    std::vector<double> now = ended[name].floats<double>(), then = tensor.floats<double>();
    CHECK(testing::difference(column(now), column(then)) < 1e-3);
  }
}
