// A Learner for any model that a config describes.
#pragma once

#include <canon/io/checkpoint.hpp>

#include "playground/device_learner.hpp"

namespace canon::detail::playground {

template <Storage T, Backend Device>
std::unique_ptr<Learner> config_learner(const Config& config, const Device& device, const LearnerOptions& options) {
  const auto model = std::make_shared<const DynamicModel>(config.spec);
  Parameters<T, Device> weights = options.checkpoint != nullptr
                                      ? options.checkpoint->load<T>(device, *model, {.map = std::same_as<Device, Cpu>})
                                      : Parameters<T, Device>(device, model->layout(), options.new_weights());
  return std::make_unique<DeviceLearner<T, Device>>(
      model, *model, std::move(weights), options, [model](const std::filesystem::path& directory, const auto& values) {
        save_checkpoint(directory, *model, values);
      });
}

}  // namespace canon::detail::playground
