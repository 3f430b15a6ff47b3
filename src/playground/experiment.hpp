// An experiment: variants × learning rates × seeds, on one task. It has been checked in full.
#pragma once

#include <canon/playground/command.hpp>
#include <canon/tasks/task.hpp>
#include <canon/train/adamw.hpp>
#include <canon/train/learning_rate.hpp>
#include <canon/train/muon.hpp>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "playground/matching.hpp"

namespace canon::detail::playground {

using canon::playground::Models;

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
};

struct Experiment {
  struct Pair {
    std::size_t variant = 0, baseline = 0;
  };

  std::string title;
  std::string task_name, task_description;
  std::shared_ptr<const tasks::Task> task;
  std::vector<std::filesystem::path> task_files;  ///< Those that the task was read from.
  Training training;
  std::string training_description;  ///< Has the windows of a whole step, however they are divided.
  std::vector<Variant> variants;
  std::vector<double> rates;  ///< Rising.
  std::vector<Index> seeds;
  std::string metric;
  std::vector<Pair> pairs;
  std::optional<std::size_t> repeated;  ///< The variant that is trained twice, for the noise floor.
};

struct ExperimentSource {
  std::filesystem::path directory{};  ///< Where relative paths start.
  const Models* models = nullptr;
  Index processes = 1;  ///< That share each step.
};

/// From the text of an experiment file.
Experiment parse_experiment(std::string_view text, const ExperimentSource& source = {});
Experiment read_experiment(const std::filesystem::path& file, const Models* models = nullptr);

}  // namespace canon::detail::playground
