// Lano, for hierarchical structure: continue the sentences of a context-free grammar.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/parser.hpp>

namespace canon::detail {

/// KL(p ‖ q) in nats. `q` may sum to less than 1.
inline double plain_kl(std::span<const double> p, std::span<const double> log_q) {
  double sum = 0;
  for (std::size_t c = 0; c < p.size(); ++c) sum += p[c] > 0 ? p[c] * (std::log(p[c]) - log_q[c]) : 0;
  return sum;
}

/// The authors' form, which adds 1e-5 to each probability and normalises again.
inline double smoothed_kl(std::span<const double> p, std::span<const double> log_q) {
  constexpr double eps = 1e-5;
  double sum = 0;
  double p_total = 0;
  double q_total = 0;
  for (std::size_t c = 0; c < p.size(); ++c) {
    const double q = std::exp(log_q[c]);
    sum += p[c] * std::log((p[c] + eps) / (q + eps));
    p_total += p[c] + eps;
    q_total += q + eps;
  }
  return sum + std::log(q_total / p_total);
}

}  // namespace canon::detail

namespace canon::tasks {

/// BOS and a sentence. BOS is token 0, and also ends the sentence before it.
class Lano : public Task {
 public:
  /// Its vocabulary is BOS and the grammar's terminals.
  explicit Lano(Grammar grammar = Grammar::standard()) : grammar_(std::move(grammar)) {}

  static constexpr Token bos = 0;  ///< The token that starts a sentence, and so ends the one before.
  /// The source of the sentences, for parse().
  const Grammar& grammar() const { return grammar_; }
  Index vocab() const override { return grammar_.terminals() + 1; }

  Instance draw(Random& random, Split /*split*/) const override {
    Instance instance;
    instance.add(bos, true);
    instance.add(grammar_.sentence(random), true);
    return instance;
  }

  /// A sentence that is longer than the context is cut.
  void check_context(Index /*context*/) const override {}

  /// The accuracy is the share of the model's own sentences, drawn at temperature 1, that parse. KL is measured on true
  /// sentences. Chance knows how often each token occurs.
  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    std::vector<std::vector<Token>> sentences;
    std::vector<double> frequency(vocab(), 1);
    for (Index number = 0; number < count; ++number) {
      Random random = stream.random(number);
      std::vector<Token>& sentence = sentences.emplace_back(draw(random, stream.split).tokens);
      for (const Token token : sentence) frequency[token] += 1;
      sentence.resize(std::min(std::ssize(sentence), stream.context));
    }
    model.read_each(sentences,
                    [&](Index i, View<const float> logits) { score_kl(logits, sentences[i], frequency, tally); });
    const std::vector<Draft> drafts = sample_sentences(model, stream, count);
    for (Index number = 0; number < count; ++number) {
      Draft guess{.random = stream.random(number, "guessing")};
      for (bool going = true; going;) going = extend(guess, frequency, stream.context);
      tally.add({"accuracy"}, drafts[number].valid ? 1 : 0, guess.valid ? 1 : 0);
    }
    teacher_force(model, stream, count, tally, {});
  }

 private:
  Instance first_instance(Random& random, const Stream& stream) const override { return draw(random, stream.split); }

  static std::vector<double> log_softmax(std::span<const float> logits) {
    const double normalizer = detail::log_normalizer(logits);
    std::vector<double> logs(logits.begin(), logits.end());
    for (double& value : logs) value -= normalizer;
    return logs;
  }

  /// A sentence that is being drawn a token at a time.
  struct Draft {
    Random random;
    std::vector<Token> tokens{};
    bool valid = false;  // It has ended, and the grammar can make it.
  };

  /// Draws a token in proportion to `weights`. Returns false once the sentence has ended or cannot be valid.
  bool extend(Draft& draft, std::span<const double> weights, Index context) const {
    const Index token = detail::weighted_choice(draft.random, weights);
    if (token == bos) {
      draft.valid = parse(grammar_, draft.tokens).valid;
      return false;
    }
    draft.tokens.push_back(static_cast<Token>(token));
    return token < vocab() && std::ssize(draft.tokens) <= std::min(grammar_.longest(), context - 1);
  }

  std::vector<Draft> sample_sentences(Predictor& model, const Stream& stream, Index count) const {
    std::vector<Draft> drafts;
    drafts.reserve(count);
    for (Index number = 0; number < count; ++number) drafts.push_back({.random = stream.random(number, "sampling")});
    const std::vector<std::vector<Token>> prompts(count, {bos});
    model.continue_each(prompts, [&](Index i, std::span<const float> logits) -> std::optional<Token> {
      std::vector<double> weights = log_softmax(logits);
      for (double& weight : weights) weight = std::exp(weight);
      if (!extend(drafts[i], weights, stream.context)) return {};
      return drafts[i].tokens.back();
    });
    return drafts;
  }

  /// The mean over a sentence's rows, as far as the context reaches, and the same for each quarter of them.
  void score_kl(View<const float> logits, std::span<const Token> instance, std::vector<double> guess,
                Tally& tally) const {
    double total = 0;
    for (const double times : guess) total += times;
    for (double& times : guess) times = std::log(times / total);
    const Parse exact = parse(grammar_, instance.subspan(1));
    Tally rows;
    for (Index t = 0; t < logits.rows; ++t) {
      const std::vector<double>& p = exact.next[t];
      const std::vector<double> log_q = log_softmax(detail::row_of(logits, t));
      rows.add_with_whole(Measure{"kl", Unit::Nats}.at("quarter", 1 + 4 * t / logits.rows), detail::plain_kl(p, log_q),
                          detail::plain_kl(p, guess));
      rows.add({"smoothed_kl", Unit::Nats}, detail::smoothed_kl(p, log_q), detail::smoothed_kl(p, guess));
    }
    for (const Score& mean : rows.scores()) tally.add(mean.measure, mean.value, mean.chance);
  }

  Grammar grammar_;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
