#include "playground/starting_weights.hpp"

#include <canon/io/checkpoint.hpp>
#include <canon/io/checksum.hpp>

#include "playground/run.hpp"
#include "playground/run_files.hpp"

namespace canon::detail::playground {
namespace {

/// Unlike open_learner, this maps no tensor, since Learner::state needs them all to be writable.
std::unique_ptr<Learner> open_unmapped(const fs::path& directory, const Machine& machine) {
  if (is_file(directory / resume_file_name)) return open_learner(directory, machine, 1);
  const Checkpoint checkpoint(directory);
  LearnerOptions options{.capacity = 1, .checkpoint = &checkpoint};
  options.trainer.trained = [](const ParamEntry& /*entry*/) { return true; };
  return learner_for(checkpoint.config(), machine, options);
}

}  // namespace

StartingWeights::StartingWeights(const fs::path& directory, const Models* models) : source_(directory.string()) {
  const std::unique_ptr<Learner> learner = open_unmapped(directory, {.models = models});
  parameters_ = learner->layout().parameter_count();
  for (const StateTensor& tensor : learner->state(false))
    tensors_[tensor.name] = {.rows = tensor.rows, .cols = tensor.cols, .values = tensor.read()};
  std::uint64_t sum = 0;
  for (const auto& [name, tensor] : tensors_) {
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.values.data()),
                                 tensor.values.size() * sizeof(float));
    sum = detail::checksum(bytes, sum);
  }
  checksum_ = fingerprint(join(sum));
}

std::shared_ptr<const StartingWeights> StartingWeights::for_variant(const fs::path& directory, const Variant& variant,
                                                                    const Models* models) {
  auto weights = std::make_shared<const StartingWeights>(directory, models);
  require(weights->parameters_ == variant.size.parameters, directory.string(), " has ", weights->parameters_,
          " parameters, but ", variant.name, " has ", variant.size.parameters,
          " on this task; to start from it, keep its blocks, its sizes and its vocabulary");
  weights->copy_to(*make_learner(variant.description, {.models = models}, {.draws_weights = false}));
  return weights;
}

void StartingWeights::copy_to(Learner& learner) const {
  for (const StateTensor& tensor : learner.state(false)) {
    const auto found = tensors_.find(tensor.name);
    require(found != tensors_.end() && found->second.rows == tensor.rows && found->second.cols == tensor.cols, source_,
            " has no ", tensor.name, " of shape [", tensor.rows, ", ", tensor.cols, "], which this model needs");
    tensor.write(found->second.values);
  }
}

}  // namespace canon::detail::playground
