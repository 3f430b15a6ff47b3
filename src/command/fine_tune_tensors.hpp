// Which tensors a fine-tuning changes: --only-canon and --only.
#pragma once

#include <fnmatch.h>

#include <canon/io/tensor_names.hpp>
#include <set>

#include "subcommands.hpp"

namespace canon::detail::command {

/// The names in the parameter table of the tensors that match a pattern, by that name or by the one in the files.
inline std::set<std::string> tensors_matching(const std::string& pattern, const Layout& layout,
                                              const TensorNames& names) {
  const auto matches = [&](const std::string& name) { return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0; };
  std::set<std::string> found;
  for (const StoredTensor& stored : stored_tensors(layout, names)) {
    if (!stored.param) continue;
    for (const Slice& slice : layout[stored.param].slices) {
      const bool is_part = slice.first >= stored.first && slice.first < stored.first + stored.size;
      if (is_part && (matches(stored.name) || matches(slice.name))) found.insert(slice.name);
    }
  }
  require(!found.empty(), "--only ", excerpt(pattern, 200),
          " matches no tensor; a pattern must cover a whole name, as '*norm*' does");
  return found;
}

/// Chooses all the parameters if neither flag is given, and otherwise those that either chooses.
inline ParamFilter trained_tensors(const TrainArguments& arguments, const Layout& layout, const TensorNames& names) {
  if (!arguments.only_canon && arguments.only.empty()) return [](const ParamEntry&) { return true; };
  require(!arguments.only_canon || layout.canon_parameter_count() > 0, "--only-canon: ", arguments.model,
          " has no Canon; add it with --add-canon ABCD");
  std::set<std::string> chosen;
  for (const std::string& pattern : arguments.only) chosen.merge(tensors_matching(pattern, layout, names));
  for (const ParamEntry& entry : layout.params()) {
    const std::string& first = entry.slices[0].name;
    for (const Slice& slice : entry.slices) {
      require(chosen.contains(slice.name) == chosen.contains(first), "--only: ", first, " and ", slice.name,
              " are held as one tensor, so choose both or neither");
    }
  }
  return [chosen, with_canon = arguments.only_canon](const ParamEntry& entry) {
    return (with_canon && entry.canon) || chosen.contains(entry.slices[0].name);
  };
}

}  // namespace canon::detail::command
