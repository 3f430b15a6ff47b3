// The subcommand train, for a checkpoint.
#include <chrono>
#include <iomanip>

#include "fine_tune_data.hpp"
#include "fine_tune_tensors.hpp"
#include "output_guard.hpp"
#include "playground/report.hpp"
#include "playground/resource_limits.hpp"
#include "progress.hpp"
#include "set_aside.hpp"
#include "stop_signal.hpp"
#include "text_loss.hpp"
#include "training_flags.hpp"
#include "with_taps.hpp"

namespace canon::detail::command {
namespace {

// Taps start at zero and need large steps. A pretrained matrix would be ruined by those.
constexpr double rate_for_taps = 2e-3;
constexpr double rate_for_weights = 1e-4;
constexpr const char* usual_tuning =
    R"({"steps": 60, "batch": 2, "context": 256, "warmup": 20, "weight_decay": 0, "validation_size": 16})";

bool trains_taps_alone(const TrainArguments& arguments) { return arguments.only_canon && arguments.only.empty(); }

double peak_rate(const TrainArguments& arguments) {
  return arguments.rate.value_or(trains_taps_alone(arguments) ? rate_for_taps : rate_for_weights);
}

playground::Training tuning_schedule(const TrainArguments& arguments) {
  Json changes = training_changes(arguments);
  for (const char* key : {"log_every", "evaluations", "test_size", "inspections", "inspection_size"})
    require(!changes.contains(key), "training.", key, " is for a preset's run, and ", arguments.model,
            " is a checkpoint");
  if (changes.value("optimizer", Json()) == "muon") {
    require(!trains_taps_alone(arguments), "--optimizer muon is for matrices, and --only-canon trains none");
    require(arguments.rate.has_value(), "--optimizer muon needs a --rate");
  }
  const bool only_saves = changes.value("steps", Json()) == 0;
  if (only_saves) changes.erase("steps");
  const playground::TaskPreset defaults{
      .name = "", .kind = "", .settings = "", .model = "", .training = usual_tuning, .rates = {rate_for_weights}};
  playground::Training training =
      playground::parse_training(changes.dump(-1, ' ', false, Json::error_handler_t::replace), defaults);
  if (only_saves) training.steps = 0;
  return training;
}

/// The checkpoint's config, with the sites of --add-canon.
Config tuned_config(const Checkpoint& source, const std::optional<std::string>& letters) {
  Config config = source.config();
  if (!letters) return config;
  const At sites = parse_sites(*letters).value_or(At::None);
  config.spec = with_prefix("--add-canon " + *letters + ": ", [&] { return with_canon(config.spec, sites); });
  const auto has_any = [&](const BlockSpec& block) { return (block.canon.sites & sites) != At::None; };
  require(std::ranges::any_of(config.spec.block, has_any), "--add-canon ", *letters,
          ": this model has no channel mixers, so it has no place for C, D or M");
  return config;
}

struct TuningLearner {
  std::unique_ptr<playground::Learner> learner;
  Index trained_parameters = 0;
};

TuningLearner tuning_learner(const TrainArguments& arguments, const playground::Training& training,
                             const playground::Machine& machine, bool saves_taps) {
  const Checkpoint source = checkpoint_with_taps(arguments.model, arguments.taps);
  const Config config = tuned_config(source, arguments.add_canon);
  const DynamicModel model(config.spec);
  playground::Experiment experiment;
  experiment.training = training;
  const playground::Run run{
      .experiment = &experiment, .variant = nullptr, .rate = peak_rate(arguments), .seed = arguments.seed};
  playground::LearnerOptions options = run.learner_options();
  options.checkpoint = &source;
  options.saves_taps = saves_taps;
  options.trainer.trained = trained_tensors(arguments, model.layout(), config.names);

  Index count = 0;
  for (const ParamEntry& entry : model.layout().params())
    count += options.trainer.trained(entry) && !entry.frozen ? entry.size() : 0;
  require(count > 0, arguments.model, ": the chosen tensors are frozen, so there is nothing to train");
  if (machine.cuda == nullptr) MemoryLimit::of(1).check(arguments.model, count, training_bytes_per_parameter, "train");
  return {.learner = playground::learner_for(config, machine, options), .trained_parameters = count};
}

struct TuningOutput {
  fs::path path;
  bool is_taps = false;  ///< Otherwise it is a model's directory.

