#include "playground/tap_profile.hpp"

#include <canon/inspect/tensor_place.hpp>

#include "playground/heat_map.hpp"
#include "playground/html.hpp"

namespace canon::detail::playground {
namespace {

struct TapMeasure {
  const char* name;
  const char* title;
  Inspection::Curve TapCurves::* curve;
};

constexpr std::array<TapMeasure, 3> tap_measures{{
    {"taps_change", "How far the taps moved in training (RMS over channels)", &TapCurves::change},
    {"taps_rms", "Size of the taps (RMS over channels)", &TapCurves::rms},
    {"taps_mean", "Mean of the taps", &TapCurves::mean},
}};

/// "Canon-B" for "self_attn.canonB". Any other convolution keeps its name.
std::string site_name(const std::string& type) {
  const std::string last = type.substr(type.rfind('.') + 1);
  return last.starts_with("canon") ? "Canon-" + last.substr(5) : type;
}

/// `taps` and `initial` are [lags, channels], oldest first. `initial` may be empty.
TapCurves curves_of(std::span<const double> taps, std::span<const double> initial, Index channels) {
  const auto count = static_cast<double>(channels);
  TapCurves curves;
  for (Index first = std::ssize(taps) - channels; first >= 0; first -= channels) {
    double sum = 0;
    double squares = 0;
    double moved = 0;
    for (Index i = first; i < first + channels; ++i) {
      sum += taps[i];
      squares += taps[i] * taps[i];
      moved += initial.empty() ? 0 : std::pow(taps[i] - initial[i], 2);
    }
    curves.mean.push_back(sum / count);
    curves.rms.push_back(std::sqrt(squares / count));
    if (!initial.empty()) curves.change.push_back(std::sqrt(moved / count));
  }
  return curves;
}

/// One for each site. Empty if the profile lacks the measure.
std::vector<HeatMap> maps_of(const TapProfile& profile, const TapMeasure& measure) {
  std::vector<HeatMap> maps;
  for (const auto& [site, layers] : profile.sites) {
    HeatMap map{.title = site, .row_label = "layer", .column_label = "lag"};
    for (const auto& [layer, curves] : layers) {
      if (!(curves.*measure.curve).empty()) map.rows[layer] = curves.*measure.curve;
    }
    if (!map.rows.empty()) maps.push_back(map);
  }
  return maps;
}

}  // namespace

TapProfile TapProfile::of(const Learner& learner, const Learner* initial) {
  TapProfile profile;
  for (Index i = 0; const ParamEntry& entry : learner.layout().params()) {
    const Param param{i++};
    if (entry.role != Role::Taps) continue;
    const std::vector<double> now = learner.values(param);
    const std::vector<double> before = initial != nullptr ? initial->values(param) : std::vector<double>{};
    for (const Slice& slice : entry.slices) {
      const auto part = [&](std::span<const double> all) {
        return all.empty() ? all : all.subspan(slice.first * entry.depth, slice.size * entry.depth);
      };
      const TensorPlace place = place_of(slice.name);
      // A tensor that shares its site and layer with another, or has no layer, goes by its whole name.
      const bool is_alone = place.layer >= 0 && !profile.sites[site_name(place.type)].contains(place.layer);
      profile.sites[is_alone ? site_name(place.type) : slice.name][std::max<Index>(place.layer, 0)] =
          curves_of(part(now), part(before), slice.size);
    }
  }
  return profile;
}

void TapProfile::add_to(Inspection& inspection) const {
  for (const TapMeasure& measure : tap_measures) {
    for (const HeatMap& map : maps_of(*this, measure)) {
      for (const auto& [layer, curve] : map.rows)
        inspection.measures[measure.name][join(map.title, "/layer=", layer)] = curve;
    }
  }
}

std::string TapProfile::text() const {
  std::string text;
  for (const TapMeasure& measure : tap_measures) {
    Table table{{"site", "layer"}};
    for (const HeatMap& map : maps_of(*this, measure)) {
      for (const auto& [layer, curve] : map.rows) {
        while (table[0].size() < curve.size() + 2) table[0].push_back(join("lag ", table[0].size() - 2));
        table.push_back({map.title, join(layer)});
        for (const double value : curve) table.back().push_back(is_nan(value) ? "NaN" : format_figure(value));
      }
    }
    if (table.size() > 1) text += join("\n", measure.title, "\n", aligned(table));
  }
  return text;
}

std::string TapProfile::html() const {
  if (sites.empty()) return "";
  std::string html =
      tag("h2", "Taps") + tag("p",
                              "Lag 0 weighs the current token, and lag 1 the one before. A residual is not counted. "
                              "The maps of one measure share their colours: blue is positive, and orange negative.",
                              "note");
  for (const TapMeasure& measure : tap_measures) {
    if (const std::vector<HeatMap> maps = maps_of(*this, measure); !maps.empty())
      html += tag("h3", measure.title) + heat_maps_html(maps);
  }
  return html;
}

}  // namespace canon::detail::playground
