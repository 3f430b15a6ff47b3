// Stopping a training at the user's request, without losing it.
#pragma once

#include <atomic>
#include <csignal>

namespace canon::detail::command {

/// The signal that asked for a stop, or zero.
inline std::atomic<int> stop_signal = 0;

/// The first Ctrl-C or SIGTERM asks for a checkpoint, and a second kills. A file that cannot grow is an error.
inline void handle_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) { stop_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace canon::detail::command
