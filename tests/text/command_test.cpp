// The subcommands that read a tokenizer.json.
#include "support/command.hpp"

#include "support/tokenizers.hpp"

namespace {

Outcome tokenize(const TemporaryDirectory& directory, const std::string& input, const std::string& flags = "") {
  write_file(directory / "input", input);
  return run_canon("tokenize " + quote(directory.path()) + " " + flags + " <" + quote(directory / "input"));
}

}  // namespace

TEST_CASE("canon tokenize prints ids as JSON, and reads them back") {
  const TokenizerDirectory directory(byte_fallback_tokenizer);
  CHECK(tokenize(directory, "aé a").output == "[1,6,2,3,6]\n");
  CHECK(tokenize(directory, "").output == "[1]\n");
  CHECK(tokenize(directory, "[6,2,3,6]\n", "--decode").output == "aé a");
}

TEST_CASE("canon tokenize refuses bad input, and prints nothing of it") {
  const TokenizerDirectory directory(byte_fallback_tokenizer);
  check_refused(tokenize(directory, "a\xe9"), "standard input: the text is not UTF-8 at byte 2");
  check_refused(tokenize(directory, "[6, 7]", "--decode"), "tokenizer.json: no token has the id 7");
  check_refused(tokenize(directory, "[6, a]", "--decode"), "standard input");
  check_refused(tokenize(TemporaryDirectory(), "a"), "tokenizer.json");
  check_refused(run_canon("tokenize " + quote(directory.path()) + " <&-"), "cannot read standard input");
}
