// The generators, checkers and parser against the authors' own.
#include <canon/io/grammar_file.hpp>
#include <canon/tasks/brevo.hpp>
#include <canon/tasks/depo.hpp>
#include <canon/tasks/lano.hpp>
#include <canon/tasks/mano.hpp>

#include "playground/readers.hpp"
#include "reference.hpp"

using namespace canon;
using namespace canon::tasks;

namespace {

using Tokens = std::vector<Token>;
using Quantities = std::map<std::string, double>;

Json reference(const std::string& name) {
  return detail::read_json(reference_directory() / "tasks" / (name + ".json"));
}

/// As `canon data` reads the same settings.
std::shared_ptr<const Task> task_for(const std::string& name, Json setting) {
  setting["name"] = name;
  setting.erase("split");
  if (name == "lano") setting["grammar"] = "grammars/" + setting["grammar"].get<std::string>() + ".json";
  return detail::read_task({setting, ""}, reference_directory() / "tasks").task;
}

Tokens relabelled(const Json& ids, const std::function<Index(Index)>& ours) {
  Tokens tokens;
  for (const Json& id : ids) tokens.push_back(static_cast<Token>(ours(id.get<Index>())));
  return tokens;
}

double number(auto value) { return static_cast<double>(value); }

Quantities quantities_of(const Depo& depo, const Instance& instance) {
  const std::vector<Depo::Query> queries = depo.solve(instance.tokens);
  const std::span<const Token> edges(instance.tokens.begin() + 1,
                                     std::ranges::find_if(instance.tokens, [&](Token t) { return t > depo.ans(); }));
  const double words = number(std::ranges::count_if(edges, [&](Token t) { return t > depo.ans() / 2; }));
  Quantities result{{"n", words / 2},
                    {"queries", queries.size()},
                    {"mask_sum", std::ranges::count(instance.mask, 1)},
                    {"mean_word_length", number(edges.size()) / words}};
  for (const Depo::Query& query : queries) {
    result["mean_k"] += number(query.hops) / number(queries.size());
    result["mean_answer_length"] += number(query.answer.size()) / number(queries.size());
  }
  return result;
}

Quantities quantities_of(const Brevo& brevo, const Instance& instance, bool multi) {
  const Brevo::Question asked = brevo.question(instance.tokens);
  std::span<const Token> answer(std::ranges::find(instance.tokens, brevo.ans()) + 1, instance.tokens.end() - 1);
  Quantities result{
      {"visible_vertices", asked.parents.size()}, {"answer_tokens", answer.size()}, {"depth", asked.depth()}};
  for (const auto& [vertex, parents] : asked.parents) {
    result["edges"] += number(parents.size());
    result["visible_sources"] += parents.empty() ? 1 : 0;
  }
  const Words names = multi ? Words{4, 2, 4} : Words{brevo.query() - 1};
  double rank = 0;
  double sources = 0;
  double listed = 0;
  while (!answer.empty()) {
    if (asked.parents.at(names.take(answer)).empty()) rank += listed, sources += 1;
    listed += 1;
  }
  result["answer_vertices"] = listed;
  result["mean_source_rank"] = rank / sources / listed;
  return result;
}

Index tree_height(const Tokens& tokens, std::size_t& at) {
  if (tokens[at++] < 23) return 0;
  const Index left = tree_height(tokens, at);
  return 1 + std::max(left, tree_height(tokens, at));
}

Quantities quantities_of(const Json& entry, const Task& task, const Instance& instance) {
  Quantities result;
  const double size = number(instance.size());
  if (entry["task"] == "depo") result = quantities_of(dynamic_cast<const Depo&>(task), instance);
  if (entry["task"] == "brevo")
    result = quantities_of(dynamic_cast<const Brevo&>(task), instance, entry["setting"]["multi"]);
  result["length"] = entry["task"] == "lano" ? size - 1 : size;
  if (entry["task"] == "mano") {
    std::size_t at = 2;
    result["tree_height"] = number(tree_height(instance.tokens, at));
    result["operators"] = (number(at) - 3) / 2;
    result["value"] = instance.tokens.back();
    result["value_is_zero"] = instance.tokens.back() == 0 ? 1 : 0;
  }
  for (Token t = 1; t <= 3 && entry["task"] == "lano"; ++t)
    result[detail::join("share_of_", t)] = number(std::ranges::count(instance.tokens, t)) / (size - 1);
  return result;
}

}  // namespace

TEST_CASE("the generators have the statistics of the authors'") {
  if (skipped()) return;
  const Json stats = reference("stats");
  for (const Json& entry : stats["entries"]) {
    const auto task = task_for(entry["task"], entry["setting"]);
    const Split split = entry["setting"].value("split", "train") == "test" ? Split::Test : Split::Train;
    const int count = entry["task"] == "mano" ? 10'000 : split == Split::Test ? 600 : 1500;
    Random random(1);
    Quantities sums;
    Quantities squares;
    for (int i = 0; i < count; ++i) {
      for (const auto& [name, value] : quantities_of(entry, *task, task->draw(random, split)))
        sums[name] += value, squares[name] += value * value;
    }
    REQUIRE(sums.size() == entry["stats"].size());
    for (const auto& item : sums) {
      const std::string& name = item.first;
      const std::string setting = entry["setting"].dump();
      const double mean = item.second / count;
      const double deviation = std::sqrt(std::max(0.0, squares[name] / count - mean * mean));
      const double their_mean = entry["stats"][name]["mean"];
      const double their_deviation = entry["stats"][name]["sd"];
      CAPTURE(setting, name, mean, deviation, their_mean, their_deviation);
      // The bounds are those that come with the data.
      const bool barely_varies = (name == "mean_word_length" && entry["setting"]["N"] == 375) ||
                                 (name == "visible_vertices" && split == Split::Test);
      const double error = their_deviation * std::sqrt(1 / entry["samples"].get<double>() + 1.0 / count);
      CHECK(near(mean, their_mean, 5 * error + (barely_varies ? 1e-3 : 0)));
      CHECK((barely_varies || near(deviation, their_deviation, 0.1 * their_deviation)));
    }
  }
}

