// A Learner for any model that a config describes.
#pragma once

#include <canon/io/checkpoint.hpp>

#include "playground/device_learner.hpp"

namespace canon::detail::playground {

template <Storage T, Backend Device>
std::unique_ptr<Learner> config_learner(const Config& config, const Device& device, const LearnerOptions& options) {
  const auto model = std::make_shared<const DynamicModel>(config.spec);
  const auto learner = [&](Parameters<T, Device> weights, const typename DeviceLearner<T, Device>::Save& save) {
    return std::make_unique<DeviceLearner<T, Device>>(model, *model, std::move(weights), options, save);
  };
  if (options.checkpoint == nullptr) {
    return learner(
        Parameters<T, Device>(device, model->layout(), options.new_weights()),
        [model](const fs::path& directory, const auto& values) { save_checkpoint(directory, *model, values); });
  }
  const Checkpoint& source = *options.checkpoint;
  const LoadOptions loading{
      .add_canon = config.spec != source.spec(), .map = std::same_as<Device, Cpu>, .copied = options.trainer.trained};
  return learner(source.load<T>(device, *model, loading),
                 [model, source, saves_taps = options.saves_taps](const fs::path& path, const auto& values) {
                   saves_taps ? source.save_taps(path, *model, values) : source.save_tuned(path, *model, values);
                 });
}

}  // namespace canon::detail::playground
