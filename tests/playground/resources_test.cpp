// Keeping to the cores, the threads and the memory that the process is allowed.
#include <sys/resource.h>

#include "playground/resource_limits.hpp"
#include "playground/summary.hpp"
#include "small_run.hpp"
#include "support/command.hpp"

using namespace canon;
using namespace canon::detail::playground;
using detail::join;

namespace {

detail::GroupLimits limits_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  const TemporaryDirectory root;
  fs::create_directories(root / "proc/self");
  write_file(root / "proc/self/cgroup", groups);
  for (const auto& [name, text] : files) {
    fs::create_directories((root / "sys/fs/cgroup" / name).parent_path());
    write_file(root / "sys/fs/cgroup" / name, text + "\n");
  }
  return detail::GroupLimits::read(root.path());
}

/// On a file of ids, with the vocabulary of a current language model.
Experiment with_large_vocabulary(const TemporaryDirectory& directory, Index context) {
  std::string ids;
  for (Index i = 0; i < 4000; ++i) ids += join(i * i % 128'256, " ");
  write_file(directory / "ids", ids);
  const Json task{{"name", "tokens"}, {"file", directory / "ids"}, {"vocab", 128'256}, {"held_out", 0.3}};
  return tiny(join(R"(, "validation_size": 1, "context": )", context), R"("llama-canon")", task.dump());
}

}  // namespace

TEST_CASE("the limits of control groups are those of the tightest ancestor, in either version") {
  const auto second = limits_with("0::/job/step\n", {{"job/cpu.max", "150000 100000"},
                                                     {"job/step/cpu.max", "max 100000"},
                                                     {"job/memory.max", "8000"},
                                                     {"job/step/memory.max", "4000"},
                                                     {"other/memory.max", "1"}});
  CHECK((second.cores == 1.5 && second.memory_bytes == 4000));
  // In such a container, the group's own folder is the one that is mounted.
  const auto first =
      limits_with("4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/\n", {{"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                                                                          {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                                                                          {"memory/memory.limit_in_bytes", "4000"}});
  CHECK((first.cores == 0.5 && first.memory_bytes == 4000));
  const auto unlimited = limits_with(
      "1:cpu:/\n0::/\n", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}, {"memory.max", "max"}});
  CHECK((!unlimited.cores && !unlimited.memory_bytes));

  CHECK(detail::usable_cores(1, first) == 1);
  CHECK(detail::usable_cores(1, second) == std::min<Index>(detail::usable_cores(1, unlimited), 2));
  CHECK(detail::usable_cores(2, second) == 1);
  CHECK(detail::MemoryLimit::of(2, first).bytes == 2000);
  CHECK_ERROR("but the control group's limit", detail::MemoryLimit::of(1, first).check("m", 251, 16, "train"));
}

TEST_CASE("a window's predictions are the same whether its logits come at once or in blocks") {
  const TemporaryDirectory directory;
  const Experiment experiment = with_large_vocabulary(directory, 140);
  const auto learner = make_learner(experiment.variants[0].description, {}, {.capacity = 140});
  const tasks::Window window = experiment.task->window(run_of(experiment).stream(tasks::Split::Test), 0);
  const auto in_blocks = learner->predict_targets(window.tokens, window.mask);
  const auto at_once = learner->tasks::Predictor::predict_targets(window.tokens, window.mask);
  double loss = 0;
  for (std::size_t t = 1; t < 140; ++t) {
    CHECK((near(in_blocks.at(t).loss, at_once.at(t).loss, 1e-5) && in_blocks[t].likeliest == at_once[t].likeliest));
    loss += at_once[t].loss / 139;
  }
  Batch batch;
  batch.add(window.tokens);
  CHECK(near(learner->trace(batch).cross_entropy.at(0), loss, 1e-4));
}

TEST_CASE("tasks whose metrics need no logits never ask for a window's") {
  // This is also what lets the levels of chance be found with no softmax.
  struct WithoutLogits : tasks::Predictor {
    View<const float> read(std::span<const Token> /*tokens*/) override { detail::fail("logits were asked for"); }
    std::span<const float> prompt(std::span<const Token> /*tokens*/) override { detail::fail("a prompt was given"); }
    std::span<const float> append(Token /*token*/) override { detail::fail("a token was added"); }
    Index parameters(Index /*unused_tokens*/) const override { return 1; }
    std::vector<tasks::Prediction> predict_targets(std::span<const Token> tokens,
                                                   std::span<const std::uint8_t> /*mask*/) override {
      return std::vector(tokens.size(), tasks::Prediction{.loss = 3, .likeliest = 0});
    }
  } model;
  const TemporaryDirectory directory;
  const Experiment mixture = tiny(R"(, "context": 256)", R"("llama")", R"({"name": "mixture", "parts": [
    {"name": "depo-small"}, {"name": "copy-small"}, {"name": "mano-small"}, {"name": "capo-small"},
    {"name": "memory-small"}]})");
  for (const Experiment& experiment : {mixture, with_large_vocabulary(directory, 16)}) {
    tasks::Tally tally;
    experiment.task->score(model, run_of(experiment).stream(tasks::Split::Test), 2, tally);
    const std::vector<tasks::Score> scores = tally.scores();
    CHECK(std::ranges::find(scores, "loss", [](const auto& score) { return score.measure.name(); })->value == 3);
  }
}

// A sanitizer reserves terabytes of addresses, and keeps what has been freed.
#ifndef CANON_SANITIZED

TEST_CASE("evaluating and tracing a large vocabulary hold only some rows of logits") {
  const auto peak_mib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss / 1024;
  };
  const TemporaryDirectory directory;
  const Experiment experiment = with_large_vocabulary(directory, 1024);  // A window's logits take 501 MiB.
  const auto before = peak_mib();
  train(run_of(experiment), directory / "run", stopping_at(0));
  open_learner(directory / "run", {}, 1)
      ->trace(experiment.task->windows(run_of(experiment).stream(tasks::Split::Test), 0, 1));
  CHECK(peak_mib() - before < 250);
}

TEST_CASE("a model too large for ulimit is refused before its weights are drawn") {
  const TemporaryDirectory directory;
  for (const char* limit : {"ulimit -v", "ulimit -d"}) {
    const std::string limited = join(limit, " 400000; ", quote(CANON_COMMAND));
    const std::string reason = join("MiB to train, but ", limit, " gives this process 390");
    check_refused(
        run_shell(join(limited, " train llama --task copy-small --width 2048 --output ", quote(directory / "run"))),
        reason);
    check_refused(run_shell(limited + " time llama --width 2048"), reason);
  }
  CHECK(directory.file_count() == 0);
}

TEST_CASE("a comparison whose threads cannot start says so, and can be resumed") {
  const TemporaryDirectory directory;
  write_file(directory / "e.json", R"({"task": "mano-small", "model": {"width": 8, "layers": 1}, "rates": [0.01],
    "training": {"steps": 4, "batch": 2, "validation_size": 2, "test_size": 2}, "variants": ["llama"]})");
  const std::string compare =
      join(quote(CANON_COMMAND), " compare ", quote(directory / "e.json"), " --output ", quote(directory / "out"));
  // Each thread's stack takes more than half of the addresses.
  const Outcome outcome = run_shell("ulimit -s 1000000; ulimit -v 1900000; " + compare + " --jobs 3");
  CAPTURE(outcome.errors);
  CHECK((outcome.status == 1 && outcome.errors.find("give a lower --jobs") != std::string::npos));
  CHECK(run_shell(compare).status == 0);
}

#endif
