#include <canon/io/grammar_file.hpp>
#include <canon/tasks/brevo.hpp>
#include <canon/tasks/capo.hpp>
#include <canon/tasks/copy.hpp>
#include <canon/tasks/corpus.hpp>
#include <canon/tasks/depo.hpp>
#include <canon/tasks/lano.hpp>
#include <canon/tasks/mano.hpp>
#include <canon/tasks/mixture.hpp>
#include <canon/tasks/ngram.hpp>
#include <canon/tasks/structured.hpp>
#include <ranges>

#include "support/test.hpp"

using namespace canon;
using namespace canon::tasks;

namespace {

using Tokens = std::vector<Token>;
using Prefix = std::span<const Token>;

/// A model whose next-token probabilities are a function of the prefix.
class Oracle : public Predictor {
 public:
  using Rule = std::function<void(Prefix, std::vector<double>& probabilities)>;
  Oracle(Index vocab, Rule rule) : vocab_(vocab), rule_(std::move(rule)) {}

  View<const float> read(Prefix tokens) override {
    logits_.clear();
    for (std::size_t t = 1; t <= tokens.size(); ++t) add_row(tokens.first(t));
    return {logits_.data(), std::ssize(tokens), vocab_};
  }
  std::span<const float> prompt(Prefix tokens) override {
    tokens_.assign(tokens.begin(), tokens.end() - 1);
    return append(tokens.back());
  }
  std::span<const float> append(Token token) override {
    tokens_.push_back(token);
    logits_.clear();
    add_row(tokens_);
    return logits_;
  }
  Index parameters(Index unused_tokens) const override { return 1000 - unused_tokens; }

 private:
  void add_row(Prefix prefix) {
    std::vector<double> probabilities(vocab_);
    rule_(prefix, probabilities);
    for (const double p : probabilities) logits_.push_back(static_cast<float>(std::log(p + 1e-30)));
  }

  Index vocab_;
  Rule rule_;
  Tokens tokens_;
  std::vector<float> logits_;
};

std::map<std::string, Score> scores_of(const Task& task, Index context, Index count, const Oracle::Rule& rule) {
  Oracle model(task.vocab(), rule);
  Tally tally;
  task.score(model, {1, Split::Test, context}, count, tally);
  std::map<std::string, Score> scores;
  for (const Score& score : tally.scores()) scores[score.measure.name()] = score;
  return scores;
}

/// Knows the test windows by heart, but may be made to slip at some of their tokens.
Oracle::Rule by_heart(const Task& task, Index context, Index count, const std::function<bool(Prefix)>& slips = {}) {
  std::map<Tokens, Token> next;
  for (Index number = 0; number < count; ++number) {
    const Tokens tokens = task.window({1, Split::Test, context}, number).tokens;
    for (auto at = tokens.begin() + 1; at != tokens.end(); ++at) next[{tokens.begin(), at}] = *at;
  }
  return [next, slips](Prefix prefix, std::vector<double>& probabilities) {
    const auto found = next.find({prefix.begin(), prefix.end()});
    probabilities[found == next.end() || (slips && slips(prefix)) ? 0 : found->second] = 1;
  };
}

/// The root yields "1 2", or a symbol that yields "1" or "1 2", twice.
Grammar ambiguous() { return {{{{{0}, {1, 1}}}, {{{0, 1}}, {{0}, {0, 1}}}}, 2}; }

}  // namespace

