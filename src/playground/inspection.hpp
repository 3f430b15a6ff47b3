// The measurements of canon/inspect.hpp, taken on a task's windows and kept by name.
#pragma once

#include <canon/tasks/task.hpp>

#include "playground/learner.hpp"

namespace canon::detail::playground {

/// One model at one time.
struct Inspection {
  /// By layer or by sublayer, with NaN where one has no value or a broken one. A measure of the whole model has one
  /// entry.
  using Curve = std::vector<double>;
  /// By "all" and the task's slices, by "forward" and "backward", or by the type of matrix.
  using Parts = std::map<std::string, Curve>;

  std::map<std::string, Parts> measures{};

  /// On the first `count` windows of a stream.
  static Inspection of(Learner& learner, const tasks::Task& task, const tasks::Stream& stream, Index count);
};

/// By step.
using Inspections = std::map<Index, Inspection>;

/// Those among a run's metrics. `source` names them in errors.
Inspections parse_inspections(std::string_view metrics, const std::string& source);

/// A model's runs.
struct Inspected {
  struct Seed {
    Index seed = 0;
    Inspections steps{};
    bool diverged = false;
  };

  std::string name;
  std::vector<Seed> seeds{};
};

}  // namespace canon::detail::playground

namespace canon::detail {

/// Keeps a copy of the blocks' weights, to say how far they move. The learner must outlive it.
class UpdateMeter {
 public:
  explicit UpdateMeter(const playground::Learner& learner);
  /// For each layer, the norm of the change over that of the earlier weights. Memory tables are left out.
  playground::Inspection::Curve relative_change() const;

 private:
  struct Copy {
    Param param;
    Index layer;
    std::vector<double> values;
  };

  const playground::Learner* learner_;
  std::vector<Copy> copies_;
};

}  // namespace canon::detail
