// A Learner for a block type that a user's playground added.
#pragma once

#include <canon/io/model_directory.hpp>

#include "playground/device_learner.hpp"

namespace canon::detail::playground {

/// `owner` keeps the model alive. It is saved as weights alone, since a config need not be able to describe it.
template <Storage T, Backend Device>
std::unique_ptr<Learner> added_learner(std::shared_ptr<const void> owner, ModelRef<T, Device> model,
                                       const Device& device, const LearnerOptions& options) {
  const auto save = [](const std::filesystem::path& directory, const Parameters<T, Device>& weights) {
    create_folder(directory);
    save_weights(directory / weights_file, weights);
  };
  return std::make_unique<DeviceLearner<T, Device>>(
      std::move(owner), model, Parameters<T, Device>(device, model.layout(), options.new_weights()), options, save);
}

}  // namespace canon::detail::playground
