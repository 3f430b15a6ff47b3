// Files of token ids, as NumPy and llm.c write them.
#include <canon/io/corpus_file.hpp>
#include <canon/io/grammar_file.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using detail::join;

namespace {

using Ids = std::vector<std::int64_t>;

/// Spread over the vocabulary, with its last id among them.
Ids ids_below(Index vocab) {
  Random random(1);
  Ids ids(60, vocab - 1);
  for (std::size_t i = 1; i < ids.size(); ++i) ids[i] = random.below(vocab);
  return ids;
}

template <class Stored>
std::string packed(const Ids& ids) {
  const std::vector<Stored> stored(ids.begin(), ids.end());
  return {reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(Stored)};
}

std::string npy(const std::string& type, const std::string& data, const std::string& shape = "60,",
                const std::string& fortran_order = "False") {
  std::string header = join("{'descr': '", type, "', 'fortran_order': ", fortran_order, ", 'shape': (", shape, "), }");
  header.resize(117, ' ');
  return join("\x93NUMPY", packed<std::uint16_t>({1, 118}), header, "\n", data);
}

std::string llm_c_shard(Ids header, const std::string& data) {
  header.resize(256);
  return packed<std::int32_t>(header) + data;
}

Ids ids_in(const std::string& bytes, CorpusFormat format = CorpusFormat::Decimal) {
  const TemporaryDirectory directory;
  write_file(directory / "ids", bytes);
  const tasks::CorpusOptions corpus = read_corpus(directory / "ids", format);
  Ids ids(corpus.size);
  for (Index at = 0; at < corpus.size; ++at) ids[at] = corpus.token(at);
  CHECK(corpus.vocab == std::ranges::max(ids) + 1);
  return ids;
}

}  // namespace