TEST_CASE("windows are packed from whole instances, and depend only on their stream and number") {
  const Depo depo({.nodes = 6, .hops = 3, .words = {3, 1, 2}, .queries = 2});
  const Stream stream{7, Split::Train, 60};
  for (Index number = 0; number < 50; ++number) {
    const Window window = depo.window(stream, number);
    CHECK((window.size() <= 60 && window.mask.back() == 1 && !window.ends.empty()));
    for (Index start = 0; const Index end : window.ends) {
      const Prefix instance = Prefix(window.tokens).subspan(start, end - start);
      for (const Depo::Query& query : depo.solve(instance)) {
        CHECK(std::ranges::equal(query.answer, instance.subspan(query.answer_at, query.answer.size())));
        CHECK((window.mask[start + query.answer_at - 2] == 0 && window.mask[start + query.answer_at - 1] == 1));
      }
      start = end;
    }
  }
  const Tokens all = depo.windows(stream, 0, 4).tokens;
  const Tokens last = depo.windows(stream, 2, 2).tokens;
  CHECK(std::ranges::equal(last, Prefix(all).last(last.size())));
  CHECK(depo.windows({8, Split::Train, 60}, 0, 4).tokens != all);
  CHECK(depo.windows({7, Split::Test, 60}, 0, 4).tokens != depo.windows({7, Split::Validation, 60}, 0, 4).tokens);
}

TEST_CASE("vocabularies are compact") {
  const auto check_compact = [](const Task& task) {
    std::set<Token> seen;
    Random random;
    for (int i = 0; i < 300; ++i) {
      for (const Token token : task.draw(random, Split::Train).tokens) seen.insert(token);
    }
    CHECK((*seen.begin() == 0 && *seen.rbegin() == task.vocab() - 1 && std::ssize(seen) == task.vocab()));
  };
  check_compact(Depo({.nodes = 5, .hops = 3, .words = {6}}));
  check_compact(Depo({.nodes = 5, .hops = 3, .words = {3, 2, 3}, .separator = true}));
  check_compact(Brevo({.vertices = 7}));
  check_compact(Brevo({.vertices = 7, .multi = true, .random_query = true}));
  check_compact(Mano({.operators = 3, .ops = "*/"}));
  check_compact(Mano({.operators = 2, .augment = false, .modulus = 6}));
  check_compact(Lano(ambiguous()));
  check_compact(Capo({.people = 27, .sizes = {3, 3, 3, 2, 2, 2, 3, 2, 2, 2, 2, 2}}));
}

TEST_CASE("Depo scores whole words, by hops") {
  const Depo depo({.nodes = 5, .hops = 3, .words = {3, 2, 2}, .queries = 1});
  auto perfect = scores_of(depo, 30, 40, by_heart(depo, 30, 40));
  for (const char* name : {"accuracy", "accuracy/hops=1", "accuracy/hops=2", "accuracy/hops=3"})
    CHECK((perfect[name].value == 1 && perfect[name].chance == 0.25));
  const auto after_ans = [&](Prefix prefix) { return prefix.back() == depo.ans(); };
  auto half_right = scores_of(depo, 30, 40, by_heart(depo, 30, 40, after_ans));
  CHECK(half_right["accuracy"].value == 0);
  CHECK(half_right["token_accuracy"].value == 0.5);
}

TEST_CASE("Brevo accepts any valid order, and nothing else") {
  const Brevo brevo({.vertices = 5});
  const Brevo::Question asked = brevo.question(Tokens{0, 1, 3, 2, 3, 3, 4, 1, 5, 6, 4, 7});
  CHECK(asked.depth() == 2);
  for (const Tokens& right : {Tokens{1, 2, 3, 4}, Tokens{2, 1, 3, 4}}) CHECK(brevo.check(asked, right));
  for (const Tokens& wrong : std::vector<Tokens>{{},
                                                 {1, 3, 2, 4},
                                                 {1, 2, 3},
                                                 {1, 2, 3, 5},
                                                 {1, 2, 5, 3, 4},
                                                 {1, 1, 2, 3, 4},
                                                 {1, 2, 3, 4, 7},
                                                 {1, 2, 3, 4, 0}})
    CHECK(!brevo.check(asked, wrong));

  const Brevo words({.vertices = 6, .multi = true});
  CHECK(scores_of(words, 200, 20, by_heart(words, 200, 20))["accuracy"].value == 1);
  const auto never_ends = [&, rule = by_heart(words, 200, 20)](Prefix prefix, std::vector<double>& probabilities) {
    rule(prefix, probabilities);
    probabilities[words.eos()] = 0;
  };
  CHECK(scores_of(words, 200, 20, never_ends)["accuracy"].value == 0);
}

