// What `cuobjdump -res-usage -sass` says of each kernel.
#pragma once

#include <algorithm>
#include <array>
#include <canon/core/error.hpp>
#include <istream>
#include <map>
#include <string>
#include <string_view>

namespace audit {

/// The starts of the instructions that are counted. The first three are those of a kernel on tensor cores.
inline constexpr std::array<std::string_view, 5> counted_instructions{"HMMA", "LDSM", "LDGSTS", "LDG.E.128",
                                                                      "STG.E.128"};

/// The worst over all types and architectures that a kernel of one name was compiled for.
struct MachineCode {
  int registers = 0;
  int stack_bytes = 0;  ///< Spills and arrays in local memory.
  int instructions = 0;
  std::array<int, counted_instructions.size()> fewest{};
};

/// The name that CANON_KERNEL gave, from a line with a mangled one. Empty for the kernels of other libraries.
inline std::string kernel_name(const std::string& line) {
  constexpr std::string_view scope = "_ZN5canon6detail3gpu5entry";
  const std::size_t start = line.find(scope);
  if (start == std::string::npos) return {};
  std::size_t digits = 0;
  const std::size_t length = std::stoul(line.substr(start + scope.size()), &digits);
  return line.substr(start + scope.size() + digits, length);
}

inline std::map<std::string, MachineCode> read_machine_code(std::istream& listing) {
  std::map<std::string, MachineCode> kernels;
  std::string name;
  MachineCode current;
  for (std::string line; std::getline(listing, line);) {
    const auto has = [&](std::string_view text) { return line.find(text) != std::string::npos; };
    const auto number_after = [&](std::string_view key) { return std::stoi(line.substr(line.find(key) + key.size())); };
    if (has("Function ")) {
      name = kernel_name(line);
      current = {};
    } else if (name.empty()) {
      continue;
    } else if (has("REG:")) {
      kernels[name].registers = std::max(kernels[name].registers, number_after("REG:"));
      kernels[name].stack_bytes = std::max(kernels[name].stack_bytes, number_after("STACK:"));
    } else if (has(";")) {
      ++current.instructions;
      for (std::size_t i = 0; i < current.fewest.size(); ++i) current.fewest[i] += has(counted_instructions[i]) ? 1 : 0;
    } else if (has("..........")) {  // The end of a function.
      MachineCode& worst = kernels[name];
      for (std::size_t i = 0; i < current.fewest.size(); ++i)
        worst.fewest[i] = worst.instructions == 0 ? current.fewest[i] : std::min(worst.fewest[i], current.fewest[i]);
      worst.instructions = std::max(worst.instructions, current.instructions);
    }
  }
  canon::require(!kernels.empty(), "the listing has none of the library's kernels");
  return kernels;
}

}  // namespace audit
