// Opening and resuming what is in a run's directory.
#include "playground/history.hpp"
#include "playground/resume_file.hpp"
#include "playground/stored_settings.hpp"
#include "small_run.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::detail::playground;

namespace {

/// A run that version 0.1 stopped at step 14.
fs::path released_run() { return fs::path(CANON_EXPERIMENTS_DIR).parent_path() / "tests/api/stored/v1/run"; }

/// The experiment that it was started with.
Experiment released_experiment(const std::string& more_training = "") {
  return parse_experiment(R"({"task": "depo-small", "model": {"width": 8, "layers": 1, "mlp_width": 8},
    "variants": [{"preset": "llama-canon", "memory": "engram"}], "training": {"steps": 20, "batch": 2,
    "optimizer": "muon", "decay": "wsd", "z_loss": 1e-4, "log_every": 1, "evaluations": 2, "inspections": 1,
    "validation_size": 2, "test_size": 2)" +
                          more_training + "}}");
}

Json settings_in(const fs::path& run) {
  return Json::parse(detail::ResumeFile(run / detail::resume_file_name).state().settings);
}

}  // namespace

TEST_CASE("a run that a release stopped resumes, although an option has been added since") {
  const Experiment experiment = released_experiment();
  REQUIRE(!settings_in(released_run())["training"].contains("inspection_size"));
  REQUIRE(Json::parse(experiment.training_description).contains("inspection_size"));
  const TemporaryDirectory directory;
  fs::copy(released_run(), directory.path());
  CHECK(steps_left(run_of(experiment), directory.path(), {}) == 6);
  CHECK_ERROR("training.inspection_size = 256, not 1",
              train(run_of(released_experiment(R"(, "inspection_size": 1)")), directory.path()));
  CHECK(History::parse(train(run_of(experiment), directory.path()), "").status == History::Status::Finished);
}

TEST_CASE("any option that stored settings lack counts as its default") {
  const Json today = detail::completed_settings(settings_in(released_run()), "run");
  for (const char* option : {"/task/separator", "/model/scale_embedding", "/model/blocks/0/mixer/qk_norm",
                             "/model/blocks/0/mixer/position/scaling", "/model/blocks/0/memory/rejecting",
                             "/training/clip", "/training/muon_scale"}) {
    CAPTURE(option);
    const Json older = today.patch(Json::array({{{"op", "remove"}, {"path", option}}}));
    CHECK(detail::completed_settings(older, "run") == today);
  }
  Json later = today;
  later["training"]["unheard_of"] = 1;
  CHECK_ERROR("training.unheard_of = 1, not null", detail::check_same_settings(later, today, "run"));
}

TEST_CASE("completing today's settings changes nothing") {
  const Experiment experiment =
      tiny("", R"("llama-canon", "gla", "gdn", "mamba2", "san", "san-iso-depth",
        {"name": "a", "mixer": "mamba1", "mlp": "experts", "residual": "mhc", "memory": "bigram"})",
           R"({"name": "mixture", "parts": [{"name": "lano-small"}, {"name": "copy-small", "N": 4}]})");
  for (const Variant& variant : experiment.variants) {
    const Json settings{{"task", Json::parse(experiment.task_description)},
                        {"model", Json::parse(variant.description)},
                        {"training", Json::parse(experiment.training_description)}};
    CHECK(detail::completed_settings(settings, "run") == settings);
  }
}

TEST_CASE("a refusal names the key that was changed, not one that follows from it") {
  const auto experiment_with = [](const char* model, const char* training) {
    return parse_experiment(detail::join(R"({"task": "copy-small", "variants": ["llama"], "model": {)", model,
                                         R"(}, "training": {"validation_size": 1, )", training, "}}"));
  };
  const TemporaryDirectory directory;
  train(run_of(experiment_with(R"("width": 8)", R"("steps": 600)")), directory.path(), stopping_at(0));
  CHECK_ERROR("training.steps = 600, not 1200",
              steps_left(run_of(experiment_with(R"("width": 8)", R"("steps": 1200)")), directory.path(), {}));
  CHECK_ERROR("model.width = 8, not 16",
              steps_left(run_of(experiment_with(R"("width": 16)", R"("steps": 600)")), directory.path(), {}));
  CHECK_ERROR(
      "mixer.heads = 2, not 1",
      steps_left(run_of(experiment_with(R"("width": 8, "heads": 1)", R"("steps": 600)")), directory.path(), {}));
}

TEST_CASE("a finished run writes its model again if that is gone, and a diverged one has none") {
  const TemporaryDirectory directory;
  const Experiment experiment = tiny();
  const fs::path model = directory / "run" / "model";
  train(run_of(experiment), directory / "run");
  fs::rename(model, directory / "moved");
  train(run_of(experiment), directory / "run");
  for (const char* name : {"model.safetensors", "config.json"})
    CHECK((read_file(model / name) == read_file(directory / "moved" / name)));
  write_file(model / "model.safetensors", "tuned further");
  train(run_of(experiment), directory / "run");
  CHECK(read_file(model / "model.safetensors") == "tuned further");

  for (int time = 0; time < 2; ++time) train(run_of(experiment, 30), directory / "diverged");
  CHECK(!fs::exists(directory / "diverged" / "model"));
}

TEST_CASE("weights are drawn only for a new run") {
  static const Experiment experiment = tiny();
  static std::vector<bool> drawn;
  // In place of a card, this notes what it is asked for.
  const Machine noting{.cuda = [](const Config& /*config*/, const Machine& /*machine*/, const LearnerOptions& options) {
    drawn.push_back(options.new_weights().initialize);
    return make_learner(experiment.variants[0].description, {}, options);
  }};
  const TemporaryDirectory directory;
  train(run_of(experiment), directory.path(), {.machine = noting, .keep_going = stopping_at(2).keep_going});
  train(run_of(experiment), directory.path(), {.machine = noting});
  open_learner(directory.path(), noting, 1);
  CHECK(drawn == std::vector{true, false, false});
}

TEST_CASE("inspection_size limits the windows that an inspection reads") {
  const TemporaryDirectory directory;
  const auto first_inspection = [&](const char* name, const char* keys) {
    const std::string metrics =
        train(run_of(tiny(detail::join(R"(, "inspections": 1, )", keys))), directory / name, stopping_at(0));
    return metrics.substr(metrics.find(R"({"inspection")"));
  };
  const std::string limited = first_inspection("a", R"("inspection_size": 1)");
  CHECK(limited == first_inspection("b", R"("validation_size": 1)"));
  CHECK(limited != first_inspection("c", R"("validation_size": 2)"));
}
