#include "fine_tune_data.hpp"

#include <canon/io/corpus_file.hpp>
#include <canon/io/json.hpp>

#include "text_codec.hpp"

namespace canon::detail::command {
namespace {

using Paths = std::vector<fs::path>;

std::string plain_text_of(const fs::path& path) {
  const MappedFile file(path);
  refuse_binary(file.bytes(), path.string(), "text");
  return plain_text(file.bytes());
}

tasks::CorpusOptions encode_files(const Paths& files, const TextCodec& codec, Index vocab) {
  std::vector<Token> all;
  for (const fs::path& file : files) {
    require(!id_format_of(file), file.string(), ": this is a file of token ids, which cannot be read as text");
    const std::vector<Token> tokens = codec.encode(plain_text_of(file), file.string(), /*post_process=*/true);
    codec.check_model(vocab, tokens);
    all.insert(all.end(), tokens.begin(), tokens.end());
  }
  return corpus_of(std::move(all), vocab);
}

/// What the flags say that a file holds, or else what it shows itself to hold. Nothing for text.
std::optional<CorpusFormat> id_format(const fs::path& file, const std::optional<std::string>& task,
                                      const Fields& settings) {
  constexpr std::array formats{"bytes", "decimal", "u16", "u32", "i64"};
  if (settings.has("format")) return static_cast<CorpusFormat>(settings.choice("format", formats, ""));
  if (task == "text") return {};
  return task == "tokens" ? id_format_of(file).value_or(CorpusFormat::Decimal) : id_format_of(file);
}

void append_window(std::vector<Token>& tokens, const tasks::CorpusOptions& corpus, Index start, Index length) {
  for (Index at = start; at < std::min(start + length, corpus.size); ++at) tokens.push_back(corpus.token(at));
}

}  // namespace

TuningData::TuningData(const TrainArguments& arguments, const Program& program, Index vocab) {
  const bool has_ids = arguments.task == "tokens";
  require(has_ids || arguments.task.value_or("text") == "text", "--task is ", excerpt(arguments.task.value_or("")),
          ", but a checkpoint trains on text or tokens");
  require(!arguments.data.files.empty(), "--file is required: it has the text to train ", arguments.model, " on");

  const Json json = parse_json(arguments.settings, "--settings");
  const Fields settings(json, "--settings: ");
  settings.allow_only({"held_out", "format"});
  settings.expect(has_ids || !settings.has("format"), "format", "left out, unless --task is tokens");
  const double share = settings.positive("held_out", tasks::CorpusOptions{}.held_out);
  settings.expect(share <= 0.5, "held_out", "at most 0.5");

  const CorpusFiles files =
      list_corpus_files({.training = Paths(arguments.data.files.begin(), arguments.data.files.end()),
                         .validation = Paths(arguments.data.validation.begin(), arguments.data.validation.end())},
                        has_ids ? CorpusFormat::Decimal : CorpusFormat::Bytes);
  const auto read = [&](const Paths& paths) {
    const std::optional<CorpusFormat> format = id_format(paths.front(), arguments.task, settings);
    for (const fs::path& path : paths) {
      require(!format || format == CorpusFormat::Decimal || settings.has("format") || id_format_of(path), path.string(),
              ": this is not a file of token ids, as ", paths.front().string(), " is; give either text or ids");
    }
    tasks::CorpusOptions corpus = format ? canon::read_shards(paths, *format, vocab)
                                         : encode_files(paths, *codec_for(arguments.model, program), vocab);
    require(corpus.size >= 2, paths.front().string(), ": there must be two tokens or more, not ", corpus.size);
    return corpus;
  };
  training_ = read(files.training);
  if (!files.validation.empty()) {
    settings.expect(!settings.has("held_out"), "held_out", "left out, since ", files.validation.front().string(),
                    " is for validation");
    held_out_ = read(files.validation);
    return;
  }
  const auto held = static_cast<Index>(share * static_cast<double>(training_.size));
  require(held >= 2, arguments.data.files.front(), ": ", training_.size, " tokens are too few to hold out ", share,
          " of them; give more text, or --validation");
  training_.size -= held;
  held_out_ = {.size = held, .token = [rest = training_](Index at) { return rest.token(rest.size + at); }};
}

std::vector<Batch> TuningData::draw_step(Random& random, const playground::Training& training) const {
  const Index length = std::min(training.context, training_.size);
  std::vector<Batch> passes(training.accumulate);
  for (Batch& batch : passes) {
    for (Index i = 0; i < training.batch; ++i) {
      std::vector<Token> window;
      append_window(window, training_, random.below(training_.size - length + 1), length);
      batch.add(window);
    }
  }
  return passes;
}

std::vector<Token> TuningData::held_out_sample(const playground::Training& training) const {
  const Index windows = ceil_div(held_out_.size, training.context);
  const Index chosen = std::min(windows, training.validation_size);
  std::vector<Token> tokens;
  for (Index i = 0; i < chosen; ++i)
    append_window(tokens, held_out_, i * windows / chosen * training.context, training.context);
  return tokens;
}

}  // namespace canon::detail::command
