// The normalizer, which rewrites text before it is cut into words.
#pragma once

#include <functional>
#include <span>

#include "nfc.hpp"
#include "steps.hpp"

namespace canon::detail::tokenizer {

class Normalizer {
 public:
  explicit Normalizer(const Fields& file) {
    for (const Fields& step : steps_of(file, "normalizer", "normalizers")) steps_.push_back(read_step(step));
  }

  bool does_nothing() const { return steps_.empty(); }

  /// `text` is not empty.
  std::string operator()(std::string_view text) const {
    if (does_nothing()) return std::string(text);
    std::string result = steps_.front()(text);
    for (const Step& step : std::span(steps_).subspan(1)) result = step(result);
    return result;
  }

 private:
  using Step = std::function<std::string(std::string_view)>;

  static Step read_step(const Fields& step) {
    const std::string type = type_of(step);
    if (type == "NFC") return Nfc();
    if (type == "Replace") return Replacement::read(step);
    require_implemented(type == "Prepend", step, "type", "NFC, Prepend, Replace or Sequence");
    return [prefix = nonempty_text(step, "prepend")](std::string_view text) { return join(prefix, text); };
  }

  std::vector<Step> steps_;
};

}  // namespace canon::detail::tokenizer
