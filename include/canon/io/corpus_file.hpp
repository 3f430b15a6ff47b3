// Files of text or of token ids, as a corpus.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/io/corpus_listing.hpp>
#include <canon/io/shards.hpp>

namespace canon {

/// The vocabulary is 256 for bytes, and otherwise one more than the largest id. With any format but Bytes, a .npy file
/// or an llm.c shard is read as its header says. Bare ids that show another width are refused. Binary files stay
/// mapped.
inline tasks::CorpusOptions read_corpus(const std::filesystem::path& path, CorpusFormat format) {
  const detail::Shards file({path}, format);
  return file.corpus(format == CorpusFormat::Bytes ? 256 : file.vocab(detail::Shards::Extent::Whole));
}

/// Files end to end, each taken as read_corpus() takes it. Only a sample of 64 MiB is read now, so any size opens
/// quickly. An id that is not below `vocab` is refused now if it is in the sample, and otherwise when it is read.
inline tasks::CorpusOptions read_shards(const std::vector<std::filesystem::path>& files, CorpusFormat format,
                                        Index vocab) {
  const detail::Shards shards(files, format);
  shards.vocab(detail::Shards::Extent::Sample, vocab);
  return shards.corpus(vocab);
}

/// Where a corpus lies.
struct CorpusFiles {
  std::vector<std::filesystem::path> training{};    ///< In the order in which they are joined.
  std::vector<std::filesystem::path> validation{};  ///< It may be empty.
};

/// Replaces each directory by its data files in natural order: its text for Bytes, and otherwise its .bin and .npy
/// files if it has any. Files with names such as val.bin leave `training`, unless one is the only path, and become
/// `validation` if none was given. No file is on both sides, and it is an error if none is left to train on.
inline CorpusFiles list_corpus_files(const CorpusFiles& paths, CorpusFormat format) {
  require(!paths.training.empty(), "corpus: the list of files is empty");
  const bool wants_text = format == CorpusFormat::Bytes;
  const detail::NamedFiles named(paths.training, wants_text);
  CorpusFiles files{.training = named.with({detail::NamedUse::None, detail::NamedUse::Training})};
  if (paths.validation.empty()) files.validation = named.held_out();
  for (const auto& path : paths.validation)
    std::ranges::copy(detail::validation_files(path, wants_text), std::back_inserter(files.validation));

  std::set<detail::FileIdentity> held_out;
  for (const auto& file : files.validation) held_out.insert(detail::identity_of(file));
  std::erase_if(files.training,
                [&](const auto& file) { return !held_out.empty() && held_out.contains(detail::identity_of(file)); });
  require(!files.training.empty(), paths.training[0].string(),
          ": nothing is left to train on, since every file is given or named for validation");
  return files;
}

namespace detail {

/// Nothing for text. A file of ids has a header or is named *.bin. Bare ids that show no width are nanoGPT's.
inline std::optional<CorpusFormat> id_format_of(const fs::path& path) {
  const MappedFile file(path);
  if (ids_after_header(file.bytes(), path.string())) return CorpusFormat::U16;  // The header overrides it.
  if (!has_extension_of_ids(path)) return {};
  const Index width = evident_width(file.bytes(), examined_id_bytes);
  return width == 8 ? CorpusFormat::I64 : width == 4 ? CorpusFormat::U32 : CorpusFormat::U16;
}

}  // namespace detail

}  // namespace canon

#include <canon/core/restore_macros.inc>
