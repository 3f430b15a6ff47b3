#include "added_tokens.hpp"

namespace canon::detail::tokenizer {

void TokenFinder::add(std::string_view spelling, Token id) {
  is_first_byte_[static_cast<unsigned char>(spelling.front())] = true;
  if (nodes_.size() == 1) common_start_ = spelling;
  common_start_.erase(std::ranges::mismatch(common_start_, spelling).in1, common_start_.end());
  std::size_t node = 0;
  for (const char byte : spelling) {
    node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[node].id = id;
}

std::size_t TokenFinder::next_start(std::string_view text, std::size_t from) const {
  if (nodes_.size() == 1) return text.npos;
  if (!common_start_.empty()) {  // Its first byte is often a space's, and its last is rarer.
    const std::size_t last = text.find(common_start_.back(), from + common_start_.size() - 1);
    return last != text.npos ? last - (common_start_.size() - 1) : text.npos;
  }
  for (; from < text.size(); ++from)
    if (is_first_byte_[static_cast<unsigned char>(text[from])]) return from;
  return text.npos;
}

std::optional<TokenFinder::Match> TokenFinder::find(std::string_view text, std::size_t from) const {
  for (std::size_t start = next_start(text, from); start != text.npos; start = next_start(text, start + 1)) {
    std::optional<Match> longest;
    const Node* node = &nodes_.front();
    for (std::size_t at = start; at < text.size(); ++at) {
      const auto child = node->children.find(text[at]);
      if (child == node->children.end()) break;
      node = &nodes_[child->second];
      if (node->id) longest = {.start = start, .end = at + 1, .id = *node->id};
    }
    if (longest) return longest;
  }
  return {};
}

AddedTokens::AddedTokens(const Fields& file, const Vocabulary& model_vocabulary, const Normalizer& normalize) {
  if (!file.has("added_tokens")) return;
  for (const Fields& token : objects_in(file, "added_tokens")) {
    for (const char* key : {"lstrip", "rstrip", "single_word"}) require_unset(token, key);
    const std::string content = nonempty_text(token, "content");
    // Hugging Face's library ignores the stated id and works one out, so a file in which they differ is ambiguous.
    const auto next_id = static_cast<Token>(std::max(model_vocabulary.count(), vocabulary.end()));
    const Token id = model_vocabulary.find(content).value_or(vocabulary.find(content).value_or(next_id));
    token.expect(token.integer("id", -1, 0) == id, "id", id, ", its id in model.vocab or else the next free one");
    const std::string* in_model = model_vocabulary.spelling_of(id);
    token.expect(in_model == nullptr || *in_model == content, "id", "an id that no other token has");
    vocabulary.add(content, id);

    const bool is_special = token.flag("special", false);
    if (is_special) special.insert(id);
    const bool is_normalized = token.flag("normalized", !is_special);
    texts[id] = is_normalized ? normalize(content) : content;
    (is_normalized ? in_normalized_text : in_raw_text).add(texts[id], id);
  }
}

}  // namespace canon::detail::tokenizer
