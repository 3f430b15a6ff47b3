// Takes the place of text_subcommands.cpp in a build without canon::text.
#include "text_subcommands.hpp"

namespace canon::detail::command {
namespace {

[[noreturn]] void refuse_tokenizer(const std::string& directory) {
  fail(directory, ": this build cannot read a tokenizer.json; install PCRE2 and utf8proc, and build again");
}

}  // namespace

void tokenize(const TokenizeArguments& arguments) { refuse_tokenizer(arguments.directory); }

std::unique_ptr<TextCodec> open_tokenizer(const std::string& directory) { refuse_tokenizer(directory); }

}  // namespace canon::detail::command
