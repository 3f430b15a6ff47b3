// The models that the command knows, as configs.
#pragma once

#include <canon/io/config.hpp>

#include "model_subcommands.hpp"

namespace canon::detail::command {

/// A path that exists wins over a preset of the same name.
Config open_model(const ModelArguments& arguments);

}  // namespace canon::detail::command
