// The subcommand inspect.
#include <iostream>

#include "output_guard.hpp"
#include "playground/inspection_report.hpp"
#include "playground/readers.hpp"
#include "playground/resume_file.hpp"
#include "playground/run.hpp"
#include "playground/stored_settings.hpp"
#include "subcommands.hpp"

namespace canon::detail::command {
namespace {

/// What a run's directory says of it. A checkpoint's says nothing.
struct Record {
  Json settings = Json::object();
  Index step = 0;
  playground::Inspections inspections{};
};

Record record_in(const std::filesystem::path& directory) {
  const std::filesystem::path path = directory / resume_file_name;
  if (!is_file(path)) return {};
  const RunState state = ResumeFile(path).state();
  return {.settings = completed_settings(Json::parse(state.settings), directory),
          .step = state.step,
          .inspections = playground::parse_inspections(state.metrics, path.string())};
}

/// Leaves what does not depend on the data.
void keep_measures_of_weights(playground::Inspections& inspections) {
  for (auto& [step, inspection] : inspections) {
    std::erase_if(inspection.measures, [](const auto& measure) {
      return measure.first != "stable_rank" && measure.first != "effective_rank" && measure.first != "update";
    });
  }
}

TaskSetup task_for(const InspectArguments& arguments, const Fields& run) {
  require(arguments.task || run.has("task"), arguments.directory, " is not a run's directory, so give --task");
  Json task =
      arguments.task ? Json{{"name", *arguments.task}} : task_settings(run.object("task"), arguments.file.value_or(""));
  task.update(parse_json(arguments.settings, "--settings"));
  if (arguments.task && arguments.file) task["file"] = *arguments.file;
  return read_task(Fields(task, "task."), {});
}

}  // namespace

int inspect(const InspectArguments& arguments, const Program& program) {
  const playground::Machine machine = machine_for(arguments.machine, program);
  const std::unique_ptr<playground::Learner> learner = playground::open_learner(arguments.directory, machine, 1);
  Record record = record_in(arguments.directory);
  const Fields run(record.settings, arguments.directory + ": ");
  const TaskSetup setup = task_for(arguments, run);
  const bool writes_page = !arguments.json || !arguments.output.empty();
  const fs::path page =
      arguments.output.empty() ? fs::path(arguments.directory) / "inspection.html" : fs::path(arguments.output);
  std::vector<fs::path> inputs = setup.files;
  inputs.emplace_back(arguments.directory);
  if (writes_page) check_output_file(page, inputs);
  require(setup.task->vocab() <= learner->vocab(), "the task has a vocabulary of ", setup.task->vocab(), ", but ",
          arguments.directory, " has only ", learner->vocab());
  const Index context = arguments.context > 0 ? arguments.context
                        : arguments.task      ? Json::parse(setup.preset->training)["context"].get<Index>()
                                              : run.object("training").size("context", 0);
  require(context >= 2, "--context is ", context, ", but must be at least 2");
  setup.task->check_context(context);
  const auto seed = static_cast<std::uint64_t>(run.integer("seed", 0, 0, Index{1} << 48));
  playground::Inspection now =
      playground::Inspection::of(*learner, *setup.task, {seed, tasks::Split::Validation, context}, arguments.count);
  if (setup.description != record.settings.value("task", Json())) keep_measures_of_weights(record.inspections);
  playground::Inspection& recorded = record.inspections[record.step];
  now.measures.merge(recorded.measures);  // The size of the last step is known only from the record.
  recorded = now;

  std::string introduction = join("On ", arguments.count, " validation windows of ", setup.preset->name,
                                  run.has("task") ? join(", at step ", record.step) : "", ". Layers count from 0.");
  if (run.has("task") && record.inspections.size() == 1)
    introduction += " Train with --inspections 4 to see the ranks change.";
  if (writes_page) {
    replace_file(page, playground::inspection_html(arguments.directory, introduction, record.inspections));
    if (!arguments.json)
      std::cout << introduction << '\n'
                << playground::inspection_text(record.inspections) << "\nSee " << page.string() << '\n';
  }
  for (const auto& [step, inspection] : record.inspections) {
    if (arguments.json) std::cout << Json{{"step", step}, {"inspection", inspection.measures}} << '\n';
  }
  return 0;
}

}  // namespace canon::detail::command
