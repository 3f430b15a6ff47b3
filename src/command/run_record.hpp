// What a run's directory says of its task and its training, for the subcommands that measure a trained model.
#pragma once

#include "playground/readers.hpp"
#include "playground/resume_file.hpp"
#include "playground/stored_settings.hpp"
#include "training_flags.hpp"

namespace canon::detail::command {

/// A checkpoint's is empty.
struct RunRecord {
  Json settings = Json::object();
  Index step = 0;
  std::string metrics{};

  static RunRecord in(const fs::path& directory) {
    const fs::path path = directory / resume_file_name;
    if (!is_file(path)) return {};
    const RunState state = ResumeFile(path).state();
    return {.settings = completed_settings(Json::parse(state.settings), directory),
            .step = state.step,
            .metrics = state.metrics};
  }
};

/// The task that the flags name, or else that of the run, whose settings are `run`.
inline TaskSetup task_for(const MeasuringArguments& arguments, const Fields& run) {
  require(arguments.task || run.has("task"), arguments.directory, " is not a run's directory, so give --task");
  const Json paths = with_files({{"file", ""}, {"validation", ""}}, arguments.data);
  Json task = arguments.task ? Json{{"name", *arguments.task}}
                             : task_settings(run.object("task"), paths["file"], paths["validation"]);
  task.update(parse_json(arguments.settings, "--settings"));
  if (arguments.task) task = with_files(task, arguments.data);
  return read_task(Fields(task, "task."), {});
}

inline void check_vocabulary(const tasks::Task& task, const playground::Learner& learner,
                             const std::string& directory) {
  require(task.vocab() <= learner.vocab(), "the task has a vocabulary of ", task.vocab(), ", but ", directory,
          " has only ", learner.vocab(), "; choose settings that add no tokens");
}

}  // namespace canon::detail::command