TEST_CASE("bare ids are read at their own width, and refused at any other") {
  for (const Index vocab : {5, 65, 256, 50'257, 128'256}) {
    CAPTURE(vocab);
    const Ids ids = ids_below(vocab);
    std::vector files{std::tuple(CorpusFormat::U32, "set format to u32", packed<std::uint32_t>(ids)),
                      std::tuple(CorpusFormat::I64, "set format to i64", packed<std::int64_t>(ids))};
    if (vocab <= 65'536) files.emplace_back(CorpusFormat::U16, "set format to u16", packed<std::uint16_t>(ids));
    for (const auto& file : files) {
      CHECK(ids_in(std::get<2>(file), std::get<0>(file)) == ids);
      for (const CorpusFormat other : {CorpusFormat::U16, CorpusFormat::U32, CorpusFormat::I64}) {
        if (other != std::get<0>(file)) CHECK_ERROR(std::get<1>(file), ids_in(std::get<2>(file), other));
      }
      CHECK_ERROR("or to i64", ids_in(std::get<2>(file)));
    }
  }
}

TEST_CASE("padding does not make bare ids look wider, nor a bad id narrower") {
  Ids ids = ids_below(50'257);
  std::fill(ids.begin() + 4, ids.end(), 0);
  CHECK(ids_in(packed<std::uint16_t>(ids), CorpusFormat::U16) == ids);
  CHECK(ids_in(packed<std::uint32_t>(ids), CorpusFormat::U32) == ids);
  std::fill(ids.begin() + 4, ids.end(), -100);
  CHECK_ERROR("entry 5 is -100", ids_in(packed<std::int32_t>(ids), CorpusFormat::U32));
  CHECK_ERROR("entry 5 is -100", ids_in(packed<std::int64_t>(ids), CorpusFormat::I64));
  ids = ids_below(100);
  ids[2] += Index{1} << 32;
  CHECK_ERROR("entry 3 is 42949", ids_in(packed<std::int64_t>(ids), CorpusFormat::I64));
}

TEST_CASE("text, floats and archives are not taken for bare ids") {
  const Ids ids = ids_below(1000);
  CHECK_ERROR("set format to decimal", ids_in("105 106\n", CorpusFormat::U16));
  for (const CorpusFormat format : {CorpusFormat::Decimal, CorpusFormat::U16})
    CHECK_ERROR("UTF-16", ids_in(packed<std::uint16_t>({0xfeff, '1', ' ', '2'}), format));
  CHECK_ERROR("are floats", ids_in(packed<float>(ids), CorpusFormat::U32));
  CHECK_ERROR("are floats", ids_in(packed<double>(ids), CorpusFormat::U16));
  CHECK_ERROR("zip archive", ids_in("PK\x03\x04" + packed<std::uint16_t>(ids), CorpusFormat::U16));
}

TEST_CASE("a .npy file is read as its header says") {
  const Ids ids = ids_below(100);
  for (const CorpusFormat format : {CorpusFormat::Decimal, CorpusFormat::U32}) {
    CHECK(ids_in(npy("|u1", packed<std::uint8_t>(ids)), format) == ids);
    CHECK(ids_in(npy("<u2", packed<std::uint16_t>(ids)), format) == ids);
    CHECK(ids_in(npy("<i4", packed<std::int32_t>(ids), "6, 10"), format) == ids);
    CHECK(ids_in(npy("<i8", packed<std::int64_t>(ids), "1, 60", "True"), format) == ids);
  }
  CHECK(ids_in(npy(">u2", "\1\2\xff\4", "2,")) == Ids{0x0102, 0xff04});
  const std::string reordered = R"({"shape":(2,),"fortran_order":False,"descr":"<u2"})";
  CHECK(ids_in(join("\x93NUMPY", packed<std::uint16_t>({2, std::ssize(reordered), 0}), reordered,
                    packed<std::uint16_t>({7, 9}))) == Ids{7, 9});

  const std::string data = packed<std::int32_t>(ids);
  for (const char* type : {"<f4", "|O", "<U1"}) CHECK_ERROR("does not hold integers", ids_in(npy(type, data)));
  CHECK_ERROR("ascontiguousarray", ids_in(npy("<i4", data, "6, 10", "True")));
  CHECK_ERROR("entry 2 is -1", ids_in(npy("<i2", packed<std::int16_t>({1, -1}), "2,")));
  CHECK_ERROR("promises 59 ids", ids_in(npy("<i4", data, "59,")));
  CHECK_ERROR("truncated", ids_in(npy("<i4", data, "4294967296, 4294967296")));
  const std::string whole = npy("<i4", data);
  for (const std::size_t size : {6, 11, 50, 128, 367}) CHECK_ERROR("truncated", ids_in(whole.substr(0, size)));
}

TEST_CASE("an llm.c shard's header is not read as tokens") {
  const Ids gpt2 = ids_below(50'257);
  const Ids llama3 = ids_below(128'256);
  for (const CorpusFormat format : {CorpusFormat::Decimal, CorpusFormat::U16, CorpusFormat::U32}) {
    CHECK(ids_in(llm_c_shard({20240520, 1, 60}, packed<std::uint16_t>(gpt2)), format) == gpt2);
    CHECK(ids_in(llm_c_shard({20240801, 7, 60}, packed<std::uint32_t>(llama3)), format) == llama3);
  }
  CHECK_ERROR("truncated", ids_in(llm_c_shard({20240520, 1, 61}, packed<std::uint16_t>(gpt2))));
  CHECK_ERROR("truncated", ids_in(packed<std::int32_t>({20240520, 1, 60})));
  CHECK_ERROR("has version 2", ids_in(llm_c_shard({20240520, 2, 60}, packed<std::uint16_t>(gpt2))));
}

TEST_CASE("ids are read as numpy.savetxt writes them") {
  CHECK(ids_in("# my ids, 3 of them\n1.050000000000000000e+02\n0.000000000000000000e+00\n1.28255e+05\n") ==
        Ids{105, 0, 128'255});
  CHECK(ids_in("[1.05e+02, 7.0, 3.]") == Ids{105, 7, 3});
  for (const char* word : {"1.055e+02", "-1.0", "nan", "inf", "1e400", "1e+08", "99999999999", "0x10", "e", "1e-1"})
    CHECK_ERROR(join("entry 2 is ", word, ", but must be a token id"), ids_in(join("1 ", word)));
}

TEST_CASE("ids are read as a spreadsheet saves them") {
  for (const char* text : {"105;7\r\n3\r\n", R"("105","7","3")"}) CHECK(ids_in(text) == Ids{105, 7, 3});
  CHECK_ERROR("entry 1 is #REF!", ids_in("#REF!,7\n3\n"));
  CHECK_ERROR("entry 2 is 0;7", ids_in("105,0;7,0\n"));
  CHECK_ERROR("entry 1 is \"1", ids_in(R"("1,000","7")"));
}

TEST_CASE("the symbols of a written grammar have names, as the authors' reader needs") {
  const Json standard = grammar_json(tasks::Grammar::standard());
  CHECK(standard["all"].back().at(0).at("name") == "AA");
  CHECK(standard["all"].at(0).at(0).at("name") == "AS");
  const Json wide = grammar_json(detail::draw_grammar({{"sizes", {1, 3, 700}}}, ""));
  std::set<std::string> names;
  for (const Json& level : wide["all"]) {
    for (const Json& symbol : level) names.insert(symbol.at("name").get<std::string>());
  }
  CHECK(names.size() == 704);
}
