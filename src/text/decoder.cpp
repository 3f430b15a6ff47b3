#include "decoder.hpp"

namespace canon::detail::tokenizer {

Decoder::Decoder(const Fields& file) : separates_tokens_(!file.has("decoder")) {
  const std::vector<Fields> steps = steps_of(file, "decoder", "decoders");
  const std::string only_type = steps.size() == 1 ? type_of(steps.front()) : "";
  if (only_type == "ByteLevel") {
    alphabet_.emplace();
  } else if (only_type == "Metaspace") {
    metaspace_ = Metaspace::read(steps.front());
  } else {
    read_steps(steps);
  }
}

// In any other order, a later token could change text that has been handed out.
void Decoder::read_steps(const std::vector<Fields>& steps) {
  auto step = steps.begin();
  const auto take = [&](const char* type) {
    return step != steps.end() && type_of(*step) == type ? &*step++ : nullptr;
  };
  while (const Fields* replace = take("Replace")) replacements_.push_back(Replacement::read(*replace));
  reads_byte_tokens_ = take("ByteFallback") != nullptr;
  if (const Fields* strip = take("Fuse") != nullptr ? take("Strip") : nullptr) {
    require_implemented(strip->integer("start", 0, 0) == 1, *strip, "start", "1");
    require_implemented(strip->integer("stop", 0, 0) == 0, *strip, "stop", "0");
    strip_ = one_character(*strip, "content");
  }
  if (step == steps.end()) return;
  require_implemented(false, *step, "type",
                      "ByteLevel or Metaspace alone, or in the order Replace, ByteFallback, Fuse, Strip");
}

std::string Decoder::append(std::string spelling, DecodingState& state) const {
  const bool is_first = !std::exchange(state.has_started, true);
  if (separates_tokens_) return is_first ? spelling : " " + spelling;
  if (metaspace_) {
    const bool was_prepended = is_first && metaspace_->prepend != Metaspace::Prepend::Never;
    return replaced(spelling, metaspace_->mark, was_prepended ? "" : " ");
  }
  if (alphabet_) {
    state.held_bytes += alphabet_->bytes_of(spelling);
    return take_characters(state.held_bytes);
  }
  for (const Replacement& replace : replacements_) spelling = replace(spelling);
  if (const std::optional<char> byte = reads_byte_tokens_ ? byte_of_token(spelling) : std::nullopt) {
    state.held_bytes += *byte;
    return {};
  }
  const std::string held = flush(state);
  return held + stripped(std::move(spelling), state);
}

std::string Decoder::flush(DecodingState& state) const {
  std::string bytes = std::exchange(state.held_bytes, {});
  if (valid_length(bytes) == bytes.size()) return stripped(std::move(bytes), state);
  // ByteLevel holds only one unfinished character. ByteFallback gives up every byte of a run that has a fault.
  std::string text;
  for (std::size_t i = 0; i < (alphabet_ ? 1 : bytes.size()); ++i) text += replacement_character;
  return stripped(std::move(text), state);
}

std::string Decoder::stripped(std::string text, DecodingState& state) const {
  if (!text.empty() && std::exchange(state.may_strip, false) && text.starts_with(strip_)) text.erase(0, strip_.size());
  return text;
}

}  // namespace canon::detail::tokenizer
