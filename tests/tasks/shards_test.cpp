// Corpora of several files: which files a path stands for, and how they are read.
#include <canon/io/corpus_file.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

/// A directory whose files each hold their own name.
struct Folder : TemporaryDirectory {
  Folder(std::initializer_list<const char*> names) {
    for (const char* name : names) {
      fs::create_directories((path() / name).parent_path());
      write_file(path() / name, name);
    }
  }

  /// The training files, a bar, and the validation files.
  std::string listed(CorpusFiles paths, CorpusFormat format = CorpusFormat::U16) const {
    for (auto* side : {&paths.training, &paths.validation}) {
      for (fs::path& given : *side) given = path() / given;
    }
    const CorpusFiles files = list_corpus_files(paths, format);
    std::string text;
    for (const fs::path& file : files.training) text += file.lexically_relative(path()).string() + " ";
    text += "|";
    for (const fs::path& file : files.validation) text += " " + file.lexically_relative(path()).string();
    return text;
  }
  std::string listed(CorpusFormat format = CorpusFormat::U16) const { return listed({.training = {""}}, format); }
};

std::vector<Token> tokens_of(const tasks::CorpusOptions& corpus) {
  std::vector<Token> tokens(corpus.size);
  for (Index at = 0; at < corpus.size; ++at) tokens[at] = corpus.token(at);
  return tokens;
}

}  // namespace

TEST_CASE("a directory gives its shards in natural order, and nothing that lies beside them") {
  const Folder shards{"s10.npy", "s9.npy", "s009x.npy", "b/2.BIN", "notes.txt", ".hidden.bin", ".cache/a.bin"};
  CHECK(shards.listed() == "b/2.BIN s9.npy s009x.npy s10.npy |");
  const Folder texts{"2.md", "10.txt", "README.md", "LICENSE", "2.md~", "Thumbs.db", "__MACOSX/2.md"};
  write_file(texts / "_SUCCESS", "");
  fs::create_directory_symlink(".", texts / "loop");
  fs::create_symlink("2.md", texts / "link");
  for (const CorpusFormat format : {CorpusFormat::Bytes, CorpusFormat::Decimal})
    CHECK(texts.listed(format) == "2.md 10.txt link |");
  CHECK(texts.listed({.training = {"10.txt", "README.md", "2.md"}}) == "10.txt README.md 2.md |");

  write_file(texts / "more.gz", std::string("\x1f\x8b\x08\0", 4));
  CHECK_ERROR("more.gz: this is not UTF-8 text", texts.listed(CorpusFormat::Bytes));
  CHECK_ERROR("no text, only token ids", Folder{"train.bin", "prepare.py"}.listed(CorpusFormat::Bytes));
  CHECK_ERROR("has no data", Folder{"readme.md"}.listed());
}

TEST_CASE("files that are named for validation are never trained on") {
  const Folder nano_gpt{"train.bin", "val.bin", "meta.pkl", "prepare.py", "input.txt", "readme.md"};
  CHECK(nano_gpt.listed() == "train.bin | val.bin");
  CHECK(nano_gpt.listed(CorpusFormat::Bytes) == "input.txt |");
  CHECK(nano_gpt.listed({.training = {"train.bin", "val.bin"}}) == "train.bin | val.bin");
  CHECK(nano_gpt.listed({.training = {""}, .validation = {""}}) == "train.bin | val.bin");
  CHECK(nano_gpt.listed({.training = {""}, .validation = {"input.txt"}}) == "train.bin | input.txt");
  CHECK(nano_gpt.listed({.training = {"val.bin"}}) == "val.bin |");
  CHECK(Folder{"web_train_000002.bin", "web_train_000001.bin", "web_val_000000.bin"}.listed() ==
        "web_train_000001.bin web_train_000002.bin | web_val_000000.bin");
  CHECK(Folder{"wiki.train.raw", "wiki.Valid.raw", "wiki.test.raw"}.listed() == "wiki.train.raw | wiki.Valid.raw");
  CHECK(Folder{"train.txt", "test.txt"}.listed() == "train.txt | test.txt");
  CHECK(Folder{"a_test.txt", "interval.txt", "valley.txt"}.listed() == "a_test.txt interval.txt valley.txt |");

  const Folder nested{"train/0.bin", "train/1.bin", "val/0.bin"};
  CHECK(nested.listed() == "train/0.bin train/1.bin | val/0.bin");
  CHECK(nested.listed({.training = {"train/", "val/"}}) == "train/0.bin train/1.bin | val/0.bin");
  CHECK(Folder{"0.bin", "val/train_0.bin"}.listed() == "0.bin | val/train_0.bin");
  CHECK_ERROR("nothing is left to train on", Folder{"val_0.bin", "val_1.bin"}.listed());
}

