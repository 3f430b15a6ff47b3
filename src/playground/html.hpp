// The parts of a report's page.
#pragma once

#include "playground/chart.hpp"
#include "playground/report.hpp"

namespace canon::detail {

inline constexpr const char* html_head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 1080px; margin: 2em auto;
       padding: 0 1em; overflow-wrap: break-word; }
h1 { font-size: 1.6em; line-height: 1.25; } h2 { font-size: 1.15em; margin: 1.8em 0 .4em; } p { margin: .3em 0; }
.wide { overflow-x: auto; } .note { color: #555; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .5em 0; }
th, td { padding: .25em .7em; text-align: right; border-bottom: 1px solid #e3e3e3; }
th { border-bottom-color: #222; } td { white-space: nowrap; } .name { text-align: left; white-space: normal; }
.better, .worse, .undecided, .diverged, .chosen { font-weight: 600; }
.better { color: #00704f; } .worse, .diverged { color: #b34700; } .undecided { color: #666; }
.warnings { background: #fff7e0; border-left: 4px solid #e69f00; padding: .6em 1em .6em 2em; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); gap: 1em 2em; }
.maps { display: grid; grid-template-columns: repeat(auto-fill, 250px); gap: 1em; } h3 { font-size: 1em; }
figure { margin: 0; } figcaption { font-weight: 600; } svg text { font-size: 12px; fill: #444; }
.legend { display: flex; flex-wrap: wrap; gap: .1em 1.4em; list-style: none; padding: 0; margin: .6em 0; }
.legend svg { width: 28px; margin-right: .4em; vertical-align: middle; }
dt { font-weight: 600; } dd { margin: 0 0 .6em; font: 13px/1.5 ui-monospace, monospace; overflow-wrap: anywhere; }
</style>
)";

inline std::string tag(const char* name, const std::string& text, const std::string& kind = "") {
  return join("<", name, kind.empty() ? "" : " class=\"" + kind + "\"", ">", html_escaped(text), "</", name, ">");
}

/// The first `names` columns hold names.
inline std::string table_html(const playground::Table& table, std::size_t names) {
  constexpr std::array<std::string_view, 5> marked{"better", "worse", "undecided", "diverged", "chosen"};
  std::string html = "<div class=\"wide\"><table>\n";
  for (const std::vector<std::string>& row : table) {
    const bool is_heading = &row == &table.front();
    html += "<tr>";
    for (std::size_t c = 0; c < row.size(); ++c) {
      const bool is_marked = !is_heading && std::ranges::count(marked, row[c]) > 0;
      html += tag(is_heading ? "th" : "td", row[c], c < names ? "name" : is_marked ? row[c] : "");
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

/// A whole page, with the title as its heading.
inline std::string html_page(const std::string& title, const std::string& body) {
  return html_head + tag("title", title) + "</head><body>\n" + tag("h1", title) + body + "</body></html>\n";
}

}  // namespace canon::detail
