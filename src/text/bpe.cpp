#include "bpe.hpp"

#include <queue>

#include "short_word.hpp"

namespace canon::detail::tokenizer {
namespace {

/// Two numbers as one, which sorts by the first and then by the second.
std::uint64_t packed(std::uint32_t first, std::uint32_t second) { return std::uint64_t{first} << 32 | second; }

/// The two tokens of "a b" or of ["a", "b"]. Nothing for any other value.
std::optional<std::array<std::string_view, 2>> merge_halves(const Json& entry) {
  const auto text_of = [](const Json& value) { return std::string_view(value.get_ref<const std::string&>()); };
  if (entry.is_array() && entry.size() == 2 && entry[0].is_string() && entry[1].is_string())
    return std::array{text_of(entry[0]), text_of(entry[1])};
  if (!entry.is_string() || std::ranges::count(text_of(entry), ' ') != 1) return {};
  const std::size_t space = text_of(entry).find(' ');
  return std::array{text_of(entry).substr(0, space), text_of(entry).substr(space + 1)};
}

}  // namespace

Bpe::Bpe(const Fields& model)
    : fuses_unknowns_(model.flag("fuse_unk", false)), prefers_whole_words_(model.flag("ignore_merges", false)) {
  // Older files, such as GPT-2's, name no type.
  require_implemented(model.text("type", model.has("merges") ? "BPE" : "") == "BPE", model, "type", "BPE");
  require_implemented(!model.has("dropout") || model.real("dropout", 0) == 0, model, "dropout", "null");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"})
    require_implemented(!model.has(affix) || model.text(affix, "").empty(), model, affix, "null");
  read_vocabulary(model);
  read_merges(model);
  if (model.has("unk_token")) {
    unknown_ = vocabulary_.find(model.text("unk_token", "")).value_or(no_token);
    model.expect(unknown_ != no_token, "unk_token", "in vocab");
  }
  const bool falls_back = model.flag("byte_fallback", false);
  const auto token_of = [&](std::string_view spelling) { return vocabulary_.find(spelling).value_or(no_token); };
  mark_token_ = token_of(space_mark);
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    const std::string text(1, static_cast<char>(byte));
    if (byte < ascii_tokens_.size()) ascii_tokens_[byte] = token_of(text);
    letter_tokens_[byte] = token_of(alphabet_.spell(text));
    byte_tokens_[byte] = falls_back ? token_of(byte_token(static_cast<unsigned char>(byte))) : no_token;
  }
  // The merges' spellings tell the whole story only if no character is dropped, and nothing else looks like the mark.
  const std::string unknown = unknown_ != no_token ? *vocabulary_.spelling_of(unknown_) : "";
  if (prefers_whole_words_ || mark_token_ == no_token || unknown.empty() || unknown.ends_with(space_mark))
    keeps_marked_words_apart_ = false;
}

void Bpe::read_vocabulary(const Fields& model) {
  const Fields vocab = model.object("vocab");
  vocabulary_.reserve(vocab.json().size());
  for (const auto& [spelling, id] : vocab.json().get_ref<const Json::object_t&>()) {
    vocab.expect(Fields::is_whole(id) && id.get<Index>() < id_limit, spelling.c_str(), "a whole number below ",
                 id_limit);
    vocab.expect(vocabulary_.add(spelling, id.get<Token>()), spelling.c_str(), "an id that no other token has");
  }
}

void Bpe::read_merges(const Fields& model) {
  model.expect(model.has("merges") && model.json()["merges"].is_array(), "merges", "a list");
  merges_ = MergeTable(model.json()["merges"].size());
  std::uint32_t rank = 0;
  for (const Json& entry : model.json()["merges"]) {
    const auto halves = merge_halves(entry);
    if (!halves) fail(model.prefix(), "merges[", rank, "] is ", shown(entry), ", but must be two tokens");
    const auto id_of = [&](std::string_view spelling) {
      const std::optional<Token> id = vocabulary_.find(spelling);
      if (!id) fail(model.prefix(), "merges[", rank, "] needs \"", excerpt(spelling), "\", which is not in vocab");
      return *id;
    };
    const auto [left, right] = *halves;
    const std::array ids{id_of(left), id_of(right), id_of(join(left, right))};
    merges_.add(ids[0], ids[1], ids[2]);
    if (right.starts_with(space_mark) && !left.ends_with(space_mark)) keeps_marked_words_apart_ = false;
    ++rank;
  }
}

