#include <set>

#include "playground/chart.hpp"
#include "playground/html.hpp"
#include "playground/inspection_report.hpp"

namespace canon::detail::playground {
namespace {

using detail::Chart;
using detail::html_escaped;
using detail::join;
using detail::table_html;
using detail::tag;
using tasks::Unit;

std::string charts_html(const Summary& summary, const std::vector<Chart>& charts) {
  std::vector<std::string> names(summary.variants.size());
  std::ranges::transform(summary.experiment->variants, names.begin(), &Variant::name);
  return detail::charts_html(names, charts);
}

/// Where a step of a run lies on the experiment's axis.
double place_on_axis(CurveAxis axis, const Variant& variant, const History& run, Index step) {
  if (axis == CurveAxis::Steps) return static_cast<double>(step);
  return run.tokens_at(step) * (axis == CurveAxis::Flops ? variant.size.flops : 1);
}

/// Each seed, and their mean. A run that diverged is left out, or its loss would flatten all the others.
void add_curves(Chart& chart, const Summary& summary,
                const std::function<std::map<Index, double>(const History&)>& curve) {
  for (std::size_t v = 0; v < summary.variants.size(); ++v) {
    const std::string& name = summary.experiment->variants[v].name;
    std::map<Index, std::vector<double>> by_step;
    std::map<Index, std::vector<double>> places;
    for (std::size_t seed = 0; const History& run : summary.variants[v].chosen().runs) {
      detail::Series seed_curve{join(name, ", seed ", summary.experiment->seeds[seed++]), v, {}, true};
      if (run.status == History::Status::Diverged) continue;
      for (const auto& [step, value] : curve(run)) {
        places[step].push_back(place_on_axis(summary.experiment->axis, summary.experiment->variants[v], run, step));
        seed_curve.points.emplace_back(places[step].back(), value);
        by_step[step].push_back(value);
      }
      chart.series.push_back(seed_curve);
    }
    chart.series.push_back({name, v});
    for (const auto& [step, values] : by_step)
      chart.series.back().points.emplace_back(mean(places[step]), mean(values));
  }
}

double validation_chance(const Summary& summary) {
  double sum = 0;
  for (const Chance::Scores& scores : summary.chance.validation) sum += scores.at(summary.metric.name()).chance;
  return sum / static_cast<double>(summary.chance.validation.size());
}

std::vector<Chart> learning_curves(const Summary& summary) {
  const std::string metric = summary.metric.name();
  const char* axis =
      std::array{"step", "training tokens", "training FLOPs"}[static_cast<std::size_t>(summary.experiment->axis)];
  Chart validation{"Validation " + metric, axis, summary.metric.unit == Unit::Share};
  add_curves(validation, summary, [&](const History& run) {
    std::map<Index, double> curve;
    for (const auto& [step, values] : run.validation) {
      if (values.contains(metric)) curve[step] = values.at(metric);
    }
    return curve;
  });
  double end = 0;
  for (const detail::Series& series : validation.series)
    end = std::max(end, series.points.empty() ? 0 : series.points.back().first);
  for (const double place : {0.0, end}) validation.chance.emplace_back(place, validation_chance(summary));
  if (summary.metric.unit == Unit::Nats) validation.cut_initial_fall();
  Chart loss{"Training loss, in nats", axis};
  add_curves(loss, summary, [](const History& run) { return run.loss; });
  loss.cut_initial_fall();
  return {validation, loss};
}

std::vector<Chart> difficulty_charts(const Summary& summary) {
  std::vector<Chart> charts;
  for (const tasks::Score& score : summary.measures()) {
    const tasks::Measure& measure = score.measure;
    if (measure.axis.empty()) continue;
    const std::string title = join("Test ", measure.metric, " by ", measure.axis);
    if (charts.empty() || charts.back().title != title) {
      charts.push_back({title, measure.axis, measure.unit == Unit::Share, true});
      for (std::size_t v = 0; v < summary.variants.size(); ++v)
        charts.back().series.push_back({summary.experiment->variants[v].name, v});
    }
    charts.back().chance.emplace_back(measure.level, score.chance);
    for (std::size_t v = 0; v < summary.variants.size(); ++v)
      charts.back().series[v].points.emplace_back(measure.level, summary.test_mean(v, measure.name()));
  }
  return charts;
}

Chart sweep_chart(const Summary& summary) {
  Chart chart{join("Validation ", summary.metric.name(), " by learning rate"), "learning rate",
              summary.metric.unit == Unit::Share, true, true};
  std::set<double> rates;
  for (std::size_t v = 0; v < summary.variants.size(); ++v) {
    chart.series.push_back({summary.experiment->variants[v].name, v});
    for (const Setting& setting : summary.variants[v].settings) {
      chart.series.back().points.emplace_back(setting.rate, mean(setting.validation));
      rates.insert(setting.rate);
    }
  }
  for (const double rate : rates) chart.chance.emplace_back(rate, validation_chance(summary));
  return chart;
}

std::string settings_html(const Experiment& experiment) {
  std::string html = "<dl>" + tag("dt", "Task") + tag("dd", experiment.task_description) + tag("dt", "Training") +
                     tag("dd", experiment.training_description);
  for (const Variant& variant : experiment.variants) {
    html += join(tag("dt", variant.name), "<dd><details>", tag("summary", variant.type),
                 html_escaped(variant.description), "</details></dd>\n");
    if (variant.training) html += tag("dd", "Training: " + variant.training->description);
  }
  return html + "</dl>\n";
}

}  // namespace

std::string html_report(const Summary& summary) {
  const Experiment& experiment = *summary.experiment;
  std::string html;
  for (const std::string& line : introduction(summary)) html += tag("p", line);
  html += table_html(variant_table(summary), 1);
  if (const Table matches = match_table(experiment); matches.size() > 1)
    html += tag("h2", "Matched controls") + table_html(matches, 4);
  if (!summary.differences.empty()) {
    html += tag("h2", "Verdicts");
    html += tag("p",
                "Each difference is between two runs with the same seed and data. A verdict needs the whole of "
                "the 95% interval to lie on one side of zero. Undecided does not mean equal.",
                "note");
    html += table_html(verdict_table(summary), 2);
    if (summary.distinct_pairs > 1) html += tag("p", pairs_line(summary), "note");
  }
  if (!summary.noise.empty()) html += tag("p", noise_line(summary));
  if (!summary.warnings.empty()) {
    html += "<ul class=\"warnings\">";
    for (const std::string& warning : summary.warnings) html += tag("li", warning);
    html += "</ul>\n";
  }
  html += tag("h2", "Learning curves");
  html += tag("p",
              "At each variant's chosen rate. Faint lines are single seeds. Runs that diverged are not drawn, "
              "nor is the first steep fall of a loss.",
              "note");
  html += charts_html(summary, learning_curves(summary));
  const std::vector<Chart> by_difficulty = difficulty_charts(summary);
  html += tag("h2", by_difficulty.empty() ? "All measures" : "By difficulty");
  if (!by_difficulty.empty()) html += charts_html(summary, by_difficulty);
  html += table_html(measure_table(summary), 1);
  html += tag("h2", "Learning rates") + tag("p", "Validation scores at the last step.", "note");
  if (experiment.settings_count() > std::ssize(experiment.variants))
    html += charts_html(summary, {sweep_chart(summary)});
  html += table_html(sweep_table(summary), 1);
  if (!summary.inspected.empty()) {
    html += tag("h2", "Inside the models");
    html +=
        tag("p", "At each variant's chosen rate, on validation data. Each line is the mean of the runs that finished.",
            "note");
    html += inspection_charts(summary.inspected);
  }
  return detail::html_page(experiment.title, html + tag("h2", "Settings") + settings_html(experiment));
}

}  // namespace canon::detail::playground
