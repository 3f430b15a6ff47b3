// The tokenizer on small files. tests/python/test_tokenizers.py compares it with Hugging Face's library on real ones.
#include <canon/core/random.hpp>
#include <canon/text.hpp>
#include <ctime>
#include <future>
#include <map>
#include <nlohmann/json.hpp>

#include "support/test.hpp"
#include "support/tokenizers.hpp"

namespace {

using canon::Tokenizer;
using Ids = std::vector<canon::Token>;

/// `changes` is a JSON merge patch: its keys replace the file's, and null removes one.
Tokenizer open(const char* json, const std::string& changes = "{}") {
  nlohmann::json file = nlohmann::json::parse(json);
  file.merge_patch(nlohmann::json::parse(changes));
  return Tokenizer(TokenizerDirectory(file.dump()).path());
}

std::string split_on(const std::string& pattern) {
  return R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )" +
         nlohmann::json(pattern).dump() + "}}}";
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

std::string random_word(canon::Random& random, canon::Index length) {
  std::string word;
  while (std::ssize(word) < length) word += static_cast<char>('a' + random.below(3));
  return word;
}

/// Random merges of the letters a to c, and byte-pair encoding by them in the plainest way.
struct RandomMerges {
  std::vector<std::string> spellings{"a", "b", "c", "\n"};
  std::vector<std::array<std::string, 2>> merges;
  std::map<std::array<std::string, 2>, std::size_t> ranks;

  explicit RandomMerges(canon::Random& random) {
    while (merges.size() < 600) {
      const auto any = [&] { return spellings[random.below(1 + random.below(std::ssize(spellings)))]; };
      const std::array pair{any(), any()};
      if (pair[0] == "\n" || pair[1] == "\n") continue;
      ranks[pair] = merges.size();  // Of a pair that is listed twice, the later place counts.
      merges.push_back(pair);
      if (std::ranges::count(spellings, pair[0] + pair[1]) == 0) spellings.push_back(pair[0] + pair[1]);
    }
  }

  canon::Token id_of(const std::string& spelling) const {
    return static_cast<canon::Token>(std::ranges::find(spellings, spelling) - spellings.begin());
  }

  /// Its words are lines.
  Tokenizer tokenizer() const {
    nlohmann::json file = nlohmann::json::parse(split_on("\\n"));
    for (const std::string& spelling : spellings) file["model"]["vocab"][spelling] = id_of(spelling);
    file["model"]["merges"] = merges;
    file["decoder"] = {{"type", "Fuse"}};
    return open(file.dump().c_str());
  }

  void append_ids(const std::string& word, Ids& ids) const {
    std::vector<std::string> parts;
    for (const char letter : word) parts.emplace_back(1, letter);
    while (true) {
      std::pair<std::size_t, std::ptrdiff_t> first{merges.size(), 0};
      for (std::ptrdiff_t at = 1; at < std::ssize(parts); ++at) {
        const auto found = ranks.find({parts[at - 1], parts[at]});
        if (found != ranks.end()) first = std::min(first, {found->second, at});
      }
      if (first.second == 0) break;
      parts[first.second - 1] += parts[first.second];
      parts.erase(parts.begin() + first.second);
    }
    for (const std::string& part : parts) ids.push_back(id_of(part));
  }
};

}  // namespace

TEST_CASE("tokenizer: the earliest merge comes first, and the leftmost on a tie") {
  const Tokenizer tokenizer = open(byte_level_tokenizer);
  CHECK(tokenizer.encode("").empty());
  CHECK(tokenizer.encode("abc") == Ids{0, 6});
  CHECK(tokenizer.encode("aaa") == Ids{8, 0});
  CHECK(tokenizer.encode("aab a é") == Ids{0, 7, 9, 3, 4, 5});
  CHECK(open(byte_level_tokenizer, R"({"model": {"ignore_merges": true}})").encode("abc") == Ids{10});
}

TEST_CASE(
    "tokenizer: short and long words merge by the definition, when new, when remembered, and on several threads") {
  canon::Random random(1);
  const RandomMerges merges(random);
  std::string text;
  Ids expected;
  for (int i = 0; i < 400; ++i) {
    const std::string line = random_word(random, i == 0 ? 300 : 1 + random.below(i % 4 == 0 ? 60 : 18)) + "\n";
    text += line;
    merges.append_ids(line, expected);
  }
  const Tokenizer tokenizer = merges.tokenizer();
  CHECK(tokenizer.encode(text) == expected);
  CHECK(tokenizer.encode(text) == expected);
  std::array<std::future<Ids>, 4> results;
  for (std::future<Ids>& result : results)
    result = std::async(std::launch::async, [&] { return tokenizer.encode(text); });
  for (std::future<Ids>& result : results) CHECK(result.get() == expected);
}

