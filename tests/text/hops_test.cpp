// The questions about birth years, and the subcommand that asks them.
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "command/hop_questions.hpp"
#include "reciting.hpp"
#include "support/command.hpp"

namespace {

namespace hops = canon::detail::hops;
using Strings = std::vector<std::string>;

/// Follows the sentences from a person to a year, and counts them.
std::pair<std::string, int> follow(const Strings& sentences, std::string person) {
  for (int steps = 1;; ++steps) {
    const std::string start = person + " was born in the ";
    const auto is_about = [&](const std::string& sentence) { return sentence.starts_with(start); };
    REQUIRE(std::ranges::count_if(sentences, is_about) == 1);
    std::string rest = std::ranges::find_if(sentences, is_about)->substr(start.size());
    rest.pop_back();
    if (rest.starts_with("year of ")) return {rest.substr(8), steps};
    person = rest.substr(std::string_view("same year as ").size());
  }
}

/// The counts of 3,000 draws, if they are of three outcomes that are equally likely.
void check_three_even_outcomes(const auto& draw) {
  std::map<decltype(draw()), int> counts;
  for (int i = 0; i < 3000; ++i) ++counts[draw()];
  CHECK(counts.size() == 3);
  for (const auto& count : counts) CHECK(std::abs(count.second - 1000) < 100);
}

/// To this tokenizer, any text is the one token 0.
constexpr const char* year_tokenizer = R"({"decoder": {"type": "Fuse"},
  "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "vocab": {"<unk>": 0, "19": 1, "507": 2}, "merges": []}})";

std::vector<nlohmann::json> prompts_of(const fs::path& directory, const std::string& flags) {
  std::istringstream lines(run_canon("hops " + quote(directory) + " --prompts " + flags).output);
  std::vector<nlohmann::json> prompts;
  for (std::string line; std::getline(lines, line);) prompts.push_back(nlohmann::json::parse(line));
  return prompts;
}

}  // namespace

TEST_CASE("hops: the answer is as many sentences away as there are hops, and each chain has its own year") {
  canon::Random random(1);
  for (const int hop_count : {1, 2, 4}) {
    const hops::Facts facts = hops::draw_facts({.hops = hop_count, .chains = 60}, hops::Names(), random);
    REQUIRE(std::ssize(facts.sentences) == canon::Index{60} * hop_count);
    CHECK(follow(facts.sentences, facts.person) == std::pair{facts.answer, hop_count});
    const std::span last_group = std::span(facts.sentences).last(60);
    CHECK(last_group.front().starts_with(facts.person));
    std::set<std::string> years;
    for (const std::string& sentence : last_group)
      years.insert(follow(facts.sentences, sentence.substr(0, sentence.find(" was "))).first);
    CHECK(years == std::set(facts.years.begin(), facts.years.end()));
    CHECK(years.size() == 60);
    CHECK((*years.begin() == "1950" && *years.rbegin() == "2009"));
  }
}

TEST_CASE("hops: the place of the right year tells nothing, after two hops or with any person") {
  canon::Random random(2);
  const hops::Names names("a\nb\nc\nd\ne\nf");
  for (const hops::Shape& shape :
       {hops::Shape{.hops = 2, .chains = 3}, hops::Shape{.hops = 1, .chains = 3, .asks_any_chain = true}}) {
    check_three_even_outcomes([&] {
      const hops::Facts facts = hops::draw_facts(shape, names, random);
      return std::ranges::find(facts.years, facts.answer) - facts.years.begin();
    });
  }
}

TEST_CASE("hops: filler is a run of sentences below the budget, and is spread evenly among the facts") {
  canon::Random random(3);
  const Strings sentences{"a", "bb", "ccc"};
  const auto filler = [&](canon::Index budget) {
    return hops::draw_filler(sentences, budget, [](const std::string& text) { return std::ssize(text); }, random);
  };
  CHECK(filler(0).empty());
  check_three_even_outcomes([&] { return filler(5); });
  const std::set<Strings> possible{{"a", "bb"}, {"bb"}, {"ccc", "a"}};
  for (int i = 0; i < 20; ++i) CHECK(possible.contains(filler(5)));
  CHECK_ERROR("the text has 6 tokens, which is too few for a filler of 7", filler(7));

  const auto merged = [&] { return hops::interleaved(Strings{"1", "2"}, Strings{"x"}, random); };
  check_three_even_outcomes(merged);
  for (int i = 0; i < 20; ++i) CHECK(std::set<std::string>{"x 1 2", "1 x 2", "1 2 x"}.contains(merged()));
}

