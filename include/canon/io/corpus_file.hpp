// Files of text or of token ids, as a corpus.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/io/file.hpp>
#include <canon/io/token_ids.hpp>
#include <canon/tasks/corpus.hpp>
#include <memory>

namespace canon {

/// In Bytes, each byte is a token. Decimal has ids as text. U16, U32 and I64 have bare little-endian ids.
enum class CorpusFormat : std::uint8_t { Bytes, Decimal, U16, U32, I64 };

namespace detail {

inline tasks::CorpusOptions decimal_corpus(std::string_view text, const std::string& source) {
  refuse_known_signature(text, source, "a list of ids");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) refuse_binary(text, source, "a list of ids");
  require(text.find('\0') == std::string_view::npos, source,
          ": this is not UTF-8 text; for binary ids, set format to u16 or u32, or to i64 for NumPy's default type");
  const auto ids = std::make_shared<const std::vector<Token>>(parse_ids(text, source));
  return {.size = std::ssize(*ids),
          .token = [ids](Index at) { return (*ids)[at]; },
          .vocab = ids->empty() ? 1 : std::ranges::max(*ids) + 1};
}

/// One more than the largest id.
inline Index checked_vocab(const PackedIds& ids, const std::string& source) {
  Index vocab = 1;
  for (Index at = 0; at < ids.size(); ++at) {
    const std::int64_t id = ids[at];
    require(id >= 0 && id < max_dimension, source, ": entry ", at + 1, " is ", id,
            ", but must be a token id from 0 to ", max_dimension - 1);
    vocab = std::max<Index>(vocab, id + 1);
  }
  return vocab;
}

}  // namespace detail

/// The vocabulary is 256 for bytes, and otherwise one more than the largest id. With any format but Bytes, a .npy file
/// or an llm.c shard is read as its header says. Bare ids that show another width are refused. Binary files stay
/// mapped.
inline tasks::CorpusOptions read_corpus(const std::filesystem::path& path, CorpusFormat format) {
  const auto file = std::make_shared<const detail::MappedFile>(path);
  const std::string source = path.string();
  detail::refuse_lfs_pointer(file->bytes(), source);
  const auto mapped = [&](const detail::PackedIds& ids, Index vocab) -> tasks::CorpusOptions {
    return {.size = ids.size(), .token = [file, ids](Index at) { return static_cast<Token>(ids[at]); }, .vocab = vocab};
  };
  if (format == CorpusFormat::Bytes) return mapped({.bytes = file->bytes()}, 256);
  if (const auto ids = detail::ids_after_header(file->bytes(), source))
    return mapped(*ids, detail::checked_vocab(*ids, source));
  if (format == CorpusFormat::Decimal) return detail::decimal_corpus(file->bytes(), source);
  const Index width = format == CorpusFormat::U16 ? 2 : format == CorpusFormat::U32 ? 4 : 8;
  const detail::PackedIds ids = detail::bare_ids(file->bytes(), width, source);
  return mapped(ids, detail::checked_vocab(ids, source));
}

}  // namespace canon

#include <canon/core/restore_macros.inc>