TEST_CASE("Mano evaluates prefix expressions, and scores their last token") {
  const Mano mano({.operators = 2, .ops = "+-*/", .augment = false});
  const auto op = [&](char sign) { return static_cast<Token>(mano.op(sign)); };
  CHECK(mano.solve(Tokens{0, 0, op('-'), 3, op('*'), 5, 6}) == 19);
  CHECK(mano.solve(Tokens{0, 0, op('/'), 1, op('+'), 22, 3}) == 12);
  CHECK(!mano.solve(Tokens{0, 0, op('/'), 1, op('+'), 22, 1}));
  auto zeros = scores_of(mano, 30, 200, [](Prefix, std::vector<double>& probabilities) { probabilities[0] = 1; });
  CHECK((zeros["accuracy"].count == 600 && zeros["accuracy"].value > 0));
  for (const char* name : {"accuracy", "accuracy/operators=1"}) CHECK(zeros[name].value == zeros[name].chance);
  CHECK(scores_of(mano, 30, 20, by_heart(mano, 30, 20))["accuracy"].value == 1);
}

TEST_CASE("the parser sums over every derivation") {
  using Rows = std::vector<std::vector<double>>;
  const Parse whole = parse(ambiguous(), Tokens{1, 2});
  CHECK(whole.valid);
  CHECK(whole.next == Rows{{0, 1, 0}, {0, 0.25, 0.75}, {2.0 / 3, 1.0 / 3, 0}});
  CHECK(!parse(ambiguous(), Tokens{1}).valid);
  CHECK(!parse(ambiguous(), Tokens{}).valid);
  CHECK(parse(ambiguous(), Tokens{1, 2, 2, 1}).next == whole.next);
  CHECK(!parse(ambiguous(), Tokens{1, 2, 1, 2, 1, 2, 1}).valid);
}

TEST_CASE("the parser reaches sentences that would underflow a double") {
  std::vector<Grammar::Level> levels(11, {{{0, 0}}});
  levels.push_back({{{0}, {1}, {2}}});
  const Grammar grammar(levels, 3);
  Random random;
  const Parse result = parse(grammar, grammar.sentence(random));
  CHECK((result.valid && result.next.size() == 2049 && near(result.next[2047][3], 1.0 / 3, 1e-15)));
}

TEST_CASE("Lano's exact distribution has no KL and writes only sentences") {
  const Lano lano(ambiguous());
  auto exact = scores_of(lano, 8, 50, [&](Prefix prefix, std::vector<double>& probabilities) {
    const auto start = std::find(prefix.rbegin(), prefix.rend(), Lano::bos).base();
    probabilities = parse(lano.grammar(), Prefix(start, prefix.end())).next.back();
  });
  CHECK((exact["accuracy"].value == 1 && exact["accuracy"].chance < 0.3));
  CHECK((near(exact["kl"].value, 0, 1e-6) && near(exact["smoothed_kl"].value, 0, 1e-6) && exact["kl"].chance > 0.3));
  CHECK(scores_of(lano, 8, 5, [](Prefix, std::vector<double>& next) { next[1] = 1; })["accuracy"].value == 0);
}

TEST_CASE("the default grammar has the published lengths") {
  const Grammar grammar = Grammar::standard();
  Random random;
  double total = 0;
  for (int i = 0; i < 1000; ++i) total += static_cast<double>(grammar.sentence(random).size());
  CHECK(grammar.longest() == 448);
  CHECK(near(total / 1000, 244.5, 5 * 56.2 / std::sqrt(1000)));
}

