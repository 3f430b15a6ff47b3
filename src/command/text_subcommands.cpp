#include "text_subcommands.hpp"

#include <canon/io/json.hpp>
#include <canon/io/token_ids.hpp>
#include <canon/text.hpp>
#include <cstdio>
#include <iostream>
#include <sstream>

namespace canon::detail::command {
namespace {

std::string read_standard_input() {
  std::ostringstream bytes;
  bytes << std::cin.rdbuf();
  require(std::ferror(stdin) == 0, "cannot read standard input");
  return std::move(bytes).str();
}

/// `source` names the text in errors.
std::vector<Token> encode(const Tokenizer& tokenizer, std::string_view text, const std::string& source) {
  return with_prefix(source + ": ", [&] { return tokenizer.encode(text); });
}

}  // namespace

void tokenize(const TokenizeArguments& arguments) {
  const Tokenizer tokenizer(arguments.directory);
  const std::string input = read_standard_input();
  if (arguments.decode) {
    std::cout << tokenizer.decode(parse_ids(input, "standard input"));
  } else {
    std::cout << Json(encode(tokenizer, input, "standard input")).dump() << '\n';
  }
}

}  // namespace canon::detail::command
