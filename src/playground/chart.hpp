// Line charts as inline SVG.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace canon::detail {

/// Safe both between tags and inside quotes.
std::string html_escaped(std::string_view text);

struct Series {
  std::string name;
  std::size_t style = 0;  ///< Picks the colour and the dashes.
  std::vector<std::pair<double, double>> points{};
  bool faint = false;  ///< One seed, behind the mean.
};

/// Points that are not finite are left out.
struct Chart {
  std::string title, x_label;
  bool percent = false;   ///< The values are shares.
  bool discrete = false;  ///< Each x gets a tick and each point a dot.
  bool log_x = false;
  std::vector<Series> series{};
  std::vector<std::pair<double, double>> chance{};
  bool log_y = false;  ///< Points that are not positive are then left out too.

  /// For curves that begin with a steep fall: cuts off what lies far above all that follows their first tenth.
  void cut_initial_fall();
  std::string html() const;
};

/// Charts side by side, under a legend that says which style is which of `names`.
std::string charts_html(const std::vector<std::string>& names, const std::vector<Chart>& charts);

}  // namespace canon::detail
