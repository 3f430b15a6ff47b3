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

class TokenizerCodec final : public TextCodec {
 public:
  explicit TokenizerCodec(const std::string& directory)
      : directory_(directory), tokenizer_(directory), decoder_(tokenizer_, {.continues_text = true}) {}

  std::vector<Token> encode(std::string_view text, const std::string& source, bool post_process) const override {
    return with_prefix(source + ": ", [&] { return tokenizer_.encode(text, {.post_process = post_process}); });
  }
  void check_model(Index vocab, std::span<const Token> tokens) const override {
    for (const Token token : tokens) {
      require(token < vocab, directory_, ": the token ", token, " is outside the model's vocabulary of ", vocab,
              "; is tokenizer.json this model's?");
    }
  }
  // A model may have spare rows, past the tokenizer's last id. They have no text.
  std::string append(Token token, bool is_stop) override {
    return is_stop || token >= tokenizer_.vocab() ? "" : decoder_.append(token);
  }
  std::string finish() override { return decoder_.finish(); }

 private:
  std::string directory_;
  Tokenizer tokenizer_;
  StreamDecoder decoder_;
};

}  // namespace

std::unique_ptr<TextCodec> open_tokenizer(const std::string& directory) {
  return std::make_unique<TokenizerCodec>(directory);
}

void tokenize(const TokenizeArguments& arguments) {
  const Tokenizer tokenizer(arguments.directory);
  const std::string input = read_standard_input();
  if (arguments.decode) {
    std::cout << tokenizer.decode(parse_ids(input, "standard input"));
  } else {
    std::cout << Json(with_prefix("standard input: ", [&] { return tokenizer.encode(input); })).dump() << '\n';
  }
}

}  // namespace canon::detail::command
