// Suggesting the name that a user meant.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace canon::detail {

/// Adding, dropping or changing a letter costs 2, and changing its case or swapping it with the next costs 1.
inline std::size_t edit_distance(std::string_view a, std::string_view b) {
  // Not std::tolower, which follows the host's locale.
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t j = 0; j <= b.size(); ++j) cost[0][j] = 2 * j;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = 2 * i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t change = a[i - 1] == b[j - 1] ? 0 : lower(a[i - 1]) == lower(b[j - 1]) ? 1 : 2;
      cost[i][j] = std::min({cost[i - 1][j] + 2, cost[i][j - 1] + 2, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

/// The end of a message that names the nearest of `names`, if there are any.
std::string suggestion(std::string_view given, const auto& names) {
  given = given.substr(0, 80);
  // "learning_rates" is nearer to "rates", and "mlp" to "mlp_width", than the extra letters suggest.
  const auto distance = [&](std::string_view name) -> std::size_t {
    if (given.size() >= 3 && name.starts_with(given)) return 2;
    const bool is_part = std::min(name.size(), given.size()) >= 3 &&
                         (given.find(name) != std::string_view::npos || name.find(given) != std::string_view::npos);
    return edit_distance(given, name) * (is_part ? 1 : 3);
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  return nearest == std::ranges::end(names) ? "" : "; the nearest is " + std::string(*nearest);
}

}  // namespace canon::detail
