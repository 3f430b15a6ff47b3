// What a fuzz target is, and the property that every reader must have.
#pragma once

#include <canon/io/json.hpp>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace fuzz {

using canon::Index;
using canon::Json;

/// An input is lines of text, most of them JSON, so that one mutator suits every target.
struct Target {
  virtual ~Target() = default;
  /// Inputs that the reader accepts.
  virtual std::vector<std::string> seeds() = 0;
  /// Writes the input into `directory` and reads it. May raise a canon::Error, and nothing else.
  virtual void read(const std::string& input) = 0;

  TemporaryDirectory directory;
};

/// Not a canon::Error, so it cannot pass for a refusal.
inline void ensure(bool condition, const std::string& failure) {
  if (!condition) throw std::logic_error(failure);
}

/// Runs something that must succeed, now that the input has been accepted.
auto surely(const auto& work) {
  try {
    return work();
  } catch (const canon::Error& error) {
    throw std::logic_error(std::string("an accepted input failed later: ") + error.what());
  }
}

/// Whether the reader takes the input. A refusal must be one short line that starts with the file's path.
inline bool accepts(Target& target, const std::string& input) {
  try {
    target.read(input);
    return true;
  } catch (const canon::Error& error) {
    const std::string message = error.what();
    ensure(message.starts_with(target.directory.path().string()), "no file is named in: " + message);
    ensure(message.find_first_of("\r\n\x1b") == std::string::npos, "more than one plain line: " + message);
    ensure(message.size() <= 4096, "too long: " + message.substr(0, 200));
    return false;
  }
}

/// The first line, and all that follows it.
inline std::pair<std::string, std::string> split_line(const std::string& input) {
  const std::size_t end = std::min(input.find('\n'), input.size());
  return {input.substr(0, end), input.substr(std::min(end + 1, input.size()))};
}

/// The bytes of a safetensors file.
inline std::string framed(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

}  // namespace fuzz
