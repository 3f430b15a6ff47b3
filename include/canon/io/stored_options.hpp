// The options that a file of bare weights records, because the shapes of its tensors do not show them.
#pragma once

#include <canon/io/safetensors.hpp>
#include <string>

namespace canon::detail {

/// What a layout shows of its model's options. The keys are stored data: add to them, but never rename one.
inline Metadata stored_options(const Layout& layout) {
  Metadata options;
  Index caches = 0;
  Index states = 0;
  for (const StateEntry& entry : layout.states()) {
    if (entry.kind == StateEntry::Kind::Cache)
      options[join("canon.cache.", caches++)] = join(entry.rows, " heads of ", entry.cols);
    if (entry.kind == StateEntry::Kind::Recurrent)
      options[join("canon.state.", states++)] = join(entry.rows, " rows of ", entry.cols);
  }
  return options;
}

/// Compares the options that both sides have, so files from before an option was recorded still load.
inline void check_stored_options(const Metadata& stored, const Layout& layout, const std::string& source) {
  for (const auto& [key, value] : stored_options(layout)) {
    const auto found = stored.find(key);
    if (found == stored.end() || found->second == value) continue;
    fail(source, ": ", key.substr(key.find('.') + 1), " is ", excerpt(found->second), " in the file but ", value,
         " in the model; if that is meant, load with {.check_options = false}");
  }
}

}  // namespace canon::detail
