// A progress bar on standard error.
#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <canon/core/error.hpp>
#include <chrono>
#include <cmath>
#include <iostream>
#include <string>

namespace canon::detail::command {

inline std::string format_duration(double seconds) {
  const auto whole = std::llround(std::min(seconds, 1e15));
  if (whole < 60) return join(whole, " s");
  if (whole < 3600) return join(whole / 60, " min ", whole % 60, " s");
  if (whole < 172'800) return join(whole / 3600, " h ", whole / 60 % 60, " min");
  return join(whole / 86'400, " days");
}

/// Redraws one line on a terminal, and otherwise prints a line now and then.
class ProgressBar {
 public:
  explicit ProgressBar(bool shown) : shown_(shown) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (is_terminal_ && drawn_) std::cerr << "\r\033[K";
  }

  /// `done` is from 0 to 1. The time left goes by the pace since the first call.
  void update(double done, const std::string& status) {
    const Clock::time_point now = Clock::now();
    if (done_at_start_ < 0) start_ = last_ = now, done_at_start_ = done;
    const double wait = is_terminal_ ? 0.2 : drawn_ ? 15 : 2;
    if (!shown_ || done <= done_at_start_ || Seconds(now - last_).count() < wait) return;
    last_ = now;
    drawn_ = true;
    const double left = Seconds(now - start_).count() * (1 - done) / (done - done_at_start_);
    std::string bar(static_cast<std::size_t>(std::clamp(done, 0.0, 1.0) * length), '#');
    bar.resize(length, '.');
    const std::string line =
        join("[", bar, "] ", static_cast<int>(100 * done), "%, ", format_duration(left), " left, ", status);
    std::cerr << (is_terminal_ ? "\r" + line.substr(0, columns() - 1) + "\033[K" : line + "\n");
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  static constexpr int length = 20;

  static std::size_t columns() {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  }

  bool shown_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool drawn_ = false;
  double done_at_start_ = -1;
  Clock::time_point start_, last_;
};

}  // namespace canon::detail::command
