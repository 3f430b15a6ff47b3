// Tells the user about data that was given for training, but that its name keeps out.
#pragma once

#include <canon/io/corpus_listing.hpp>
#include <canon/io/json.hpp>

#include "subcommands.hpp"

namespace canon::detail::command {

/// One line, or nothing if every file of --file is trained on.
inline std::string files_set_aside(const TrainArguments& arguments) {
  const std::string task = arguments.task.value_or("text");
  if (task != "text" && task != "tokens") return "";
  const Json format = parse_json(arguments.settings, "--settings").value("format", Json(task == "text" ? "bytes" : ""));
  const NamedFiles named({arguments.data.files.begin(), arguments.data.files.end()}, format == "bytes");
  const std::vector<fs::path> files = named.with({NamedUse::Validation, NamedUse::Development, NamedUse::Test});
  if (files.empty()) return "";
  return join("Not trained on, since the name says it is held out: ", files[0].string(),
              files.size() > 1 ? join(" and ", files.size() - 1, " more") : "", "\n");
}

}  // namespace canon::detail::command
