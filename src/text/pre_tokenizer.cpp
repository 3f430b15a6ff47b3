#include "pre_tokenizer.hpp"

namespace canon::detail::tokenizer {
namespace {

/// Each step is a level of recursion.
constexpr std::size_t most_steps = 64;

Splitter read_split(const Fields& step) {
  require_implemented(step.text("behavior", "") == "Isolated", step, "behavior", "Isolated");
  require_unset(step, "invert");
  const Fields pattern = step.object("pattern");
  if (pattern.has("String")) return splitter_for(literal_pattern(nonempty_text(pattern, "String")));
  const std::string expression = nonempty_text(pattern, "Regex");
  return with_prefix(pattern.prefix() + "Regex: ", [&] { return splitter_for(expression); });
}

bool is_digit_then_gpt2(const std::vector<Fields>& steps) {
  return steps.size() == 2 && type_of(steps[0]) == "Digits" && steps[0].flag("individual_digits", false) &&
         type_of(steps[1]) == "ByteLevel" && !steps[1].flag("add_prefix_space", true) &&
         steps[1].flag("use_regex", true);
}

}  // namespace

PreTokenizer::PreTokenizer(const Fields& file, bool may_cut_at_marks) {
  const std::vector<Fields> steps = steps_of(file, "pre_tokenizer", "pretokenizers");
  require(steps.size() <= most_steps, file.prefix(), "pre_tokenizer has more than ", most_steps, " steps");
  for (const Fields& step : steps) {
    require_implemented(!is_byte_level_, step, "type", "before ByteLevel");
    if (Step read = read_step(step); !read.does_nothing()) steps_.push_back(std::move(read));
    is_byte_level_ = type_of(step) == "ByteLevel";
  }
  if (is_digit_then_gpt2(steps)) steps_ = {Step{.split = digit_then_gpt2_splitter()}};
  if (may_cut_at_marks && !is_byte_level_ && (steps_.empty() || !steps_.back().split))
    steps_.push_back({.split = mark_run_splitter()});
}

PreTokenizer::Step PreTokenizer::read_step(const Fields& step) {
  const std::string type = type_of(step);
  if (type == "Split") return {.split = read_split(step)};
  if (type == "Digits")
    return {.split = splitter_for(step.flag("individual_digits", false) ? patterns::digit : patterns::digits)};
  if (type == "ByteLevel") {
    return {.prepend = step.flag("add_prefix_space", true) ? Metaspace::Prepend::Always : Metaspace::Prepend::Never,
            .split = step.flag("use_regex", true) ? splitter_for(patterns::gpt2) : nullptr};
  }
  require_implemented(type == "Metaspace", step, "type", "ByteLevel, Digits, Metaspace, Split or Sequence");
  const Metaspace metaspace = Metaspace::read(step);
  return {.space = metaspace.mark,
          .prepend = metaspace.prepend,
          .split = step.flag("split", true) ? mark_splitter(metaspace.mark) : nullptr};
}

void PreTokenizer::split_from(std::size_t step_index, std::string_view piece, bool starts_input,
                              const PieceHandler& handle_words) const {
  if (step_index == steps_.size()) return handle_words({&piece, 1});
  const Step& step = steps_[step_index];
  std::string rewritten;
  if (step.space != std::string_view(" ")) {
    rewritten = replaced(piece, " ", step.space);
    piece = rewritten;
  }
  const bool needs_space =
      step.prepend == Metaspace::Prepend::Always || (step.prepend == Metaspace::Prepend::First && starts_input);
  if (needs_space && !piece.starts_with(step.space)) {
    rewritten = join(step.space, piece);
    piece = rewritten;
  }
  if (!step.split) return split_from(step_index + 1, piece, starts_input, handle_words);
  if (step_index + 1 == steps_.size()) return step.split(piece, handle_words);
  step.split(piece, [&](Pieces parts) {
    for (const std::string_view part : parts)
      split_from(step_index + 1, part, starts_input && part.data() == piece.data(), handle_words);
  });
}

}  // namespace canon::detail::tokenizer
