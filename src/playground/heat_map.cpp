#include "playground/heat_map.hpp"

#include <algorithm>
#include <array>
#include <canon/core/error.hpp>
#include <canon/core/finite.hpp>
#include <charconv>
#include <cmath>

#include "playground/chart.hpp"

namespace canon::detail {
namespace {

constexpr double map_width = 250, row_labels_width = 54, cell_height = 22;
constexpr std::size_t most_numbered_columns = 4;  // With more, a cell's number is only in its tooltip.

/// From white towards the charts' blue or orange. `share` is from -1 to 1.
std::string cell_colour(double share) {
  const std::array<double, 3> full = share >= 0 ? std::array{0.0, 114.0, 178.0} : std::array{213.0, 94.0, 0.0};
  const auto part = [&](std::size_t i) { return std::lround(255 + std::abs(share) * (full[i] - 255)); };
  return join("rgb(", part(0), ",", part(1), ",", part(2), ")");
}

std::string cell_number(double value) {
  if (!is_finite(value)) return "NaN";
  std::array<char, 32> text{};
  const auto format = std::abs(value) < 10 ? std::chars_format::fixed : std::chars_format::general;
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format, 3).ptr};
}

std::string centred_text(double x, double row, const std::string& text, bool is_white = false) {
  return join(R"(<text text-anchor="middle" x=")", x, R"(" y=")", row * cell_height + 15,
              is_white ? R"(" style="fill: #fff">)" : R"(">)", html_escaped(text), "</text>");
}

std::string heat_map_html(const HeatMap& map, double largest) {
  std::size_t columns = 1;
  for (const auto& [number, values] : map.rows) columns = std::max(columns, values.size());
  const double cell_width = (map_width - row_labels_width) / static_cast<double>(columns);
  const auto left_of = [&](std::size_t column) { return row_labels_width + cell_width * static_cast<double>(column); };
  const bool is_numbered = columns <= most_numbered_columns;

  std::string svg = join("<figure><figcaption>", html_escaped(map.title),
                         R"(</figcaption><svg role="img" aria-label=")", html_escaped(map.title), R"(" viewBox="0 0 )",
                         map_width, " ", static_cast<double>(map.rows.size() + 1) * cell_height, "\">\n");
  if (!is_numbered) svg += centred_text(row_labels_width / 2, 0, map.column_label);
  for (std::size_t column = 0; column < columns; column += (columns + 7) / 8)
    svg += centred_text(left_of(column) + cell_width / 2, 0, join(is_numbered ? map.column_label + " " : "", column));
  for (double row = 1; const auto& [number, values] : map.rows) {
    svg += centred_text(row_labels_width / 2, row, join(map.row_label, " ", number));
    for (std::size_t column = 0; column < values.size(); ++column) {
      const double value = values[column];
      const double share = is_finite(value) && largest > 0 ? value / largest : 0;
      svg +=
          join(R"(<rect stroke="#e3e3e3" x=")", left_of(column), R"(" y=")", row * cell_height, R"(" width=")",
               cell_width, R"(" height=")", cell_height, R"(" fill=")", is_finite(value) ? cell_colour(share) : "#bbb",
               R"("><title>)", cell_number(value), "</title></rect>");
      if (is_numbered)
        svg += centred_text(left_of(column) + cell_width / 2, row, cell_number(value), std::abs(share) > 0.7);
    }
    svg += '\n';
    row += 1;
  }
  return svg + "</svg></figure>\n";
}

}  // namespace

std::string heat_maps_html(const std::vector<HeatMap>& maps) {
  double largest = 0;
  for (const HeatMap& map : maps) {
    for (const auto& [number, values] : map.rows) {
      for (const double value : values) largest = std::max(largest, is_finite(value) ? std::abs(value) : 0);
    }
  }
  std::string html = "<div class=\"maps\">\n";
  for (const HeatMap& map : maps) html += heat_map_html(map, largest);
  return html + "</div>\n";
}

}  // namespace canon::detail
