// The files of a corpus, mapped, and read so that a large one opens quickly and stays out of memory.
#pragma once

#include <canon/io/checksum.hpp>
#include <canon/io/file.hpp>
#include <canon/io/token_ids.hpp>
#include <canon/tasks/corpus.hpp>
#include <memory>

namespace canon {

/// In Bytes, each byte is a token. Decimal has ids as text. U16, U32 and I64 have bare little-endian ids.
enum class CorpusFormat : std::uint8_t { Bytes, Decimal, U16, U32, I64 };

namespace detail {

/// A sample of a corpus is made of pieces of this size. Runs store its checksum, so this must never change.
inline constexpr Index corpus_piece_bytes = Index{16} << 10;
/// The size of a sample, and so of the largest corpus that is read whole when it opens. Nor must this.
inline constexpr Index corpus_sample_bytes = Index{64} << 20;

/// One file of a corpus.
class Shard {
 public:
  /// Bare ids are checked against `format` in their first `examined_bytes`.
  Shard(const fs::path& path, CorpusFormat format, Index examined_bytes) : file_(path), name_(path.string()) {
    advise(file_.bytes(), MADV_RANDOM);  // Or each window would read far ahead of itself.
    refuse_lfs_pointer(file_.bytes(), name_);
    ids_ = find_ids(format, examined_bytes);
    advise(file_.bytes(), MADV_DONTNEED);
  }

  Index size() const { return ids_.size(); }
  Index file_bytes() const { return std::ssize(file_.bytes()); }

  Token token(Index at, Index vocab) const {
    const std::int64_t id = ids_[at];
    require(id >= 0 && id < max_dimension, name_, ": entry ", at + 1, " is ", id, ", but must be a token id from 0 to ",
            max_dimension - 1);
    require(id < vocab, name_, ": entry ", at + 1, " is ", id, ", which is outside the vocabulary of ", vocab);
    return static_cast<Token>(id);
  }

  /// Calls visit(ids, position of the first) for the first of every `stride` pieces, and lets their pages go again.
  void read_pieces(Index stride, const auto& visit) const {
    constexpr Index most_resident_bytes = Index{4} << 20;
    advise_on_ids(ids_.bytes, stride == 1 ? MADV_SEQUENTIAL : MADV_RANDOM);
    for (Index at = 0, released = 0; at < std::ssize(ids_.bytes); at += stride * corpus_piece_bytes) {
      if (at - released >= most_resident_bytes) {
        advise_on_ids(ids_.bytes.substr(released, at - released), MADV_DONTNEED);
        released = at;
      }
      PackedIds piece = ids_;
      piece.bytes = ids_.bytes.substr(at, corpus_piece_bytes);
      if (stride > 1) advise_on_ids(piece.bytes, MADV_WILLNEED);  // One read from the disk, and not one for each page.
      visit(piece, at / ids_.width);
    }
    advise_on_ids(ids_.bytes, MADV_DONTNEED);
    advise_on_ids(ids_.bytes, MADV_RANDOM);
  }

 private:
  PackedIds find_ids(CorpusFormat format, Index examined_bytes) {
    if (format == CorpusFormat::Bytes) return {.bytes = file_.bytes()};
    if (const std::optional<PackedIds> ids = ids_after_header(file_.bytes(), name_)) return *ids;
    if (format != CorpusFormat::Decimal) {
      const Index width = format == CorpusFormat::U16 ? 2 : format == CorpusFormat::U32 ? 4 : 8;
      return bare_ids(file_.bytes(), width, examined_bytes, name_);
    }
    advise(file_.bytes(), MADV_SEQUENTIAL);
    parsed_ = decimal_ids(file_.bytes(), name_);
    return {.bytes = {reinterpret_cast<const char*>(parsed_.data()), parsed_.size() * sizeof(Token)},
            .width = sizeof(Token)};
  }

  /// Tells the system how a part of the mapping will be used. It is only a hint, so a failure does not matter.
  void advise(std::string_view part, int advice) const {
    const auto in_page = (part.data() - file_.bytes().data()) % ::sysconf(_SC_PAGESIZE);
    ::madvise(const_cast<char*>(part.data() - in_page), part.size() + in_page, advice);
  }
  void advise_on_ids(std::string_view part, int advice) const {
    if (parsed_.empty() && !part.empty()) advise(part, advice);
  }

  MappedFile file_;
  std::string name_;
  std::vector<Token> parsed_;  // Decimal ids, which alone cannot be read in place.
  PackedIds ids_;
};

/// Files as one list of tokens.
class Shards {
 public:
  /// A sample is all of a small corpus. Of a large one it is evenly spaced pieces, at least one from each file.
  enum class Extent : std::uint8_t { Sample, Whole };

  Shards(const std::vector<fs::path>& files, CorpusFormat format) {
    require(!files.empty(), "corpus: the list of files is empty");
    const Index examined_bytes = std::max(examined_id_bytes / std::ssize(files), corpus_piece_bytes);
    for (const fs::path& file : files) {
      shards_.push_back(std::make_shared<const Shard>(file, format, examined_bytes));
      size_ += shards_.back()->size();
      file_bytes_ += shards_.back()->file_bytes();
    }
  }

  Index size() const { return size_; }
  bool is_small() const { return file_bytes_ <= corpus_sample_bytes; }

  /// One more than the largest id. Refuses an id that is not below `limit`.
  Index vocab(Extent extent, Index limit = max_dimension) const {
    std::uint64_t largest = 0;
    for (const auto& shard : shards_) {
      shard->read_pieces(stride(extent), [&](const PackedIds& piece, Index first) {
        largest = std::max(largest, largest_id(piece));
        if (largest < static_cast<std::uint64_t>(std::min(limit, max_dimension))) return;
        for (Index at = first; at < first + piece.size(); ++at) shard->token(at, limit);  // Fails at the bad one.
      });
    }
    return static_cast<Index>(largest) + 1;
  }

  /// Of the sample and of each file's length.
  std::uint64_t sample_checksum() const {
    std::uint64_t sum = 0;
    for (const auto& shard : shards_) {
      sum += static_cast<std::uint64_t>(shard->size());
      shard->read_pieces(stride(Extent::Sample),
                         [&](const PackedIds& piece, Index /*first*/) { sum = checksum(piece.bytes, sum); });
    }
    return sum;
  }

  /// It checks each id against `vocab` as it is read, and keeps the files mapped.
  tasks::CorpusOptions corpus(Index vocab) const {
    std::vector<tasks::CorpusOptions> parts;
    parts.reserve(shards_.size());
    for (const auto& shard : shards_) {
      parts.push_back({.size = shard->size(),
                       .token = [shard, vocab](Index at) { return shard->token(at, vocab); },
                       .vocab = vocab});
    }
    return concatenated(std::move(parts));
  }

 private:
  Index stride(Extent extent) const {
    return extent == Extent::Whole ? 1 : (file_bytes_ - 1) / corpus_sample_bytes + 1;
  }

  std::vector<std::shared_ptr<const Shard>> shards_;
  Index size_ = 0;
  Index file_bytes_ = 0;
};

}  // namespace detail

}  // namespace canon
