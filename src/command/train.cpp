// The subcommands train and compare.
#include "output_guard.hpp"
#include "playground/comparison.hpp"
#include "playground/readers.hpp"
#include "playground/report.hpp"
#include "playground/resource_limits.hpp"
#include "preset_names.hpp"
#include "progress.hpp"
#include "set_aside.hpp"
#include "stop_signal.hpp"
#include "training_flags.hpp"

namespace canon::detail::command {
namespace {

using namespace playground;
namespace fs = std::filesystem;

int stopped(const Ranks& ranks, const fs::path& directory) {
  if (ranks.leads()) std::cerr << join("Stopped, and saved in ", directory.string(), ". The same command resumes.\n");
  return 128 + (stop_signal != 0 ? stop_signal.load() : SIGTERM);
}

/// Refuses a variant that cannot be trained in the memory that this process may use.
void check_memory(const Experiment& experiment, const Machine& machine, const Ranks& ranks) {
  if (machine.cuda != nullptr) return;
  const MemoryLimit memory = MemoryLimit::of(ranks.local_count());
  for (const Variant& variant : experiment.variants)
    memory.check(variant.name, variant.size.parameters, training_bytes_per_parameter, "train");
}

/// As many runs as fill this process's cores, if its memory holds them.
Index default_jobs(const Experiment& experiment, const Machine& machine, const Ranks& ranks) {
  if (machine.cuda != nullptr) return 1;
  Index jobs = usable_cores(ranks.local_count()) / machine.threads;
  const Index parameters_that_fit = MemoryLimit::of(ranks.local_count()).bytes / training_bytes_per_parameter;
  for (const Variant& variant : experiment.variants)
    jobs = std::min(jobs, parameters_that_fit / variant.size.parameters);
  return std::max<Index>(jobs, 1);
}

void check_reports(const fs::path& directory, const fs::path& experiment_file, const Experiment& experiment) {
  std::vector<fs::path> inputs = experiment.task_files;
  inputs.push_back(experiment_file);
  for (const char* name : {report_page_name, runs_csv_name, verdicts_csv_name, curves_csv_name, inspections_csv_name})
    check_output_file(directory / name, inputs);
}

void check_extension(const fs::path& extended, const fs::path& output) {
  require(extended.empty() || resolved(extended) != resolved(output), "--extend leaves ", extended.string(),
          " as it is, so give another --output");
}

/// The flags of `train` are an experiment of one run.
Experiment experiment_for(const TrainArguments& arguments, const Program& program, const Ranks& ranks) {
  const Json task = changed(parse_json(arguments.settings, "--settings"), {{"name", arguments.task.value_or("")}});
  Json variant = with_numbers(arguments.variant, "--variant", arguments.sizes);
  require(!variant.contains("training") && !variant.contains("rates"),
          "--variant is for the model; give its training and its rate with --training and --rate");
  variant[variant.contains("blocks") ? "name" : "preset"] = arguments.model;
  if (arguments.from) variant["from"] = *arguments.from;
  Json json{{"task", with_files(task, arguments.data)}, {"training", training_changes(arguments)}};
  json["variants"].push_back(variant);
  if (arguments.rate) json["rates"].push_back(*arguments.rate);
  return parse_experiment(json.dump(-1, ' ', false, Json::error_handler_t::replace),
                          {.models = program.models, .processes = ranks.count()});
}

void print_scores(const Run& run, const History& history) {
  Experiment alone = *run.experiment;
  alone.seeds = {run.seed};
  alone.rates = {run.rate};
  Table table = measure_table(Summary(alone, Chance::of(alone), {&history, 1}));
  table[0].back() = "test";
  std::cout << aligned(table);
}

}  // namespace

Machine machine_for(const MachineArguments& arguments, const Program& program) {
  Machine machine{.models = program.models,
                  .threads = arguments.threads,
                  .type = arguments.dtype == "bf16" ? DType::BF16 : DType::F32,
                  .isa = arguments.isa};
  require(arguments.threads <= 1024, "--threads is ", arguments.threads, ", but must be from 1 to 1024");
  if (arguments.device != "cuda") return machine;
  require(static_cast<bool>(program.use_cuda), "--device cuda: this program has only the CPU back end");
  program.use_cuda(machine);
  return machine;
}

bool names_checkpoint(const TrainArguments& arguments, const Program& program) {
  const bool is_preset = std::ranges::count(preset_names(), arguments.model) > 0 ||
                         (program.models != nullptr && program.models->builders().contains(arguments.model)) ||
                         parse_json(arguments.variant, "--variant").contains("blocks");
  if (is_preset) return !arguments.task && is_file(fs::path(arguments.model) / "config.json");
  return !arguments.task || is_present(arguments.model) || arguments.model.find('/') != std::string::npos;
}

int train(const TrainArguments& arguments, const Program& program) {
  Machine machine = machine_for(arguments.machine, program);
  const Ranks ranks = Ranks::launched();
  machine.card = ranks.local_rank();
  const Experiment experiment = experiment_for(arguments, program, ranks);
  check_memory(experiment, machine, ranks);
  const Run run{.experiment = &experiment,
                .variant = experiment.variants.data(),
                .rate = experiment.rates[experiment.rates.size() / 2],
                .seed = arguments.seed,
                .extended = arguments.extend};
  const std::string task = arguments.task.value_or("");
  const fs::path directory = arguments.output.empty() ? join("runs/", arguments.model, "-", task) : arguments.output;
  check_extension(arguments.extend, directory);
  if (ranks.leads()) check_run_directory(directory);
  if (ranks.leads() && !run.extended.empty())
    steps_left(run, directory, machine);  // To refuse before anything is written.
  const Index steps = experiment.training.steps;
  handle_signals();
  History history;
  {
    ProgressBar bar(ranks.leads());
    bool announced = !ranks.leads();
    const auto keep_going = [&](Index done, double loss) {
      if (!std::exchange(announced, true)) {
        if (is_file(fs::path(arguments.model) / "config.json"))
          std::cerr << join(arguments.model, " is the preset. For the directory, write ./", arguments.model, "\n");
        std::cerr << files_set_aside(arguments)
                  << join(done > 0 ? join("Resuming at step ", done, ": ") : "Training ", arguments.model, " (",
                          run.variant->size.parameters, " parameters) on ", task, ", ", steps, " steps at rate ",
                          format_rate(run.rate), ", in ", directory.string(), "\n");
      }
      bar.update(static_cast<double>(done) / static_cast<double>(steps),
                 join("step ", done, ", loss ", format_score(loss, tasks::Unit::Nats)));
      return stop_signal == 0;
    };
    history =
        History::parse(playground::train(run, directory, {machine, ranks, arguments.checkpoint_seconds, keep_going}),
                       directory.string());
  }
  ranks.finish();
  if (history.status == History::Status::Unfinished) return stopped(ranks, directory);
  if (!ranks.leads()) return 0;
  require(history.status == History::Status::Finished, directory.string(), ": the run diverged by step ", history.steps,
          ": ", history.reason, "; try a lower --rate");
  print_scores(run, history);
  return 0;
}

int compare(const CompareArguments& arguments, const Program& program) {
  Machine machine = machine_for(arguments.machine, program);
  const Ranks ranks = Ranks::launched();
  machine.card = ranks.local_rank();
  Experiment experiment = read_experiment(arguments.file, program.models);
  if (arguments.noise_floor && !experiment.repeated) experiment.repeated = 0;
  if (arguments.axis)
    experiment.axis = static_cast<CurveAxis>(std::ranges::find(curve_axes, *arguments.axis) - curve_axes.begin());
  check_memory(experiment, machine, ranks);
  const fs::path directory =
      arguments.output.empty() ? "runs" / fs::path(arguments.file).stem() : fs::path(arguments.output);
  check_extension(arguments.extend, directory);
  if (ranks.leads()) check_reports(directory, arguments.file, experiment);
  const Index jobs = arguments.jobs > 0 ? arguments.jobs : default_jobs(experiment, machine, ranks);
  Comparison comparison(experiment, directory,
                        {.machine = machine,
                         .ranks = ranks,
                         .jobs = jobs,
                         .checkpoint_seconds = arguments.checkpoint_seconds,
                         .extended = arguments.extend,
                         .from = arguments.from});
  const Comparison::Estimate estimate = comparison.estimate();
  if (ranks.leads()) {
    (arguments.estimate ? std::cout : std::cerr)
        << join(estimate.runs_left, " of ", estimate.runs, " runs to do, ", jobs * ranks.count(), " at a time: about ",
                format_duration(estimate.seconds), "\n");
    if (const Table matches = match_table(experiment); arguments.estimate && matches.size() > 1)
      std::cout << '\n' << aligned(matches);
  }
  std::optional<Summary> summary;
  if (!arguments.estimate) {
    handle_signals();
    ProgressBar bar(ranks.leads());
    summary = comparison.run([&](double done, Index over, Index runs) {
      bar.update(done, join(over, " of ", runs, ranks.count() > 1 ? " runs of rank 0 done" : " runs done"));
      return stop_signal == 0;
    });
  }
  ranks.finish();
  if (!summary) return arguments.estimate ? 0 : stopped(ranks, directory);
  if (ranks.leads())
    std::cout << text_report(*summary) << "\nSee " << (directory / report_page_name).string()
              << " and the CSV files beside it\n";
  return 0;
}

}  // namespace canon::detail::command
