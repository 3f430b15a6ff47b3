// Brevo, for breadth of reasoning: given a graph's edges, list all that a vertex depends on, parents first.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/tasks/words.hpp>

namespace canon::tasks {

/// The graphs of Brevo.
struct BrevoOptions {
  Index vertices = 70;        ///< N: the size of a graph outside training, and the largest in it.
  bool multi = false;         ///< Brevo2, whose names have 2 to 4 tokens. Those of Brevo1 have one.
  bool random_query = false;  ///< The query is any vertex of the last quarter, and not always the last.
};

/// BOS, the edges as parent and child, QUERY, a vertex, ANS, the answer with that vertex last, and EOS.
class Brevo : public Task {
 public:
  /// What a prompt asks.
  struct Question {
    std::map<Word, std::vector<Word>> parents{};  ///< Has every vertex.
    Word query{};                                 ///< The vertex whose ancestry is asked for.

    /// The query and all that it depends on, each with its least distance from the query.
    std::map<Word, Index> ancestry() const {
      std::map<Word, Index> distance{{query, 0}};
      std::vector<Word> queue{query};
      for (std::size_t i = 0; i < queue.size(); ++i) {
        const Index next = distance[queue[i]] + 1;
        for (const Word& parent : parents.at(queue[i])) {
          if (distance.emplace(parent, next).second) queue.push_back(parent);
        }
      }
      return distance;
    }

    /// The fewest edges from the query back to a vertex without parents.
    Index depth() const {
      Index least = std::ssize(parents);
      for (const auto& [vertex, distance] : ancestry()) {
        if (parents.at(vertex).empty()) least = std::min(least, distance);
      }
      return least;
    }

    /// True if the list has each vertex of the ancestry once, after its parents, and nothing else.
    bool is_answered_by(std::span<const Word> list) const {
      std::set<Word> listed;
      const auto is_listed = [&](const Word& vertex) { return listed.contains(vertex); };
      for (const Word& vertex : list) {
        const auto entry = parents.find(vertex);
        if (entry == parents.end() || !std::ranges::all_of(entry->second, is_listed)) return false;
        if (!listed.insert(vertex).second) return false;
      }
      return is_listed(query) && listed.size() == ancestry().size();
    }
  };

  /// Refuses more vertices than there are names.
  explicit Brevo(const BrevoOptions& options = {})
      : options_(options), names_(options.multi ? Words{4, 2, 4} : Words{options.vertices, 1, 1}) {
    detail::expect_range("brevo", "N", options.vertices, 3, 1 << 12);
    require(static_cast<double>(options.vertices) <= names_.how_many(), "brevo: N is ", options.vertices,
            ", but with multi there are only ", names_.how_many(), " words");
  }

  static constexpr Index bos = 0;  ///< The token that starts an instance.
  /// The token between the edges and the vertex that is asked about.
  Index query() const { return names_.last_token() + 1; }
  /// The token before the answer.
  Index ans() const { return query() + 1; }
  /// The token after the answer.
  Index eos() const { return query() + 2; }
  Index vocab() const override { return eos() + 1; }

  Instance draw(Random& random, Split split) const override {
    const Index n = detail::graph_size(random, split, options_.vertices);
    const Parents parents = draw_graph(random, n);
    std::vector<std::pair<Index, Index>> edges;
    std::map<Index, Word> names;
    for (Index child = 0; child < n; ++child) {
      for (const Index parent : parents[child]) {
        edges.emplace_back(parent, child);
        names.insert({{parent, {}}, {child, {}}});
      }
    }
    const std::vector<Word> words = names_.draw(random, std::ssize(names));
    for (std::size_t i = 0; auto& [vertex, name] : names) name = words[i++];
    random.shuffle(std::span(edges));
    const Index asked = options_.random_query ? detail::between(random, 3 * n / 4, n - 1) : n - 1;

    Instance instance;
    instance.add(bos, false);
    for (const auto& [parent, child] : edges) {
      instance.add(names[parent], false);
      instance.add(names[child], false);
    }
    instance.add(query(), false);
    instance.add(names[asked], false);
    instance.add(ans(), true);
    for (const Index vertex : draw_order(random, parents, asked)) instance.add(names[vertex], true);
    instance.add(eos(), true);
    return instance;
  }

  /// Reads an instance as far as its query.
  Question question(std::span<const Token> tokens) const {
    Question result;
    bool sound = detail::take_token(tokens, bos);
    while (sound && !detail::take_token(tokens, query())) {
      const Word parent = names_.take(tokens);
      const Word child = names_.take(tokens);
      result.parents.try_emplace(parent);
      result.parents[child].push_back(parent);
      sound = !child.empty();
    }
    result.query = names_.take(tokens);
    require(sound && result.parents.contains(result.query), "brevo: the instance is malformed");
    return result;
  }

  /// `answer` is what lies between ANS and EOS. Any valid order passes.
  bool check(const Question& asked, std::span<const Token> answer) const {
    std::vector<Word> list;
    for (Word word = names_.take(answer); !word.empty(); word = names_.take(answer)) list.push_back(word);
    return answer.empty() && asked.is_answered_by(list);
  }