  static TuningOutput of(const TrainArguments& arguments) {
    const std::string usual = join("runs/", resolved(arguments.model).filename().string(),
                                   trains_taps_alone(arguments) ? "-taps.safetensors" : "-tuned");
    const fs::path path = arguments.output.empty() ? usual : arguments.output;
    const bool is_taps = path.extension() == ".safetensors";
    require(!is_taps || trains_taps_alone(arguments), path.string(),
            ": a .safetensors output holds only taps, so it needs --only-canon and no --only; or name a directory");
    check_tuning_output(path, is_taps);
    return {.path = path, .is_taps = is_taps};
  }

  /// Finds out before the training whether it could be saved.
  void prepare() const {
    const fs::path file = is_taps ? path : path / weights_file;
    if (file.has_parent_path()) create_folder(file.parent_path());
    const StagedFile never_committed(file);
  }
};

void print_held_out_loss(const char* when, const TextLoss& loss) {
  std::cout << "held-out loss " << when << std::fixed << std::setprecision(4) << loss.mean << " (perplexity "
            << std::setprecision(2) << std::exp(loss.mean) << ", " << loss.scored << " tokens)\n"
            << std::flush;
}

/// Trains until the last step or a signal, saving now and then and at the end. Returns the steps that were taken.
Index tune_and_save(playground::Learner& learner, const TuningData& data, const playground::Training& training,
                    const TrainArguments& arguments, const fs::path& output) {
  using Clock = std::chrono::steady_clock;
  Random random(static_cast<std::uint64_t>(arguments.seed), "windows");
  handle_signals();
  ProgressBar bar(true);
  bar.update(0, "");
  Clock::time_point saved = Clock::now();
  Index done = 0;
  const auto check_loss = [&](double loss) {
    require(is_finite(loss), "the training diverged by step ", done, "; try a lower --rate");
  };
  // A step's loss is from before its update, so the weights are tried on a window before they replace the last save.
  std::vector<Token> window = data.held_out_sample(training);
  window.resize(std::min(std::ssize(window), training.context));
  const auto save = [&] {
    check_loss(text_loss(learner, window, training.context).mean);
    learner.save(output);
  };
  while (done < training.steps && stop_signal == 0) {
    if (done > 0 && std::chrono::duration<double>(Clock::now() - saved).count() >= arguments.checkpoint_seconds) {
      save();
      saved = Clock::now();
    }
    const double loss = learner.step(data.draw_step(random, training)).loss.cross_entropy;
    ++done;
    check_loss(loss);
    bar.update(static_cast<double>(done) / static_cast<double>(training.steps),
               join("step ", done, ", loss ", playground::format_score(loss, tasks::Unit::Nats)));
  }
  save();
  return done;
}

}  // namespace

int fine_tune(const TrainArguments& arguments, const Program& program) {
  const playground::Machine machine = machine_for(arguments.machine, program);
  const playground::Ranks ranks = playground::Ranks::launched();
  require(ranks.count() == 1, "a checkpoint is trained by one process; use --threads in place of MPI");
  ranks.finish();
  const playground::Training training = tuning_schedule(arguments);
  const TuningOutput output = TuningOutput::of(arguments);
  auto [learner, trained] = tuning_learner(arguments, training, machine, output.is_taps);
  const TuningData data(arguments, program, learner->vocab());
  output.prepare();

  std::cerr << files_set_aside(arguments)
            << join("Training ", trained, " of the ", learner->layout().parameter_count(), " parameters of ",
                    arguments.model, " on ", data.training_tokens(), " tokens, ", training.steps, " steps at rate ",
                    playground::format_rate(peak_rate(arguments)), ", for ", output.path.string(), "\n");
  const std::vector<Token> held_out = data.held_out_sample(training);
  const TextLoss before = text_loss(*learner, held_out, training.context);
  print_held_out_loss("before: ", before);
  const Index done = tune_and_save(*learner, data, training, arguments, output.path);
  if (stop_signal != 0) {
    std::cerr << join("Stopped after step ", done, ", and saved. To go on, repeat the command with ",
                      output.is_taps ? "--taps " : "", output.path.string(), output.is_taps ? "" : " as the model",
                      ", and another --output.\n");
    return 128 + stop_signal;
  }
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, SIG_DFL);

  // The last figure is of what was saved, which may have been rounded to 16 bits.
  learner.reset();
  learner = output.is_taps ? learner_with_taps(arguments.model, output.path.string(), machine, training.context)
                           : playground::open_checkpoint(output.path, machine, training.context);
  const TextLoss after = text_loss(*learner, held_out, training.context);
  require(is_finite(after.mean), output.path.string(),
          ": the saved weights give no finite loss; remove them, and try a lower --rate");
  print_held_out_loss("after:  ", after);
  if (done > 0 && after.mean > before.mean) std::cerr << "The held-out loss rose; try a lower --rate, or more text.\n";
  return 0;
}

}  // namespace canon::detail::command