TEST_CASE("no file is on both sides of a corpus, under any name") {
  const Folder folder{"all/0.bin", "all/1.bin", "other/train.bin"};
  fs::create_symlink("all/0.bin", folder / "link");
  CHECK(folder.listed({.training = {"all"}, .validation = {"link"}}) == "all/1.bin | link");
  CHECK_ERROR("nothing is left to train on", folder.listed({.training = {"all"}, .validation = {"all/"}}));
  CHECK_ERROR("named for training", folder.listed({.training = {"all"}, .validation = {"other"}}));
  CHECK_ERROR("missing: cannot open it", folder.listed({.training = {"all"}, .validation = {"missing"}}));
}

TEST_CASE("shards are read end to end, and an id past the vocabulary is found in its file") {
  const Folder folder{};
  const std::vector<fs::path> files{folder / "a", folder / "blank", folder / "b"};
  write_file(files[0], "1 2 3");
  write_file(files[1], "\n");
  write_file(files[2], "4 9");
  CHECK(tokens_of(read_shards(files, CorpusFormat::Decimal, 10)) == std::vector<Token>{1, 2, 3, 4, 9});
  CHECK_ERROR("b: entry 2 is 9, which is outside the vocabulary of 9", read_shards(files, CorpusFormat::Decimal, 9));
  CHECK_ERROR("list of files is empty", read_shards({}, CorpusFormat::Bytes, 256));
}

TEST_CASE("an id that the sample of a large corpus misses is refused when it is read") {
  const Folder folder{};
  const Index bad_at = detail::corpus_piece_bytes / 2;
  write_file(folder / "ids", std::string(2 * bad_at, '\1') + "\2\2");
  fs::resize_file(folder / "ids", detail::corpus_sample_bytes + 2);
  const tasks::CorpusOptions corpus = read_shards({folder / "ids"}, CorpusFormat::U16, 300);
  CHECK(corpus.token(bad_at - 1) == 0x101);
  CHECK_ERROR("entry 8193 is 514, which is outside the vocabulary of 300", corpus.token(bad_at));
  CHECK(read_corpus(folder / "ids", CorpusFormat::U16).vocab == 515);
}

TEST_CASE("files of ids are told from text") {
  const Folder folder{"book.txt"};
  std::string wide;
  for (char id = 1; id < 20; ++id) wide += {id, 1, 0, 0};
  write_file(folder / "wide.bin", wide);
  write_file(folder / "short.bin", "\1\2");
  CHECK(!detail::id_format_of(folder / "book.txt"));
  CHECK(detail::id_format_of(folder / "wide.bin") == CorpusFormat::U32);
  CHECK(detail::id_format_of(folder / "short.bin") == CorpusFormat::U16);
}

TEST_CASE("a corpus of two lists trains on all of one, and halves the other") {
  const tasks::Corpus corpus(detail::corpus_of({0, 1, 2, 3}, 4), detail::corpus_of({4, 5, 6, 7, 8, 9, 10}, 11));
  const auto seen_in = [&](tasks::Split split) {
    std::set<Token> seen;
    for (Index number = 0; number < 30; ++number) {
      for (const Token token : corpus.window({.split = split, .context = 2}, number).tokens) seen.insert(token);
    }
    return seen;
  };
  CHECK(seen_in(tasks::Split::Train) == std::set<Token>{0, 1, 2, 3});
  CHECK(seen_in(tasks::Split::Validation) == std::set<Token>{4, 5, 6});
  CHECK(seen_in(tasks::Split::Test) == std::set<Token>{7, 8, 9});
  CHECK(corpus.vocab() == 11);
  CHECK_ERROR("the validation data has only 3 tokens", corpus.check_context(4));
}