TEST_CASE("drawn grammars keep to their family, and read back") {
  const Grammar grammar = detail::draw_grammar({{"depth", 4}, {"deg_min", 3}, {"deg_max", 4}, {"seed", 2}}, "");
  for (const Grammar::Level& level : grammar.levels()) {
    std::set<Grammar::Rule> seen;
    for (const Grammar::Symbol& symbol : level) {
      CHECK((symbol.size() == 3 || symbol.size() == 4));
      for (const Grammar::Rule& rule : symbol)
        CHECK(
            (seen.insert(rule).second && rule.size() >= 2 && std::set(rule.begin(), rule.end()).size() == rule.size()));
    }
  }
  CHECK(parse_grammar(grammar_json(grammar), "").levels() == grammar.levels());
  CHECK(detail::draw_grammar({{"depth", 3}, {"num_sym", 9}, {"num_sym_mode", 1}}, "").size(2) == 6);
  CHECK_ERROR("only 12 rules", detail::draw_grammar({{"deg_max", 5}}, ""));
  CHECK_ERROR("len_max is 4", detail::draw_grammar({{"len_max", 4}}, ""));
  CHECK_ERROR("can yield more than", detail::draw_grammar({{"depth", 60}}, ""));
}

TEST_CASE("malformed and cyclic grammars are refused") {
  const auto read_with = [](const char* pointer, const char* value) {
    Json json = grammar_json(ambiguous());
    json[Json::json_pointer(pointer)] = Json::parse(value);
    parse_grammar(json, "g");
  };
  CHECK_ERROR("g: all[2][0].children is [[0]], but must be null", read_with("/all/2/0/children", "[[0]]"));
  CHECK_ERROR("cyclic", read_with("/all/1/0/depth", "0"));
  CHECK_ERROR("symbol 1 of level 1 has the child 7", read_with("/all/1/1/children/0/0", "7"));
  CHECK_ERROR("all[1][1].children is", read_with("/all/1/1/children/0/0", "-1"));
  CHECK_ERROR("has no rules", read_with("/all/0/0/children", "[]"));
  CHECK_ERROR("has an empty rule", read_with("/all/0/0/children/0", "[]"));
  CHECK_ERROR("depth is 3", read_with("/depth", "3"));
  CHECK_ERROR("sizes is", read_with("/sizes/1", "3"));
  CHECK_ERROR("all is", read_with("/all/1", "null"));
}

TEST_CASE("Capo shows everyone equally often, and always with the same facts") {
  const Capo capo({.people = 10});
  const Stream stream{0, Split::Train, 50};
  std::map<Tokens, std::vector<std::set<Token>>> told;
  for (Index number = 0; number < capo.windows_for(3, stream.context); ++number) {
    const Window window = capo.window(stream, number);
    REQUIRE(window.ends == std::vector<Index>{23, 46});
    for (const auto start : {window.tokens.begin(), window.tokens.begin() + 23}) {
      std::set<Token> facts(start, start + 23);
      std::erase_if(facts, [&](Token token) { return token >= capo.vocab() - 300; });  // The templates.
      told[{start + 1, start + 4}].push_back(facts);
    }
  }
  CHECK(told.size() == 10);
  for (const auto& [name, facts] : told) CHECK(facts == std::vector(3, facts[0]));
}

