// Names for scoring many sequences together, which were added after version 0.2.
#include <canon/tasks/score.hpp>

#include "support/test.hpp"

using namespace canon;

TEST_CASE("api: a predictor for one sequence also takes many") {
  struct PrefersOne : tasks::Predictor {
    std::vector<float> logits{0, std::log(3.0F)};

    View<const float> read(std::span<const Token> tokens) override { return {logits.data(), std::ssize(tokens), 2, 0}; }
    std::span<const float> prompt(std::span<const Token> /*tokens*/) override { return logits; }
    std::span<const float> append(Token /*token*/) override { return logits; }
    Index parameters(Index /*unused_tokens*/) const override { return 0; }
  } model;
  const std::vector<std::vector<Token>> sequences{{1, 0}, {1, 1, 1}};
  const std::vector<std::uint8_t> mask{0, 1};

  const std::vector<tasks::Targets> targets(2, {.tokens = sequences[0], .mask = mask});
  CHECK(targets[0].tokens.size() == targets[0].mask.size());
  CHECK(near(model.predict_each(targets).at(1).at(1).loss, std::log(4.0), 1e-6));

  std::vector<Index> rows(2);
  const tasks::Predictor::SeeLogits see = [&](Index index, View<const float> logits) { rows[index] = logits.rows; };
  model.read_each(sequences, see);
  CHECK(rows == std::vector<Index>{2, 3});

  const tasks::Predictor::ChooseNext choose = [&](Index index, std::span<const float>) -> std::optional<Token> {
    if (rows[index] == 5) return {};
    ++rows[index];
    return 1;
  };
  model.continue_each(sequences, choose);
  CHECK(rows == std::vector<Index>{5, 5});
}
