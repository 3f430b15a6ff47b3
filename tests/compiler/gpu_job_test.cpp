// ./run gpu gives what results it can, whatever goes wrong.
#include "compiler/mock_machine.hpp"

namespace {

/// A machine with a card and no network, where every stage passes.
struct Card : MockMachine {
  fs::path output = directory / "results";
  fs::path table = directory / "table.txt";

  Card() {
    fs::create_directories(root / ".deps/offline");
    mock("nvidia-smi", "if [[ $1 == *compute_cap ]]; then echo 9.0; else echo 'Mock card, 1.0'; fi");
    mock("python3", "if [[ $1 == *gpu_table.py ]]; then echo a table of; cat \"$2\"; else echo a timing of a peer; fi");
    mock("ctest", "echo \"tests that require a card: $CANON_REQUIRE_CARD\"");
    mock("compute-sanitizer");
    write_program(directory / "made/gpu_tests", "");
    write_program(directory / "made/bench_gpu", "echo \"a timing of $1\"; echo \"a figure of $1\" >>\"$3\"");
    build_all_but("nothing");
  }

  void build_all_but(const std::string& broken) const {
    mock("cmake", "[[ $1 == --build ]] || exit 0\nfor word; do case $word in " + broken + ") exit 1 ;;" +
                      " gpu_tests | bench_gpu) cp " + quote(directory / "made") + "/$word \"$2\" ;; esac; done");
  }

  Outcome run_gpu(const std::string& options = "") const {
    return run("gpu " + quote(table) + " --output " + quote(output) + " " + options);
  }

  /// What the summary says of a stage.
  std::string outcome_of(const std::string& stage) const {
    return succeed("sed -n 's/^" + stage + "  *//p' " + quote(output / "summary.txt"));
  }
  void check_passed(std::initializer_list<const char*> stages) const {
    for (const char* stage : stages) check_holds(outcome_of(stage), "passed in");
  }
};

}  // namespace

TEST_CASE_METHOD(Card, "run gpu: every stage runs, and leaves few files") {
  const Outcome outcome = run_gpu();
  CAPTURE(outcome.errors);
  CHECK(outcome.status == 0);
  check_passed({"configure", "peers", "build-tests", "tests", "build-timings", "time-canon", "time-kernels",
                "time-block", "time-training", "full-grid", "peer-models", "memcheck", "racecheck", "build-torch",
                "torch-tests", "time-torch"});
  check_holds(calls(), "-DCMAKE_CUDA_ARCHITECTURES=90-real\n");
  check_holds(calls(), "compute-sanitizer --tool memcheck --error-exitcode 1");
  check_holds(calls(), "--filenames-as-tags [#kernels_test],[#canon_test],");
  check_holds(read_file(output / "tests.log"), "tests that require a card: 1");
  CHECK(read_file(table) == read_file(output / "results.txt") + read_file(output / "comparison.txt"));
  CHECK(std::distance(fs::directory_iterator(output), {}) == 6);
}

TEST_CASE_METHOD(Card, "run gpu: it ends with a comparison of this run's figures alone") {
  CHECK(run_gpu().status == 0);
  const Outcome outcome = run_gpu("--limit time-canon=0 --limit time-kernels=0 --limit time-block=0");
  CHECK(outcome.output.ends_with("a table of\na figure of --benchmark_filter=^training_step\n"));
  for (const std::string part : {"kernels", "models", "operators"})
    check_holds(calls(), "gpu.py " + part + " --figures ");

  fs::remove(directory / "bin/python3");
  CHECK(run_gpu().status == 0);
  CHECK(outcome_of("peer-models") == "left out: python3 has no PyTorch\n");
  CHECK(outcome_of("torch-tests") == "left out: python3 has no PyTorch\n");
  check_holds(read_file(output / "comparison.txt"), "every peer is missing");
}

TEST_CASE_METHOD(Card, "run gpu: a table alone is written, after the card's name") {
  CHECK(run("gpu " + quote(table)).status == 0);
  CHECK(read_file(table).starts_with("Mock card, 1.0\n"));
  for (const char* line : {"a timing of a peer", "a timing of --benchmark_filter=^llama_block"})
    check_holds(read_file(table), line);
  CHECK(read_file(table).starts_with(read_file(root / "build/gpu/results.txt")));
}

TEST_CASE_METHOD(Card, "run gpu: a failed test stops no timing") {
  mock("ctest", "echo a wrong result; exit 8");
  CHECK(run_gpu().status == 1);
  check_holds(outcome_of("tests"), "FAILED with status 8");
  check_holds(read_file(output / "tests.log"), "a wrong result");
  check_passed({"time-canon", "time-kernels", "time-block", "memcheck"});
  CHECK(fs::exists(table));
}

TEST_CASE_METHOD(Card, "run gpu: a stage that hangs is stopped, and keeps what it wrote") {
  write_program(directory / "made/bench_gpu", "if [[ $1 == *=^llama_block ]]; then echo a first row; sleep 1000; fi");
  write_file(table, "an earlier table");
  CHECK(run_gpu("--limit time-block=3 --limit racecheck=0").status == 1);
  check_holds(outcome_of("time-block"), "FAILED: stopped at its limit of 3 s");
  check_holds(read_file(output / "results.txt"), "a first row");
  check_passed({"full-grid", "memcheck"});
  CHECK(outcome_of("racecheck") == "left out\n");
  CHECK(read_file(table) == "an earlier table");
}

TEST_CASE_METHOD(Card, "run gpu: no stage outlasts the whole job") {
  mock("ctest", "sleep 1000");
  CHECK(run_gpu("--seconds 3 --limit configure=1000 --limit tests=1000").status == 1);
  check_holds(read_file(output / "summary.txt"), "FAILED: no time was left");
}

TEST_CASE_METHOD(Card, "run gpu: a failed build stops only what needs it, and no older program runs") {
  CHECK(run_gpu().status == 0);
  build_all_but("bench_gpu");
  CHECK(run_gpu().status == 1);
  check_holds(outcome_of("time-canon"), "FAILED: there is no build/gpu/bench_gpu");
  check_passed({"peers", "tests", "full-grid"});

  mock("cmake", "exit 1");
  CHECK(run_gpu().status == 1);
  check_holds(outcome_of("configure"), "FAILED");
  check_passed({"peers", "peer-models"});
}

TEST_CASE_METHOD(Card, "run gpu: the first line names a missing .deps/offline, and bad options are refused") {
  for (const char* options :
       {"--seconds 1.5", "--limit nonsense=3", "--limit tests", "--nonsense", "second", "--seconds"})
    CHECK(run_gpu(options).status == 2);
  CHECK(calls().empty());

  fs::remove_all(root / ".deps");
  const Outcome outcome = run_gpu();
  CHECK(outcome.status == 1);
  CHECK(outcome.errors.starts_with("run: .deps/offline is missing. git ignores it"));
}
