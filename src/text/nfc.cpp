#include "nfc.hpp"

#include <utf8proc.h>

#include <array>
#include <map>
#include <span>

#include "unicode.hpp"

namespace canon::detail::tokenizer {
namespace {

constexpr auto nfc_options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
constexpr CodePoint code_point_limit = 0x110000;
constexpr std::uint8_t may_change = 255;

int combining_class(CodePoint point) { return utf8proc_get_property(point)->combining_class; }

/// A character's canonical decomposition.
class Decomposition {
 public:
  explicit Decomposition(CodePoint point)
      : count_(utf8proc_decompose_char(point, parts_.data(), std::ssize(parts_), nfc_options, nullptr)) {}

  std::span<const CodePoint> parts() const { return std::span(parts_).first(static_cast<std::size_t>(count_)); }

  bool composes_to(CodePoint point) const {
    std::array joined = parts_;
    return utf8proc_normalize_utf32(joined.data(), count_, nfc_options) == 1 && joined[0] == point;
  }

 private:
  std::array<CodePoint, 4> parts_{};  // None is longer.
  utf8proc_ssize_t count_;
};

std::vector<std::uint8_t> quick_check_classes() {
  std::vector<std::uint8_t> classes(code_point_limit);
  std::vector<CodePoint> decomposable;
  for (CodePoint point = 0; point < code_point_limit; ++point) {
    classes[point] = static_cast<std::uint8_t>(combining_class(point));
    if (Decomposition(point).parts().front() != point) decomposable.push_back(point);
  }
  for (const CodePoint point : decomposable) {
    const Decomposition decomposition(point);
    for (const CodePoint later_part : decomposition.parts().subspan(1)) classes[later_part] = may_change;
  }
  for (const CodePoint point : decomposable) {
    const Decomposition decomposition(point);
    if (!decomposition.composes_to(point) || classes[decomposition.parts().front()] != 0) classes[point] = may_change;
  }
  return classes;
}

/// Sets `points` to NFD. utf8proc can order the marks too, but takes quadratic time on a long run of them.
void decompose(std::string_view text, std::vector<CodePoint>& points) {
  points.clear();
  std::multimap<int, CodePoint> marks;  // The latest run of them, by combining class and then in the text's order.
  const auto end_run = [&] {
    for (const auto& mark : marks) points.push_back(mark.second);
    marks.clear();
  };
  while (!text.empty()) {
    const Decomposition decomposition(pop_code_point(text));
    for (const CodePoint part : decomposition.parts()) {
      if (const int mark_class = combining_class(part); mark_class != 0) {
        marks.emplace(mark_class, part);
      } else {
        end_run();
        points.push_back(part);
      }
    }
  }
  end_run();
}

/// utf8proc 2.8 loses U+11A7 after a Hangul syllable. It never meets the two, since that vowel starts a new stretch.
void append_composed(std::span<CodePoint> points, std::string& text) {
  const utf8proc_ssize_t count = utf8proc_normalize_utf32(points.data(), std::ssize(points), nfc_options);
  for (const CodePoint point : points.first(static_cast<std::size_t>(count)))
    text += to_utf8(static_cast<char32_t>(point));
}

}  // namespace

Nfc::Nfc() {
  static const std::vector<std::uint8_t> classes = quick_check_classes();
  classes_ = &classes;
}

// Nothing joins or moves across the start of a character of class 0, so each of those starts a stretch.
std::string Nfc::operator()(std::string_view text) const {
  const auto pop_class = [this](std::string_view& rest) { return (*classes_)[pop_code_point(rest)]; };
  std::string result;
  result.reserve(text.size());
  std::vector<CodePoint> points;
  const char* unwritten = text.data();
  const char* stretch = text.data();
  std::uint8_t last_class = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if (is_ascii(rest.front())) {
      rest.remove_prefix(ascii_length(rest));
      stretch = rest.data() - 1;
      last_class = 0;
      continue;
    }
    const char* const start = rest.data();
    const std::uint8_t this_class = pop_class(rest);
    if (this_class == 0) {
      stretch = start;
    } else if (this_class == may_change || this_class < last_class) {
      for (std::string_view ahead = rest; !ahead.empty() && pop_class(ahead) != 0;) rest = ahead;
      result.append(unwritten, stretch);
      unwritten = rest.data();
      decompose({stretch, unwritten}, points);
      append_composed(points, result);
    }
    last_class = this_class;
  }
  result.append(unwritten, text.data() + text.size());
  return result;
}

}  // namespace canon::detail::tokenizer
