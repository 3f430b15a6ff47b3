// The parts of the command that need canon::text. In a build without it, each says what is lacking.
#pragma once

#include "text_codec.hpp"

namespace canon::detail::command {

struct TokenizeArguments {
  std::string directory;
  bool decode = false;
};

void tokenize(const TokenizeArguments& arguments);
std::unique_ptr<TextCodec> open_tokenizer(const std::string& directory);

}  // namespace canon::detail::command
