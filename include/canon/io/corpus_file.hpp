// Files of text or of token ids, as a corpus.
#pragma once

#include <canon/core/layout.hpp>
#include <canon/io/file.hpp>
#include <canon/io/signatures.hpp>
#include <canon/tasks/corpus.hpp>
#include <cstring>
#include <memory>

namespace canon {

/// Each byte a token; ids in decimal; or little-endian ids of 16 or 32 bits.
enum class CorpusFormat : std::uint8_t { Bytes, Decimal, U16, U32 };

namespace detail {

/// Whole numbers, between white space, commas or square brackets.
inline std::vector<Token> parse_ids(std::string_view text, const std::string& source) {
  constexpr std::string_view separators = " \t\r\n,[]";
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::vector<Token> ids;
  for (auto at = text.find_first_not_of(separators); at != text.npos; at = text.find_first_not_of(separators, at)) {
    const std::string_view word = text.substr(at, text.find_first_of(separators, at) - at);
    Token id = -1;
    const char* end = std::from_chars(word.begin(), word.end(), id).ptr;
    if (end != word.end() || id < 0 || id >= max_dimension) {
      const bool is_text = std::ranges::all_of(word, [](char letter) { return letter >= ' ' && letter <= '~'; });
      fail(source, ": entry ", ids.size() + 1, " is ", is_text ? word.substr(0, 20) : "not ASCII text",
           ", but must be a token id from 0 to ", max_dimension - 1);
    }
    ids.push_back(id);
    at += word.size();
  }
  return ids;
}

}  // namespace detail

/// The vocabulary is 256 for bytes, and otherwise one more than the largest id. Binary files stay mapped.
inline tasks::CorpusOptions read_corpus(const std::filesystem::path& path, CorpusFormat format) {
  const auto file = std::make_shared<const detail::MappedFile>(path);
  const Index bytes = std::ssize(file->bytes());
  detail::refuse_lfs_pointer(file->bytes(), path.string());
  require(!file->bytes().starts_with("\x93NUMPY") || format == CorpusFormat::Bytes, path.string(),
          ": this is a .npy file; write the bare ids, as NumPy's tofile does");
  tasks::CorpusOptions corpus;
  if (format == CorpusFormat::Decimal) {
    detail::refuse_known_signature(file->bytes(), path.string(), "a list of ids");
    require(file->bytes().find('\0') == std::string_view::npos, path.string(),
            ": this is not UTF-8 text; for binary ids, set format to u16 or u32");
    const auto ids = std::make_shared<const std::vector<Token>>(detail::parse_ids(file->bytes(), path.string()));
    corpus = {std::ssize(*ids), [ids](Index at) { return (*ids)[at]; }};
  } else {
    const Index width = format == CorpusFormat::Bytes ? 1 : format == CorpusFormat::U16 ? 2 : 4;
    require(bytes % width == 0, path.string(), ": ", bytes, " bytes are not a whole number of ", width, "-byte ids");
    corpus = {bytes / width, [file, width](Index at) {
                Token id = 0;
                std::memcpy(&id, file->bytes().data() + at * width, width);
                return id;
              }};
  }
  if (format == CorpusFormat::Bytes) return corpus;
  corpus.vocab = 1;
  for (Index at = 0; at < corpus.size; ++at) {
    const Token id = corpus.token(at);
    require(id >= 0 && id < max_dimension, path.native(), ": entry ", at + 1, " is ", id,
            ", but must be a token id from 0 to ", max_dimension - 1);
    corpus.vocab = std::max<Index>(corpus.vocab, id + 1);
  }
  return corpus;
}

}  // namespace canon