  /// The longest possible instance can be far too rare to matter. If it does not fit, this goes by a sample, and
  /// the rare window whose first instance is too long draws another.
  void check_context(Index context) const override {
    const Index n = options_.vertices;
    const Index most_edges = n > most_degree ? most_degree * n - 10 : n * (n - 1) / 2;
    if ((2 * most_edges + n + 1) * names_.longest + 4 <= context) return;
    Random random;
    Index longest = 0;
    for (Index i = 0; i < 20'000 / n; ++i) longest = std::max(longest, draw(random, Split::Test).size());
    expect_room("brevo", longest, context);
  }

  /// The model answers greedily. Chance knows how many vertices to list and that the query is last.
  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    const auto numbered = [&](Index number) { return begin_attempt(stream, number); };
    detail::for_groups(count, numbered, [&](std::vector<Attempt>& attempts) {
      write_answers(model, attempts);
      for (const Attempt& attempt : attempts) {
        const bool right = attempt.ended && check(attempt.asked, attempt.answer);
        tally.add_with_whole(Measure{"accuracy"}.at("depth", attempt.asked.depth()), right ? 1 : 0, attempt.chance);
      }
    });
    teacher_force(model, stream, count, tally, {});
  }

 private:
  using Parents = std::vector<std::vector<Index>>;
  static constexpr Index most_degree = 4;

  /// A question, and what a model has written in answer.
  struct Attempt {
    Question asked;
    std::vector<Token> prompt;
    Index length = 0;  // Of a right answer.
    double chance = 0;
    std::vector<Token> answer{};
    bool ended = false;  // The model closed its answer in time.
  };

  Attempt begin_attempt(const Stream& stream, Index number) const {
    Random random = stream.random(number);
    const Instance instance = first_instance(random, stream);
    Attempt attempt{.asked = question(instance.tokens),
                    .prompt = {instance.tokens.begin(), std::ranges::find(instance.tokens, ans()) + 1}};
    attempt.length = instance.size() - std::ssize(attempt.prompt) - 1;
    attempt.chance = guess(attempt.asked, random);
    return attempt;
  }

  void write_answers(Predictor& model, std::vector<Attempt>& attempts) const {
    std::vector<std::vector<Token>> prompts;
    prompts.reserve(attempts.size());
    for (const Attempt& attempt : attempts) prompts.push_back(attempt.prompt);
    model.continue_each(prompts, [&](Index i, std::span<const float> logits) -> std::optional<Token> {
      Attempt& attempt = attempts[i];
      const Token next = detail::likeliest(logits);
      attempt.ended = next == eos();
      if (attempt.ended || std::ssize(attempt.answer) == attempt.length) return {};
      return attempt.answer.emplace_back(next);
    });
  }

  Instance first_instance(Random& random, const Stream& stream) const override {
    Instance first = draw(random, stream.split);
    for (int tries = 0; first.size() > stream.context && tries < 20; ++tries) first = draw(random, stream.split);
    expect_room("brevo", first.size(), stream.context);
    return first;
  }

  static Parents draw_graph(Random& random, Index n) {
    const Index sources = detail::between(random, 1, (n - 1) / 4 + 1);
    Parents parents(n);
    std::vector<Index> children(n);
    std::vector<Index> pool;
    for (Index vertex = 0; vertex < n; pool.push_back(vertex++)) {
      if (vertex < sources) continue;
      const Index count = detail::between(random, 1, std::min(most_degree, std::ssize(pool)));
      for (Index i = 0; i < count; ++i) {
        std::swap(pool[i], pool[detail::between(random, i, std::ssize(pool) - 1)]);
        parents[vertex].push_back(pool[i]);
        ++children[pool[i]];
      }
      std::erase_if(pool, [&](Index parent) { return children[parent] == most_degree; });
    }
    return parents;
  }

  /// Peels vertices off from the query backwards, as the authors do. That is not uniform over the valid orders.
  static std::vector<Index> draw_order(Random& random, const Parents& parents, Index asked) {
    std::vector<Index> waiting(parents.size());  // Children in the answer that are not yet listed.
    for (Index vertex = asked; vertex >= 0; --vertex) {
      if (vertex != asked && waiting[vertex] == 0) continue;
      for (const Index parent : parents[vertex]) ++waiting[parent];
    }
    std::vector<Index> order;
    for (std::vector<Index> ready{asked}; !ready.empty();) {
      std::swap(ready[random.below(std::ssize(ready))], ready.back());
      order.push_back(ready.back());
      ready.pop_back();
      for (const Index parent : parents[order.back()]) {
        if (--waiting[parent] == 0) ready.push_back(parent);
      }
    }
    std::ranges::reverse(order);
    return order;
  }

  /// The share of some random lists that are right.
  static double guess(const Question& asked, Random& random) {
    constexpr int guesses = 16;
    std::vector<Word> others;
    for (const auto& [vertex, parents] : asked.parents) {
      if (vertex != asked.query) others.push_back(vertex);
    }
    const Index length = std::ssize(asked.ancestry());
    double right = 0;
    for (int i = 0; i < guesses; ++i) {
      random.shuffle(std::span(others));
      std::vector<Word> list(others.begin(), others.begin() + length - 1);
      list.push_back(asked.query);
      right += asked.is_answered_by(list) ? 1 : 0;
    }
    return right / guesses;
  }

  BrevoOptions options_;
  Words names_;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
