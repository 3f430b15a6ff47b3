// Puts the parts of a tokenizer.json together.
#include <canon/text/tokenizer.hpp>

#include "added_tokens.hpp"
#include "bpe.hpp"
#include "decoder.hpp"
#include "post_processor.hpp"
#include "pre_tokenizer.hpp"
#include "word_cache.hpp"

namespace canon::detail::tokenizer {

struct Pipeline {
  explicit Pipeline(const Fields& file)
      : source(file.prefix()), model(file.object("model")), normalize(file), added(file, model.vocabulary(), normalize),
        pre_tokenizer(file, model.keeps_marked_words_apart()), post_processor(file, vocab()), decoder(file) {
    for (const char* key : {"truncation", "padding"}) require_implemented(!file.has(key), file, key, "null");
  }

  Index vocab() const { return std::max(model.vocabulary().end(), added.vocabulary.end()); }

  const std::string& spelling_of(Token id) const {
    if (const auto found = added.texts.find(id); found != added.texts.end()) return found->second;
    if (const std::string* spelling = model.vocabulary().spelling_of(id)) return *spelling;
    fail(source, "no token has the id ", id);
  }

  std::string source;  ///< Starts each message with the file's name.
  Bpe model;
  Normalizer normalize;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
  mutable WordCachePool caches;
};

namespace {

/// One call of Tokenizer::encode.
class Encoding {
 public:
  Encoding(const Pipeline& pipeline, const EncodeOptions& options)
      : pipeline_(&pipeline), options_(options), cache_(pipeline.caches.take()) {}

  std::vector<Token> of(std::string_view text) && {
    ids_.reserve(text.size() / 2);  // Enough for most texts.
    if (options_.post_process) append(pipeline_->post_processor.before);
    cut_out(pipeline_->added.in_raw_text, text, [&](std::string_view raw, bool starts_input) {
      if (pipeline_->normalize.does_nothing()) return append_normalized(raw, starts_input);
      append_normalized(pipeline_->normalize(raw), starts_input);
    });
    if (options_.post_process) append(pipeline_->post_processor.after);
    pipeline_->caches.give_back(std::move(cache_));
    return std::move(ids_);
  }

 private:
  void append(const std::vector<Token>& ids) { ids_.insert(ids_.end(), ids.begin(), ids.end()); }

  /// Appends the added tokens in `text`. Each stretch between them goes to `handle`, with whether it starts the text.
  void cut_out(const TokenFinder& finder, std::string_view text, const auto& handle) {
    std::size_t done = 0;
    for (auto match = finder.find(text, 0); match; match = finder.find(text, match->end)) {
      if (!options_.read_special_tokens && pipeline_->added.special.contains(match->id)) continue;
      if (match->start > done) handle(text.substr(done, match->start - done), done == 0);
      ids_.push_back(match->id);
      done = match->end;
    }
    if (done < text.size()) handle(text.substr(done), done == 0);
  }

  void append_normalized(std::string_view text, bool starts_input) {
    const PieceHandler append_words = [this](Pieces words) {
      cache_->append(words, ids_, [this](std::span<Word* const> new_words) {
        pipeline_->model.encode(new_words, pipeline_->pre_tokenizer.is_byte_level());
      });
    };
    cut_out(pipeline_->added.in_normalized_text, text, [&](std::string_view part, bool starts_text) {
      pipeline_->pre_tokenizer.split(part, starts_input && starts_text, append_words);
    });
  }

  const Pipeline* pipeline_;
  EncodeOptions options_;
  std::unique_ptr<WordCache> cache_;
  std::vector<Token> ids_;
};

std::shared_ptr<const Pipeline> read_pipeline(const fs::path& path) {
  const fs::path file = is_folder(path) ? path / "tokenizer.json" : path;
  const Json json = read_json(file);
  return std::make_shared<const Pipeline>(Fields(json, file.string() + ": "));
}

DecodingState initial_state(const DecodeOptions& options) {
  return {.has_started = options.continues_text, .may_strip = !options.continues_text};
}

}  // namespace
}  // namespace canon::detail::tokenizer

namespace canon {

Tokenizer::Tokenizer(const std::filesystem::path& path) : pipeline_(detail::tokenizer::read_pipeline(path)) {}

std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const std::size_t valid = detail::tokenizer::valid_length(text);
  if (valid < text.size()) {
    detail::fail("the text is not UTF-8 at byte ", valid + 1, ", on line ",
                 std::ranges::count(text.substr(0, valid), '\n') + 1);
  }
  return detail::with_prefix(pipeline_->source,
                             [&] { return detail::tokenizer::Encoding(*pipeline_, options).of(text); });
}

std::string Tokenizer::decode(std::span<const Token> ids, const DecodeOptions& options) const {
  StreamDecoder decoder(*this, options);
  std::string text;
  for (const Token id : ids) text += decoder.append(id);
  return text += decoder.finish();
}

Index Tokenizer::vocab() const { return pipeline_->vocab(); }

std::optional<Token> Tokenizer::find(std::string_view spelling) const {
  const std::optional<Token> added = pipeline_->added.vocabulary.find(spelling);
  return added ? added : pipeline_->model.vocabulary().find(spelling);
}

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, const DecodeOptions& options)
    : pipeline_(tokenizer.pipeline_), options_(options), state_(detail::tokenizer::initial_state(options)) {}

std::string StreamDecoder::append(Token id) {
  if (options_.skip_special_tokens && pipeline_->added.special.contains(id)) return {};
  return pipeline_->decoder.append(pipeline_->spelling_of(id), state_);
}

std::string StreamDecoder::finish() {
  std::string text = pipeline_->decoder.flush(state_);
  state_ = detail::tokenizer::initial_state(options_);
  return text;
}

}  // namespace canon
