// The subcommands that need no model: tasks, data and grammar.
#include <canon/io/grammar_file.hpp>
#include <canon/io/token_ids.hpp>
#include <canon/tasks/parser.hpp>
#include <cstdio>
#include <iostream>

#include "playground/readers.hpp"
#include "playground/report.hpp"
#include "subcommands.hpp"

namespace canon::detail::command {
namespace {

void print_parse(const tasks::Grammar& rules, const std::string& line, const std::string& source) {
  const std::vector<Token> tokens = parse_ids(line, source);
  for (const Token token : tokens) {
    require(token >= 1 && token <= rules.terminals(), source, " has ", token, ", but the terminals are 1 to ",
            rules.terminals());
  }
  const tasks::Parse parse = tasks::parse(rules, tokens);
  std::cout << R"({"valid": )" << Json(parse.valid) << R"(, "next": )" << Json(parse.next) << "}\n" << std::flush;
}

}  // namespace

int list_tasks() {
  playground::Table table{{"task", "kind", "steps", "settings, as changes to those of the kind"}};
  for (const playground::TaskPreset& preset : playground::task_presets()) {
    const Json steps = Json::parse(preset.training).value("steps", Json());
    table.push_back(
        {preset.name, preset.kind, steps.is_null() ? "-" : steps.dump(), Json::parse(preset.settings).dump()});
  }
  std::cout << playground::aligned(table);
  return 0;
}

int data(const DataArguments& arguments) {
  Json settings = parse_json(arguments.settings, "--settings");
  settings["name"] = arguments.task;
  const Fields fields(settings, "task.");
  constexpr std::array splits{"train", "validation", "test"};
  const auto split = static_cast<tasks::Split>(fields.choice("split", splits, splits[0]));
  const auto task = read_task(fields, {}).task;
  const tasks::Stream stream{static_cast<std::uint64_t>(arguments.seed), split};
  for (Index number = 0; number < arguments.count && std::cout; ++number) {
    Random random = stream.random(number);
    const tasks::Instance instance = task->draw(random, split);
    std::cout << R"({"tokens": )" << Json(instance.tokens) << R"(, "mask": )" << Json(instance.mask);
    if (!instance.slice.empty()) std::cout << R"(, "slice": )" << Json(instance.slice);
    std::cout << "}\n";
  }
  return 0;
}

int grammar(const GrammarArguments& arguments) {
  if (arguments.draw) {
    std::cout << grammar_json(draw_grammar(parse_json(*arguments.draw, "--draw"), "--draw: ")) << '\n';
    return 0;
  }
  const tasks::Grammar rules = arguments.file ? read_grammar(*arguments.file) : tasks::Grammar::standard();
  Index number = 0;
  for (std::string text; std::getline(std::cin, text) && std::cout;) {
    text.erase(text.find_last_not_of('\r') + 1);
    // Any carriage returns that are left end lines by themselves.
    for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
      end = std::min(text.find('\r', start), text.size());
      print_parse(rules, text.substr(start, end - start), join("line ", ++number, " of the input"));
    }
  }
  require(std::ferror(stdin) == 0, "cannot read standard input");
  return 0;
}

}  // namespace canon::detail::command
