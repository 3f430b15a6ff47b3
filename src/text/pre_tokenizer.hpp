// The pre-tokenizer, which cuts text into words. No token reaches across two of them.
#pragma once

#include "splitter.hpp"
#include "steps.hpp"

namespace canon::detail::tokenizer {

class PreTokenizer {
 public:
  /// Some files make one word of a whole text. If `may_cut_at_marks`, it is cut all the same, since short words are
  /// quick to merge and can be remembered.
  PreTokenizer(const Fields& file, bool may_cut_at_marks);

  /// Whether the vocabulary spells the words in the ByteAlphabet.
  bool is_byte_level() const { return is_byte_level_; }

  /// Hands over the words of `text`, which is not empty. `starts_input` is false after an added token.
  void split(std::string_view text, bool starts_input, const PieceHandler& handle_words) const {
    split_from(0, text, starts_input, handle_words);
  }

 private:
  /// Every type of step is some of these three actions, in this order, on each piece that the step before has made.
  struct Step {
    std::string space = " ";                                 ///< Replaces each space.
    Metaspace::Prepend prepend = Metaspace::Prepend::Never;  ///< Which pieces must then start with `space`.
    Splitter split{};                                        ///< Cuts before and after each match, if it is set.

    bool does_nothing() const { return space == " " && prepend == Metaspace::Prepend::Never && !split; }
  };

  static Step read_step(const Fields& step);
  void split_from(std::size_t step_index, std::string_view piece, bool starts_input,
                  const PieceHandler& handle_words) const;

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace canon::detail::tokenizer
