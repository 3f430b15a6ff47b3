#include "playground/run.hpp"

#include <canon/core/finite.hpp>
#include <canon/io/checkpoint.hpp>
#include <chrono>
#include <optional>

#include "playground/directory_lock.hpp"
#include "playground/history.hpp"
#include "playground/inspection.hpp"
#include "playground/readers.hpp"
#include "playground/resume_file.hpp"
#include "playground/starting_weights.hpp"
#include "playground/stored_settings.hpp"

namespace canon::detail::playground {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using detail::ResumeFile;
using tasks::Split;

/// All that decides a run's result, to rounding. A new key at this level must be left out at its default, as `nudged`
/// is.
std::string settings_of(const Run& run, const Machine& machine) {
  Json settings{{"task", Json::parse(run.experiment->task_description)},
                {"model", Json::parse(run.variant->description)},
                {"training", Json::parse(run.experiment->training_description_of(*run.variant))},
                {"rate", run.rate},
                {"seed", run.seed},
                {"dtype", detail::format_of(machine.type).file_name}};
  if (const StartingWeights* start = run.starting_weights())
    settings["from"] = "weights with checksum " + start->checksum();
  if (run.nudged) settings["nudged"] = true;
  return settings.dump();
}

/// Nothing if the run has not begun.
std::optional<ResumeFile> open_run(const Run& run, const fs::path& directory, const Machine& machine) {
  std::error_code ignored;
  if (fs::exists(directory / detail::resume_file_name, ignored)) {
    ResumeFile file(directory / detail::resume_file_name);
    const std::string stored = with_sampled_checksums(file.state().settings, run.experiment->sampled_files);
    check_same_settings(Json::parse(stored), Json::parse(settings_of(run, machine)), directory);
    return file;
  }
  for (const char* name : {metrics_file_name, model_folder_name, stable_file_name}) {
    require(!fs::exists(directory / name, ignored), (directory / name).string(),
            ": a new run would replace this, and there is no ", detail::resume_file_name, " to resume from");
  }
  return {};
}

/// The steps that a new run takes over from the one that it extends. Nothing if it extends none.
std::optional<ResumeFile> open_extended(const Run& run, const Machine& machine) {
  if (run.extended.empty()) return {};
  require(can_be_extended(run.extended), run.extended.string(), " cannot be extended: ", extending_needs);
  ResumeFile file(run.extended / stable_file_name);
  const std::string stored = with_sampled_checksums(file.state().settings, run.experiment->sampled_files);
  check_extending_settings(Json::parse(stored), Json::parse(settings_of(run, machine)), run.extended);
  const Index taken = file.state().step;
  require(!file.state().over && taken <= run.training().stable_steps() && taken < run.training().steps,
          run.extended.string(), " took ", taken,
          " steps before its rate fell, so a run that extends it needs more steps, ",
          "with --decay wsd or a floor of 1, and a rate that falls no sooner");
  return file;
}

void restore_weights(Learner& learner, const ResumeFile& file) {
  for (const StateTensor& tensor : learner.state(false)) ResumeFile::restore(tensor, file.bytes_for(tensor));
}

class Runner {
 public:
  Runner(const Run& run, fs::path directory, const RunOptions& options)
      : run_(run), training_(run.training()), task_(run.experiment->task.get()), directory_(std::move(directory)),
        options_(options), state_{settings_of(run, options.machine)} {}

  std::string train() {
    start();
    if (state_.over) return state_.metrics;
    auto saved_at = Clock::now();
    for (bool going = keep_going(); going && !state_.over;) {
      step();
      going = keep_going();
      const std::chrono::duration<double> unsaved = Clock::now() - saved_at;
      if (state_.over || !going || unsaved.count() >= options_.checkpoint_seconds) {
        save();
        saved_at = Clock::now();
      }
    }
    return state_.metrics;
  }

 private:
  const Ranks& ranks() const { return options_.ranks; }

  void make_learner(bool draws_weights) {
    LearnerOptions options = run_.learner_options();
    options.draws_weights = draws_weights;
    if (ranks().count() > 1) options.trainer.peers = &ranks();
    learner_ = playground::make_learner(run_.variant->description, options_.machine, options);
  }

