#include "playground/comparison.hpp"

#include <atomic>
#include <canon/core/timing.hpp>
#include <chrono>
#include <future>

#include "playground/directory_lock.hpp"
#include "playground/report.hpp"
#include "playground/resume_file.hpp"
#include "playground/run_path.hpp"
#include "playground/starting_weights.hpp"

namespace canon::detail::playground {
namespace {

namespace fs = std::filesystem;

/// The time of a step, with its share of the evaluations. Large batches are timed in part.
double time_step(const Run& run, const Machine& machine) {
  const Training& training = run.training();
  const tasks::Task& task = *run.experiment->task;
  const std::unique_ptr<Learner> learner = make_learner(run.variant->description, machine, run.learner_options());
  const Index windows =
      machine.cuda != nullptr ? training.batch : std::clamp<Index>(4096 / training.context, 1, training.batch);
  Index steps = 0;
  const auto step = [&] {
    const Batch batch = task.windows(run.stream(tasks::Split::Train), windows * steps++, windows);
    learner->step({&batch, 1});
  };
  const Index cases = std::clamp<Index>(1024 / training.context, 1, training.validation_size);
  tasks::Tally unused;
  const double scoring =
      detail::seconds_of([&] { task.score(*learner, run.stream(tasks::Split::Validation), cases, unused); });
  step();  // The first allocates.
  double stepping = 0;
  while (stepping < 0.2 && steps <= training.steps / 20 + 1) stepping += detail::seconds_of(step);
  const Index scored =
      (std::min(training.evaluations, training.steps) + 1) * training.validation_size + training.test_size;
  return stepping / static_cast<double>((steps - 1) * windows) *
             static_cast<double>(training.batch * training.accumulate) +
         scoring / static_cast<double>(cases) * static_cast<double>(scored) / static_cast<double>(training.steps);
}

std::shared_ptr<const StartingWeights> weights_of_counterpart(const Run& run, const ComparisonOptions& options) {
  require(!run.variant->from, run.variant->name, " has a from of its own, so it cannot also follow --from");
  const fs::path directory = options.from / run_path(*run.variant, run.rate, run.seed);
  const fs::path resume_file = directory / resume_file_name;
  require(is_file(resume_file) && ResumeFile(resume_file).state().over, directory.string(),
          " is not a finished run; --from needs one for each variant, rate and seed");
  return StartingWeights::for_variant(directory, *run.variant, options.machine.models);
}

void write_reports(const Summary& summary, const fs::path& directory) {
  const auto write = [&](const char* name, const std::string& text) {
    detail::remove_staged(directory / name);
    detail::replace_file(directory / name, text);
  };
  write(runs_csv_name, runs_csv(summary));
  write(verdicts_csv_name, verdicts_csv(summary));
  write(curves_csv_name, curves_csv(summary));
  if (!summary.inspected.empty()) write(inspections_csv_name, inspections_csv(summary));
  write(report_page_name, html_report(summary));
}

}  // namespace

Comparison::Comparison(const Experiment& experiment, fs::path directory, const ComparisonOptions& options)
    : experiment_(&experiment), directory_(std::move(directory)), options_(options), chance_(Chance::of(experiment)) {
  require(options.jobs >= 1, "jobs is ", options.jobs, ", but must be positive");
  const auto add_jobs = [&](const Variant& variant, bool nudged) {
    for (const double rate : experiment.rates_of(variant)) {
      for (const Index seed : experiment.seeds) {
        Job job{{&experiment, &variant, rate, seed, nudged},
                directory_ / run_path(variant, rate, seed, nudged),
                std::ssize(jobs_) % options.ranks.count()};
        const fs::path counterpart = options.extended / run_path(variant, rate, seed, nudged);
        if (!options.extended.empty() && can_be_extended(counterpart)) job.run.extended = counterpart;
        if (job.rank == options.ranks.rank()) {
          if (!options.from.empty()) job.run.from = weights_of_counterpart(job.run, options);
          job.steps_left = steps_left(job.run, job.directory, options.machine);
        }
        jobs_.push_back(std::move(job));
      }
    }
  };
  for (const Variant& variant : experiment.variants) add_jobs(variant, false);
  if (experiment.repeated) add_jobs(experiment.variants.at(*experiment.repeated), true);
  if (options.extended.empty()) return;
  double extending = std::ranges::any_of(jobs_, [](const Job& job) { return !job.run.extended.empty(); }) ? 1 : 0;
  options.ranks.sum(std::span(&extending, 1));
  require(extending > 0, options.extended.string(),
          " has no run of this experiment that can be extended: ", extending_needs);
}

Comparison::Estimate Comparison::estimate() {
  std::map<const Variant*, double> step_seconds;
  std::vector<double> workers(std::min(options_.jobs, std::ssize(jobs_)));
  std::vector<double> totals(options_.ranks.count() + 1);  // Each rank's seconds, and then the runs left.
  for (Job& job : jobs_) {
    if (job.steps_left == 0) continue;
    double& seconds = step_seconds[job.run.variant];
    if (seconds == 0) seconds = time_step(job.run, options_.machine);
    job.step_seconds = seconds;
    *std::ranges::min_element(workers) += seconds * static_cast<double>(job.steps_left);
    totals.back() += 1;
  }
  totals[options_.ranks.rank()] = std::ranges::max(workers);
  options_.ranks.sum(totals);
  return {std::ssize(jobs_), static_cast<Index>(totals.back()), *std::max_element(totals.begin(), totals.end() - 1)};
}

void Comparison::run_own_jobs(const Watch& watch) {
  std::vector<Job*> local_jobs;
  for (Job& job : jobs_) {
    if (job.rank == options_.ranks.rank()) local_jobs.push_back(&job);
  }
  std::vector<std::atomic<Index>> taken(local_jobs.size());
  std::atomic<std::size_t> next = 0;
  std::atomic<Index> over = 0;
  std::atomic<bool> going = true;
  const auto work = [&] {
    for (std::size_t i = next++; i < local_jobs.size() && going; i = next++) {
      const auto keep_going = [&](Index done, double /*loss*/) {
        taken[i] = done - (local_jobs[i]->run.training().steps - local_jobs[i]->steps_left);
        return going.load();
      };
      try {
        local_jobs[i]->metrics = train(local_jobs[i]->run, local_jobs[i]->directory,
                                       {options_.machine, {}, options_.checkpoint_seconds, keep_going});
      } catch (...) {
        going = false;
        throw;
      }
      if (going) taken[i] = local_jobs[i]->steps_left, ++over;
    }
  };
  const auto report = [&] {
    double done = 0;
    double total = 0;
    for (std::size_t i = 0; i < local_jobs.size(); ++i) {
      done += local_jobs[i]->step_seconds * static_cast<double>(taken[i]);
      total += local_jobs[i]->step_seconds * static_cast<double>(local_jobs[i]->steps_left);
    }
    if (watch && !watch(total > 0 ? done / total : 1, over, std::ssize(local_jobs))) going = false;
  };
  report();
  std::vector<std::future<void>> workers(std::min(options_.jobs, std::ssize(local_jobs)));
  for (Index started = 0; started < std::ssize(workers); ++started) {
    try {
      workers[started] = std::async(std::launch::async, work);
    } catch (const std::system_error& error) {
      going = false;  // Those that have started save their runs, and are waited for.
      fail("cannot start a thread for job ", started + 1, " of ", workers.size(), ": ", error.code().message(),
           "; give a lower --jobs");
    }
  }
  for (std::future<void>& worker : workers) {
    while (worker.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) report();
    worker.get();
  }
}

std::vector<Inspected> Comparison::inspected(const Summary& summary) const {
  std::vector<Inspected> models;
  for (std::size_t v = 0; v < summary.variants.size(); ++v) {
    const Variant& variant = experiment_->variants[v];
    const Setting& chosen = summary.variants[v].chosen();
    std::vector<Inspected::Seed> seeds;
    for (const Job& job : jobs_) {
      if (job.run.variant != &variant || job.run.rate != chosen.rate || job.run.nudged) continue;
      seeds.push_back({job.run.seed, parse_inspections(job.metrics, job.directory.string()),
                       chosen.runs[seeds.size()].status == History::Status::Diverged});
    }
    models.push_back({variant.name, std::move(seeds)});
  }
  return models;
}

std::optional<Summary> Comparison::run(const Watch& watch) {
  std::optional<detail::DirectoryLock> lock;
  if (options_.ranks.leads()) lock.emplace(directory_);
  run_own_jobs(watch);
  std::vector<History> runs;
  for (Job& job : jobs_) {
    options_.ranks.broadcast(job.metrics, job.rank);
    runs.push_back(History::parse(job.metrics, job.directory.string()));
    if (runs.back().status == History::Status::Unfinished) return {};
  }
  Summary summary(*experiment_, chance_, runs);
  const auto is_inspected = [](const Job& job) { return job.run.training().inspections > 0; };
  if (std::ranges::any_of(jobs_, is_inspected)) summary.inspected = inspected(summary);
  if (options_.ranks.leads()) write_reports(summary, directory_);
  return summary;
}

}  // namespace canon::detail::playground