Token Bpe::token_of_character(std::string_view character) const {
  if (character.size() == 1) return ascii_tokens_[static_cast<unsigned char>(character.front())];
  return character == space_mark ? mark_token_ : vocabulary_.find(character).value_or(no_token);
}

void Bpe::append_characters(std::string_view word, std::vector<Token>& tokens) const {
  // As in Hugging Face's library, an unknown token waits for the next known character, and byte tokens overtake it.
  Token waiting = no_token;
  const auto release_waiting = [&] {
    if (waiting != no_token) tokens.push_back(std::exchange(waiting, no_token));
  };
  const auto token_of_byte = [&](char byte) { return byte_tokens_[static_cast<unsigned char>(byte)]; };
  while (!word.empty()) {
    const std::string_view character = first_character(word);
    word.remove_prefix(character.size());
    if (const Token id = token_of_character(character); id != no_token) {
      release_waiting();
      tokens.push_back(id);
    } else if (std::ranges::none_of(character, [&](char byte) { return token_of_byte(byte) == no_token; })) {
      for (const char byte : character) tokens.push_back(token_of_byte(byte));
    } else {
      if (!fuses_unknowns_) release_waiting();
      waiting = unknown_;
    }
  }
  release_waiting();
}

void Bpe::set_first_tokens(Word& word, bool is_byte_level) const {
  const auto spelling = [&] { return is_byte_level ? alphabet_.spell(word.text) : std::string(word.text); };
  if (const std::optional<Token> id = prefers_whole_words_ ? vocabulary_.find(spelling()) : std::nullopt)
    return word.tokens.assign(1, *id);
  if (is_byte_level) {
    word.tokens.resize(word.text.size());
    std::ranges::transform(word.text, word.tokens.begin(), [&](unsigned char byte) { return letter_tokens_[byte]; });
    if (std::ranges::count(word.tokens, no_token) == 0) return;
  }
  word.tokens.clear();
  append_characters(spelling(), word.tokens);
}

// The tokens stay in their places, as a linked list. A merge puts its result in the left place and empties the right.
// A heap has every pair that could merge, by rank and then place. One that a merge has changed is skipped in its turn.
void Bpe::merge_long(std::vector<Token>& tokens) const {
  using Place = std::uint32_t;
  struct Neighbours {
    Place previous, next;  ///< Either is `end` if there is none.
  };
  require(tokens.size() < std::numeric_limits<Place>::max(), "a word of ", tokens.size(), " characters is too long");
  const auto end = static_cast<Place>(tokens.size());
  std::vector<Neighbours> links(end);
  for (Place at = 0; at < end; ++at) links[at] = {.previous = at > 0 ? at - 1 : end, .next = at + 1};

  const auto rank_at = [&](Place left) {
    return left != end && links[left].next != end ? merges_.rank_of(tokens[left], tokens[links[left].next]) : no_rank;
  };
  std::priority_queue<std::uint64_t, std::vector<std::uint64_t>, std::greater<>> candidates;
  const auto offer = [&](Place left) {
    if (const Rank rank = rank_at(left); rank != no_rank) candidates.push(packed(rank, left));
  };
  for (Place at = 0; at < end; ++at) offer(at);

  while (!candidates.empty()) {
    const std::uint64_t candidate = candidates.top();
    candidates.pop();
    const auto left = static_cast<Place>(candidate);
    const Rank rank = rank_at(left);
    if (packed(rank, left) != candidate) continue;
    const Place right = links[left].next;
    tokens[left] = merges_.result_of(rank);
    tokens[right] = no_token;
    links[left].next = links[right].next;
    if (links[left].next != end) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  std::erase(tokens, no_token);
}

void Bpe::encode(std::span<Word* const> words, bool is_byte_level) const {
  std::array<ShortWord, 12> turns;
  std::uint32_t unfinished = 0;  // A bit for each of them.
  const auto step_all = [&] {
    for (std::uint32_t rest = unfinished; rest != 0; rest &= rest - 1)
      if (const int at = std::countr_zero(rest); !turns[at].step(merges_)) unfinished &= ~(1U << at);
  };
  for (Word* word : words) {
    set_first_tokens(*word, is_byte_level);
    if (word->tokens.size() > ShortWord::most_tokens) {
      merge_long(word->tokens);
    } else if (word->tokens.size() > 1) {
      while (std::countr_one(unfinished) == std::ssize(turns)) step_all();
      const int at = std::countr_one(unfinished);
      if (turns[at].start(word->tokens, merges_)) unfinished |= 1U << at;
    }
  }
  while (unfinished != 0) step_all();
}

}  // namespace canon::detail::tokenizer