  /// The first rank reads the directory and tells the others, so they need no access to it.
  void start() {
    std::optional<ResumeFile> file;
    std::string stored;
    bool extends = false;
    if (ranks().leads()) {
      lock_.emplace(directory_);
      file = open_run(run_, directory_, options_.machine);
      extends = !file && !run_.extended.empty();
      if (extends) file = open_extended(run_, options_.machine);
      if (file) stored = file->state().to_text();
    }
    ranks().broadcast(stored);
    if (!stored.empty()) state_ = detail::RunState::parse(stored, directory_.string());
    require(state_.over || state_.step < training_.steps, directory_.string(), ": the run is past its last step");
    if (!state_.over) make_learner(stored.empty());
    if (stored.empty()) {
      if (const StartingWeights* weights = run_.starting_weights()) weights->copy_to(*learner_);
      if (run_.nudged) nudge();
      evaluate(Split::Validation, {});
      if (training_.inspections > 0 && ranks().leads()) log_inspection(nullptr);
      save();
    } else if (!state_.over) {
      for (const StateTensor& tensor : learner_->state(true)) {
        std::string bytes(file ? file->bytes_for(tensor) : "");
        ranks().broadcast(bytes);
        ResumeFile::restore(tensor, bytes);
      }
      learner_->set_steps(state_.step);
      const History history = History::parse(state_.metrics, directory_.string());
      logged_at_ = history.loss.empty() ? 0 : history.loss.rbegin()->first;
    }
    if (extends) {
      state_.settings = settings_of(run_, options_.machine);
      save();
    }
    if (!stored.empty()) keep_if_last_stable();
    if (ranks().leads()) open_metrics();
    if (file && state_.over) replace_missing_model(*file);
  }

  /// A finished run's weights are in its resume file too. Weights that are in model/ stay, whoever wrote them.
  void replace_missing_model(const ResumeFile& file) {
    const fs::path folder = directory_ / model_folder_name;
    if (has_usual_weights(folder)) return;
    if (History::parse(state_.metrics, directory_.string()).status != History::Status::Finished) return;
    make_learner(false);
    restore_weights(*learner_, file);
    learner_->save(folder);
  }

  void nudge() {
    const bool is_narrow = options_.machine.cuda != nullptr && options_.machine.type == DType::BF16;
    const float error = is_narrow ? 0x1p-7F : 0x1p-23F;
    Random random(static_cast<std::uint64_t>(run_.seed), "nudge");
    for (const StateTensor& tensor : learner_->state(false)) {
      std::vector<float> values = tensor.read();
      for (float& value : values) value *= random.below(2) == 0 ? 1 + error : 1 - error;
      tensor.write(values);
    }
  }

  /// Lines from after the checkpoint are dropped, since their steps will be taken again.
  void open_metrics() {
    for (const fs::path& file :
         {directory_ / detail::resume_file_name, directory_ / stable_file_name, directory_ / metrics_file_name,
          directory_ / model_folder_name / "model", directory_ / model_folder_name / "config.json"})
      detail::remove_staged(file);
    detail::replace_file(directory_ / metrics_file_name, state_.metrics);
    metrics_.emplace(directory_ / metrics_file_name, O_WRONLY | O_APPEND);
  }

  /// Stops only if all ranks stop at the same step.
  bool keep_going() const {
    double stopping = options_.keep_going && !options_.keep_going(state_.step, last_loss_) ? 1 : 0;
    ranks().sum(std::span(&stopping, 1));
    return stopping == 0;
  }

  void step() {
    const Index windows_per_rank = training_.batch * training_.accumulate;
    const Index first = (state_.step * ranks().count() + ranks().rank()) * windows_per_rank;
    std::vector<Batch> batches;
    double tokens = 0;
    for (Index done = 0; done < windows_per_rank; done += training_.batch) {
      batches.push_back(task_->windows(run_.stream(Split::Train), first + done, training_.batch));
      tokens += static_cast<double>(batches.back().tokens.size());
    }
    std::optional<detail::UpdateMeter> meter;
    if (ranks().leads() && is_due(state_.step + 1, training_.inspections)) meter.emplace(*learner_);
    const StepReport report = learner_->step(batches);
    ranks().sum(std::span(&tokens, 1));
    ++state_.step;
    state_.tokens += static_cast<Index>(tokens);
    last_loss_ = report.loss.cross_entropy;
    if (!is_finite(report.loss.total()) || !is_finite(report.gradient_norm))
      return diverge("the loss or its gradient is not finite");

    state_.loss_sum += last_loss_;
    const bool is_last = state_.step == training_.steps;
    if (state_.step % training_.log_every == 0 || is_last) {
      const Index summed = state_.step - std::exchange(logged_at_, state_.step);
      log({{"loss", std::exchange(state_.loss_sum, 0) / static_cast<double>(summed)},
           {"gradient_norm", report.gradient_norm},
           {"rate", training_.muon ? report.rate / training_.adamw_rate * run_.rate : report.rate},
           {"tokens", state_.tokens}});
    }
    if (is_due(state_.step, training_.evaluations)) evaluate(Split::Validation, {});
    if (meter) log_inspection(&*meter);
    keep_if_last_stable();
    if (is_last) finish();
  }

