#include "playground/inspection_report.hpp"

#include <canon/core/finite.hpp>
#include <set>

#include "playground/html.hpp"

namespace canon::detail::playground {
namespace {

struct Shown {
  enum class Scale : std::uint8_t { Linear, Log, Percent };

  const char* measure;
  const char* title;
  std::string_view axis;
  Scale scale = Scale::Linear;
};

constexpr std::array<Shown, 16> shown_measures{{
    {"cross_entropy", "Cross-entropy after each layer (LogitScope)", "layer"},
    {"cross_entropy_gain", "Cross-entropy that each layer takes off", "layer"},
    {"cross_entropy_envelope", "Least cross-entropy up to each layer", "layer"},
    {"late_share", "Share of that fall in the last third of the layers", "step", Shown::Scale::Percent},
    {"gate", "Mean memory gate", "layer"},
    {"gate_zeros", "Memory gates that are exactly zero", "layer", Shown::Scale::Percent},
    {"stable_rank", "Stable rank", "step"},
    {"effective_rank", "Effective rank", "step"},
    {"state_rms", "RMS of the state", "layer", Shown::Scale::Log},
    {"gradient_norm", "Gradient norm", "layer", Shown::Scale::Log},
    {"update", "Relative change of the weights in one step", "layer", Shown::Scale::Log},
    {"mixing_gain", "Gain of each stream mixing", "sublayer"},
    {"mixing_gain_from_first", "Gain of the mixings from the first sublayer", "sublayer"},
    {"mixing_gain_to_last", "Gain of the mixings to the last sublayer", "sublayer"},
    {"mixing_sum_error", "Furthest from 1 that their product's rows and columns sum to", "sublayer", Shown::Scale::Log},
    {"mixing_log10_condition", "Condition number of that product, as a power of ten", "sublayer"},
}};

/// The values of several seeds, by part and then by place on the axis.
using Samples = std::map<std::string, std::map<Index, std::vector<double>>>;

/// A curve has NaN both where a value went wrong and where there is none. This tells them apart.
bool has_place(const Inspection& inspection, std::string_view measure, const std::string& part, Index at) {
  if (measure == "cross_entropy_gain") return at > 0;
  if (measure != "gate" && measure != "gate_zeros") return true;
  // The share of zeros is a number in every layer that has gates, whatever their values.
  const auto zeros = inspection.measures.find("gate_zeros");
  if (zeros == inspection.measures.end() || !zeros->second.contains(part)) return false;
  return at < std::ssize(zeros->second.at(part)) && !is_nan(zeros->second.at(part)[at]);
}

void add_samples(Samples& samples, const Shown& shown, const Inspections& steps) {
  const bool by_step = shown.axis == "step";
  for (const auto& [step, inspection] : steps) {
    const auto found = inspection.measures.find(shown.measure);
    if (found == inspection.measures.end() || (!by_step && step != steps.rbegin()->first)) continue;
    for (const auto& [part, curve] : found->second) {
      for (Index i = 0; i < std::ssize(curve); ++i) {
        if (has_place(inspection, shown.measure, part, i)) samples[part][by_step ? step : i].push_back(curve[i]);
      }
    }
  }
}

std::string cell_for(double value, Shown::Scale scale) {
  if (is_nan(value)) return "NaN";
  return scale == Shown::Scale::Percent ? format_score(value, tasks::Unit::Share) : format_figure(value);
}

/// A row for each part. Empty if the model lacks the measure.
Table table_of(const Shown& shown, const Inspections& steps) {
  Samples samples;
  add_samples(samples, shown, steps);
  if (samples.empty()) return {};
  std::set<Index> places;
  for (const auto& [part, values] : samples) {
    for (const auto& [at, value] : values) places.insert(at);
  }
  Table table{{std::string(shown.axis)}};
  for (const Index at : places) table[0].push_back(detail::join(at));
  for (const auto& [part, values] : samples) {
    table.push_back({part});
    for (const Index at : places)
      table.back().push_back(values.contains(at) ? cell_for(values.at(at)[0], shown.scale) : "-");
  }
  return table;
}

/// Empty if no model has the measure.
std::string measure_charts(const Shown& shown, const std::vector<Inspected>& models) {
  const bool alone = models.size() == 1;
  std::vector<std::string> names;
  std::map<std::string, detail::Chart> charts;
  std::string warnings;
  for (const Inspected& model : models) {
    Samples samples;
    for (const Inspected::Seed& run : model.seeds) {
      if (!run.diverged) add_samples(samples, shown, run.steps);
    }
    if (!alone) names.push_back(model.name);
    for (const auto& [part, values] : samples) {
      if (alone) names.push_back(part);
      detail::Series series{names.back(), names.size() - 1};
      for (const auto& [at, by_seed] : values) series.points.emplace_back(at, mean(by_seed));
      const auto broken = std::ranges::find_if(series.points, [](auto point) { return !is_finite(point.second); });
      if (broken != series.points.end()) {
        warnings +=
            tag("li", join(model.name, ", ", part, ": values that are not finite are not drawn. The first is at ",
                           shown.axis, " ", static_cast<Index>(broken->first), "."));
      }
      charts[alone ? "" : part].series.push_back(series);
    }
  }
  std::vector<detail::Chart> list;
  for (auto& [part, chart] : charts) {
    chart.title = shown.title + (part.empty() || (part == "all" && charts.size() == 1) ? "" : ": " + part);
    chart.x_label = shown.axis;
    chart.percent = shown.scale == Shown::Scale::Percent;
    chart.log_y = shown.scale == Shown::Scale::Log;
    chart.discrete = true;
    list.push_back(chart);
  }
  if (!warnings.empty()) warnings = "<ul class=\"warnings\">" + warnings + "</ul>\n";
  return list.empty() ? "" : detail::charts_html(names, list) + warnings;
}

}  // namespace

std::string inspection_text(const Inspections& steps) {
  std::string text;
  for (const Shown& shown : shown_measures) {
    if (const Table table = table_of(shown, steps); !table.empty())
      text += detail::join("\n", shown.title, "\n", aligned(table));
  }
  return text;
}

std::string inspection_charts(const std::vector<Inspected>& models) {
  std::string html;
  for (const Shown& shown : shown_measures) {
    const std::string charts = measure_charts(shown, models);
    if (charts.empty()) continue;
    html += detail::join(html.empty() ? "<details open>" : "<details>", detail::tag("summary", shown.title), charts,
                         "</details>\n");
  }
  return html;
}

std::string inspection_html(const std::string& title, const std::string& introduction, const Inspections& steps,
                            const std::string& taps_html) {
  const std::vector<Inspected> alone{{title, {{.steps = steps}}}};
  std::string html = detail::tag("p", introduction);
  for (const Shown& shown : shown_measures) {
    if (const Table table = table_of(shown, steps); !table.empty())
      html += measure_charts(shown, alone) + detail::table_html(table, 1);
  }
  return detail::html_page(title, html + taps_html);
}

}  // namespace canon::detail::playground