TEST_CASE("Depo's checker gives the verdicts of the reference") {
  if (skipped()) return;
  const Json file = reference("depo");
  for (const Json& item : file["cases"]) {
    const auto task = task_for("depo", item["setting"]);
    const auto& depo = dynamic_cast<const Depo&>(*task);
    const std::vector<Depo::Query> queries = depo.solve(relabelled(item["tokens"], [&](Index id) {
      if (id == 9999 || id == 9700) return id == 9999 ? Depo::bos : depo.separator();
      return id == 9500 ? depo.ans() : id > 9000 ? depo.hop(id - 9000) : id;
    }));
    REQUIRE(queries.size() == item["queries"].size());
    for (std::size_t i = 0; const Json& theirs : item["queries"]) {
      const Depo::Query& query = queries[i++];
      CHECK(query.hops == theirs["k"].get<Index>());
      CHECK(query.start == theirs["query"].get<Word>());
      for (const Json& candidate : theirs["candidates"])
        CHECK((candidate["answer"].get<Word>() == query.answer) == candidate["correct"].get<bool>());
    }
  }
}

TEST_CASE("Brevo's checker gives the verdicts of the reference") {
  if (skipped()) return;
  const Json file = reference("brevo");
  for (const Json& item : file["cases"]) {
    const auto task = task_for("brevo", item["setting"]);
    const auto& brevo = dynamic_cast<const Brevo&>(*task);
    const Brevo::Question asked = brevo.question(relabelled(item["tokens"], [&](Index id) {
      return id == 9999 ? Brevo::bos : id == 9997 ? brevo.query() : id == 9998 ? brevo.ans() : id;
    }));
    CHECK(asked.depth() == item["depth"].get<Index>());
    for (const Json& candidate : item["candidates"])
      CHECK(brevo.check(asked, candidate["answer"].get<Tokens>()) == candidate["correct"].get<bool>());
  }
}

TEST_CASE("Mano's checker gives the verdicts of the reference") {
  if (skipped()) return;
  const Json file = reference("mano");
  for (const Json& item : file["cases"]) {
    const auto task = task_for("mano", item["setting"]);
    const auto& mano = dynamic_cast<const Mano&>(*task);
    const std::optional<Index> value = mano.solve(relabelled(item["tokens"], [&](Index id) {
      if (id <= 8) return mano.op("+-*/"[(id - 1) % 4]) + (id > 4 ? mano.synonym() : 0);
      return id >= 5000 && id < 5023 ? id - 5000 : mano.bos();
    }));
    for (const Json& candidate : item["candidates"])
      CHECK((value == candidate["answer"].get<Index>() - 5000) == candidate["correct"].get<bool>());
  }
}

TEST_CASE("Lano's distribution is the authors' to 1e-11") {
  if (skipped()) return;
  for (const std::string name : {"cfg3b", "cfg3f"}) {
    const Grammar grammar = read_grammar(reference_directory() / "tasks" / "grammars" / (name + ".json"));
    const Json file = reference("lano_" + name);
    std::vector<double> log_q = file["q"];
    for (double& q : log_q) q = std::log(q);
    for (const Json& item : file["cases"]) {
      Tokens tokens = item["tokens"];
      const Parse ours = parse(grammar, tokens);
      const std::vector<std::vector<double>> theirs = item["next"];
      CHECK(ours.valid == item["valid"].get<bool>());
      REQUIRE(ours.next.size() == theirs.size());
      tokens.push_back(0);
      double worst = 0;
      double log_probability = 0;
      double plain = 0;
      double smoothed = 0;
      for (std::size_t t = 0; t < theirs.size(); ++t) {
        for (std::size_t c = 0; c < 4; ++c)
          worst = std::max(
              worst, (ours.next[t][c] == 0) == (theirs[t][c] == 0) ? std::abs(ours.next[t][c] - theirs[t][c]) : 1);
        log_probability += std::log(ours.next[t][tokens[t]]);
        plain += detail::plain_kl(ours.next[t], log_q) / number(theirs.size());
        smoothed += detail::smoothed_kl(ours.next[t], log_q) / number(theirs.size());
      }
      CHECK(worst < 1e-11);
      if (!ours.valid) continue;
      CHECK(near(log_probability, item["log_prob"], 1e-12 * -log_probability));  // It has 13 digits.
      CHECK(near(plain, item["kl_plain_vs_q"], 1e-11));
      CHECK(near(smoothed, item["kl_smoothed_vs_q"], 1e-11));
    }
  }
}

TEST_CASE("grammars are written with the authors' ids") {
  if (skipped()) return;
  const Json theirs = reference("grammars/cfg3k");
  const Json ours = grammar_json(parse_grammar(theirs, "cfg3k"));
  for (const char* key : {"depth", "num_sym", "sizes", "idx", "count", "eos_token", "mask_token", "sep_token"})
    CHECK(ours[key].dump() == theirs[key].dump());
}
