// The tasks by name, each with the model and the training that go with it.
#pragma once

#include <string>
#include <vector>

namespace canon::detail::playground {

/// The texts are JSON objects, with the keys of an experiment file.
struct TaskPreset {
  std::string name;
  std::string kind;  ///< The preset that has every key of the task. The others' settings are changes to its own.
  std::string settings, model, training;
  std::vector<double> rates;
};

const std::vector<TaskPreset>& task_presets();

}  // namespace canon::detail::playground
