// Names for tasks and their data that were added in version 0.2.
#include <canon/io/corpus_file.hpp>
#include <canon/tasks/score.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

TEST_CASE("api: a corpus of 64-bit ids") {
  const TemporaryDirectory directory;
  const std::vector<std::int64_t> ids{105, 70'000, 3};
  write_file(directory / "ids", {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof ids[0]});
  const tasks::CorpusOptions corpus = read_corpus(directory / "ids", CorpusFormat::I64);
  CHECK((corpus.size == 3 && corpus.token(1) == 70'000 && corpus.vocab == 70'001));
}

TEST_CASE("api: a predictor's predictions follow from its logits") {
  struct PrefersOne : tasks::Predictor {
    std::vector<float> logits{0, std::log(3.0F)};

    View<const float> read(std::span<const Token> tokens) override { return {logits.data(), std::ssize(tokens), 2, 0}; }
    std::span<const float> prompt(std::span<const Token> /*tokens*/) override { return logits; }
    std::span<const float> append(Token /*token*/) override { return logits; }
    Index parameters(Index /*unused_tokens*/) const override { return 0; }
  } model;
  const std::vector<tasks::Prediction> predictions =
      model.predict_targets(std::vector<Token>{1, 1, 0}, std::vector<std::uint8_t>{0, 0, 1});
  REQUIRE(predictions.size() == 3);
  CHECK((near(predictions[2].loss, std::log(4.0), 1e-6) && predictions[2].likeliest == 1));
}
