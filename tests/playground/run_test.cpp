#include "playground/comparison.hpp"
#include "playground/directory_lock.hpp"
#include "playground/resume_file.hpp"
#include "small_run.hpp"
#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::detail::playground;

namespace {

void check_same_files(const fs::path& a, const fs::path& b) {
  for (const char* name : {"resume.safetensors", "metrics.jsonl", "model/model.safetensors"}) {
    CAPTURE(name);
    CHECK((fs::exists(a / name) && read_file(a / name) == read_file(b / name)));
  }
}

}  // namespace

TEST_CASE("a run that is stopped and resumed ends with the same bits") {
  const TemporaryDirectory directory;
  for (const std::string preset : {"llama-canon", "mamba2", "san"}) {
    const Experiment experiment =
        preset == "san"
            ? tiny(R"(, "optimizer": "muon", "z_loss": 0.01, "decay": "wsd", "decay_steps": 3, "inspections": 3)",
                   R"({"preset": "san", "residual": "mhc", "memory": "engram"})")
            : tiny("", '"' + preset + '"');
    const fs::path broken = directory / (preset + " broken");
    const std::string metrics = train(run_of(experiment), directory / preset);
    CHECK(History::parse(metrics, "").status == History::Status::Finished);
    for (const Index step : {0, 3, 4}) {
      train(run_of(experiment), broken, stopping_at(step));
      CHECK(steps_left(run_of(experiment), broken, {}) == 7 - step);
    }
    // What a kill leaves: lines from after the checkpoint, and half a file.
    write_file(broken / "metrics.jsonl", metrics.substr(0, metrics.size() - 20));
    write_file(broken / "resume.safetensors.1-0.partial", "half");
    CHECK(train(run_of(experiment), broken) == metrics);
    CHECK(train(run_of(experiment), broken) == metrics);
    check_same_files(directory / preset, broken);
    CHECK(!fs::exists(broken / "resume.safetensors.1-0.partial"));
  }
}

TEST_CASE("accumulating two passes matches one of twice the batch, and bf16 comes close") {
  const TemporaryDirectory directory;
  const History whole = History::parse(train(run_of(tiny(R"(, "batch": 4)")), directory / "a"), "");
  const History halves =
      History::parse(train(run_of(tiny(R"(, "accumulate": 2, "recompute": true)")), directory / "b"), "");
  REQUIRE(whole.loss.size() == 4);
  for (const auto& [step, loss] : whole.loss) CHECK(near(halves.loss.at(step), loss, 1e-5));
  CHECK(near(halves.test.at("loss"), whole.test.at("loss"), 1e-5));

  const Experiment experiment = tiny(R"(, "batch": 4)");
  const History mixed = History::parse(train(run_of(experiment), directory / "c", {{.type = DType::BF16}}), "");
  CHECK((mixed.loss.at(7) != whole.loss.at(7) && near(mixed.loss.at(7), whole.loss.at(7), 0x1p-8 * whole.loss.at(7))));
  CHECK_ERROR("dtype", train(run_of(experiment), directory / "c"));
}

TEST_CASE("the keys for Muon, WSD, the z-loss and tables reach the trainer") {
  const Experiment experiment =
      tiny(R"(, "optimizer": "muon", "adamw_rate": 0.25, "muon_momentum": 0.5, "z_loss": 0.125, "table_rate": 2,
      "muon_weight_decay": 0.75, "muon_scale": "like_adam", "decay": "wsd", "decay_steps": 2, "floor": 0)");
  const TrainerOptions options = run_of(experiment, 0.0625).learner_options().trainer;
  const MuonOptions muon = options.muon.value_or(MuonOptions{});
  CHECK((muon.rate == 0.0625 && muon.momentum == 0.5 && muon.weight_decay == 0.75));
  CHECK((muon.scale == MuonOptions::Scale::LikeAdam && options.backprop.z_loss == 0.125));
  CHECK(options.adamw.table_rate == 2);
  CHECK((options.rate(5) == 0.25 && near(options.rate(6), 0.125, 1e-15)));
  const TemporaryDirectory directory;
  CHECK(train(run_of(experiment, 0.0625), directory.path()).find(R"("rate":0.0625,"step":6)") != std::string::npos);
  CHECK_ERROR(R"(training.optimizer = "muon", not "adamw")",
              train(run_of(tiny(R"(, "decay": "wsd", "decay_steps": 2, "floor": 0)"), 0.0625), directory.path()));
}

