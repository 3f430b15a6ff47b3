// Corpora of several files.
#include <canon/io/corpus_file.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

TEST_CASE("api: a directory of shards with a file for validation") {
  const TemporaryDirectory directory;
  write_file(directory / "train_1.txt", "abc");
  write_file(directory / "train_2.txt", "de");
  write_file(directory / "val.txt", "wxyz");
  const CorpusFiles files = list_corpus_files({.training = {directory.path()}, .validation = {}}, CorpusFormat::Bytes);
  const tasks::Corpus corpus(read_shards(files.training, CorpusFormat::Bytes, 256),
                             read_shards(files.validation, CorpusFormat::Bytes, 256));
  CHECK(corpus.window({.context = 5}, 0).tokens == std::vector<Token>{'a', 'b', 'c', 'd', 'e'});
  CHECK(corpus.window({.split = tasks::Split::Test, .context = 2}, 0).tokens == std::vector<Token>{'y', 'z'});
}
