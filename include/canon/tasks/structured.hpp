// The structured mixture: the nmoe harness's forms of Depo, Lano and Mano in one vocabulary.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/depo.hpp>
#include <canon/tasks/lano.hpp>
#include <canon/tasks/mano.hpp>
#include <canon/tasks/screening.hpp>

namespace canon::tasks {

/// The defaults are as published.
struct StructuredOptions {
  double depo_weight = 0.4, lano_weight = 0.3, mano_weight = 0.3;  ///< How often each part is drawn, in proportion.
  DepoOptions depo{.nodes = 100, .hops = 16, .words = {3, 5, 7}};  ///< It may have no separator.
  Grammar grammar = Grammar::standard();                           ///< That of Lano.
  Index operators = 5;                                             ///< In every expression of Mano.
  Index modulus = 23;                                              ///< Of Mano's arithmetic.
  Index kl_sentences = 16;   ///< How many sentences the metric "kl" is measured on.
  Index instances = 20'000;  ///< In the training set. Zero gives a fresh one every time.
  /// BOS, ANS and EOS are 0 to 2. Then come letters, hops, terminals, values and operators.
  bool compact = false;
};

/// The slices are "depo", "lano" and "mano". Every split follows the law of training.
class Structured : public detail::ScreeningTask {
 public:
  /// Without `compact`, refuses settings that the published token ids have no room for.
  explicit Structured(StructuredOptions options = {})
      : ScreeningTask("structured", options.instances), options_(std::move(options)),
        weights_{options_.depo_weight, options_.lano_weight, options_.mano_weight}, depo_(options_.depo),
        mano_({.operators = options_.operators, .augment = false, .modulus = options_.modulus}) {
    expect_weights("structured", weights_);
    require(!options_.depo.separator, "structured: its Depo has no separator");
    detail::expect_range("structured", "kl_sentences", options_.kl_sentences, 1, 1 << 20);
    const Index letters = options_.depo.words.last_token();
    const Index terminals = options_.grammar.terminals();
    if (options_.compact) {
      first_letter_ = 3;
      first_hop_ = first_letter_ + letters;
      first_terminal_ = first_hop_ + options_.depo.hops;
      first_value_ = first_terminal_ + terminals;
      first_operator_ = first_value_ + options_.modulus;
      ids_ = {.bos = 0, .eos = 2, .ans = 1, .vocab = first_operator_ + 3};
    }
    require(options_.compact ||
                (first_letter_ + letters <= first_terminal_ && first_terminal_ + terminals <= ids_.ans &&
                 first_hop_ + options_.depo.hops <= first_letter_ && first_value_ + options_.modulus <= first_hop_),
            "structured: the published ids have no room for these settings; set compact");
  }

  Index vocab() const override { return ids_.vocab; }
  std::string headline() const override { return "kl"; }

  Instance draw(Random& random, Split /*split*/) const override {
    const Index part = detail::weighted_choice(random, weights_);
    return part == 0   ? draw_depo(random)
           : part == 1 ? in_vocabulary(options_.grammar.sentence(random))
                       : draw_mano(random);
  }

  void check_context(Index context) const override {
    if (options_.depo_weight > 0) depo_.check_context(context);
    expect_room("lano", options_.grammar.longest() + 2, context);
    if (options_.mano_weight > 0) expect_room("mano", 2 * options_.operators + 4, context);
  }

  /// Adds "kl", the DP-KL: the model's divergence from the grammar's exact next-token distribution, on sentences of
  /// its own. Chance knows how often each of their tokens occurs.
  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    ScreeningTask::score(model, stream, count, tally);
    std::vector<std::vector<Token>> sentences;
    std::vector<double> guess(options_.grammar.terminals() + 1, 1);
    double total = static_cast<double>(guess.size());
    for (Index number = 0; number < options_.kl_sentences; ++number) {
      Random random = stream.random(number, "kl");
      for (const Token terminal : sentences.emplace_back(options_.grammar.sentence(random))) guess[terminal] += 1;
      guess[0] += 1;
      total += static_cast<double>(sentences.back().size() + 1);
    }
    for (double& times : guess) times = std::log(times / total);
    std::vector<std::vector<Token>> texts;
    texts.reserve(sentences.size());
    for (const std::vector<Token>& sentence : sentences) texts.push_back(in_vocabulary(sentence).tokens);
    model.read_each(texts, [&](Index i, View<const float> logits) { score_kl(logits, sentences[i], guess, tally); });
  }

 private:
  Instance draw_depo(Random& random) const {
    Instance instance = depo_.draw(random, Split::Train);
    for (Token& token : instance.tokens) {
      token = static_cast<Token>(token == Depo::bos     ? ids_.bos
                                 : token < depo_.ans()  ? first_letter_ + token - 1
                                 : token == depo_.ans() ? ids_.ans
                                                        : first_hop_ + token - depo_.hop(1));
    }
    instance.add(ids_.eos, false);
    instance.slice = "depo";
    return instance;
  }

  Instance draw_mano(Random& random) const {
    const std::vector<Token> mano_tokens = mano_.draw(random, Split::Test).tokens;  // BOS LEN expression ANS value
    Instance instance{.slice = "mano"};
    instance.add(ids_.bos, false);
    for (const Token token : std::span(mano_tokens).subspan(2, mano_tokens.size() - 4))
      instance.add(token < options_.modulus ? first_value_ + token : first_operator_ + token - options_.modulus, false);
    instance.add(ids_.ans, false);
    instance.add(first_value_ + mano_tokens.back(), true);
    instance.add(ids_.eos, false);
    return instance;
  }

  /// Terminal 0 is the end of the sentence, as in a Parse.
  Index id_of(Index terminal) const { return terminal == 0 ? ids_.eos : first_terminal_ + terminal - 1; }

  Instance in_vocabulary(std::span<const Token> sentence) const {
    Instance instance{.slice = "lano"};
    instance.add(ids_.bos, false);
    for (const Token terminal : sentence) instance.add(id_of(terminal), true);
    instance.add(ids_.eos, true);
    return instance;
  }

  void score_kl(View<const float> logits, std::span<const Token> sentence, std::span<const double> guess,
                Tally& tally) const {
    const Parse exact = parse(options_.grammar, sentence);
    Tally rows;
    std::vector<double> log_q(guess.size());
    for (Index t = 0; const std::vector<double>& p : exact.next) {
      const std::span<const float> row = detail::row_of(logits, t++);
      const double normalizer = detail::log_normalizer(row);
      for (Index terminal = 0; double& value : log_q) value = row[id_of(terminal++)] - normalizer;
      rows.add({"kl", Unit::Nats}, detail::plain_kl(p, log_q), detail::plain_kl(p, guess));
    }
    for (const Score& mean : rows.scores()) tally.add(mean.measure, mean.value, mean.chance);
  }

  StructuredOptions options_;
  std::array<double, 3> weights_;
  Depo depo_;
  Mano mano_;
  detail::ScreeningIds ids_;
  Index first_letter_ = 9201, first_hop_ = 8201, first_terminal_ = 9400, first_value_ = 5000, first_operator_ = 4000;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