TEST_CASE("zero-centred norms train as plain ones do, unless their gains decay") {
  const TemporaryDirectory directory;
  const auto gap = [&](const std::string& decayed) {
    const Experiment twins = tiny(R"(, "weight_decay": 1, "decayed": ")" + decayed + '"',
                                  R"("san", {"name": "plain", "preset": "san", "zero_centered_norms": false})");
    const auto loss = [&](const Variant& variant) {
      return History::parse(train({&twins, &variant, 0.01, 0}, directory / (decayed + variant.name)), "")
          .test.at("loss");
    };
    return std::abs(loss(twins.variants[0]) - loss(twins.variants[1]));
  };
  CHECK((gap("matrices") < 1e-5 && gap("all") > 1e-3));
}

TEST_CASE("a directory is never resumed wrongly, nor overwritten") {
  const TemporaryDirectory directory;
  const Experiment experiment = tiny();
  const fs::path path = directory / "resume.safetensors";
  train(run_of(experiment), directory.path(), stopping_at(2));
  const std::string saved = read_file(path);
  CHECK_ERROR("rate = 0.01, not 0.02", train(run_of(experiment, 0.02), directory.path()));
  CHECK_ERROR("training.steps = 7, not 8", train(run_of(tiny(R"(, "steps": 8)")), directory.path()));
  CHECK_ERROR(R"(model.blocks[0].canon.sites = "ABCD", not "")",
              train(run_of(tiny("", R"("llama")")), directory.path()));
  CHECK_ERROR("task.N = 4, not 3",
              train(run_of(tiny("", R"("llama")", R"({"name": "depo-small", "N": 3})")), directory.path()));
  {
    const detail::DirectoryLock lock(directory.path());
    CHECK_ERROR("another process is using", train(run_of(experiment), directory.path()));
  }
  CHECK(read_file(path) == saved);

  const auto resume_from = [&](const std::string& bytes) {
    write_file(path, bytes);
    train(run_of(experiment), directory.path());
  };
  const auto with = [&](std::size_t at, char byte) { return std::string(saved).replace(at, 1, 1, byte); };
  CHECK_ERROR("truncated", resume_from(saved.substr(0, saved.size() - 1)));
  CHECK_ERROR("checksum does not match", resume_from(with(saved.find("\"format_version\"") - 9, '\x55')));
  CHECK_ERROR("a later version", resume_from(with(saved.find("\"format_version\":1") + 17, '2')));
  fs::remove(path);
  CHECK_ERROR("metrics.jsonl: a new run would replace this", train(run_of(experiment), directory.path()));
}

TEST_CASE("a run that blows up is reported as diverged") {
  const TemporaryDirectory directory;
  const History large = History::parse(train(run_of(tiny(), 30), directory / "a"), "");
  CHECK((large.status == History::Status::Diverged && large.reason.find("twice") != std::string::npos));
  const History infinite = History::parse(train(run_of(tiny(), 1e29), directory / "b"), "");
  CHECK((infinite.status == History::Status::Diverged && infinite.steps < 7 && infinite.test.empty()));
}

TEST_CASE("a nudged repeat differs from its run by rounding alone") {
  const TemporaryDirectory directory;
  Experiment experiment = tiny();
  experiment.metric = "loss";
  experiment.repeated = 0;
  const std::optional<Summary> summary = Comparison(experiment, directory.path()).run();
  CHECK((summary && summary->noise.size() == 2 && summary->noise_floor() > 0 && summary->noise_floor() < 1e-4));
}

TEST_CASE("a comparison resumes, and does not depend on how its runs are spread") {
  const TemporaryDirectory directory;
  const Experiment experiment = tiny("", R"("gla", {"name": "../a/b", "preset": "gla"})");
  Comparison first(experiment, directory / "one");
  CHECK(first.estimate().runs_left == 4);
  CHECK(!fs::exists(directory / "one"));
  const std::optional<Summary> summary = first.run();
  // The two variants are one model, so only different data could tell them apart.
  CHECK((summary && summary->variants[0].chosen().runs[1].loss == summary->variants[1].chosen().runs[1].loss));
  CHECK((summary && summary->variants[0].chosen().runs[0].loss != summary->variants[0].chosen().runs[1].loss));

  CHECK(!Comparison(experiment, directory / "two").run([](double, Index, Index) { return false; }));
  CHECK(Comparison(tiny("", R"("gla")"), directory / "two").run());
  Comparison rest(experiment, directory / "two", {.jobs = 3});
  CHECK(rest.estimate().runs_left == 2);
  CHECK(rest.run());
  for (const char* name : {"runs.csv", "verdicts.csv", "report.html"})
    CHECK(read_file(directory / "one" / name) == read_file(directory / "two" / name));
  CHECK(directory.file_count() == 2);
  CHECK_ERROR("training.steps = 7, not 9", Comparison(tiny(R"(, "steps": 9)", R"("gla")"), directory / "two"));
}