TEST_CASE("tokenizer: more words than it remembers are still told apart") {
  canon::Random random(2);
  const Tokenizer tokenizer = RandomMerges(random).tokenizer();
  std::string text;
  for (int i = 0; i < 260'000; ++i) {
    text += random_word(random, 12 + i % 6) + "\n";
    if (i == 60'000) text += text;  // The table has grown by then, and these words are in it.
  }
  CHECK((tokenizer.decode(tokenizer.encode(text)) == text));
}

TEST_CASE("tokenizer: no token reaches across the pre-tokenizer's cuts") {
  CHECK(open(byte_level_tokenizer, split_on("b")).encode("abcaa") == Ids{0, 1, 2, 8});
  // U+180E has no token here, and is not white space.
  CHECK(open(byte_level_tokenizer, split_on(R"(\s)")).encode("a\u180ea\u3000a") == Ids{8, 0});
  CHECK(open(byte_level_tokenizer, R"({"pre_tokenizer": {"add_prefix_space": true}})").encode("a") == Ids{9});
}

TEST_CASE("tokenizer: the longest added token is cut out, unless it is special and those are turned off") {
  const Tokenizer tokenizer = open(byte_level_tokenizer);
  CHECK(tokenizer.encode("a<end>a<end>c<end") == Ids{0, 12, 0, 13});
  CHECK(tokenizer.encode("a<end>a<end>c", {.read_special_tokens = false}) == Ids{0, 0, 13});
  CHECK(tokenizer.decode(Ids{0, 12, 13}) == "a<end><end>c");
  CHECK(tokenizer.decode(Ids{0, 12, 13}, {.skip_special_tokens = true}) == "a<end>c");
  CHECK(tokenizer.find("ab") == 7);
  CHECK_FALSE(tokenizer.find("ba"));
}

TEST_CASE("tokenizer: a character with no token becomes bytes, or else the unknown token") {
  const Tokenizer tokenizer = open(byte_fallback_tokenizer);
  CHECK(tokenizer.encode("") == Ids{1});
  CHECK(tokenizer.encode("aé axyz") == Ids{1, 6, 2, 3, 6, 0});
  CHECK(open(byte_fallback_tokenizer, R"({"model": {"fuse_unk": false}})").encode("xy") == Ids{1, 4, 0, 0});
  CHECK(tokenizer.decode(Ids{6, 2, 3, 6}) == "aé a");
  CHECK(tokenizer.decode(Ids{6}, {.continues_text = true}) == " a");
  CHECK(tokenizer.decode(Ids{2, 5}) == "\ufffda");
}

TEST_CASE("tokenizer: where the whole text is one word, a token may reach across a space") {
  const auto with_merge = [](const char* left, const char* right, const char* other_changes = "{}") {
    nlohmann::json changes = nlohmann::json::parse(other_changes);
    changes["model"]["vocab"][std::string(left) + right] = 7;
    changes["model"]["merges"] = std::vector<std::vector<std::string>>{{left, right}, {"▁", "a"}};
    return open(byte_fallback_tokenizer, changes.dump());
  };
  CHECK(with_merge("a", "▁").encode("a a") == Ids{1, 4, 7, 5});
  CHECK(with_merge("<0xA9>", "▁").encode("é a") == Ids{1, 4, 2, 7, 5});
  CHECK(with_merge("<unk>", "▁").encode("x a") == Ids{1, 4, 7, 5});
  CHECK(with_merge("▁", "▁").encode("a   a  ") == Ids{1, 6, 7, 6, 7});
  // With no unknown token, x is dropped.
  CHECK(with_merge("▁", "▁", R"({"model": {"unk_token": null}})").encode("x a") == Ids{1, 7, 5});
  const char* whole_words = R"({"model": {"ignore_merges": true, "vocab": {"▁a▁a": 7}}})";
  CHECK(open(byte_fallback_tokenizer, whole_words).encode("a a") == Ids{1, 7});
}

TEST_CASE("tokenizer: NFC orders marks and composes them, and loses no Hangul vowel") {
  const Tokenizer tokenizer = open(byte_level_tokenizer, R"({"normalizer": {"type": "NFC"}, "pre_tokenizer": null,
      "added_tokens": [], "model": {"vocab": {"\u1ead": 12, "\uac00": 13, "\u11a7": 14}}})");
  CHECK(tokenizer.encode("a\u0302\u0323") == Ids{12});
  CHECK(tokenizer.encode("\u1100\u1161\u11a7") == Ids{13, 14});
}

TEST_CASE("tokenizer: a stream holds back part of a character") {
  canon::StreamDecoder decoder(open(byte_level_tokenizer));
  CHECK(decoder.append(4).empty());
  CHECK(decoder.append(5) == "é");
  CHECK(decoder.append(5) == "\ufffd");
  CHECK(decoder.append(4).empty());
  CHECK_ERROR("tokenizer.json: no token has the id 14", decoder.append(14));
  CHECK(decoder.append(4) == "\ufffd");
  CHECK(decoder.finish() == "\ufffd");
  CHECK(decoder.append(0) == "a");
}

