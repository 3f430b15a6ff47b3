// Reads the numbers of a command line as they are meant. Left alone, CLI11 drops every comma, so that 0,003 is 3, and
// takes 010 for octal.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace canon::detail::command {

/// Whether `separator` could be marking thousands, as in 1,000 or 12,345,678.
inline bool marks_thousands(const std::string& number, char separator) {
  if (number.size() < 5 || number.size() % 4 == 0 || number[0] == '0') return false;
  for (std::size_t at = 0; at < number.size(); ++at) {
    const bool is_digit = number[at] >= '0' && number[at] <= '9';
    if ((number.size() - at) % 4 == 0 ? number[at] != separator : !is_digit) return false;
  }
  return true;
}

/// Rewrites `number` with no separators and no leading zeros. Returns what is wrong with it, or nothing.
inline std::string make_plain(std::string& number, bool is_whole) {
  constexpr const char* digits = "0123456789";
  CLI::detail::trim(number);
  if (number.find_first_of(digits) == std::string::npos) return '"' + number + "\" is not a number";
  if (is_whole && marks_thousands(number, '.')) return number + " is ambiguous; write a whole number with no point";
  if (is_whole && marks_thousands(number, ',')) std::erase(number, ',');
  if (number.find(',') != std::string::npos)
    return number + (is_whole ? " is not a whole number" : " has a comma; write a decimal point, as in 0.5");
  std::erase_if(number, [](char letter) { return letter == '_' || letter == '\''; });
  const std::size_t first = number.starts_with('+') || number.starts_with('-') ? 1 : 0;
  while (number[first] == '0' && number.find_first_of(digits, first + 1) == first + 1) number.erase(first, 1);
  return "";
}

/// Does so for every flag of every subcommand that takes a number.
inline void read_numbers_plainly(CLI::App& app) {
  for (CLI::App* command : app.get_subcommands({})) {
    for (CLI::Option* option : command->get_options()) {
      const std::string type = option->get_type_name();
      const bool is_whole = type.starts_with("INT") || type.starts_with("UINT");
      if (!is_whole && !type.starts_with("FLOAT")) continue;
      option->transform(CLI::Validator([is_whole](std::string& number) { return make_plain(number, is_whole); }, ""));
    }
  }
}

}  // namespace canon::detail::command
