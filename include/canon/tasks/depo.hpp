// Depo, for depth of reasoning: given the edges of a cycle in random order, name the node k hops on from another.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/words.hpp>

namespace canon::tasks {

/// The cycles and queries of Depo.
struct DepoOptions {
  Index nodes = 225;       ///< N: the size of a cycle outside training, and the largest in it.
  Index hops = 8;          ///< K: the most that a query asks for.
  Words words{50, 1, 2};   ///< V and len: the names of the nodes.
  Index queries = 10;      ///< M: the most in an instance. Each starts at a different node.
  bool separator = false;  ///< A token before every edge.
};

/// BOS, the edges as pairs of words, and then for each query HOP_k, a word, ANS and the answer.
class Depo : public Task {
 public:
  /// One question of an instance.
  struct Query {
    Index hops = 0;          ///< How many edges to follow.
    Word start{}, answer{};  ///< Where the hops begin, and where they end.
    Index answer_at = 0;     ///< Where the instance's own answer starts.
  };

  /// Refuses more nodes than there are words.
  explicit Depo(const DepoOptions& options = {}) : options_(options), words_(options.words) {
    detail::expect_range("depo", "N", options.nodes, 3, 1 << 20);
    detail::expect_range("depo", "K", options.hops, 1, 1 << 16);
    detail::expect_range("depo", "V", words_.letters, 1, 1 << 20);
    detail::expect_range("depo", "M", options.queries, 1, 1 << 20);
    detail::expect_range("depo", "the start of len", words_.shortest, 1, 64);
    detail::expect_range("depo", "the end of len", words_.longest, words_.shortest, 64);
    require(static_cast<double>(options.nodes) <= words_.how_many(), "depo: N is ", options.nodes,
            ", but V = ", words_.letters, " and len = [", words_.shortest, ", ", words_.longest, "] allow only ",
            words_.how_many(), " words");
  }

  static constexpr Index bos = 0;  ///< The token that starts an instance.
  /// The token before each answer.
  Index ans() const { return words_.last_token() + 1; }
  /// The token HOP_k, for k from 1 to K.
  Index hop(Index k) const { return ans() + k; }
  /// The token before each edge. It is in the vocabulary only if the options ask for it.
  Index separator() const { return hop(options_.hops) + 1; }
  Index vocab() const override { return separator() + (options_.separator ? 1 : 0); }

  Instance draw(Random& random, Split split) const override {
    const Index n = detail::graph_size(random, split, options_.nodes);
    const std::vector<Word> cycle = words_.draw(random, n);
    Instance instance;
    instance.add(bos, false);
    for (const Index from : detail::shuffled(random, n)) {
      if (options_.separator) instance.add(separator(), false);
      instance.add(cycle[from], false);
      instance.add(cycle[(from + 1) % n], false);
    }
    std::vector<Index> starts = detail::shuffled(random, n);
    starts.resize(std::min(n, options_.queries));
    for (const Index start : starts) {
      const Index k = split == Split::Train ? detail::between(random, 1, options_.hops) : test_hops(random);
      instance.add(hop(k), false);
      instance.add(cycle[start], false);
      instance.add(ans(), true);
      instance.add(cycle[(start + k) % n], true);
    }
    return instance;
  }

  /// The queries of an instance, with the answers that its edges lead to.
  std::vector<Query> solve(std::span<const Token> instance) const {
    std::span<const Token> rest = instance;
    const auto expect = [&](bool condition) {
      require(condition, "depo: the instance is malformed at token ", instance.size() - rest.size());
    };
    expect(detail::take_token(rest, bos));
    std::map<Word, Word> next;
    for (;;) {
      if (options_.separator) detail::take_token(rest, separator());
      const Word from = words_.take(rest);
      if (from.empty()) break;
      next[from] = words_.take(rest);
    }
    std::vector<Query> queries;
    while (!rest.empty()) {
      Query query{.hops = rest.front() - ans()};
      expect(query.hops >= 1 && query.hops <= options_.hops);
      rest = rest.subspan(1);
      query.answer = query.start = words_.take(rest);
      for (Index i = 0; i < query.hops; ++i) {
        expect(next.contains(query.answer));
        query.answer = next[query.answer];
      }
      expect(detail::take_token(rest, ans()));
      query.answer_at = std::ssize(instance) - std::ssize(rest);
      expect(!words_.take(rest).empty());
      queries.push_back(query);
    }
    return queries;
  }

  void check_context(Index context) const override {
    const Index edge = 2 * words_.longest + (options_.separator ? 1 : 0);
    const Index query = 2 * words_.longest + 2;
    expect_room("depo", 1 + options_.nodes * edge + std::min(options_.nodes, options_.queries) * query, context);
  }

  /// An answer is right if all its tokens are. Chance picks among the words that are not ruled out by being the
  /// query's own, or an earlier answer at as many hops.
  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    teacher_force_targets(
        model, stream, count, tally, [&](std::span<const Token> tokens, std::span<const Prediction> predictions) {
          std::map<Index, std::set<Word>> answered;
          for (const Query& query : solve(tokens)) {
            std::set<Word>& earlier = answered[query.hops];
            const Index ruled_out = std::ssize(earlier) + (earlier.contains(query.start) ? 0 : 1);
            const double chance = query.answer == query.start ? 1 : 1 / static_cast<double>(options_.nodes - ruled_out);
            earlier.insert(query.answer);
            bool all_right = true;
            for (Index t = query.answer_at; const Token token : query.answer) {
              const bool right = predictions[t++].likeliest == token;
              tally.add({"token_accuracy"}, right ? 1 : 0, 1 / static_cast<double>(words_.letters));
              all_right = all_right && right;
            }
            tally.add_with_whole(Measure{"accuracy"}.at("hops", query.hops), all_right ? 1 : 0, chance);
          }
        });
  }

 private:
  /// The powers of two and K. For K = 32 the authors' generator adds 24, and counts 32 twice.
  Index test_hops(Random& random) const {
    std::vector<Index> choices{options_.hops};
    for (Index k = 1; k < options_.hops; k *= 2) choices.push_back(k);
    if (options_.hops == 32) choices.insert(choices.end(), {24, 32});
    return choices[random.below(std::ssize(choices))];
  }

  DepoOptions options_;
  Words words_;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
