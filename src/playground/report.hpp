// A summary as a table for the terminal, as CSV, and as a web page.
#pragma once

#include "playground/summary.hpp"

namespace canon::detail::playground {

/// Shares are percentages, and their differences are points.
std::string format_score(double value, tasks::Unit unit);
std::string format_difference(double value, tasks::Unit unit);
/// To four significant digits.
std::string format_figure(double value);
/// The shortest digits that give the rate back, with no exponent down to a millionth.
std::string format_rate(double rate);

/// Rows of cells, the first of which holds the headings.
using Table = std::vector<std::vector<std::string>>;

std::string aligned(const Table& table);
/// One line on what was run, one on what was measured, and one for each variant with a training of its own.
std::vector<std::string> introduction(const Summary& summary);
Table variant_table(const Summary& summary);
Table verdict_table(const Summary& summary);
/// A row for each control that was sized to match a variant, with the mismatch that remains.
Table match_table(const Experiment& experiment);
/// For an experiment with several pairs.
std::string pairs_line(const Summary& summary);
/// Empty if the experiment has no noise floor.
std::string noise_line(const Summary& summary);
/// Every measure of every variant.
Table measure_table(const Summary& summary);
/// The validation score at every rate and seed.
Table sweep_table(const Summary& summary);

std::string text_report(const Summary& summary);
/// A row for each run. A name that a spreadsheet would take for a formula or a number starts with an apostrophe.
std::string runs_csv(const Summary& summary);
/// A row for each pair.
std::string verdicts_csv(const Summary& summary);
/// A row for each training loss and each validation score of each run.
std::string curves_csv(const Summary& summary);
/// A row for each value that was measured inside a model.
std::string inspections_csv(const Summary& summary);
/// One page, with no scripts and no links.
std::string html_report(const Summary& summary);

}  // namespace canon::detail::playground
