// Evaluation takes many sequences in one call, and gives the scores that one sequence at a time gives.
#include <canon/model/presets.hpp>
#include <canon/testing/model_checks.hpp>

#include "playground/device_learner.hpp"
#include "small_run.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::detail::playground;

namespace {

/// A model with a cache, convolutions and a recurrent state, on a device that counts its calls.
struct CountedModel {
  using Model = LanguageModel<Cycle<presets::LlamaCanon::BlockSchedule, presets::GdnCanon::BlockSchedule>>;

  Index calls = 0;
  Index most_rows = 0;
  Model model;

  explicit CountedModel(Index vocab) : model({.vocab = vocab, .width = 8, .layers = 2}) {}

  Parameters<float> weights() {
    KernelOverrides<Cpu> kernels;
    kernels.set<detail::op::EmbeddingForward<float>>([this](const auto& op, const Cpu& /*cpu*/) {
      ++calls;
      most_rows = std::max(most_rows, op.y.rows);
      return false;
    });
    return testing::lively_weights<float>(model.layout(), {}, Cpu({.kernels = kernels}));
  }
};

/// Hides a predictor's members for many sequences.
struct OneAtATime : tasks::Predictor {
  tasks::Predictor* model;

  explicit OneAtATime(tasks::Predictor& inner) : model(&inner) {}
  View<const float> read(std::span<const Token> tokens) override { return model->read(tokens); }
  std::span<const float> prompt(std::span<const Token> tokens) override { return model->prompt(tokens); }
  std::span<const float> append(Token token) override { return model->append(token); }
  Index parameters(Index unused_tokens) const override { return model->parameters(unused_tokens); }
};

std::vector<std::vector<Token>> sequences_of(const std::vector<Index>& lengths, Index vocab) {
  Random random(3);
  std::vector<std::vector<Token>> sequences;
  for (const Index length : lengths) {
    for (Token& token : sequences.emplace_back(length)) token = static_cast<Token>(random.below(vocab));
  }
  return sequences;
}

}  // namespace

TEST_CASE("every task scores the same in an eighth of the calls") {
  for (const char* task : {R"("depo-small")", R"("brevo-small")", R"("mano-small")", R"("lano-small")",
                           R"("capo-small")", R"("copy-small")", R"("memory-small")", R"("structured-small")",
                           R"({"name": "mixture", "parts": [{"name": "mano-small"}, {"name": "brevo-small"},
                               {"name": "lano-small"}]})"}) {
    CAPTURE(task);
    const Experiment experiment = tiny(task[0] == '{' ? R"(, "context": 48)" : "", R"("llama")", task);
    CountedModel counted(experiment.task->vocab());
    DeviceLearner<float, Cpu> learner({}, counted.model, counted.weights(), {.capacity = experiment.training.context},
                                      {});
    const auto scores_with = [&](tasks::Predictor&& model) {
      tasks::Tally tally;
      counted.calls = 0;
      experiment.task->score(model, run_of(experiment).stream(tasks::Split::Test), 64, tally);
      return tally.scores();
    };
    const std::vector<tasks::Score> expected = scores_with(OneAtATime(learner));
    const Index single_calls = counted.calls;
    const std::vector<tasks::Score> scores = scores_with(std::move(learner));
    CHECK(counted.calls * 8 <= single_calls);
    CHECK(counted.most_rows <= 512);
    REQUIRE(scores.size() == expected.size());
    for (std::size_t i = 0; i < scores.size(); ++i) {
      CAPTURE(scores[i].measure.name());
      CHECK((scores[i].measure == expected[i].measure && scores[i].count == expected[i].count));
      CHECK((near(scores[i].value, expected[i].value, 1e-4) && scores[i].chance == expected[i].chance));
    }
  }
}

