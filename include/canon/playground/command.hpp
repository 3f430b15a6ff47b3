// The playground as a program.
#pragma once

namespace canon::playground {

class Models;

/// The subcommands train, compare, generate, inspect, tasks, data and grammar, which also know `models`. Unlike the
/// rest of the library this prints, and handles signals. Returns the exit status.
int run_command(int argc, char** argv, const Models& models);

}  // namespace canon::playground