TEST_CASE("Capo counts the bits that a model stores") {
  // Two people, each with one of two first names, and nothing else to learn but one of four majors.
  const Capo capo({.people = 2, .sizes = {2, 1, 1, 1, 1, 1, 1, 1, 4, 1, 1, 1}});
  constexpr Token first_major = 10;
  const Token major_template = static_cast<Token>(capo.vocab()) - 3;
  std::map<Token, Token> majors;
  for (Index number = 0; number < 2; ++number) {
    const Tokens tokens = capo.window({0, Split::Train, 23}, number).tokens;
    majors[tokens[1]] = std::ranges::find(tokens, major_template)[1];
  }
  const auto model = [&](bool remembers) {
    return [&, remembers](Prefix prefix, std::vector<double>& next) {
      const std::map<Token, Token> fixed{{1, 3}, {2, 3}, {3, 4}, {16, 5}, {5, 6}, {6, 7}, {17, 8}, {18, 9}, {20, 14}};
      if (prefix.back() == 0) {
        next[1] = next[2] = 0.5;
      } else if (prefix.back() == major_template) {
        for (Token major = first_major; major < first_major + 4; ++major)
          next[major] = !remembers || major == majors[prefix[1]] ? 1 : 0;
      } else {
        next[fixed.contains(prefix.back()) ? fixed.at(prefix.back()) : 15] = 1;
      }
    };
  };
  const double parameters = majors[1] == majors[2] ? 997 : 998;
  CHECK(near(scores_of(capo, 23, 2, model(false))["bits_per_parameter"].value, 0, 1e-9));
  auto perfect = scores_of(capo, 23, 2, model(true));
  CHECK(near(perfect["bits_per_parameter"].value, 4 / parameters, 1e-9));
  CHECK(near(perfect["ceiling"].value, 4 / parameters, 1e-12));
}

TEST_CASE("a mixture keeps its parts apart, by weight") {
  const auto copy = std::make_shared<Copy>(CopyOptions{3});
  const Mixture mixture({{"a", copy, 3}, {"b", copy, 1}});
  int from_second = 0;
  for (Index number = 0; number < 1000; ++number) {
    const auto [least, most] = std::ranges::minmax(mixture.window({0, Split::Train, 16}, number).tokens);
    REQUIRE(most - least == 4);
    from_second += least == 5 ? 1 : 0;
  }
  CHECK(near(from_second, 250, 5 * std::sqrt(1000 * 0.25 * 0.75)));
  auto scores = scores_of(mixture, 8, 10, [](Prefix prefix, std::vector<double>& next) {
    next[prefix.size() > 4 && prefix[0] >= 5 ? prefix[prefix.size() - 4] : 4] = 1;  // Copies only for the second.
  });
  CHECK((scores["a.accuracy"].value == 0 && scores["b.accuracy"].value == 1 && scores["b.exact_match"].value == 1));
}

TEST_CASE("the n-gram tasks have the published layout, rules and shares") {
  const Ngram suite({.polysemous = 1, .scrambled = 1});
  CHECK(suite.vocab() == 10240);
  Random random;
  std::map<std::string, double> seen, by_a, by_b;
  for (int i = 0; i < 1200; ++i) {
    Instance instance = suite.draw(random, Split::Train);
    Tokens& tokens = instance.tokens;
    seen[instance.slice] += 1;
    if (instance.slice.starts_with("mode")) {
      REQUIRE(tokens[1] == (instance.slice == "mode_a" ? 5990 : 5991));
      tokens.erase(tokens.begin() + 1);
    }
    REQUIRE((tokens.size() == 133 && tokens[0] == 9999 && tokens[3] == 9995 && tokens[132] == 9998));
    REQUIRE(
        (std::ranges::count(instance.mask, 1) == 128 && instance.mask.back() == 0 && instance.mask.end()[-129] == 1));
    tokens.erase(tokens.begin() + 3);
    double &a = by_a[instance.slice], &b = by_b[instance.slice];
    for (std::size_t t = 3; t < 131; ++t) {
      a += tokens[t] - 6000 == (487 * (tokens[t - 2] - 6000) + 479 * (tokens[t - 1] - 6000) + 86) % 512 ? 1 : 0;
      b += tokens[t] - 6000 == (489 * (tokens[t - 2] - 6000) + 9 * (tokens[t - 1] - 6000) + 94) % 512 ? 1 : 0;
    }
  }
  for (const auto& [slice, share] :
       {std::pair{"stable", 1.0 / 3}, {"mode_a", 1.0 / 6}, {"mode_b", 1.0 / 6}, {"scrambled", 1.0 / 3}})
    CHECK(near(seen[slice], 1200 * share, 5 * std::sqrt(1200 * share)));
  CHECK((by_a["stable"] == 128 * seen["stable"] && by_a["mode_a"] == 128 * seen["mode_a"]));
  CHECK(by_b["mode_b"] == 128 * seen["mode_b"]);
  CHECK(near(by_a["scrambled"], seen["scrambled"] / 4, 5 * std::sqrt(seen["scrambled"] / 4)));  // One in 512.
  CHECK_ERROR("can take 133 tokens", suite.check_context(132));
  CHECK_ERROR("not all zero", Ngram({.stable = 0}));
  CHECK_ERROR("without compact", Ngram({.symbols = 4000}));
}

