// The tables of a summary, as text and as CSV.
#include "playground/report.hpp"

#include <canon/core/finite.hpp>

#include "playground/run_path.hpp"

namespace canon::detail::playground {
namespace {

using detail::join;
using tasks::Unit;
using Row = std::vector<std::string>;

std::string fixed(double value, int decimals) {
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, decimals).ptr};
}

std::string digits(double value, Unit unit) { return unit == Unit::Share ? fixed(100 * value, 1) : fixed(value, 4); }

/// Counts UTF-8 characters.
std::size_t width_of(const std::string& text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
}

void add_seed_headings(Row& row, const Summary& summary) {
  for (const Index seed : summary.experiment->seeds) row.push_back(join("seed ", seed));
}

void add_seeds(Row& row, const Setting& setting, const std::vector<double>& scores, Unit unit) {
  for (std::size_t seed = 0; seed < scores.size(); ++seed)
    row.push_back(setting.runs[seed].status == History::Status::Diverged ? "diverged"
                                                                         : format_score(scores[seed], unit));
}

/// How many seeds solved the task, and the step at which each did.
void add_solved(Row& row, const Setting& setting) {
  std::string steps;
  for (const std::optional<Index>& step : setting.solved_at)
    steps += join(steps.empty() ? "" : ", ", step ? join(*step) : "-");
  row.insert(row.end(), {join(setting.solved(), " of ", setting.runs.size()), setting.solved() > 0 ? steps : "-"});
}

/// Whether one run solved the task, and at which step. Both are empty if no score counts as solving it.
void add_solved_cells(Row& row, const Summary& summary, const std::optional<Index>& step) {
  row.insert(row.end(), {step ? "1" : summary.solving_score ? "0" : "", step ? join(*step) : ""});
}

std::string csv_text(const std::string& text) {
  const auto is_letter = [](unsigned char first) { return std::isalpha(first) != 0 || first >= 0x80; };
  std::string cell = text.empty() || is_letter(text[0]) ? "\"" : "\"'";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string csv_number(double value) { return is_finite(value) ? join(value) : ""; }

std::string csv(const Table& table) {
  std::string text;
  for (const Row& row : table) {
    for (const std::string& cell : row) text += cell + (&cell == &row.back() ? '\n' : ',');
  }
  return text;
}

}  // namespace

std::string format_score(double value, Unit unit) { return digits(value, unit) + (unit == Unit::Share ? "%" : ""); }

std::string format_difference(double value, Unit unit) {
  const std::string size = digits(std::abs(value), unit);
  return (size == digits(0, unit) ? "" : value > 0 ? "+" : "-") + size;
}

std::string format_figure(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, std::chars_format::general, 4).ptr};
}

std::string format_rate(double rate) {
  if (rate < 1e-6 || rate > 1e6) return join(rate);
  std::array<char, 64> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), rate, std::chars_format::fixed).ptr};
}

