#include "playground/chart.hpp"

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/core/finite.hpp>
#include <cmath>
#include <set>

namespace canon::detail {
namespace {

using Points = std::vector<std::pair<double, double>>;

constexpr double width = 500, height = 300;
constexpr double left = 52, right = width - 24, top = 10, bottom = height - 42;
constexpr const char* chance_stroke = R"(stroke="#777" stroke-width="1.5" stroke-dasharray="2 4")";

/// Okabe and Ito's colours, which the colour-blind can tell apart, and then the same again with dashes.
const char* colour_of(std::size_t style) {
  constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222"};
  return colours[style % colours.size()];
}
std::string stroke_of(std::size_t style, bool faint) {
  constexpr std::array dashes{"none", "8 4", "12 3 2 3"};
  return join(R"(stroke=")", colour_of(style), R"(" stroke-dasharray=")", dashes[style / 7 % dashes.size()],
              faint ? R"(" stroke-width="1" opacity="0.25")" : R"(" stroke-width="2")");
}

std::string number(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, std::chars_format::general, 6).ptr};
}

/// Maps values to pixels.
struct Axis {
  double low, high, from, to;
  bool is_log = false;

  double operator()(double value) const {
    const auto warp = [&](double v) { return is_log ? std::log(v) : v; };
    const double share = high > low ? (warp(value) - warp(low)) / (warp(high) - warp(low)) : 0.5;
    return std::round(10 * (from + share * (to - from))) / 10;
  }

  bool shows(double value) const { return is_finite(value) && (!is_log || value > 0); }

  /// Widens it to round values, and returns those to label.
  std::vector<double> round_off() {
    if (!is_log || high < 10 * low) {  // Within a factor of ten, even steps serve a logarithmic axis too.
      const double step = round_step();
      low = std::max(std::floor(low / step) * step, is_log ? low / 2 : -HUGE_VAL);
      high = std::ceil(high / step) * step;
      return ticks(step);
    }
    const Axis powers{std::floor(std::log10(low)), std::ceil(std::log10(high)), from, to};
    low = std::pow(10, powers.low);
    high = std::pow(10, powers.high);
    std::vector<double> values = powers.ticks(std::max(powers.round_step(), 1.0));
    for (double& value : values) value = std::pow(10, value);
    return values;
  }

  /// 1, 2 or 5 times a power of ten, which cuts the axis in at most six.
  double round_step() const {
    const double rough = (high > low ? high - low : 1) / 6;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    return power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
  }
  std::vector<double> ticks(double step) const {
    std::vector<double> values;
    const double first = std::ceil(low / step - 1e-9);
    for (int i = 0; i < 12 && (first + i) * step <= high + step * 1e-9; ++i) values.push_back((first + i) * step + 0.0);
    return values;
  }
};

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return join(R"(<text x=")", x, R"(" y=")", y, R"(" text-anchor=")", anchor, R"(">)", html_escaped(text), "</text>");
}

std::string line(const Points& points, const Axis& x, const Axis& y, const std::string& stroke,
                 const std::string& name) {
  std::string svg = R"(<polyline fill="none" )" + stroke + R"( points=")";
  for (const auto& [across, up] : points) svg += y.shows(up) ? join(x(across), ",", y(up), " ") : "";
  return join(svg, R"("><title>)", html_escaped(name), "</title></polyline>\n");
}

std::string dots(const Series& series, const Axis& x, const Axis& y) {
  std::string svg;
  for (const auto& [across, up] : series.points) {
    if (!y.shows(up)) continue;
    svg += join(R"(<circle r="3.5" cx=")", x(across), R"(" cy=")", y(up), R"(" fill=")", colour_of(series.style),
                R"("><title>)", html_escaped(series.name), ": ", number(up), "</title></circle>");
  }
  return svg;
}

/// Starts a curve where it last comes down through `ceiling`.
void start_below(Points& points, double ceiling) {
  const auto above = std::find_if(points.rbegin(), points.rend(), [&](auto point) { return point.second > ceiling; });
  if (above == points.rend() || above == points.rbegin()) return;
  const auto [next_x, next_y] = *above.base();
  const double share = (ceiling - next_y) / (above->second - next_y);
  *above = {is_finite(share) ? next_x + share * (above->first - next_x) : next_x, ceiling};
  points.erase(points.begin(), above.base() - 1);
}

}  // namespace

