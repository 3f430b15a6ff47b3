// Unicode's normal form C.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace canon::detail::tokenizer {

/// Nearly all text is in this form already. So, as in the "quick check" of Unicode's annex 15, only the stretches that
/// may not be are worked on.
class Nfc {
 public:
  Nfc();

  /// `text` is valid. It takes a time of n log n.
  std::string operator()(std::string_view text) const;

 private:
  /// For each code point, its combining class, or more than any class if NFC may change it or join it to what precedes.
  const std::vector<std::uint8_t>* classes_;
};

}  // namespace canon::detail::tokenizer