std::string aligned(const Table& table) {
  std::vector<std::size_t> widths(table.front().size());
  for (const Row& row : table) {
    for (std::size_t c = 0; c < row.size(); ++c) widths[c] = std::max(widths[c], width_of(row[c]));
  }
  std::string text;
  for (const Row& row : table) {
    for (std::size_t c = 0; c < row.size(); ++c) text += row[c] + std::string(widths[c] + 2 - width_of(row[c]), ' ');
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::vector<std::string> introduction(const Summary& summary) {
  const Experiment& experiment = *summary.experiment;
  const Training& training = experiment.training;
  const Unit unit = summary.metric.unit;
  const std::vector<tasks::Score> measures = summary.measures();
  const double chance = std::ranges::find(measures, summary.metric, &tasks::Score::measure)->chance;
  std::vector lines{
      join("Task ", experiment.task_name, ": ", training.steps, " steps of ", training.batch * training.accumulate,
           " windows of ", training.context, " tokens, with the same data for every variant."),
      join("Test ", experiment.metric, unit == Unit::Nats ? " (less is better)" : "",
           ", at the rate that did best on validation data. Chance is ", format_score(chance, unit), ".",
           summary.solving_score ? join(" Solved means ", format_score(*summary.solving_score, unit), " or better.")
                                 : "")};
  for (const Variant& variant : experiment.variants) {
    if (variant.training) lines.push_back(join(variant.name, " changes the training: ", variant.training->changes));
  }
  return lines;
}

Table variant_table(const Summary& summary) {
  Table table{{"variant", "parameters", "rate"}};
  add_seed_headings(table[0], summary);
  table[0].emplace_back("mean");
  if (summary.solving_score) table[0].insert(table[0].end(), {"solved", "at steps"});
  for (std::size_t v = 0; v < summary.variants.size(); ++v) {
    const Variant& variant = summary.experiment->variants[v];
    const Setting& chosen = summary.variants[v].chosen();
    Row& row = table.emplace_back(Row{variant.name, join(variant.size.parameters),
                                      format_rate(chosen.rate) + (summary.edge(v).empty() ? "" : " (edge)")});
    add_seeds(row, chosen, chosen.test, summary.metric.unit);
    row.push_back(format_score(mean(chosen.test), summary.metric.unit));
    if (summary.solving_score) add_solved(row, chosen);
  }
  return table;
}

Table verdict_table(const Summary& summary) {
  const Unit unit = summary.metric.unit;
  Table table{{"variant", "against"}};
  add_seed_headings(table[0], summary);
  table[0].insert(table[0].end(), {"difference", "95% interval", "verdict"});
  for (const auto& [pair, by_seed, interval, verdict, could_be_luck] : summary.differences) {
    Row& row = table.emplace_back(
        Row{summary.experiment->variants[pair.variant].name, summary.experiment->variants[pair.baseline].name});
    for (const double difference : by_seed) row.push_back(format_difference(difference, unit));
    row.push_back(format_difference(interval.mean, unit));
    row.push_back(is_finite(interval.low)
                      ? join(format_difference(interval.low, unit), " to ", format_difference(interval.high, unit))
                      : "none");
    row.emplace_back(to_string(verdict));
  }
  return table;
}

Table match_table(const Experiment& experiment) {
  const auto mismatch = [](auto actual, auto target) {
    const double share = static_cast<double>(actual) / static_cast<double>(target) - 1;
    return join(share > 0 ? "+" : "", fixed(100 * share, 2), "%");
  };
  constexpr std::array measures{"parameters", "FLOPs", "depth"};
  Table table{{"control", "matches", "in", "with", "parameters", "FLOPs", "layers"}};
  for (const Variant& control : experiment.variants) {
    if (!control.match) continue;
    const ModelSize& target = control.match->target_size;
    table.push_back({control.name, control.match->target, measures[static_cast<std::size_t>(control.match->measure)],
                     join(control.match->key, " ", control.match->setting),
                     mismatch(control.size.parameters, target.parameters), mismatch(control.size.flops, target.flops),
                     join(control.size.layers, " to ", target.layers)});
  }
  return table;
}

std::string pairs_line(const Summary& summary) {
  return join("The intervals are widened to hold for all ", summary.distinct_pairs, " pairs together.");
}

std::string noise_line(const Summary& summary) {
  const Experiment& experiment = *summary.experiment;
  if (!experiment.repeated) return "";
  const bool is_share = summary.metric.unit == Unit::Share;
  const auto amount = [&](double value) { return format_figure(is_share ? 100 * value : value); };
  std::string changes;
  for (const double change : summary.noise) changes += (changes.empty() ? "" : ", ") + amount(change);
  return join("Noise floor: ", amount(summary.noise_floor()), is_share ? " points" : "",
              ". A rounding error in the initial weights of ", experiment.variants[*experiment.repeated].name,
              " changed its scores by ", changes, ".");
}

Table measure_table(const Summary& summary) {
  Table table{{"measure", "chance"}};
  for (const Variant& variant : summary.experiment->variants) table[0].push_back(variant.name);
  for (const tasks::Score& score : summary.measures()) {
    Row& row = table.emplace_back(Row{score.measure.name(), format_score(score.chance, score.measure.unit)});
    for (std::size_t v = 0; v < summary.variants.size(); ++v)
      row.push_back(format_score(summary.test_mean(v, row[0]), score.measure.unit));
  }
  return table;
}

Table sweep_table(const Summary& summary) {
  Table table{{"variant", "rate"}};
  add_seed_headings(table[0], summary);
  table[0].insert(table[0].end(), {"mean", ""});
  for (std::size_t v = 0; v < summary.variants.size(); ++v) {
    for (const Setting& setting : summary.variants[v].settings) {
      Row& row = table.emplace_back(Row{summary.experiment->variants[v].name, format_rate(setting.rate)});
      add_seeds(row, setting, setting.validation, summary.metric.unit);
      row.push_back(format_score(mean(setting.validation), summary.metric.unit));
      row.emplace_back(&setting == &summary.variants[v].chosen() ? "chosen" : "");
    }
  }
  return table;
}

std::string text_report(const Summary& summary) {
  std::string text = summary.experiment->title + '\n';
  for (const std::string& line : introduction(summary)) text += line + '\n';
  text += '\n' + aligned(variant_table(summary));
  for (const Table& table : {match_table(*summary.experiment), verdict_table(summary)})
    text += table.size() > 1 ? '\n' + aligned(table) : "";
  if (summary.distinct_pairs > 1) text += pairs_line(summary) + '\n';
  if (!summary.noise.empty()) text += '\n' + noise_line(summary) + '\n';
  if (!summary.warnings.empty()) text += '\n';
  for (const std::string& warning : summary.warnings) text += warning + '\n';
  return text;
}

std::string runs_csv(const Summary& summary) {
  const Experiment& experiment = *summary.experiment;
  const std::vector<tasks::Score> measures = summary.measures();
  Table table{
      {"variant", "parameters", "rate", "seed", "status", "chosen", "edge", "metric", "validation", "test", "chance"}};
  for (const tasks::Score& score : measures) table[0].push_back(score.measure.name());
  table[0].insert(table[0].end(), {"solved", "solved_at", "path"});
  for (std::size_t v = 0; v < summary.variants.size(); ++v) {
    for (const Setting& setting : summary.variants[v].settings) {
      const bool chosen = &setting == &summary.variants[v].chosen();
      for (std::size_t seed = 0; seed < setting.runs.size(); ++seed) {
        const History& run = setting.runs[seed];
        Row& row = table.emplace_back(
            Row{csv_text(experiment.variants[v].name), join(experiment.variants[v].size.parameters),
                format_rate(setting.rate), join(experiment.seeds[seed]),
                run.status == History::Status::Finished ? "finished" : "diverged", chosen ? "1" : "0",
                chosen ? summary.edge(v) : "", experiment.metric, csv_number(setting.validation[seed]),
                csv_number(setting.test[seed]), csv_number(summary.chance.test[seed].at(experiment.metric).chance)});
        for (const tasks::Score& score : measures) {
          const auto found = run.test.find(score.measure.name());
          row.push_back(found != run.test.end() ? csv_number(found->second) : "");
        }
        add_solved_cells(row, summary, setting.solved_at[seed]);
        row.push_back(run_path(experiment.variants[v], setting.rate, experiment.seeds[seed]));
      }
    }
  }
  return csv(table);
}

std::string curves_csv(const Summary& summary) {
  std::string text = "variant,rate,seed,chosen,step,tokens,flops,split,measure,value\n";
  const auto add_run = [&](const std::string& start, const History& run, double flops_per_token) {
    const auto add = [&](Index step, const char* split, const std::string& measure, double value) {
      const double tokens = run.tokens_at(step);
      text += join(start, step, ",", fixed(tokens, 0), ",", csv_number(tokens * flops_per_token), ",", split, ",",
                   csv_text(measure), ",", csv_number(value), "\n");
    };
    for (const auto& [step, loss] : run.loss) add(step, "train", "loss", loss);
    for (const auto& [step, values] : run.validation) {
      for (const auto& [measure, value] : values) add(step, "validation", measure, value);
    }
  };
  for (std::size_t v = 0; v < summary.variants.size(); ++v) {
    const Variant& variant = summary.experiment->variants[v];
    for (const Setting& setting : summary.variants[v].settings) {
      const char* chosen = &setting == &summary.variants[v].chosen() ? "1" : "0";
      for (std::size_t seed = 0; seed < setting.runs.size(); ++seed) {
        add_run(join(csv_text(variant.name), ",", format_rate(setting.rate), ",", summary.experiment->seeds[seed], ",",
                     chosen, ","),
                setting.runs[seed], variant.size.flops);
      }
    }
  }
  return text;
}

std::string inspections_csv(const Summary& summary) {
  std::string text = "variant,seed,step,measure,part,index,value\n";
  const auto add = [&](const std::string& start, const Inspection& inspection) {
    for (const auto& [measure, parts] : inspection.measures) {
      for (const auto& [part, curve] : parts) {
        for (std::size_t i = 0; i < curve.size(); ++i)
          text += join(start, csv_text(measure), ",", csv_text(part), ",", i, ",", csv_number(curve[i]), "\n");
      }
    }
  };
  for (const Inspected& model : summary.inspected) {
    for (const Inspected::Seed& run : model.seeds) {
      for (const auto& [step, inspection] : run.steps)
        add(join(csv_text(model.name), ",", run.seed, ",", step, ","), inspection);
    }
  }
  return text;
}

std::string verdicts_csv(const Summary& summary) {
  const Experiment& experiment = *summary.experiment;
  Table table{{"variant", "baseline", "metric", "seeds", "difference", "low", "high", "verdict", "noise_floor", "pairs",
               "variant_solved", "baseline_solved"}};
  const auto solved = [&](std::size_t variant) {
    return summary.solving_score ? join(summary.variants[variant].chosen().solved()) : "";
  };
  for (const auto& [pair, by_seed, interval, verdict, could_be_luck] : summary.differences) {
    table.push_back({csv_text(experiment.variants[pair.variant].name),
                     csv_text(experiment.variants[pair.baseline].name), experiment.metric, join(by_seed.size()),
                     csv_number(interval.mean), csv_number(interval.low), csv_number(interval.high), to_string(verdict),
                     summary.noise.empty() ? "" : csv_number(summary.noise_floor()), join(summary.distinct_pairs),
                     solved(pair.variant), solved(pair.baseline)});
  }
  return csv(table);
}

}  // namespace canon::detail::playground
