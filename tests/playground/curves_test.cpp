#include "playground/chart.hpp"
#include "playground/comparison.hpp"
#include "playground/report.hpp"
#include "small_run.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::detail::playground;

TEST_CASE("a comparison writes tidy curves, and the path of each run") {
  const TemporaryDirectory directory;
  Experiment experiment = tiny("", R"({"name": "=a,b", "preset": "llama"})", R"({"name": "copy-small", "N": 31})");
  experiment.axis = CurveAxis::Flops;
  REQUIRE(Comparison(experiment, directory.path()).run());
  const std::string runs = read_file(directory / "runs.csv");
  CHECK(runs.substr(0, runs.find('\n')).ends_with(",solved,solved_at,path"));
  const std::string last_path = runs.substr(runs.rfind(',') + 1, runs.size() - runs.rfind(',') - 2);
  const History run = History::parse(read_file(directory / last_path / "metrics.jsonl"), "");

  const std::string curves = read_file(directory / "curves.csv");
  CHECK(curves.starts_with("variant,rate,seed,chosen,step,tokens,flops,split,measure,value\n"));
  // For each of two seeds, four losses, and three evaluations of seven measures.
  CHECK(std::ranges::count(curves, '\n') == 1 + 2 * (4 + 3 * 7));
  const auto has_row = [&](Index step, const char* split, double value) {
    const Index tokens = step * 2 * 63;  // A window's last token is only a target.
    const double flops = static_cast<double>(tokens) * experiment.variants[0].size.flops;
    return curves.find(detail::join("\n\"'=a,b\",0.01,1,1,", step, ",", tokens, ",", flops, ",", split, ",\"loss\",",
                                    value, "\n")) != std::string::npos;
  };
  CHECK(has_row(6, "train", run.loss.at(6)));
  for (const auto& [step, values] : run.validation) CHECK(has_row(step, "validation", values.at("loss")));
  CHECK(run.tokens_at(3) == 3 * 2 * 63);  // Which was not logged.
  CHECK(read_file(directory / "report.html").find(">training FLOPs<") != std::string::npos);
}

TEST_CASE("the first fall of a loss does not set the scale of its chart") {
  using Points = std::vector<std::pair<double, double>>;
  detail::Chart chart{.title = "loss",
                      .x_label = "step",
                      .series = {{.name = "a", .points = {{0, 10}, {4, 4.5}, {8, 2.5}, {50, 3}, {100, 1}}},
                                 {.name = "b", .points = {{0, 3.25}, {50, 2}, {100, 2}}}},
                      .chance = {{0, 9}, {100, 9}}};
  chart.cut_initial_fall();
  CHECK(chart.series[0].points == Points{{6, 3.5}, {8, 2.5}, {50, 3}, {100, 1}});
  CHECK((chart.series[1].points.size() == 3 && chart.chance.empty()));
}