TEST_CASE("sequences are cut across calls, and keep their logits") {
  CountedModel counted(11);
  const Parameters<float> weights = counted.weights();
  const auto sequences = sequences_of({3, 1, 20, 0, 2, 2, 2, 2, 9, 8}, 11);
  const auto calls_with = [&](const CallLimits& limits) {
    SequenceReader<float, Cpu> reader(counted.model, weights, 20, limits);
    std::vector<testing::Matrix<float>> seen;
    counted.calls = 0;
    reader.read_each(sequences, [&](Index i, View<const float> logits) {
      CHECK(i == std::ssize(seen));
      Cpu().copy(seen.emplace_back(logits.rows, logits.cols).view(), logits);
    });
    const Index calls = counted.calls;
    REQUIRE(seen.size() == sequences.size());
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      if (sequences[i].empty()) continue;
      CHECK(testing::difference(seen[i].view(), testing::logits_of(counted.model, weights, sequences[i]).view()) <
            1e-4);
    }
    CHECK_ERROR("is full", reader.read_each(sequences_of({21}, 11), [](Index, View<const float>) {}));
    return calls;
  };
  CHECK(calls_with({.sequences = 16, .tokens = 64, .state_bytes = 1 << 20}) == 1);
  CHECK(calls_with({.sequences = 3, .tokens = 9, .state_bytes = 1 << 20}) == 6);  // 49 tokens in all.
  // There is room for the state of one sequence alone.
  CHECK(calls_with({.sequences = 16, .tokens = 64, .state_bytes = 1}) == 9);
}

TEST_CASE("a prompt takes the slot of a sequence that has ended") {
  CountedModel counted(11);
  const Parameters<float> weights = counted.weights();
  const auto prompts = sequences_of({3, 1, 2, 4, 1}, 11);
  const std::vector<Index> lengths{9, 3, 2, 5, 2};  // With the prompts, so 7, 3, 1, 2 and 2 choices.
  auto texts = prompts;
  std::vector<std::vector<float>> last_logits(prompts.size());
  SequenceReader<float, Cpu> reader(counted.model, weights, 9, {.sequences = 2, .tokens = 16, .state_bytes = 1 << 20});
  reader.continue_each(prompts, [&](Index i, std::span<const float> logits) -> std::optional<Token> {
    last_logits[i].assign(logits.begin(), logits.end());
    if (std::ssize(texts[i]) == lengths[i]) return {};
    return texts[i].emplace_back(detail::likeliest(logits));
  });
  CHECK(counted.calls == 8);
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    REQUIRE(std::ssize(texts[i]) == lengths[i]);
    const auto expected = testing::logits_of(counted.model, weights, texts[i]);
    CHECK(testing::difference(view_of(std::span(last_logits[i]), 11), expected.view().row_range(lengths[i] - 1, 1)) <
          1e-4);
  }
}

TEST_CASE("append continues the sequence whose targets were predicted") {
  CountedModel counted(11);
  DeviceLearner<float, Cpu> learner({}, counted.model, counted.weights(), {.capacity = 30}, {});
  auto sequences = sequences_of({20, 7}, 11);
  learner.prompt(sequences[1]);
  learner.predict_targets(sequences[0], std::vector<std::uint8_t>(20, 1));
  const std::span<const float> logits = learner.append(sequences[0].emplace_back(3));
  const auto expected = testing::logits_of(counted.model, counted.weights(), sequences[0]);
  CHECK(testing::difference(view_of(logits, 11), expected.view().row_range(20, 1)) < 1e-4);
}

TEST_CASE("a short sequence keeps its state after one that is longer than the capacity") {
  const presets::GdnCanon model({.vocab = 11, .width = 8});
  const Parameters<float> weights = testing::lively_weights<float>(model.layout());
  const auto sequences = sequences_of({20, 10}, 11);
  SequenceReader<float, Cpu> reader(model, weights, 12, {.sequences = 2, .tokens = 64, .state_bytes = 1 << 20});
  Index seen = 0;
  reader.read_each(sequences, [&](Index i, View<const float> logits) {
    CHECK(testing::difference(logits, testing::logits_of(model, weights, sequences[i]).view()) < 1e-4);
    ++seen;
  });
  CHECK(seen == 2);
}
