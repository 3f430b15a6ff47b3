// Every error in the library goes through detail::fail, unless the caller passed a Status for it.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace canon {

/// Bad input. The message is one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

#ifndef __cpp_exceptions
/// A program built without exceptions defines this function. It gets the errors that no Status takes.
[[noreturn]] void on_error(const char* message);
#endif

namespace detail {

/// Text or a number, as one piece of a message.
class Piece {
 public:
  Piece(const char* text) : text_(text) {}
  Piece(std::string_view text) : text_(text) {}
  Piece(const std::string& text) : text_(text) {}
  Piece(std::integral auto number) { print(static_cast<std::int64_t>(number)); }
  Piece(double number) { print(number); }

  std::string_view text() const { return length_ > 0 ? std::string_view(digits_.data(), length_) : text_; }

 private:
  void print(auto number) {
    const char* end = std::to_chars(digits_.data(), digits_.data() + digits_.size(), number).ptr;
    length_ = static_cast<std::size_t>(end - digits_.data());
  }

  std::string_view text_;
  std::array<char, 32> digits_{};
  std::size_t length_ = 0;
};

[[gnu::noinline]] inline std::string join_pieces(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) text += piece.text();
  return text;
}

[[gnu::noinline]] std::string join(const auto&... pieces) { return join_pieces({Piece(pieces)...}); }

[[noreturn, gnu::cold, gnu::noinline]] void fail(const auto&... pieces) {
#ifdef __cpp_exceptions
  throw Error(join_pieces({Piece(pieces)...}));
#else
  on_error(join_pieces({Piece(pieces)...}).c_str());
#endif
}

}  // namespace detail

/// Takes the error of a call in place of an exception. It keeps its first error, and a call that is given a failed
/// status does nothing, so several calls can share one check. It never allocates.
class Status {
 public:
  /// True until it takes an error.
  [[nodiscard]] bool ok() const { return text_[0] == '\0'; }
  /// Empty if there was no error. It is cut short at 255 bytes.
  const char* message() const { return text_.data(); }

  // Makes an error of the pieces (text and numbers), unless it holds one already.
  [[gnu::cold, gnu::noinline]] void fail(std::initializer_list<detail::Piece> pieces) {
    if (!ok()) return;
    std::size_t length = 0;
    for (const detail::Piece& piece : pieces) length += piece.text().copy(&text_[length], text_.size() - 1 - length);
  }

 private:
  std::array<char, 256> text_{};
};

namespace detail {

/// Where a call's error goes: to a Status, or for a null pointer to an exception.
template <class S>
concept ErrorSink = std::same_as<S, Status*> || std::same_as<S, std::nullptr_t>;

}  // namespace detail

/// Raises an Error made of the pieces (text and numbers) unless `condition` holds. Allocates only when it fails.
inline void require(bool condition, const auto&... pieces) {
  if (!condition) [[unlikely]]
    detail::fail(pieces...);
}

}  // namespace canon
