// A model with its weights and its trainer, whatever its type and device.
#pragma once

#include <canon/cpu/isa.hpp>
#include <canon/inspect/trace.hpp>
#include <canon/playground/models.hpp>
#include <canon/tasks/score.hpp>
#include <canon/train/trainer.hpp>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace canon {
class Checkpoint;
struct Config;
}  // namespace canon

namespace canon::detail::playground {

struct LearnerOptions {
  std::uint64_t seed = 0;
  TrainerOptions trainer{};
  Index capacity = 2048;  ///< The most tokens in a sequence that it predicts from.
  const Checkpoint* checkpoint =
      nullptr;                ///< Weights in place of new ones. Only those of `trainer.trained` can change.
  bool draws_weights = true;  ///< False leaves new weights unset, for a caller that restores them all.
  bool saves_taps = false;    ///< With a checkpoint, saving writes a file of taps and not a directory.

  ParameterOptions new_weights() const { return {.seed = seed, .initialize = draws_weights}; }
};

/// A tensor in a device's memory, as floats in the host's.
struct StateTensor {
  std::string name;
  Index rows = 0, cols = 0;
  std::function<std::vector<float>()> read;
  std::function<void(const std::vector<float>&)> write;
};

class Learner : public tasks::Predictor {
 public:
  virtual Index vocab() const = 0;
  virtual StepReport step(std::span<const Batch> batches) = 0;
  /// The weights, and on request the optimiser's state. They refer to this object.
  virtual std::vector<StateTensor> state(bool with_optimizer) = 0;
  /// Goes on as if so many steps had been taken.
  virtual void set_steps(Index steps) = 0;
  /// Converts the weights as with_matrices_as does, which leaves them for prediction alone. Only for the CPU.
  virtual void hold_matrices_as(DType type) = 0;
  /// Writes a model directory.
  virtual void save(const std::filesystem::path& directory) const = 0;

  virtual const Layout& layout() const = 0;
  /// A parameter's slices one after another, even if they are read-only.
  virtual std::vector<double> values(Param param) const = 0;
  virtual inspect::Trace trace(const Batch& batch) const = 0;
  virtual std::vector<double> gradient_norms(const Batch& batch) const = 0;
};

using canon::playground::Models;
struct Machine;

using MakeLearner = std::unique_ptr<Learner> (*)(const Config&, const Machine&, const LearnerOptions&);
using MakeAddedLearner = std::unique_ptr<Learner> (*)(const Models::Built&, const Machine&, const LearnerOptions&);

/// Where learners run.
struct Machine {
  const Models* models = nullptr;  ///< The user's own types, if there are any.
  Index threads = 1;
  MakeLearner cuda = nullptr;  ///< Left out, they run on the CPU.
  Index card = 0;              ///< Counted modulo the number of cards.
  DType type = DType::F32;     ///< Or BF16, for mixed precision.
  Isa isa = Isa::Auto;
  MakeAddedLearner added_on_cuda = nullptr;  ///< Set along with `cuda`.
};

/// `description` is that of a Variant.
std::unique_ptr<Learner> make_learner(const std::string& description, const Machine& machine,
                                      const LearnerOptions& options);

/// The config may have more Canon than the options' checkpoint.
std::unique_ptr<Learner> learner_for(const Config& config, const Machine& machine, const LearnerOptions& options);

/// From a model directory, for prediction alone.
std::unique_ptr<Learner> open_checkpoint(const std::filesystem::path& directory, const Machine& machine,
                                         Index capacity);

}  // namespace canon::detail::playground
