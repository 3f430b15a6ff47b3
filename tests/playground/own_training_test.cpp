// Variants with a training and rates of their own.
#include "playground/comparison.hpp"
#include "playground/report.hpp"
#include "playground/run_path.hpp"
#include "small_run.hpp"
#include "support/command.hpp"

using namespace canon;
using namespace canon::detail::playground;

TEST_CASE("a variant's own training and rates give the runs that an experiment of its own would") {
  const TemporaryDirectory directory;
  Experiment experiment = tiny("", R"("llama", {"name": "muon", "preset": "llama", "rates": [0.04, 0.02],
                                                "training": {"optimizer": "muon", "steps": 5}})");
  experiment.seeds = {0};
  experiment.repeated = 1;
  const std::optional<Summary> summary = Comparison(experiment, directory / "all").run();
  if (!summary) detail::fail("the comparison stopped");
  REQUIRE((summary->variants[0].settings.size() == 1 && summary->variants[1].settings.size() == 2));
  CHECK((summary->variants[0].chosen().runs[0].steps == 7 && summary->variants[1].chosen().runs[0].steps == 5));
  CHECK((summary->edge(0).empty() && !summary->edge(1).empty() && summary->noise.size() == 1));
  CHECK(text_report(*summary).find(R"(muon changes the training: {"optimizer":"muon","steps":5})") !=
        std::string::npos);

  train(run_of(tiny(R"(, "optimizer": "muon", "steps": 5)", R"("llama")"), 0.04), directory / "alone");
  CHECK((read_file(directory / "all" / run_path(experiment.variants[1], 0.04, 0) / "resume.safetensors") ==
         read_file(directory / "alone" / "resume.safetensors")));
}

TEST_CASE("a variant inherits the training that suits it, and the default rates of its optimiser") {
  const Experiment experiment = parse_experiment(R"({"task": "copy-small",
    "training": {"optimizer": "muon", "adamw_rate": 0.5, "decay": "wsd", "decay_steps": 9, "clip": 3},
    "variants": ["llama", {"preset": "nope", "training": {"optimizer": "adamw", "decay": "linear"}}]})");
  const Training& own = experiment.training_of(experiment.variants[1]);
  CHECK((!own.muon && own.decay_steps == 0 && own.clip == 3));
  CHECK(experiment.rates_of(experiment.variants[0]) == std::vector{0.01, 0.02, 0.04});
  CHECK(experiment.rates_of(experiment.variants[1]) == std::vector{0.001, 0.003, 0.01});

  const auto with = [](const std::string& keys) { return tiny("", R"({"preset": "llama", )" + keys + "}"); };
  CHECK_ERROR("variants[0].training.setps is not a known key", with(R"("training": {"setps": 1})"));
  CHECK_ERROR("scored on the same data", with(R"("training": {"context": 64})"));
  CHECK_ERROR("variants[0].rates is [0]", with(R"("rates": [0])"));
  CHECK_ERROR("the nearest is rates", with(R"("rate": 0.1)"));
  const TemporaryDirectory directory;
  check_refused(run_shell(training(directory / "run", R"(--variant '{"rates": [1]}')")), "--training and --rate");
}
