// Text to ids and back, where the build has canon::text.
#ifdef CANON_HAS_TEXT
#include <canon/text.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

TEST_CASE("api: a tokenizer encodes, and decodes whole or token by token") {
  const TemporaryDirectory directory;
  write_file(directory / "tokenizer.json", R"({
    "added_tokens": [{"id": 4, "content": "<s>", "special": true}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "_"},
    "decoder": {"type": "Metaspace", "replacement": "_"},
    "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}],
                       "special_tokens": {"<s>": {"ids": [4]}}},
    "model": {"type": "BPE", "vocab": {"_": 0, "a": 1, "s": 2, "_a": 3}, "merges": ["_ a"]}})");
  const canon::Tokenizer tokenizer(directory.path());
  CHECK(tokenizer.vocab() == 5);
  CHECK(tokenizer.find("<s>") == 4);

  const std::vector<canon::Token> ids = tokenizer.encode("a as");
  CHECK(ids == std::vector{4, 3, 3, 2});
  const canon::EncodeOptions plain{.post_process = false, .read_special_tokens = false};
  CHECK(tokenizer.encode("a<s>", plain) == std::vector{3, 2});

  CHECK(tokenizer.decode(ids, {.skip_special_tokens = true}) == "a as");
  canon::StreamDecoder decoder(tokenizer, canon::DecodeOptions{.continues_text = true});
  CHECK(decoder.append(3) == " a");
  CHECK(decoder.finish().empty());
}
#endif
