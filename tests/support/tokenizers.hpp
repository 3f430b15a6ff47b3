// Small tokenizer.json files, whose ids can be worked out by hand.
#pragma once

#include "files.hpp"

/// In GPT-2's layout. Ġ is a space, and the characters Ã and © are the two bytes of é.
inline constexpr const char* byte_level_tokenizer = R"({
  "added_tokens": [{"id": 12, "content": "<end>", "special": true}, {"id": 13, "content": "<end>c", "normalized": false}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"},
  "model": {
    "type": "BPE",
    "vocab": {"a": 0, "b": 1, "c": 2, "Ġ": 3, "Ã": 4, "©": 5, "bc": 6, "ab": 7, "aa": 8, "Ġa": 9, "abc": 10, "1": 11},
    "merges": ["b c", "a b", ["a", "a"], "Ġ a", "ab c"]
  }
})";

/// In Llama-2's layout. It has byte tokens for é alone.
inline constexpr const char* byte_fallback_tokenizer = R"({
  "added_tokens": [{"id": 1, "content": "<s>", "special": true}],
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"ids": [1]}}
  },
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {
    "type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
    "vocab": {"<unk>": 0, "<s>": 1, "<0xC3>": 2, "<0xA9>": 3, "▁": 4, "a": 5, "▁a": 6},
    "merges": ["▁ a"]
  }
})";

/// A directory with nothing but a tokenizer.json.
struct TokenizerDirectory : TemporaryDirectory {
  explicit TokenizerDirectory(const std::string& json) { write_file(*this / "tokenizer.json", json); }
};
