#include "playground/tap_profile.hpp"

#include "small_run.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::detail::playground;

TEST_CASE("a profile of taps goes by site, layer and lag, with the current token first") {
  const Experiment experiment = tiny("", R"({"preset": "gla-canon", "layers": 2})");
  const auto with_zeros = [&] {
    std::unique_ptr<Learner> learner = make_learner(experiment.variants[0].description, {}, {});
    for (const StateTensor& tensor : learner->state(false)) tensor.write(std::vector<float>(tensor.rows * tensor.cols));
    return learner;
  };
  const std::unique_ptr<Learner> initial = with_zeros();
  const std::unique_ptr<Learner> learner = with_zeros();
  const auto set_row = [](Learner& model, const std::string& name, Index row, float even, float odd) {
    for (const StateTensor& tensor : model.state(false)) {
      if (tensor.name.find(name) == std::string::npos) continue;
      std::vector<float> values = tensor.read();
      for (Index c = 0; c < tensor.cols; ++c) values[row * tensor.cols + c] = c % 2 == 0 ? even : odd;
      tensor.write(values);
    }
  };
  set_row(*learner, "1.canonA", 2, 1, -7);
  set_row(*initial, "1.canonA", 2, 3, -5);
  set_row(*learner, "conv1d", 0, 0.5, 0.5);

  const TapProfile profile = TapProfile::of(*learner, initial.get());
  const TapCurves& curves = profile.sites.at("Canon-A").at(1);
  CHECK(curves.mean == Inspection::Curve{0, -3, 0, 0});
  CHECK((curves.rms == Inspection::Curve{0, 5, 0, 0} && curves.change == Inspection::Curve{0, 2, 0, 0}));
  CHECK(profile.sites.at("Canon-A").at(0).rms == Inspection::Curve{0, 0, 0, 0});
  CHECK(profile.sites.size() == 6);  // A, C and D, and the mixer's own on q, k and v.
  for (const auto& [site, layers] : profile.sites) {
    if (!site.starts_with("Canon")) CHECK(layers.at(0).mean == Inspection::Curve{0, 0, 0, 0.5});
  }
  CHECK(profile.html().find("fill=\"rgb(213,94,0)\"><title>-3.000<") != std::string::npos);
  CHECK(TapProfile::of(*learner, nullptr).text().find("moved") == std::string::npos);
}

TEST_CASE("canon inspect shows how far the taps moved from those that the run began with") {
  const TemporaryDirectory directory;
  const Experiment experiment = tiny(R"(, "weight_decay": 0, "eps": 1e-12)");
  Run run = run_of(experiment);
  run.seed = 3;
  train(run, directory.path(), stopping_at(1));
  const Outcome outcome = run_canon(
      detail::join("inspect --count 1 --json ", quote(directory.path()), " --output ", quote(directory / "page.html")));
  const Inspection::Parts changes = parse_inspections(outcome.output, "").at(1).measures.at("taps_change");
  CHECK(changes.size() == 4);
  // AdamW's first step moves every weight by the rate.
  for (const double change : changes.at("Canon-A/layer=0")) CHECK(near(change, 0.01, 1e-4));
  CHECK(read_file(directory / "page.html").find("<figcaption>Canon-D</figcaption>") != std::string::npos);
}
