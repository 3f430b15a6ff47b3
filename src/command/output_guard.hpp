// What --output may not replace or hide. Every subcommand that writes asks here before it does any work.
#pragma once

#include <filesystem>
#include <vector>

namespace canon::detail::command {

/// Absolute, with no links and no trailing slash, whether or not it exists.
std::filesystem::path resolved(const std::filesystem::path& path);

/// Refuses a file that is one of `inputs`, or that would replace or hide part of any run or checkpoint. An input may be
/// the directory of a run or a checkpoint, whose files may be links to other places.
void check_output_file(const std::filesystem::path& output, const std::vector<std::filesystem::path>& inputs);

/// Refuses to start a run where it would hide a checkpoint, or where another run keeps its model.
void check_run_directory(const std::filesystem::path& output);

/// Refuses a file of taps or a model's directory whose writing would replace anything. A fine-tuning does not resume,
/// so what is there may be the work of the same command.
void check_tuning_output(const std::filesystem::path& output, bool is_one_file);

}  // namespace canon::detail::command
