// The weights of another run or of a checkpoint, for a new run to start from.
#pragma once

#include <map>

#include "playground/experiment.hpp"
#include "playground/learner.hpp"

namespace canon::detail::playground {

/// A copy in the host's memory.
class StartingWeights {
 public:
  /// The latest weights of a run, or those of a model directory.
  StartingWeights(const std::filesystem::path& directory, const Models* models);
  /// The same, refusing weights that do not fit the variant.
  static std::shared_ptr<const StartingWeights> for_variant(const std::filesystem::path& directory,
                                                            const Variant& variant, const Models* models);

  /// Of the values alone, so the directory may move.
  const std::string& checksum() const { return checksum_; }
  /// Refuses a learner that has a tensor of another name or shape.
  void copy_to(Learner& learner) const;

 private:
  struct Tensor {
    Index rows = 0, cols = 0;
    std::vector<float> values{};
  };

  std::string source_;
  std::map<std::string, Tensor> tensors_;
  Index parameters_ = 0;
  std::string checksum_;
};

}  // namespace canon::detail::playground