TEST_CASE("the published n-gram rules have the published periods") {
  const auto period = [](const NgramRule& rule, Index a, Index b) {
    Index steps = 0;
    for (Index x = a, y = b; steps == 0 || x != a || y != b; ++steps)
      x = std::exchange(y, (rule.first * x + rule.second * y + rule.offset) % 512);
    return steps;
  };
  Random random;
  Index longest_a = 0, longest_b = 0, repeating = 0;
  for (int i = 0; i < 800; ++i) {
    const Index a = random.below(512), b = random.below(512);
    longest_a = std::max(longest_a, period(NgramOptions{}.rule_a, a, b));
    longest_b = std::max(longest_b, period(NgramOptions{}.rule_b, a, b));
    repeating += period(NgramOptions{}.rule_a, a, b) < 128 ? 1 : 0;
  }
  CHECK((longest_a == 192 && longest_b == 768));
  CHECK(near(static_cast<double>(repeating), 200, 5 * std::sqrt(800 * 0.25 * 0.75)));
}

TEST_CASE("a screening task has one instance to a window, from a finite set, and scores its slices apart") {
  const Ngram suite({.polysemous = 1, .scrambled = 1, .symbols = 32, .length = 6, .instances = 5, .compact = true});
  std::set<Tokens> training, test;
  for (Index number = 0; number < 100; ++number) {
    training.insert(suite.window({1, Split::Train, 64}, number).tokens);
    test.insert(suite.window({1, Split::Test, 64}, number).tokens);
  }
  CHECK((training.size() == 5 && test.size() > 90 && suite.vocab() == 37));
  for (const Tokens& tokens : test) CHECK(std::ranges::count(tokens, suite.bos()) == 1);

  auto scores = scores_of(suite, 64, 600, [&](Prefix prefix, std::vector<double>& next) {  // Knows only rule A.
    Tokens symbols{0, 0};
    std::ranges::copy_if(prefix, std::back_inserter(symbols), [](Token token) { return token < 32; });
    std::fill_n(next.begin(), 32, 0.5 / 31);
    next[(487 * symbols.end()[-2] + 479 * symbols.back() + 86) % 32] = 0.5;
  });
  CHECK((scores["stable.exact_match"].value == 1 && scores["mode_a.accuracy"].value == 1));
  CHECK(near(scores["stable.loss"].value, std::log(2), 1e-6));
  CHECK(near(scores["mode_b.accuracy"].value, 2.0 / 32, 0.05));  // Where the two rules agree.
  CHECK(near(scores["scrambled.accuracy"].value, 1.0 / 32, 0.02));
  CHECK((near(scores["accuracy"].chance, 1.0 / 32, 0.002) && near(scores["loss"].chance, std::log(32), 0.02)));
  CHECK(scores["accuracy"].count == 3600);
}

