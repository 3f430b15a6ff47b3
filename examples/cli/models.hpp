// The models that the command knows, as configs.
#pragma once

#include <canon/io/config.hpp>
#include <string>
#include <vector>

#include "commands.hpp"

namespace cli {

std::vector<std::string> preset_names();

/// A path that exists wins over a preset of the same name.
canon::Config open_model(const ModelArguments& arguments);

}  // namespace cli
