// The flags of train and inspect, as the keys of an experiment file.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/io/json.hpp>

#include "subcommands.hpp"

namespace canon::detail::command {

/// The JSON that `flag` was given, with those of `numbers` that have flags of their own.
inline Json with_numbers(const std::string& text, const char* flag, const Numbers& numbers) {
  Json json = parse_json(text, flag);
  for (const auto& [key, value] : numbers) {
    if (value) json[key] = Json::parse(is_finite(*value) ? join(*value) : "null");
  }
  return json;
}

/// A task's settings, with the paths of --file and --validation if they were given.
inline Json with_files(Json task, const DataFiles& data) {
  for (const auto& [key, paths] : {std::pair{"file", data.files}, std::pair{"validation", data.validation}}) {
    if (!paths.empty()) task[key] = paths.size() == 1 ? Json(paths[0]) : Json(paths);
  }
  return task;
}

/// An experiment's `training`. This also checks --rate, which goes with it.
inline Json training_changes(const TrainArguments& arguments) {
  Json changes = with_numbers(arguments.training, "--training", arguments.schedule);
  if (arguments.optimizer) changes["optimizer"] = *arguments.optimizer;
  if (arguments.decay) changes["decay"] = *arguments.decay;
  require(!arguments.rate || (*arguments.rate > 0 && *arguments.rate < 1e30), "--rate must be a positive number");
  return changes;
}

}  // namespace canon::detail::command
