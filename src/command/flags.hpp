// Parsing a command line, for `canon` and for a user's own playground.
#pragma once

#include <CLI/CLI.hpp>
#include <canon/core/formats.hpp>
#include <canon/core/layout.hpp>

#include "subcommands.hpp"

namespace canon::detail::command {

CLI::Option* add_size(CLI::App& command, const char* flag, auto& size, const char* help) {
  return command.add_option(flag, size, help)->check(CLI::Range(Index{1}, max_dimension).description(""));
}

/// Adds --isa, which refuses a set that cannot run here.
void add_isa(CLI::App& command, Isa& isa);

/// Adds --device, --dtype, --threads and --isa.
void add_machine(CLI::App& command, MachineArguments& machine);

/// Adds --taps, a file to apply to a checkpoint.
void add_taps(CLI::App& command, std::optional<std::string>& file);

/// Adds --weights, the format that matrices are held in.
void add_weights(CLI::App& command, std::optional<DType>& type);

/// Adds the playground's subcommands to those that `app` has, and runs the one that is asked for. After one line on
/// standard error, the status is 1 for bad input, 2 for bad flags, and 128 more than a signal that stopped training.
int run(CLI::App& app, int argc, char** argv, const Program& program);

}  // namespace canon::detail::command