TEST_CASE("tokenizer: each piece of a stream of random ids is UTF-8") {
  canon::Random random(1);
  for (const char* json : {byte_level_tokenizer, byte_fallback_tokenizer}) {
    const Tokenizer tokenizer = open(json);
    canon::StreamDecoder decoder(tokenizer);
    nlohmann::json pieces;
    for (int i = 0; i < 2000; ++i) pieces.push_back(decoder.append(static_cast<canon::Token>(random.uniform() * 7)));
    pieces.push_back(decoder.finish());
    CHECK(pieces.dump().find("é") != std::string::npos);  // Dumping throws for a string that is not UTF-8.
  }
}

TEST_CASE("tokenizer: one long word does not take quadratic time") {
  const Tokenizer tokenizer = open(byte_level_tokenizer, R"({"normalizer": {"type": "NFC"}})");
  const auto seconds = [&](const std::string& text) {
    const std::clock_t start = std::clock();
    tokenizer.encode(text);
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  for (const char* unit : {"aa", " ", "\u0302\u0323", "<end"}) {
    CAPTURE(unit);
    // Thirty times the length would take 900 times as long.
    CHECK(seconds(repeated(unit, 60'000)) < 200 * seconds(repeated(unit, 2'000)) + 0.01);
  }
}

TEST_CASE("tokenizer: text that is not UTF-8 is refused at its place") {
  const Tokenizer tokenizer = open(byte_level_tokenizer);
  for (const char* fault : {"\xc3", "\xff", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"})
    CHECK_ERROR("not UTF-8 at byte 4, on line 2", tokenizer.encode(std::string("a\nb") + fault));
}

TEST_CASE("tokenizer: a part that is not implemented is refused by name") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"model": {"type": "Unigram"}})", R"(tokenizer.json: model.type is "Unigram", which is not implemented)"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout is 0.1"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}]}})", R"([0].type is "NFKC")"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "a"}}})", "normalizer.pattern"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", R"(pre_tokenizer.type is "Whitespace")"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Removed"}})", R"(behavior is "Removed")"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]}})",
       "before ByteLevel"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"decoder": {"type": "WordPiece"}})", R"(decoder.type is "WordPiece")"},
      {R"({"added_tokens": [{"id": 12, "content": "x", "lstrip": true}]})", "added_tokens[0].lstrip is true"},
      {R"({"truncation": {"max_length": 8}})", "truncation"},
      {split_on(R"(\w+)"), R"(pattern.Regex: the syntax \w is not implemented)"},
      {split_on(R"(\p{Han})"), R"(\p{Han})"},
      {split_on("[a&&b]"), "&&"},
      {split_on("a{1,3}+"), "}+"},
      {split_on("(?m:.)"), "(?m"},
      {split_on("a*"), "an empty text"}};
  for (const auto& refusal : cases) CHECK_ERROR(refusal.second, open(byte_level_tokenizer, refusal.first));
}

TEST_CASE("tokenizer: a damaged file is refused with its cause") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"model": null})", "model is missing"},
      {R"({"model": {"vocab": {"a": -1}}})", "model.vocab.a is -1"},
      {R"({"model": {"vocab": {"z": 0}}})", "an id that no other token has"},
      {R"({"model": {"merges": ["a b c"]}})", "merges[0] is \"a b c\", but must be two tokens"},
      {R"({"model": {"merges": ["a b", "b a"]}})", "merges[1] needs \"ba\""},
      {R"({"model": {"unk_token": "?"}})", "unk_token"},
      {R"({"added_tokens": [{"id": 20, "content": "x"}]})", "added_tokens[0].id is 20, but must be 12"},
      {R"({"added_tokens": [{"id": 12, "content": ""}]})", "content"},
      {split_on("(a"), "missing closing parenthesis"}};
  for (const auto& refusal : cases) CHECK_ERROR(refusal.second, open(byte_level_tokenizer, refusal.first));
  CHECK_ERROR("in the vocabulary of 7",
              open(byte_fallback_tokenizer, R"({"post_processor": {"special_tokens": {"<s>": {"ids": [7]}}}})"));
  CHECK_ERROR("tokenizer.json", Tokenizer(TemporaryDirectory().path()).vocab());
  CHECK_ERROR("perhaps truncated", Tokenizer(TokenizerDirectory(R"({"model": {)").path()).vocab());
}

TEST_CASE("tokenizer: a pattern that backtracks without end gives an error") {
  const Tokenizer tokenizer = open(byte_level_tokenizer, split_on("(?:a|aa)+(?!a|c)b"));
  CHECK_ERROR("pattern failed on this text", tokenizer.encode(repeated("a", 100) + "cb"));
}
