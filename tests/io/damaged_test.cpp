#include "support/damaged.hpp"

#include <canon/io.hpp>
#include <canon/io/corpus_file.hpp>
#include <canon/io/grammar_file.hpp>

using namespace canon;

TEST_CASE("a damaged config, index or grammar is refused with its cause") {
  check_damaged_json("config.json", [](const fs::path& path) { Config::read(path.parent_path()); });
  check_damaged_json(detail::index_file, [](const fs::path& path) { detail::read_tensors(path.parent_path()); });
  check_damaged_json("grammar.json", [](const fs::path& path) { read_grammar(path); });
}

TEST_CASE("damaged weights are refused with their cause") {
  check_damaged_safetensors(fuzz::framed(R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}})", "ab"),
                            detail::weights_file,
                            [](const fs::path& path) { detail::read_tensors(path.parent_path()); });
}

TEST_CASE("a header whose length looks like the start of another format loads") {
  const TemporaryDirectory directory;
  for (const std::size_t length : {0x0280, 0x8b1f}) {
    write_file(directory / "a", fuzz::framed("{" + std::string(length - 2, ' ') + "}", ""));
    CHECK(Safetensors(directory / "a").tensors().empty());
  }
}

TEST_CASE("a config of absurd size is refused with little memory") {
  const Refusals refusals("config.json", [](const fs::path& path) { Config::read(path); });
  refusals.check(R"({"model_type": "llama", "vocab_size": 1e18})", "vocab_size is 1e+18");
  refusals.check(R"({"model_type": "llama", "num_hidden_layers": 4097})", "from 1 to 4096");
  refusals.check(R"({"model_type": "llama", "hidden_size": 16777216, "head_dim": 8, "intermediate_size": 16777216})",
                 "past 2^48 parameters");
  refusals.check(R"({"model_type": "mixtral", "num_hidden_layers": 4096, "num_local_experts": 4096})",
                 "past 2^17 tensors");
}

TEST_CASE("a huge config beside small weights allocates nothing") {
  const TemporaryDirectory directory;
  const DynamicModel small({.vocab = 9, .width = 16, .block = {{}}});
  save_checkpoint(directory.path(), small, Parameters<float>(Cpu{}, small.layout()));
  write_file(directory / "config.json", R"({"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 1048576})");
  const MemoryLimit limit(64 << 20);
  const Checkpoint checkpoint(directory.path());
  CHECK_ERROR("but the model needs [1048576]", checkpoint.load(Cpu{}, DynamicModel(checkpoint.spec())));
}

TEST_CASE("a grammar loads as people save it") {
  const TemporaryDirectory directory;
  write_file(directory / "blob",
             "\xef\xbb\xbf{\r\n\"depth\": 1.0, \"note\": Infinity, \"sizes\": [1.0, 2],\r\n"
             "\"all\": [[{\"children\": [[0, 1.0], [1]]}], [{}, {\"children\": null}]]}\r\n");
  fs::create_symlink("blob", directory / "règles de base.json");
  const tasks::Grammar grammar = read_grammar(directory / "règles de base.json");
  CHECK(grammar.levels()[0][0] == tasks::Grammar::Symbol{{0, 1}, {1}});
  CHECK(grammar.terminals() == 2);
}

TEST_CASE("a grammar of absurd size is refused before it is drawn") {
  const MemoryLimit limit(64 << 20);
  CHECK_ERROR("deg_max × len_max",
              detail::draw_grammar({{"depth", 64}, {"num_sym", 1024}, {"deg_min", 64}, {"len_min", 64}}, ""));
  CHECK_ERROR("a: a grammar must be a JSON object", parse_grammar(Json::array(), "a"));
}

TEST_CASE("a pointer is not taken for a corpus") {
  for (const CorpusFormat format : {CorpusFormat::Bytes, CorpusFormat::Decimal, CorpusFormat::U16, CorpusFormat::U32}) {
    const Refusals refusals("data", [&](const fs::path& path) { read_corpus(path, format); });
    refusals.check("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n", "Git LFS pointer");
  }
}

TEST_CASE("a path with a NUL opens no other file") {
  const TemporaryDirectory directory;
  write_file(directory / "a", "text");
  CHECK_ERROR("NUL", read_corpus(directory / std::string("a\0b", 3), CorpusFormat::Bytes));
}
