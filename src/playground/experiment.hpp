// An experiment: variants × learning rates × seeds, on one task. It has been checked in full.
#pragma once

#include <array>
#include <canon/playground/command.hpp>
#include <canon/tasks/task.hpp>
#include <canon/train/adamw.hpp>
#include <canon/train/learning_rate.hpp>
#include <canon/train/muon.hpp>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "playground/matching.hpp"
#include "playground/task_presets.hpp"

namespace canon::detail::playground {

using canon::playground::Models;
class StartingWeights;

inline constexpr Index longest_context = Index{1} << 20;

struct Training {
  Index steps = 0;
  Index batch = 16;      ///< Windows in one pass of one process.
  Index accumulate = 1;  ///< Passes in one step.
  Index context = 0;
  Index warmup = 0;
  LearningRate::Decay decay = LearningRate::Decay::Cosine;
  Index decay_steps = 0;  ///< As in LearningRate.
  double floor = 0.1;
  double beta1 = 0.9, beta2 = 0.98, eps = 1e-6, weight_decay = 0.03, clip = 1;
  bool decays_matrices_only = false;  ///< Embeddings, gains and taps then have no weight decay.
  std::optional<MuonOptions> muon{};  ///< With it, a run's rate is Muon's, and AdamW has `adamw_rate`.
  double adamw_rate = 0;
  double z_loss = 0;
  double table_rate = AdamWOptions{}.table_rate;
  Index log_every = 1;
  Index evaluations = 10;
  Index inspections = 0;                         ///< After the one at step 0. Zero means none at all.
  Index inspection_size = 256;                   ///< The most validation windows that one of them reads.
  Index validation_size = 128, test_size = 512;  ///< Windows, or instances where the model generates.
  bool recompute = false;                        ///< As in BackpropOptions.

  /// The steps before the rate starts to fall, which a longer run would take in the same way. Zero if it falls from the
  /// end of the warm-up.
  Index stable_steps() const {
    if (floor == 1) return steps;
    if (decay != LearningRate::Decay::Wsd) return 0;
    return std::max(warmup, steps - or_default(decay_steps, steps * 3 / 20));
  }
};

/// The training of a variant that changes the experiment's. Its context and its held-out data are the same.
struct OwnTraining {
  Training settings;
  std::string description;
  std::string changes;  ///< JSON, as it was given.
};

/// Each description is JSON with every default filled in, so that equal things have equal descriptions.
struct Variant {
  /// How a control was sized.
  struct Match {
    std::string target;
    ModelSize target_size{};
    MatchIn measure = MatchIn::Parameters;
    std::string key{};  ///< What was set: "layers" or "mlp_width".
    Index setting = 0;
  };

  std::string name;
  std::string description;
  std::string type;  ///< As C++, or the name under which a user added it.
  ModelSize size{};
  std::optional<Match> match{};
  std::optional<OwnTraining> training{};          ///< In place of the experiment's.
  std::vector<double> rates{};                    ///< Rising. If there are none, it has the experiment's.
  std::shared_ptr<const StartingWeights> from{};  ///< In place of those that a seed draws.
};

/// A large file that is a whole corpus. Its description has the checksum of a sample, and in runs of earlier releases
/// has that of all of it.
struct SampledFile {
  Index tokens = 0;
  std::string description;
  std::shared_future<std::string> former_description;  ///< It reads the file only when it is first asked for.
};

/// What learning curves are plotted against.
enum class CurveAxis : std::uint8_t { Steps, Tokens, Flops };
inline constexpr std::array curve_axes{"steps", "tokens", "flops"};

struct Experiment {
  struct Pair {
    std::size_t variant = 0, baseline = 0;
  };

  std::string title;
  std::string task_name, task_description;
  std::shared_ptr<const tasks::Task> task;
  std::vector<std::filesystem::path> task_files;  ///< Those that the task was read from.
  std::vector<SampledFile> sampled_files;
  Training training;
  std::string training_description;  ///< Has the windows of a whole step, however they are divided.
  std::vector<Variant> variants;
  std::vector<double> rates;  ///< Rising.
  std::vector<Index> seeds;
  std::string metric;
  std::vector<Pair> pairs;
  std::optional<std::size_t> repeated;  ///< The variant that is trained twice, for the noise floor.
  std::optional<double> solved;         ///< The score on the metric at which a run has solved the task.
  CurveAxis axis = CurveAxis::Steps;

  const Training& training_of(const Variant& variant) const {
    return variant.training ? variant.training->settings : training;
  }
  const std::string& training_description_of(const Variant& variant) const {
    return variant.training ? variant.training->description : training_description;
  }
  const std::vector<double>& rates_of(const Variant& variant) const {
    return variant.rates.empty() ? rates : variant.rates;
  }
  /// Of each seed, without the repeats for the noise floor.
  Index settings_count() const {
    Index count = 0;
    for (const Variant& variant : variants) count += std::ssize(rates_of(variant));
    return count;
  }
};

struct ExperimentSource {
  std::filesystem::path directory{};  ///< Where relative paths start.
  const Models* models = nullptr;
  Index processes = 1;  ///< That share each step.
};

/// From the text of an experiment file.
Experiment parse_experiment(std::string_view text, const ExperimentSource& source = {});
Experiment read_experiment(const std::filesystem::path& file, const Models* models = nullptr);
/// A preset's training alone. `changes` is a JSON object, with the keys of an experiment's `training`.
Training parse_training(std::string_view changes, const TaskPreset& preset);

}  // namespace canon::detail::playground