  void keep_if_last_stable() {
    if (ranks().leads() && !state_.over && state_.step > 0 && state_.step == training_.stable_steps())
      ResumeFile::write(directory_ / stable_file_name, state_, learner_->state(true));
  }

  /// Whether a step is one of `times` that are spread evenly over the run, up to its last.
  bool is_due(Index number, Index times) const {
    return number * times / training_.steps > (number - 1) * times / training_.steps;
  }

  void log_inspection(const detail::UpdateMeter* meter) {
    Inspection inspection = Inspection::of(*learner_, *task_, run_.stream(Split::Validation),
                                           std::min(training_.validation_size, training_.inspection_size));
    if (meter != nullptr) inspection.measures["update"]["all"] = meter->relative_change();
    log({{"inspection", inspection.measures}});
  }

  void finish() {
    state_.over = true;
    if (!ranks().leads()) return;
    History history = History::parse(state_.metrics, directory_.string());
    const double last = history.validation[state_.step]["loss"];
    double untrained = history.validation[0]["loss"];
    if (run_.starting_weights() != nullptr)
      untrained = std::max(untrained, std::log(static_cast<double>(task_->vocab())));
    if (!(last <= 2 * untrained)) return diverge("the validation loss is more than twice that of the untrained model");
    learner_->save(directory_ / model_folder_name);
    evaluate(Split::Test, {{"status", "finished"}});
  }

  void diverge(const char* reason) {
    state_.over = true;
    log({{"status", "diverged"}, {"reason", reason}});
  }

  void evaluate(Split split, Json line) {
    if (!ranks().leads()) return;
    const bool is_test = split == Split::Test;
    tasks::Tally tally;
    task_->score(*learner_, run_.stream(split), is_test ? training_.test_size : training_.validation_size, tally);
    for (const tasks::Score& score : tally.scores())
      line[is_test ? "test" : "validation"][score.measure.name()] = score.value;
    log(std::move(line));
  }

  void log(Json line) {
    if (!ranks().leads()) return;
    line["step"] = state_.step;
    const std::string text = line.dump() + '\n';
    state_.metrics += text;
    if (metrics_) detail::write_all(*metrics_, text, directory_ / metrics_file_name);
  }

  void save() {
    if (ranks().leads())
      ResumeFile::write(directory_ / detail::resume_file_name, state_, learner_->state(!state_.over));
  }

  Run run_;
  Training training_;
  const tasks::Task* task_;
  fs::path directory_;
  RunOptions options_;
  detail::RunState state_;
  std::optional<detail::DirectoryLock> lock_;
  std::optional<detail::Descriptor> metrics_;
  std::unique_ptr<Learner> learner_;
  double last_loss_ = hidden_nan();
  Index logged_at_ = 0;  ///< The step of the last line with a loss.
};

}  // namespace

LearnerOptions Run::learner_options() const {
  const Training& training = this->training();
  TrainerOptions trainer{.rate = {training.muon ? training.adamw_rate : rate, training.warmup, training.steps,
                                  training.floor, training.decay, training.decay_steps},
                         .adamw = {training.beta1, training.beta2, training.eps, training.weight_decay, training.clip},
                         .backprop = {.recompute = training.recompute, .z_loss = training.z_loss},
                         .muon = training.muon};
  trainer.adamw.table_rate = training.table_rate;
  if (trainer.muon) trainer.muon->rate = rate;
  if (training.decays_matrices_only)
    trainer.adamw.decayed = [](const ParamEntry& entry) { return entry.role == Role::Matrix; };
  return {.seed = static_cast<std::uint64_t>(seed), .trainer = trainer, .capacity = training.context};
}

std::string train(const Run& run, const fs::path& directory, const RunOptions& options) {
  std::string metrics = Runner(run, directory, options).train();
  options.ranks.broadcast(metrics);
  return metrics;
}

Index steps_left(const Run& run, const fs::path& directory, const Machine& machine) {
  std::optional<ResumeFile> file = open_run(run, directory, machine);
  if (!file) file = open_extended(run, machine);
  if (!file) return run.training().steps;
  return file->state().over ? 0 : run.training().steps - file->state().step;
}

bool can_be_extended(const fs::path& directory) { return is_file(directory / stable_file_name); }

std::unique_ptr<Learner> open_learner(const fs::path& directory, const Machine& machine, Index capacity) {
  const fs::path path = directory / detail::resume_file_name;
  if (!detail::is_file(path)) return open_checkpoint(directory, machine, capacity);
  const ResumeFile file(path);
  std::unique_ptr<Learner> learner = detail::with_prefix(path.string() + ": ", [&] {
    return make_learner(Json::parse(file.state().settings).value("model", Json()).dump(), machine,
                        {.capacity = capacity, .draws_weights = false});
  });
  restore_weights(*learner, file);
  return learner;
}

}  // namespace canon::detail::playground
