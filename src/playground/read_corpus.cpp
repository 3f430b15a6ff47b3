// The tasks text and tokens: from their settings to a corpus, and to a description of its files.
#include <canon/io/corpus_file.hpp>

#include "playground/readers.hpp"

namespace canon::detail {
namespace {

constexpr const char* wanted_paths = "the path of the data, or a list of paths";
constexpr const char* whole_checksum_words = " tokens with checksum ";

/// The setting is a path, a list of them, or null.
std::vector<fs::path> paths_in(const Fields& settings, const char* key, const fs::path& directory) {
  if (!settings.has(key)) return {};
  const Json& given = settings.json().at(key);
  std::vector<fs::path> paths;
  for (const Json& path : given.is_array() ? given : Json::array({given})) {
    settings.expect(path.is_string() && path != "", key, wanted_paths);
    paths.push_back(directory / path.get<std::string>());
  }
  return paths;
}

std::string description_of_whole(const fs::path& file, Index tokens) {
  return join(tokens, whole_checksum_words, fingerprint(MappedFile(file).bytes()));
}

/// The training or the validation data.
struct Side {
  Side(const std::vector<fs::path>& paths, CorpusFormat format) : files(paths), shards(paths, format) {}

  /// By the contents, so that the files may move.
  std::string description() const {
    if (files.size() == 1 && shards.is_small()) return description_of_whole(files[0], shards.size());
    return join(shards.size(), " tokens", files.size() > 1 ? join(" in ", files.size(), " files") : "", " with ",
                shards.is_small() ? "" : "sampled ", "checksum ", fingerprint(join(shards.sample_checksum())));
  }

  std::vector<fs::path> files;
  Shards shards;
};

/// The setting if there is one, and otherwise the least that holds the ids that were read.
Index vocab_for(const Fields& settings, CorpusFormat format, const std::vector<Side>& sides) {
  // Earlier releases read all of their one file, and their experiments must keep the same models.
  const bool reads_all = sides.size() == 1 && sides[0].files.size() == 1 && !settings.has("vocab");
  const auto extent = reads_all ? Shards::Extent::Whole : Shards::Extent::Sample;
  Index found = 1;
  for (const Side& side : sides)
    found = std::max(found, format == CorpusFormat::Bytes ? 256 : side.shards.vocab(extent));
  const Index vocab = settings.size_or("vocab", found);
  settings.expect(vocab >= found, "vocab", "more than the largest id, which is at least ", found - 1);
  return vocab;
}

void hold_out_end(const Fields& settings, const Side& all, Index vocab, TaskSetup& setup) {
  require(settings.has("held_out"), settings.prefix(),
          "held_out is null, so the task needs validation files; give them with --validation");
  tasks::CorpusOptions corpus = all.shards.corpus(vocab);
  corpus.held_out = settings.real("held_out", 0);
  setup.task = std::make_shared<tasks::Corpus>(corpus);
  setup.description["validation"] = nullptr;
  if (all.files.size() > 1 || all.shards.is_small()) return;
  setup.sampled_files.push_back(
      {.tokens = corpus.size,
       .description = setup.description["file"].get<std::string>(),
       .former_description = std::async(std::launch::deferred, description_of_whole, all.files[0], corpus.size)});
}

void hold_out_files(const Fields& settings, const Side& training, const Side& validation, Index vocab,
                    TaskSetup& setup) {
  const bool is_default = !settings.has("held_out") || settings.real("held_out", 0) == tasks::CorpusOptions{}.held_out;
  settings.expect(is_default, "held_out", "left out, since ", validation.files[0].string(), " is for validation");
  setup.task = std::make_shared<tasks::Corpus>(training.shards.corpus(vocab), validation.shards.corpus(vocab));
  setup.description["validation"] = validation.description();
  setup.description["held_out"] = nullptr;
}

}  // namespace

void read_corpus_task(const Fields& settings, const fs::path& directory, TaskSetup& setup) {
  constexpr std::array formats{"bytes", "decimal", "u16", "u32", "i64"};
  const auto format = static_cast<CorpusFormat>(settings.choice("format", formats, "bytes"));
  const CorpusFiles paths{.training = paths_in(settings, "file", directory),
                          .validation = paths_in(settings, "validation", directory)};
  settings.expect(!paths.training.empty(), "file", wanted_paths);
  const CorpusFiles files = list_corpus_files(paths, format);
  std::vector<Side> sides{Side(files.training, format)};
  if (!files.validation.empty()) sides.emplace_back(files.validation, format);
  for (const Side& side : sides) setup.files.insert(setup.files.end(), side.files.begin(), side.files.end());

  const Index vocab = vocab_for(settings, format, sides);
  setup.description["file"] = sides[0].description();
  if (sides.size() == 1) return hold_out_end(settings, sides[0], vocab, setup);
  hold_out_files(settings, sides[0], sides[1], vocab, setup);
}

std::string with_sampled_checksums(std::string stored, const std::vector<playground::SampledFile>& files) {
  for (const playground::SampledFile& file : files) {
    if (stored.find(join("\"", file.tokens, whole_checksum_words)) == std::string::npos) continue;
    const std::string& former = file.former_description.get();
    if (const auto at = stored.find(former); at != std::string::npos)
      stored.replace(at, former.size(), file.description);
  }
  return stored;
}

}  // namespace canon::detail
