// How the subcommands turn text into a model's tokens and back.
#pragma once

#include <canon/io/file.hpp>
#include <memory>
#include <span>
#include <vector>

#include "subcommands.hpp"

namespace canon::detail::command {

class TextCodec {
 public:
  virtual ~TextCodec() = default;

  /// `source` names the text in errors.
  virtual std::vector<Token> encode(std::string_view text, const std::string& source, bool post_process) const = 0;
  /// Refuses a model that these tokens are not for.
  virtual void check_model(Index vocab, std::span<const Token> tokens) const = 0;
  /// What there is to print after one more token of a continuation.
  virtual std::string append(Token token, bool is_stop) = 0;
  /// What is left to print after its last.
  virtual std::string finish() = 0;
};

/// For a model that has a token for each byte.
class ByteCodec final : public TextCodec {
 public:
  explicit ByteCodec(std::string directory) : directory_(std::move(directory)) {}

  std::vector<Token> encode(std::string_view text, const std::string& /*source*/,
                            bool /*post_process*/) const override {
    std::vector<Token> tokens;
    for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
    return tokens;
  }
  void check_model(Index vocab, std::span<const Token> /*tokens*/) const override {
    require(vocab == 256, "with no tokenizer.json to read, text is for models of bytes, but ", directory_,
            " has a vocabulary of ", vocab);
  }
  std::string append(Token token, bool /*is_stop*/) override { return {static_cast<char>(token)}; }
  std::string finish() override { return {}; }

 private:
  std::string directory_;
};

/// A file's text without a byte-order mark, and with \n for each \r\n, so that how it was saved makes no difference.
inline std::string plain_text(std::string_view bytes) {
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; bytes.starts_with(mark)) bytes.remove_prefix(mark.size());
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (bytes.substr(at, 2) != "\r\n") text += bytes[at];
  }
  return text;
}

/// The directory's tokenizer if it has one and the program reads those, and otherwise bytes.
inline std::unique_ptr<TextCodec> codec_for(const std::string& directory, const Program& program) {
  if (program.open_tokenizer && is_present(fs::path(directory) / "tokenizer.json"))
    return program.open_tokenizer(directory);
  return std::make_unique<ByteCodec>(directory);
}

}  // namespace canon::detail::command
