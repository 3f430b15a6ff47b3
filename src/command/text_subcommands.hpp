// The subcommands that need a tokenizer. In a build without canon::text, each says what it lacks.
#pragma once

#include "subcommands.hpp"

namespace canon::detail::command {

struct TokenizeArguments {
  std::string directory;
  bool decode = false;
};

void tokenize(const TokenizeArguments& arguments);

}  // namespace canon::detail::command
