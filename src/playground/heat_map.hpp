// Grids of coloured cells as inline SVG.
#pragma once

#include <canon/core/scalar.hpp>
#include <map>
#include <string>
#include <vector>

namespace canon::detail {

/// Columns count from 0. A value that is not finite is grey.
struct HeatMap {
  std::string title, row_label, column_label;
  std::map<Index, std::vector<double>> rows{};  ///< By their numbers.
};

/// Side by side, on one scale of colours that is white at zero.
std::string heat_maps_html(const std::vector<HeatMap>& maps);

}  // namespace canon::detail
