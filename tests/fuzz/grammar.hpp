// Grammar files, and the settings that draw a grammar.
#pragma once

#include <canon/io/grammar_file.hpp>
#include <canon/tasks/parser.hpp>

#include "target.hpp"

namespace fuzz {

/// An input with the key `seed` is settings, and any other a file.
struct Grammar : Target {
  std::vector<std::string> seeds() override {
    std::vector<std::string> seeds{
        R"({"seed":1,"sizes":[1,2,3],"deg_min":1,"deg_max":2,"len_min":1,"len_max":2,"disallow_duplicate_seq":false})",
        R"({"seed":2,"depth":1,"num_sym":4,"num_sym_mode":3,"disallow_duplicate_sym":false})",
        R"({"seed":3,"depth":3,"num_sym":3,"num_sym_mode":2,"disallow_duplicate_sym":true})"};
    for (const std::string& settings : std::vector(seeds))
      seeds.push_back(canon::grammar_json(canon::detail::draw_grammar(Json::parse(settings), "")).dump());
    return seeds;
  }

  void read(const std::string& input) override {
    const fs::path path = directory / "grammar.json";
    write_file(path, input);
    const auto draw = [&] {
      const Json settings = canon::detail::read_json(path);
      return canon::detail::with_prefix(path.string() + ": ",
                                        [&] { return canon::detail::draw_grammar(settings, ""); });
    };
    const canon::tasks::Grammar grammar =
        input.find("\"seed\"") != std::string::npos ? draw() : canon::read_grammar(path);
    if (grammar.longest() > 48 || grammar.terminals() > 16) return;  // Parsing takes cubic time.
    surely([&] {
      ensure(canon::parse_grammar(canon::grammar_json(grammar), "").levels() == grammar.levels(),
             "it saves as another");
      canon::Random random;
      const std::vector<canon::Token> sentence = grammar.sentence(random);
      ensure(std::ssize(sentence) <= grammar.longest(), "a sentence is longer than the longest");
      ensure(canon::tasks::parse(grammar, sentence).valid, "its own sentence does not parse");
    });
  }
};

}  // namespace fuzz
