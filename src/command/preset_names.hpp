// The names of the library's own models, as the command takes them.
#pragma once

#include <canon/model/presets.hpp>
#include <canon/model/san.hpp>
#include <string>
#include <vector>

namespace canon::detail::command {

inline std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  presets::for_each([&](const char* name, auto) { names.emplace_back(name); });
  for (const auto& [name, sizes] : presets::published_san) names.emplace_back(name);
  return names;
}

}  // namespace canon::detail::command
