// The subcommands that run models: train, compare and generate.
#include <sched.h>

#include <canon/io/corpus_file.hpp>
#include <canon/model/generate.hpp>
#include <canon/playground/comparison.hpp>
#include <canon/playground/readers.hpp>
#include <canon/playground/report.hpp>
#include <csignal>
#include <thread>

#include "progress.hpp"
#include "subcommands.hpp"

namespace canon::detail::command {
namespace {

using namespace playground;
namespace fs = std::filesystem;

std::atomic<int> stop_signal = 0;

/// The first Ctrl-C or SIGTERM asks for a checkpoint, and a second kills. A file that cannot grow is an error.
void handle_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) { stop_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);
}

int stopped(const Ranks& ranks, const fs::path& directory) {
  if (ranks.leads()) std::cerr << join("Stopped, and saved in ", directory.string(), ". The same command resumes.\n");
  return 128 + (stop_signal != 0 ? stop_signal.load() : SIGTERM);
}

/// The cores that this process may use, and no more than its share of the machine's.
Index own_cores(const Ranks& ranks) {
  Index cores = std::thread::hardware_concurrency() / ranks.local_count();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = std::min<Index>(cores, CPU_COUNT(&allowed));
#endif
  return cores;
}

/// Refuses a model whose weights, gradients and moments alone would not fit, before the system kills the process.
void check_memory(const Experiment& experiment, const Machine& machine) {
  const Index memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const Variant& variant : experiment.variants) {
    const Index needed = variant.size.parameters * 4 * bytes_of<float>;
    require(machine.cuda != nullptr || memory <= 0 || needed <= memory, variant.name, " has ", variant.size.parameters,
            " parameters, which take ", needed >> 20, " MiB to train, but this machine has ", memory >> 20);
  }
}

Json with_numbers(const std::string& text, const char* flag, const Numbers& numbers) {
  Json json = parse_json(text, flag);
  for (const auto& [key, value] : numbers) {
    if (value) json[key] = Json::parse(std::isfinite(*value) ? join(*value) : "null");
  }
  return json;
}

/// The flags of `train` are an experiment of one run.
Experiment experiment_for(const TrainArguments& arguments, const Program& program, const Ranks& ranks) {
  Json task = changed(parse_json(arguments.settings, "--settings"), {{"name", arguments.task}});
  if (arguments.file) task["file"] = *arguments.file;
  Json variant = with_numbers(arguments.variant, "--variant", arguments.sizes);
  variant[variant.contains("blocks") ? "name" : "preset"] = arguments.model;
  Json json{{"task", task}, {"training", with_numbers(arguments.training, "--training", arguments.schedule)}};
  if (arguments.optimizer) json["training"]["optimizer"] = *arguments.optimizer;
  if (arguments.decay) json["training"]["decay"] = *arguments.decay;
  json["variants"].push_back(variant);
  require(!arguments.rate || (*arguments.rate > 0 && *arguments.rate < 1e30), "--rate must be a positive number");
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
                  .type = arguments.dtype == "bf16" ? DType::BF16 : DType::F32};
  require(arguments.threads <= 1024, "--threads is ", arguments.threads, ", but must be from 1 to 1024");
  if (arguments.device != "cuda") return machine;
  require(static_cast<bool>(program.use_cuda), "--device cuda: this program has only the CPU back end");
  program.use_cuda(machine);
  return machine;
}

int train(const TrainArguments& arguments, const Program& program) {
  Machine machine = machine_for(arguments.machine, program);
  const Ranks ranks = Ranks::launched();
  machine.card = ranks.local_rank();
  const Experiment experiment = experiment_for(arguments, program, ranks);
  check_memory(experiment, machine);
  const Run run{&experiment, experiment.variants.data(), experiment.rates[experiment.rates.size() / 2], arguments.seed};
  const fs::path directory =
      arguments.output.empty() ? join("runs/", arguments.model, "-", arguments.task) : arguments.output;
  const Index steps = experiment.training.steps;
  handle_signals();
  History history;
  {
    ProgressBar bar(ranks.leads());
    bool announced = !ranks.leads();
    const auto keep_going = [&](Index done, double loss) {
      if (!std::exchange(announced, true)) {
        std::cerr << join(done > 0 ? join("Resuming at step ", done, ": ") : "Training ", arguments.model, " (",
                          run.variant->size.parameters, " parameters) on ", arguments.task, ", ", steps,
                          " steps at rate ", format_rate(run.rate), ", in ", directory.string(), "\n");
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
  check_memory(experiment, machine);
  const fs::path directory =
      arguments.output.empty() ? "runs" / fs::path(arguments.file).stem() : fs::path(arguments.output);
  const Index fitting = machine.cuda != nullptr ? 1 : std::max<Index>(own_cores(ranks) / machine.threads, 1);
  const Index jobs = arguments.jobs > 0 ? arguments.jobs : fitting;
  Comparison comparison(experiment, directory, {machine, ranks, jobs, arguments.checkpoint_seconds});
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
    std::cout << text_report(*summary) << "\nSee " << (directory / "report.html").string()
              << " and the CSV files beside it\n";
  return 0;
}

int generate(const GenerateArguments& arguments, const Program& program) {
  const Machine machine = machine_for(arguments.machine, program);
  std::vector<Token> prompt = parse_ids(arguments.tokens.value_or(""), "--tokens");
  for (const char byte : arguments.prompt.value_or("")) prompt.push_back(static_cast<unsigned char>(byte));
  require(!prompt.empty(), "there is nothing to continue: give --prompt or --tokens");
  const std::unique_ptr<Learner> learner =
      open_learner(arguments.directory, machine, std::ssize(prompt) + arguments.count);
  require(!arguments.prompt || learner->vocab() == 256, "--prompt is for models of bytes, but ", arguments.directory,
          " has a vocabulary of ", learner->vocab(), "; give --tokens");
  require(arguments.stop >= -1 && arguments.stop < learner->vocab(), "--stop ", arguments.stop,
          " is outside the vocabulary of ", learner->vocab());
  Random random(static_cast<std::uint64_t>(arguments.seed));
  Token token = 0;
  for (Index i = 0; i < arguments.count && (i == 0 || token != arguments.stop) && std::cout; ++i) {
    token = sample(i == 0 ? learner->prompt(prompt) : learner->append(token), arguments.temperature, random);
    std::cout << (arguments.prompt ? std::string(1, static_cast<char>(token)) : join(i > 0 ? " " : "", token))
              << std::flush;
  }
  std::cout << '\n';
  return 0;
}

}  // namespace canon::detail::command
