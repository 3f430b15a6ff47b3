// Inspections as tables and charts. Curves by depth are those of the last step, and other measures go by step.
#pragma once

#include "playground/inspection.hpp"

namespace canon::detail::playground {

/// A table for each measure.
std::string inspection_text(const Inspections& steps);
/// A part of a page, folded by measure. One model has a line for each of its parts, and several have a chart for each.
std::string inspection_charts(const std::vector<Inspected>& models);
/// A page for one model, with no scripts and no links. `taps_html` ends it.
std::string inspection_html(const std::string& title, const std::string& introduction, const Inspections& steps,
                            const std::string& taps_html = "");

}  // namespace canon::detail::playground