TEST_CASE("the structured mixture has the published ids, masks and shares") {
  const Structured mixture;
  Random random;
  std::map<std::string, double> seen;
  std::map<std::string, std::set<Token>> ids, targets;
  Index shortest_depo = 2048;
  for (int i = 0; i < 600; ++i) {
    const Instance instance = mixture.draw(random, Split::Test);
    seen[instance.slice] += 1;
    REQUIRE((instance.tokens.front() == 9999 && instance.tokens.back() == 9998));
    ids[instance.slice].insert(instance.tokens.begin() + 1, instance.tokens.end() - 1);
    for (Index t = 0; t < instance.size(); ++t) {
      if (instance.mask[t] == 1) targets[instance.slice].insert(instance.tokens[t]);
    }
    if (instance.slice == "depo") shortest_depo = std::min(shortest_depo, instance.size());
    if (instance.slice != "mano") continue;
    REQUIRE((instance.size() == 15 && instance.tokens[12] == 9995 && std::ranges::count(instance.mask, 1) == 1));
    std::vector<int> stack;
    for (const Token token : Prefix(instance.tokens).subspan(1, 11) | std::views::reverse) {
      stack.push_back(token - 5000);
      if (token >= 5000) continue;
      const int left = stack.end()[-2], right = stack.end()[-3];
      stack.resize(stack.size() - 3);
      stack.push_back((token == 4000 ? left + right : token == 4001 ? left + 23 - right : left * right) % 23);
    }
    REQUIRE(instance.tokens[13] == 5000 + stack.at(0));
  }
  const auto with_range = [](std::set<Token> tokens, Token first, Token last) {
    while (first <= last) tokens.insert(first++);
    return tokens;
  };
  CHECK(ids["depo"] == with_range(with_range({9995}, 9201, 9206), 8201, 8216));
  CHECK(targets["depo"] == with_range({9995}, 9201, 9206));
  CHECK(ids["mano"] == with_range({4000, 4001, 4002, 9995}, 5000, 5022));
  CHECK(targets["lano"] == std::set<Token>{9400, 9401, 9402, 9998});
  CHECK(shortest_depo < 200);  // The law of training, in every split.
  for (const auto& [slice, share] : {std::pair{"depo", 0.4}, {"lano", 0.3}, {"mano", 0.3}})
    CHECK(near(seen[slice], 600 * share, 4 * std::sqrt(600 * share * (1 - share))));
  mixture.check_context(2048);
  CHECK_ERROR("set compact", Structured({.modulus = 4000}));
}

TEST_CASE("the DP-KL is zero for the grammar's own distribution, and counts what goes to other tokens") {
  const Structured mixture({.depo = {.nodes = 3, .hops = 1, .words = {3, 1, 1}},
                            .grammar = ambiguous(),
                            .operators = 1,
                            .modulus = 2,
                            .compact = true});
  REQUIRE(mixture.vocab() == 3 + 3 + 1 + 2 + 2 + 3);
  const auto kl = [&](double wasted) {
    return scores_of(mixture, 32, 4, [&](Prefix prefix, std::vector<double>& next) {
      Tokens sentence;
      for (const Token token : prefix.subspan(1)) sentence.push_back(token - 6);
      next[0] = 1;
      if (std::ranges::any_of(sentence, [](Token token) { return token != 1 && token != 2; })) return;
      const std::vector<double> exact = parse(ambiguous(), sentence).next.back();
      next[0] = wasted, next[2] = exact[0], next[7] = exact[1], next[8] = exact[2];
    })["kl"];
  };
  CHECK((near(kl(0).value, 0, 1e-6) && kl(0).count == 16 && kl(0).chance > 0.1));
  CHECK(near(kl(1).value, std::log(2), 1e-6));
}

TEST_CASE("a corpus never trains on what it holds out") {
  const Corpus corpus({100, [](Index at) { return static_cast<Token>(at); }, 100, 0.1});
  for (const auto& [split, first, last] :
       {std::tuple{Split::Train, 0, 79}, {Split::Validation, 80, 89}, {Split::Test, 90, 99}}) {
    std::set<Token> seen;
    for (Index number = 0; number < 1000; ++number) {
      for (const Token token : corpus.window({0, split, 8}, number).tokens) seen.insert(token);
    }
    CHECK((*seen.begin() == first && *seen.rbegin() == last));
  }
  CHECK_ERROR("held_out leaves only 10", corpus.check_context(11));
}
