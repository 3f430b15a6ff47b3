// Running all of an experiment, over the cores and the ranks.
#pragma once

#include <optional>

#include "playground/run.hpp"
#include "playground/summary.hpp"

namespace canon::detail::playground {

// The reports in a comparison's directory.
inline constexpr const char* report_page_name = "report.html";
inline constexpr const char* runs_csv_name = "runs.csv";
inline constexpr const char* verdicts_csv_name = "verdicts.csv";
inline constexpr const char* curves_csv_name = "curves.csv";
inline constexpr const char* inspections_csv_name = "inspections.csv";

struct ComparisonOptions {
  Machine machine{};
  Ranks ranks{};   ///< Each takes whole runs.
  Index jobs = 1;  ///< Runs at a time in this process.
  double checkpoint_seconds = 60;
  /// Another comparison's directory. Each run extends its counterpart there, if that can be extended.
  std::filesystem::path extended{};
  /// Another comparison's directory. Each run starts from the weights of its counterpart there, which must be over.
  std::filesystem::path from{};
};

/// Every rank makes the same calls. The experiment must outlive it.
class Comparison {
 public:
  struct Estimate {
    Index runs = 0, runs_left = 0;
    double seconds = 0;  ///< For the slowest rank.
  };
  /// Called several times a second with the share of this rank's work that is done, and with its runs that are over
  /// and in all. Returning false saves the runs and stops them.
  using Watch = std::function<bool(double done, Index runs_over, Index runs)>;

  /// Refuses a directory that holds runs with other settings. Writes nothing.
  Comparison(const Experiment& experiment, std::filesystem::path directory, const ComparisonOptions& options = {});

  /// Times a few steps and an evaluation of each variant that has work left.
  Estimate estimate();

  /// Does what is left, and writes the reports. Returns nothing if it was stopped.
  std::optional<Summary> run(const Watch& watch = {});

 private:
  struct Job {
    Run run;
    std::filesystem::path directory;
    Index rank = 0;
    Index steps_left = 0;
    double step_seconds = 1;  // With its share of the evaluations.
    std::string metrics{};
  };

  void run_own_jobs(const Watch& watch);
  std::vector<Inspected> inspected(const Summary& summary) const;

  const Experiment* experiment_;
  std::filesystem::path directory_;
  ComparisonOptions options_;
  Chance chance_;
  std::vector<Job> jobs_;
};

}  // namespace canon::detail::playground
