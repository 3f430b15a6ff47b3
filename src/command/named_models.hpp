// The models that the command knows, as configs.
#pragma once

#include <canon/io/config.hpp>
#include <string>
#include <vector>

#include "model_subcommands.hpp"

namespace canon::detail::command {

std::vector<std::string> preset_names();

/// A path that exists wins over a preset of the same name.
Config open_model(const ModelArguments& arguments);

}  // namespace canon::detail::command