void Chart::cut_initial_fall() {
  std::vector<double> later;
  for (const Series& one : series) {
    if (one.points.size() < 3) continue;
    for (const auto& [across, up] : one.points) {
      if (is_finite(up) && across >= one.points.back().first / 10) later.push_back(up);
    }
  }
  if (later.empty()) return;
  const auto [low, high] = std::ranges::minmax(later);
  if (low == high) return;
  const double ceiling = high + (high - low) / 4;
  for (Series& one : series) start_below(one.points, ceiling);
  std::erase_if(chance, [&](auto point) { return point.second > ceiling; });
}

std::string html_escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    escaped += is_special ? join("&#", static_cast<int>(letter), ";") : std::string(1, letter);
  }
  return escaped;
}

std::string Chart::html() const {
  Points all = chance;
  for (const Series& one : series) all.insert(all.end(), one.points.begin(), one.points.end());
  std::set<double> xs;
  std::set<double> ys;
  for (const auto& [across, up] : all) {
    if (is_finite(up) && (!log_y || up > 0)) xs.insert(across), ys.insert(up);
  }
  if (xs.empty()) return "";
  const double inset = discrete ? 16 : 0;
  const Axis x{discrete ? *xs.begin() : 0, *xs.rbegin(), left + inset, right - inset, log_x};
  Axis y{percent ? 0 : *ys.begin(), percent ? 1 : *ys.rbegin(), bottom, top, log_y};
  const std::vector<double> y_ticks = y.round_off();

  std::string svg = join("<figure><figcaption>", html_escaped(title), R"(</figcaption><svg role="img" aria-label=")",
                         html_escaped(title), R"(" viewBox="0 0 )", width, " ", height, "\">\n");
  for (const double tick : y_ticks) {
    svg += join(R"(<path stroke="#e3e3e3" d="M)", left, " ", y(tick), "H", right, R"("/>)");
    svg += label(left - 6, y(tick) + 4, "end", percent ? number(100 * tick) + "%" : number(tick));
  }
  double last_label = -width;
  for (const double tick : discrete ? std::vector(xs.begin(), xs.end()) : x.ticks(x.round_step())) {
    const std::string text = number(tick);
    if (x(tick) - last_label < 8 * static_cast<double>(text.size() + 1)) continue;
    svg += label(last_label = x(tick), bottom + 18, "middle", text);
  }
  svg += label((left + right) / 2, height - 5, "middle", x_label);
  if (!chance.empty()) svg += line(chance, x, y, chance_stroke, "chance");
  for (const Series& one : series) svg += one.faint ? line(one.points, x, y, stroke_of(one.style, true), one.name) : "";
  for (std::size_t i = 0; i < series.size(); ++i) {
    const Series& one = series[i];
    if (one.faint) continue;
    // Side by side, so that equal values do not hide one another.
    const double shift = inset * ((static_cast<double>(i) + 0.5) / static_cast<double>(series.size()) - 0.5) * 1.5;
    const Axis shifted_x{x.low, x.high, x.from + shift, x.to + shift, x.is_log};
    svg += line(one.points, shifted_x, y, stroke_of(one.style, false), one.name) +
           (discrete ? dots(one, shifted_x, y) : "");
  }
  return svg + "</svg></figure>\n";
}

std::string charts_html(const std::vector<std::string>& names, const std::vector<Chart>& charts) {
  const auto item = [](const std::string& stroke, const std::string& name) {
    return join(R"(<li><svg viewBox="0 0 28 8"><path d="M0 4H28" )", stroke, "/></svg>", html_escaped(name), "</li>");
  };
  std::string html = R"(<ul class="legend">)";
  for (std::size_t i = 0; i < names.size(); ++i) html += item(stroke_of(i, false), names[i]);
  if (std::ranges::any_of(charts, [](const Chart& chart) { return !chart.chance.empty(); }))
    html += item(chance_stroke, "chance");
  html += "</ul>\n<div class=\"charts\">\n";
  for (const Chart& chart : charts) html += chart.html();
  return html + "</div>\n";
}

}  // namespace canon::detail
