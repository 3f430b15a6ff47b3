// The subcommand eval.
#include <iostream>

#include "playground/report.hpp"
#include "playground/run.hpp"
#include "run_record.hpp"

namespace canon::detail::command {
namespace {

bool accepts_context(const tasks::Task& task, Index context) {
  try {
    task.check_context(context);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// The least context from `usual` up that holds the task's instances, or `usual` if there is none.
Index fitting_context(const tasks::Task& task, Index usual) {
  Index too_short = usual - 1;
  Index fits = usual;
  while (!accepts_context(task, fits)) {
    if (fits >= playground::longest_context) return usual;
    too_short = std::exchange(fits, std::min(2 * fits, playground::longest_context));
  }
  while (fits - too_short > 1) {
    const Index middle = (too_short + fits) / 2;
    (accepts_context(task, middle) ? fits : too_short) = middle;
  }
  return fits;
}

std::string scores_text(const std::vector<tasks::Score>& scores) {
  playground::Table table{{"measure", "chance", "test", "cases"}};
  for (const auto& [measure, value, chance, count] : scores) {
    table.push_back({measure.name(), playground::format_score(chance, measure.unit),
                     playground::format_score(value, measure.unit), join(count)});
  }
  return playground::aligned(table);
}

}  // namespace

int evaluate(const EvalArguments& arguments, const Program& program) {
  const playground::Machine machine = machine_for(arguments.machine, program);
  require(is_folder(arguments.directory), arguments.directory, ": there is no such directory");
  const RunRecord record = RunRecord::in(arguments.directory);
  const Fields run(record.settings, arguments.directory + ": ");
  const TaskSetup setup = task_for(arguments, run);
  const tasks::Task& task = *setup.task;
  require(setup.preset->kind != "text" || !is_present(fs::path(arguments.directory) / "tokenizer.json"),
          arguments.directory, " has a tokenizer, but the task text is bytes; use `canon perplexity`");

  const Json preset_training = Json::parse(setup.preset->training);
  const Fields training = run.has("training") ? run.object("training") : Fields(preset_training, "");
  const Index context = arguments.context > 0 ? arguments.context : fitting_context(task, training.size("context", 0));
  require(context >= 2 && context <= playground::longest_context, "--context is ", context, ", but must be from 2 to ",
          playground::longest_context);
  task.check_context(context);
  const Index count = or_default(arguments.count, training.size("test_size", playground::Training{}.test_size));
  const Index seed = arguments.seed.value_or(run.integer("seed", 0, 0, Index{1} << 48));

  const std::unique_ptr<playground::Learner> learner = playground::open_learner(arguments.directory, machine, context);
  check_vocabulary(task, *learner, arguments.directory);
  tasks::Tally tally;
  task.score(*learner, {.seed = static_cast<std::uint64_t>(seed), .split = tasks::Split::Test, .context = context},
             count, tally);
  if (task.vocab() < learner->vocab()) {
    std::cerr << join("The task has a vocabulary of ", task.vocab(), " and the model one of ", learner->vocab(),
                      ", so a token may not mean what it did in training.\n");
  }
  if (arguments.json) {
    Json measures = Json::object();
    for (const tasks::Score& score : tally.scores()) measures[score.measure.name()] = score.value;
    std::cout << measures << '\n';
  } else {
    std::cout << join("On the test data of ", setup.preset->name, ", with a context of ", context, " and seed ", seed,
                      run.has("task") ? join(", at step ", record.step) : "", ".\n")
              << scores_text(tally.scores());
  }
  return 0;
}

}  // namespace canon::detail::command
