// The options that a file of bare weights records, because the shapes of its tensors do not show them.
#pragma once

#include <canon/io/safetensors.hpp>
#include <string>

namespace canon::detail {

inline constexpr const char* option_prefix = "canon.";

inline Metadata stored_options(const Layout& layout) {
  Metadata options;
  for (const RecordedOption& option : layout.recorded_options())
    options.emplace(option_prefix + option.name, option.value);
  return options;
}

/// Compares the options that both sides have, so files from before an option was recorded still load.
inline void check_stored_options(const Metadata& stored, const Layout& layout, const std::string& source) {
  const Metadata wanted = stored_options(layout);  // Of an option that was recorded twice, it has the first value.
  for (const RecordedOption& option : layout.recorded_options()) {
    const auto found = stored.find(option_prefix + option.name);
    if (found == stored.end() || found->second == wanted.at(found->first)) continue;
    fail(source, ": ", option.name, " is ", excerpt(found->second), " in the file but ", option.value,
         " in the model; if that is meant, load with {.check_options = false}");
  }
}

}  // namespace canon::detail
