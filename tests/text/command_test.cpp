// The subcommands that read a tokenizer.json.
#include "support/command.hpp"

#include <nlohmann/json.hpp>

#include "reciting.hpp"
#include "support/tokenizers.hpp"

namespace {

Outcome tokenize(const TemporaryDirectory& directory, const std::string& input, const std::string& flags = "") {
  write_file(directory / "input", input);
  return run_canon("tokenize " + quote(directory.path()) + " " + flags + " <" + quote(directory / "input"));
}

/// A model that has learnt to repeat "<s>aé aa", beside its tokenizer.
struct Reciter {
  TemporaryDirectory directory;
  fs::path model = train_to_repeat("1 6 2 3 6 5 ", directory);

  Reciter() { write_file(model / "tokenizer.json", byte_fallback_tokenizer); }

  Outcome generate(const std::string& flags) const { return run_canon("generate " + quote(model) + " " + flags); }
  Outcome perplexity(const std::string& text, const std::string& flags) const {
    write_file(directory / "text.txt", text);
    return run_canon("perplexity " + quote(model) + " --json --file " + quote(directory / "text.txt") + " " + flags);
  }
};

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

TEST_CASE_METHOD(Reciter, "canon generate prints text, without the token that ended it") {
  CHECK(generate("--prompt a --count 5").output == "é aa<s>\n");
  CHECK(generate("--prompt aé --count 1").output == " a\n");
  CHECK(generate("--prompt a --count 1").output == "\ufffd\n");
  CHECK(generate("--prompt a --stop 1").output == "é aa\n");
  CHECK(generate("--prompt '<s>' --no-post-process --count 3").output == " aé\n");
  CHECK(generate("--tokens '1 6' --count 2").output == "2 3\n");
  for (const char* limit : {"--top-k 1", "--top-p 0.01"})
    CHECK(generate(std::string("--prompt a --count 5 --temperature 50 ") + limit).output == "é aa<s>\n");
  check_refused(generate("--prompt a --top-p 0"), "top_p is 0");
  check_refused(generate("--prompt '' --no-post-process"), "nothing to continue");
  check_refused(generate("--prompt '\xff'"), "--prompt: the text is not UTF-8");
  write_file(model / "tokenizer.json", byte_level_tokenizer);
  check_refused(generate("--prompt c1"), "the token 11 is outside the model's vocabulary of 7");
}

TEST_CASE_METHOD(Reciter, "canon perplexity scores separate windows") {
  const auto figures = [&](const std::string& text, const std::string& flags) {
    return nlohmann::json::parse(perplexity(text, flags).output);
  };
  const nlohmann::json learnt = figures("aé aa", "");
  CHECK(learnt["tokens"] == 5);
  CHECK(near(learnt["perplexity"], std::exp(learnt["loss"].get<double>()), 1e-9));
  CHECK(learnt["loss"] < 0.5);
  CHECK(figures("éaaé", "")["loss"] > 1);
  CHECK(figures("aé aa", "--context 4")["tokens"] == 4);
  CHECK(figures("aé aa", "--context 5")["tokens"] == 4);
  CHECK(near(figures("aé<s>aé", "--context 4")["loss"], figures("aé", "")["loss"], 1e-5));
  CHECK(figures("\ufeffaé aa", "") == learnt);
  check_refused(perplexity("", ""), "text.txt: the file is empty");
  check_refused(perplexity("a\xff", ""), "text.txt: the text is not UTF-8");
  check_refused(perplexity("a", "--context 1"), "--context");
  fs::remove(model / "tokenizer.json");
  check_refused(perplexity("a", ""), "needs two tokens or more");
  check_refused(perplexity("aa", ""), "no tokenizer.json");
}
