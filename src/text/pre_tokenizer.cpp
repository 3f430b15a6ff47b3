#include "pre_tokenizer.hpp"

namespace canon::detail::tokenizer {
namespace {

/// The pattern that is built into ByteLevel.
constexpr const char* gpt2_pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
/// Each step is a level of recursion.
constexpr std::size_t most_steps = 64;

Regex read_split(const Fields& step) {
  require_implemented(step.text("behavior", "") == "Isolated", step, "behavior", "Isolated");
  require_unset(step, "invert");
  const Fields pattern = step.object("pattern");
  if (pattern.has("String")) return Regex(literal_pattern(nonempty_text(pattern, "String")));
  const std::string expression = nonempty_text(pattern, "Regex");
  return with_prefix(pattern.prefix() + "Regex: ", [&] { return Regex(expression); });
}

}  // namespace

PreTokenizer::PreTokenizer(const Fields& file) {
  const std::vector<Fields> steps = steps_of(file, "pre_tokenizer", "pretokenizers");
  require(steps.size() <= most_steps, file.prefix(), "pre_tokenizer has more than ", most_steps, " steps");
  for (const Fields& step : steps) {
    require_implemented(!is_byte_level_, step, "type", "before ByteLevel");
    steps_.push_back(read_step(step));
    is_byte_level_ = type_of(step) == "ByteLevel";
  }
}

PreTokenizer::Step PreTokenizer::read_step(const Fields& step) {
  const std::string type = type_of(step);
  if (type == "Split") return {.pattern = read_split(step)};
  if (type == "Digits") return {.pattern = Regex(step.flag("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")};
  if (type == "ByteLevel") {
    return {.prepend = step.flag("add_prefix_space", true) ? Metaspace::Prepend::Always : Metaspace::Prepend::Never,
            .pattern = step.flag("use_regex", true) ? std::optional(Regex(gpt2_pattern)) : std::nullopt};
  }
  require_implemented(type == "Metaspace", step, "type", "ByteLevel, Digits, Metaspace, Split or Sequence");
  const Metaspace metaspace = Metaspace::read(step);
  const std::string mark = literal_pattern(metaspace.mark);
  return {.space = metaspace.mark,
          .prepend = metaspace.prepend,
          .pattern = step.flag("split", true) ? std::optional(Regex(join(mark, "[^", mark, "]*"))) : std::nullopt};
}

void PreTokenizer::split_from(std::size_t step_index, std::string_view piece, bool starts_input,
                              const PieceHandler& handle_word) const {
  if (step_index == steps_.size()) return handle_word(piece);
  const Step& step = steps_[step_index];
  std::string rewritten;
  if (step.space != " ") {
    rewritten = replaced(piece, " ", step.space);
    piece = rewritten;
  }
  const bool needs_space =
      step.prepend == Metaspace::Prepend::Always || (step.prepend == Metaspace::Prepend::First && starts_input);
  if (needs_space && !piece.starts_with(step.space)) {
    rewritten = join(step.space, piece);
    piece = rewritten;
  }
  if (!step.pattern) return split_from(step_index + 1, piece, starts_input, handle_word);
  step.pattern->split(piece, [&](std::string_view part) {
    split_from(step_index + 1, part, starts_input && part.data() == piece.data(), handle_word);
  });
}

}  // namespace canon::detail::tokenizer
