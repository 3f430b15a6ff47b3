// Extending a run, and starting one from another's weights.
#include "playground/comparison.hpp"
#include "small_run.hpp"
#include "support/command.hpp"

using namespace canon;
using namespace canon::detail::playground;

namespace {

Run extending(const Experiment& experiment, const fs::path& shorter) {
  Run run = run_of(experiment);
  run.extended = shorter;
  return run;
}

std::string weights_of(const fs::path& run) { return read_file(run / "model" / "model.safetensors"); }

Experiment starting_from(const fs::path& source, const std::string& keys = R"("preset": "llama-canon")") {
  return tiny("", detail::join(R"({"from": ")", source.string(), "\", ", keys, "}"));
}

}  // namespace

TEST_CASE("an extended run ends with the weights of one that was as long from the start") {
  for (const auto& [schedule, stable] :
       {std::pair<std::string, Index>{R"(, "decay": "wsd", "decay_steps": 2, "optimizer": "muon")", 5},
        {R"(, "floor": 1)", 7}}) {
    CAPTURE(schedule);
    const TemporaryDirectory directory;
    train(run_of(tiny(schedule)), directory / "short");
    const std::string kept = read_file(directory / "short" / "resume.safetensors");
    const Experiment longer = tiny(schedule + R"(, "steps": 9, "log_every": 3)");
    const Run run = extending(longer, directory / "short");
    CHECK(steps_left(run, directory / "extended", {}) == 9 - stable);
    train(run, directory / "extended", stopping_at(8));
    const History extended = History::parse(train(run_of(longer), directory / "extended"), "");
    const History each =
        History::parse(train(run_of(tiny(schedule + R"(, "steps": 9, "log_every": 1)")), directory / "whole"), "");
    CHECK((weights_of(directory / "extended") == weights_of(directory / "whole") && extended.test == each.test));
    CHECK((can_be_extended(directory / "extended") && read_file(directory / "short" / "resume.safetensors") == kept));

    // Each line's loss is the mean since the line before, also where log_every changed.
    for (Index before = 0; const auto& [step, loss] : extended.loss) {
      double sum = 0;
      for (Index taken = before + 1; taken <= step; ++taken) sum += each.loss.at(taken);
      CHECK(near(loss, sum / static_cast<double>(step - before), 1e-12));
      before = step;
    }
  }
}

TEST_CASE("a run is extended only where the steps that it took would have been the same") {
  const TemporaryDirectory directory;
  train(run_of(tiny()), directory / "cosine");
  train(run_of(tiny(R"(, "floor": 1)")), directory / "constant");
  const auto extend = [&](const char* shorter, const char* keys) {
    return steps_left(extending(tiny(keys), directory / shorter), directory / "new", {});
  };
  CHECK_ERROR("cannot be extended: only a run with --decay wsd", extend("cosine", R"(, "steps": 9)"));
  CHECK_ERROR("took 7 steps before its rate fell", extend("constant", R"(, "steps": 9)"));
  CHECK_ERROR("took 7 steps", extend("constant", R"(, "floor": 1)"));
  CHECK_ERROR("took 7 steps", extend("constant", R"(, "steps": 9, "decay": "wsd", "decay_steps": 3)"));
  CHECK(extend("constant", R"(, "steps": 9, "decay": "wsd", "decay_steps": 2)") == 2);
  CHECK_ERROR("training.warmup = 0, not 2; use its settings to extend it",
              extend("constant", R"(, "steps": 20, "floor": 1)"));
}

TEST_CASE("a comparison extends the runs that it finds, and trains the others from the start") {
  const TemporaryDirectory directory;
  REQUIRE(Comparison(tiny(R"(, "floor": 1, "steps": 3)", R"("llama")"), directory / "short").run());
  const Experiment longer = tiny(R"(, "floor": 1, "steps": 4)", R"("llama", "nope")");
  const std::optional<Summary> summary =
      Comparison(longer, directory / "long", {.extended = directory / "short"}).run();
  if (!summary) detail::fail("the comparison stopped");
  // Only the shorter run had a line at step 3.
  CHECK(summary->variants[0].chosen().runs[1].loss.contains(3));
  CHECK(!summary->variants[1].chosen().runs[1].loss.contains(3));
  CHECK_ERROR("has no run of this experiment", Comparison(longer, directory / "new", {.extended = directory / "none"}));
}

TEST_CASE("each run of a comparison starts from the weights of its counterpart in another") {
  const TemporaryDirectory directory;
  const Experiment experiment = tiny();
  const std::optional<Summary> first = Comparison(experiment, directory / "first").run();
  const std::optional<Summary> second =
      Comparison(experiment, directory / "second", {.from = directory / "first"}).run();
  if (!first || !second) detail::fail("the comparison stopped");
  for (const std::size_t seed : {0, 1})
    CHECK(second->variants[0].chosen().runs[seed].validation.at(0) ==
          first->variants[0].chosen().runs[seed].validation.at(7));
  CHECK_ERROR("from = \"weights with checksum", Comparison(experiment, directory / "second"));
  const Experiment other = tiny("", R"("nope")");
  CHECK_ERROR("is not a finished run", Comparison(other, directory / "third", {.from = directory / "first"}));
}

TEST_CASE("a run starts from the weights of another, or of its checkpoint") {
  const TemporaryDirectory directory;
  const History first = History::parse(train(run_of(tiny()), directory / "first"), "");
  const History second = History::parse(train(run_of(starting_from(directory / "first")), directory / "second"), "");
  CHECK(second.validation.at(0) == first.validation.at(7));
  CHECK(steps_left(run_of(starting_from(directory / "first" / "model")), directory / "second", {}) == 0);
  CHECK_ERROR("from = \"weights with checksum", steps_left(run_of(tiny()), directory / "second", {}));
  CHECK_ERROR("from = \"weights with checksum",
              steps_left(run_of(starting_from(directory / "second")), directory / "second", {}));

  CHECK_ERROR("keep its blocks, its sizes and its vocabulary",
              starting_from(directory / "first", R"("preset": "llama")"));
  CHECK_ERROR("must be the directory of a run", starting_from(directory / "none"));
  train(run_of(tiny("", R"({"preset": "llama", "canon": "A"})")), directory / "A", stopping_at(0));
  CHECK_ERROR("canonC.weight of shape [4, 8]", starting_from(directory / "A", R"("preset": "llama", "canon": "C")"));
}

TEST_CASE("canon train extends a stored run of version 1, and starts from the result") {
  const TemporaryDirectory directory;
  const std::string stored =
      quote(fs::path(CANON_EXPERIMENTS_DIR).parent_path() / "tests/api/stored/v1/extendable-run");
  const std::string flags = "--batch 2 --warmup 2 --decay wsd --steps 24 --extend " + stored;
  CHECK(run_shell(training(directory / "longer", flags)).errors.find("Resuming at step 17") != std::string::npos);
  CHECK(History::parse(read_file(directory / "longer" / "metrics.jsonl"), "").steps == 24);
  check_refused(run_shell(training(directory / "other", flags + " --seed 1")), "seed = 0, not 1");
  CHECK(!fs::exists(directory / "other"));
  const std::string longer = quote(directory / "longer");
  check_refused(run_shell(training(directory / "longer", "--extend " + longer)), "so give another --output");

  REQUIRE(run_shell(training(directory / "next", "--steps 1 --from " + longer)).status == 0);
  const auto validation = [&](const char* run, Index step) {
    return History::parse(read_file(directory / run / "metrics.jsonl"), "").validation.at(step);
  };
  CHECK(validation("next", 0) == validation("longer", 24));
}