TEST_CASE("hops: sentences and names are read alike however the file was saved") {
  for (const char* text :
       {"Title\n\nIt is 3.5\nlong. \"Is it?\" Yes\n", "\ufeffTitle \r\n\r\n It is 3.5\r\nlong.  \"Is it?\"\tYes"})
    CHECK(hops::sentences_of(text) == Strings{"Title", "It is 3.5 long.", "\"Is it?\"", "Yes"});
  canon::Random random(4);
  Strings names = hops::Names("\ufeffA b\r\n\r\n C  d \r\nA b").draw(2, random);
  std::ranges::sort(names);
  CHECK(names == Strings{"A b", "C d"});
}

TEST_CASE("hops: Wilson's interval") {
  // Each bound p solves (share - p)² = 1.96² p (1 - p) / trials.
  const hops::Bounds bounds = hops::wilson_interval(30, 100);
  CHECK(near(bounds.low, 0.21895, 1e-4));
  CHECK(near(bounds.high, 0.39585, 1e-4));
  CHECK(hops::wilson_interval(0, 10).low == 0);
  CHECK(near(hops::wilson_interval(0, 10).high, 0.27753, 1e-4));
}

TEST_CASE("canon hops prints its prompts with no model, and refuses texts that will not do") {
  const TemporaryDirectory directory;  // With no tokenizer, a token is a byte.
  const auto with_file = [&](const std::string& flag, const std::string& text) {
    write_file(directory / flag, text);
    return " --" + flag + " " + quote(directory / flag);
  };
  const nlohmann::json one =
      prompts_of(directory.path(), "--hops 1 --chains 1 --questions 1" + with_file("names", "A")).at(0);
  CHECK(one["prompt"] == "A was born in the year of " + one["answer"].get<std::string>() +
                             ". \n\nAnswer me: A was born in the year of ");

  const auto two =
      prompts_of(directory.path(), "--hops 2 --filler-tokens 0,6 --questions 1" + with_file("filler", "Oh. Oh."));
  REQUIRE(two.size() == 2);
  std::string padded = two[1]["prompt"];
  CHECK(padded.find("\n\n<context>") < padded.find("</context>\n\nAnswer me: "));
  REQUIRE(padded.find("Oh.") != padded.npos);
  padded.erase(padded.find(padded.find("Oh. ") != padded.npos ? "Oh. " : " Oh."), 4);
  CHECK(padded == two[0]["prompt"].get<std::string>());

  const auto ask = [&](const std::string& flags) { return run_canon("hops " + quote(directory.path()) + " " + flags); };
  check_refused(ask("--filler-tokens 9"), "give --filler FILE");
  check_refused(ask(with_file("filler", "Oh.")), "filler: the text has 4 tokens");
  check_refused(ask("--filler-tokens 5" + with_file("filler", "no end to it")), "no sentence that was drawn");
  check_refused(ask(with_file("names", "A\nB\nA")), "names: a question needs 5 different names");
  check_refused(ask("--chains 61"), "--chains");
  write_file(directory / "tokenizer.json", year_tokenizer);
  check_refused(ask(with_file("names", "A\n\xe9")), "names: the text is not UTF-8 at byte 3, on line 2");
}

TEST_CASE("canon hops scores a model that always says 19507") {
  const TemporaryDirectory directory;
  const fs::path model = train_to_repeat("0 1 2 ", directory);
  write_file(model / "tokenizer.json", year_tokenizer);
  const std::string flags = "--hops 2 --chains 6 --questions 300";
  int correct = 0;
  int stated = 0;
  for (const nlohmann::json& question : prompts_of(model, flags)) {
    correct += question["answer"] == "1950" ? 1 : 0;
    stated += question["prompt"].get<std::string>().find("1950") != std::string::npos ? 1 : 0;
  }
  REQUIRE((correct > 0 && stated > correct));
  const nlohmann::json row = nlohmann::json::parse(run_canon("hops " + quote(model) + " --json " + flags).output).at(0);
  CHECK(row["accuracy"] == correct / 300.0);
  CHECK(row["stated_year"] == stated / 300.0);
  CHECK(row["chance"] == 1 / 6.0);
  CHECK(near(row["high"], hops::wilson_interval(correct, 300).high, 1e-9));
  CHECK(run_canon("hops " + quote(model) + " --hops 1 --questions 1").output.find(" 20.0%") != std::string::npos);
}
