// Running part of a test in a fork, where it may change the process's settings, crash or hang.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

/// True if `work` returns true in a child process. One that has not returned after a minute counts as hung.
bool holds_in_child(const auto& work) {
  const pid_t child = fork();
  if (child == 0) {
    // Catch2's handlers would report a crash as the parent's.
    for (const int signal : {SIGSEGV, SIGFPE, SIGABRT}) static_cast<void>(std::signal(signal, SIG_DFL));
    alarm(60);
    try {
      _exit(work() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}
