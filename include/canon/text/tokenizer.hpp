// Byte-pair encoding as a tokenizer.json describes it. The definitions are in the target canon::text.
#pragma once

#include <canon/core/error.hpp>
#include <canon/core/scalar.hpp>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace canon {

namespace detail::tokenizer {

struct Pipeline;

/// What decoding carries from one token to the next.
struct DecodingState {
  std::string held_bytes{};  ///< They cannot be turned into characters until more is known.
  bool has_started = false;  ///< Whether a token has come before.
  bool may_strip = true;     ///< Whether no text has come before.
};

}  // namespace detail::tokenizer

/// How Tokenizer::encode treats special tokens.
struct EncodeOptions {
  /// Adds the ids that the file's post-processor puts around a text, such as a start token. Turn it off for text from a
  /// chat template, which has them already.
  bool post_process = true;
  /// Reads the spelling of a special token, such as `<|im_end|>`, as that token. Turn it off for text that must not
  /// be able to end a turn.
  bool read_special_tokens = true;
};

/// How ids become text.
struct DecodeOptions {
  bool skip_special_tokens = false;  ///< Leaves them out, where the default is to spell them.
  /// The ids follow earlier text, such as a prompt. A leading space then stays, though some tokenizers drop it from
  /// the start of a text.
  bool continues_text = false;
};

/// Turns UTF-8 text into token ids and back. Threads may share one, and its copies share their tables. It remembers
/// the tokens of recent words, in a few megabytes for each call that runs at once.
class Tokenizer {
 public:
  /// Reads a tokenizer.json, or the one in a directory. A part that is not implemented is refused by name.
  explicit Tokenizer(const std::filesystem::path& path);

  /// Refuses text that is not UTF-8.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// Bytes that form no character become U+FFFD. An id that has no token is refused.
  std::string decode(std::span<const Token> ids, const DecodeOptions& options = {}) const;

  /// One more than the largest id. A model may have more rows than this.
  Index vocab() const;
  /// The id of a token as the file spells it, such as `<|im_end|>`, if there is one.
  std::optional<Token> find(std::string_view spelling) const;

 private:
  friend class StreamDecoder;
  std::shared_ptr<const detail::tokenizer::Pipeline> pipeline_;
};

/// Decodes one token at a time. Its results are whole characters, and together they equal Tokenizer::decode's.
class StreamDecoder {
 public:
  /// It does not need `tokenizer` to outlive it.
  explicit StreamDecoder(const Tokenizer& tokenizer, const DecodeOptions& options = {});

  /// The text that this token completes, which may be none.
  std::string append(Token id);
  /// The text that was still held back. The next token then starts afresh.
  std::string finish();

 private:
  std::shared_ptr<const detail::tokenizer::Pipeline> pipeline_;
  DecodeOptions options_;
  detail::tokenizer::DecodingState state_;
};

}  // namespace canon
