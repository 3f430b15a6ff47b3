#include "support/command.hpp"

#include <canon/io/safetensors.hpp>
#include <iostream>

#include "playground/history.hpp"
#include "playground/inspection.hpp"
#include "small_run.hpp"

using namespace canon;
using detail::join;

namespace {

/// A script that runs `command`, and sends a signal to the process `victim` once the run has logged its fifth step.
/// Checkpoints at every step leave plenty of time for that.
Outcome interrupt(const std::string& command, const fs::path& output, const char* signal,
                  const std::string& victim = "$!") {
  return run_shell(join("(", command, " --checkpoint-seconds 0 & until grep -qs '\"step\":5,' ",
                        quote(output / "metrics.jsonl"), " || ! kill -0 $!; do sleep 0.002; done; kill -", signal, " ",
                        victim, "; wait $!)"));
}

detail::playground::History history_of(const fs::path& run) {
  return detail::playground::History::parse(read_file(run / "metrics.jsonl"), "");
}

void check_resumes(const std::string& command, const fs::path& run, const fs::path& unbroken) {
  const Outcome outcome = run_shell(command);
  CAPTURE(outcome.errors);
  CHECK((outcome.status == 0 && outcome.errors.find("Resuming at step") != std::string::npos));
  for (const char* name : {"resume.safetensors", "metrics.jsonl", "model/model.safetensors"})
    CHECK((read_file(run / name) == read_file(unbroken / name)));
}

/// CTest reports a test that prints this as skipped.
bool no_mpi() {
  if (std::string_view(CANON_MPIRUN).empty()) std::cout << "SKIPPED: this build has no MPI\n";
  return std::string_view(CANON_MPIRUN).empty();
}

/// Starts a command as two ranks.
std::string on_two_ranks(const std::string& command) {
  return mpi_on_this_machine + (" '" CANON_MPIRUN "' -n 2 " + command);
}

}  // namespace

TEST_CASE("after Ctrl-C, kill -9 or a full disk, canon train resumes to the same bits") {
  const TemporaryDirectory directory;
  REQUIRE(run_shell(training(directory / "whole")).status == 0);
  const fs::path run = directory / "run";
  const Outcome stopped = interrupt(training(run), run, "INT");
  CHECK((stopped.status == 130 && stopped.errors.find("The same command resumes") != std::string::npos));
  const std::string saved = read_file(run / "resume.safetensors");
  // The limit, in blocks of 512 bytes, is short of the checkpoint's size.
  const Outcome full =
      run_shell(join("ulimit -f ", saved.size() / 512 - 1, "; ", training(run), " --checkpoint-seconds 0"));
  CHECK((full.status == 1 && full.errors.find("resume.safetensors: cannot write it") != std::string::npos));
  CHECK((read_file(run / "resume.safetensors") == saved));
  check_resumes(training(run), run, directory / "whole");

  CHECK(interrupt(training(directory / "killed"), directory / "killed", "KILL").status == 137);
  check_resumes(training(directory / "killed"), directory / "killed", directory / "whole");
}

TEST_CASE("two ranks match one with twice the batch, and a killed rank leaves a run that resumes") {
  if (no_mpi()) return;
  const TemporaryDirectory directory;
  REQUIRE(run_shell(training(directory / "one", "--batch 4 --steps 150")).status == 0);
  REQUIRE(run_shell(on_two_ranks(training(directory / "two", "--batch 2 --steps 150"))).status == 0);
  const detail::playground::History alone = history_of(directory / "one");
  const detail::playground::History shared = history_of(directory / "two");
  for (const Index step : {1, 10, 150}) CHECK(near(shared.loss.at(step), alone.loss.at(step), 1e-5));
  const Safetensors weights(directory / "one" / "model" / "model.safetensors");
  const Safetensors others(directory / "two" / "model" / "model.safetensors");
  double worst = 0;
  for (const auto& [name, tensor] : weights.tensors()) {
    const std::vector<double> theirs = others[name].floats<double>();
    for (std::size_t i = 0; const double value : tensor.floats<double>())
      worst = std::max(worst, std::abs(value - theirs[i++]));
  }
  CHECK(worst < 1e-4);

  REQUIRE(run_shell(on_two_ranks(training(directory / "whole"))).status == 0);
  // Each rank notes its process id before it becomes the command.
  const fs::path run = directory / "killed";
  const std::string noting =
      R"(sh -c 'echo $$ >"$0$OMPI_COMM_WORLD_RANK$PMI_RANK"; exec "$@"' )" + quote(directory / "rank") + " ";
  CHECK(interrupt(on_two_ranks(noting + training(run)), run, "KILL", "$(cat " + quote(directory / "rank1") + ")")
            .status != 0);
  check_resumes(on_two_ranks(training(run)), run, directory / "whole");
}

TEST_CASE("two ranks match one with Muon, the z-loss, mHC and a memory's sparse gradients") {
  if (no_mpi()) return;
  const TemporaryDirectory directory;
  const std::string flags =
      R"(--steps 8 --optimizer muon --z-loss 0.01 --decay wsd --inspections 1 --variant )"
      R"('{"residual": "mhc", "memory": {"type": "bigram", "rows": 101, "row_width": 4}}' --batch )";
  REQUIRE(run_shell(training(directory / "one", flags + "4")).status == 0);
  REQUIRE(run_shell(on_two_ranks(training(directory / "two", flags + "2"))).status == 0);
  CHECK(near(history_of(directory / "two").test.at("loss"), history_of(directory / "one").test.at("loss"), 1e-5));
  const auto table = [&](const char* run) {
    return Safetensors(directory / run / "model" / "model.safetensors")["model.memory.tables.0.weight"]
        .floats<double>();
  };
  CHECK(std::ranges::equal(table("one"), table("two"), [](double a, double b) { return near(a, b, 1e-4); }));
}

TEST_CASE("canon inspect measures a run on its own task, or a checkpoint on a given one") {
  const TemporaryDirectory directory;
  const std::string run = quote(directory / "run");
  const std::string settings = R"( --settings '{"parts": [{"name": "lano-small"}, {"name": "memory-small"}]}')";
  REQUIRE(
      run_canon(R"(train llama --task mixture --width 8 --layers 2 --context 32 --batch 2 --steps 4 --inspections 2)"
                R"( --variant '{"residual": "hyper", "memory": {"type": "bigram", "rows": 9, "rejecting": true}}')"
                R"( --training '{"validation_size": 6, "test_size": 1, "evaluations": 1}' --output )" +
                run + settings)
          .status == 0);
  const auto inspected = [&](const std::string& arguments) {
    const auto steps =
        detail::playground::parse_inspections(run_canon("inspect --json --count 6 " + arguments).output, "");
    REQUIRE(!steps.empty());
    return steps;
  };
  const auto losses = [&](const std::string& arguments) {
    return inspected(arguments).rbegin()->second.measures.at("cross_entropy").at("all");
  };
  const auto own = inspected(run);
  for (const Index step : {0, 4}) CHECK(own.at(step).measures.at("late_share").contains("lano-small"));
  const auto other = inspected(run + " --task lano-small");
  CHECK((other.at(0).measures.contains("stable_rank") && !other.at(0).measures.contains("late_share")));
  CHECK(near(losses(run).at(1), history_of(directory / "run").validation.at(4).at("loss"), 1e-5));
  const std::string checkpoint = quote(directory / "run" / "model");
  CHECK(near(losses(checkpoint + " --context 32 --task mixture" + settings).at(0), losses(run).at(0), 1e-6));
  CHECK(!fs::exists(directory / "run" / "inspection.html"));

  const std::string text = run_canon("inspect --count 6 " + run).output;
  const std::string page = read_file(directory / "run" / "inspection.html");
  for (const char* part :
       {"LogitScope", "exactly zero", "self_attn.q_proj", "Gradient norm", "in one step", "backward"})
    CHECK((text.find(part) != std::string::npos && page.find(part) != std::string::npos));
  check_refused(run_canon("inspect " + checkpoint), "give --task");
  check_refused(run_canon("inspect --task memory " + checkpoint), "the task has a vocabulary of 10240");
  check_refused(run_canon("inspect --context 5 " + run), "but context is 5");
}

TEST_CASE("canon compare gives the same report from one process and from two ranks") {
  const TemporaryDirectory directory;
  write_file(directory / "e.json", R"({"task": "mano-small", "model": {"width": 8, "layers": 1}, "rates": [0.01, 1e20],
    "training": {"steps": 4, "batch": 2, "evaluations": 1, "validation_size": 2, "test_size": 2}, "variants": ["llama", "gdn"]})");
  const std::string compare = join(quote(CANON_COMMAND), " compare ", quote(directory / "e.json"), " --output ");
  CHECK(run_shell(compare + quote(directory / "one") + " --estimate").output.starts_with("12 of 12 runs to do"));
  const Outcome one = run_shell(compare + quote(directory / "one"));
  CHECK((one.status == 0 && one.output.find("gdn diverged at rate 1e+20, seed 2") != std::string::npos));
  if (no_mpi()) return;
  const Outcome spread = run_shell(on_two_ranks(compare + quote(directory / "two")));
  CHECK(spread.output.substr(0, spread.output.find("See ")) == one.output.substr(0, one.output.find("See ")));
  CHECK((read_file(directory / "two" / "report.html") == read_file(directory / "one" / "report.html")));
}

TEST_CASE("canon train learns a text, or its ids, and canon generate continues it") {
  const TemporaryDirectory directory;
  std::string text;
  std::string ids;
  std::string binary;
  for (int i = 0; i < 100; ++i) text += "canon ", ids += "3 1 4\r\n", binary += std::string("\3\0\1\0\4\0", 6);
  write_file(directory / "text", text);
  write_file(directory / "ids", "\xef\xbb\xbf" + ids);
  write_file(directory / "binary", binary);
  const auto train = [&](const char* name, const std::string& task, int steps) {
    return run_canon(join("train llama-canon --width 16 --layers 1 --context 12 --batch 2 --rate 0.03 --steps ", steps,
                          R"( --training '{"validation_size": 2, "test_size": 2}' --task )", task, " --file ",
                          quote(directory / name), " --output ", quote(directory / join(name, " run"))));
  };
  REQUIRE(train("text", "text", 80).status == 0);
  CHECK(history_of(directory / "text run").test.at("loss") < 0.5);
  for (const char* checkpoint : {"text run", "text run/model"})
    CHECK(run_canon("generate --prompt can --count 8 " + quote(directory / checkpoint)).output == "on canon\n");
  REQUIRE(train("ids", "tokens", 20).status == 0);
  REQUIRE(train("binary", R"(tokens --settings '{"format": "u16"}')", 20).status == 0);
  CHECK(history_of(directory / "ids run").loss == history_of(directory / "binary run").loss);
  CHECK(run_canon("generate --tokens '3 1' --stop 1 " + quote(directory / "ids run")).output == "4 3 1\n");

  check_refused(run_canon("inspect " + quote(directory / "ids run")), "give its path with --file");
  CHECK(run_canon(join("inspect --count 1 ", quote(directory / "ids run"), " --file ", quote(directory / "ids")))
            .status == 0);
  check_refused(run_canon("generate --prompt a " + quote(directory / "ids run")), "has a vocabulary of 5");
  check_refused(run_canon("generate --tokens 5 " + quote(directory / "ids run")), "outside the vocabulary");
  check_refused(train("binary", "tokens", 20), "set format to u16 or u32");
  check_refused(train("text", "tokens", 20), "entry 1 is canon");
  write_file(directory / "text", text + "!");
  check_refused(train("text", "text", 80), "task.file");
}

TEST_CASE("canon data and canon grammar") {
  const std::string data =
      R"(data depo --settings '{"N": 3, "K": 1, "V": 3, "len": [1, 1], "split": "test"}' --count )";
  const std::string lines = run_canon(data + "3 --seed 5").output;
  CHECK(std::ranges::count(lines, '\n') == 3);
  CHECK(lines.starts_with(run_canon(data + "1 --seed 5").output));
  CHECK(lines != run_canon(data + "3").output);
  CHECK(Json::parse(lines.substr(0, lines.find('\n')))["mask"].dump() == "[0,0,0,0,0,0,0,0,0,1,1,0,0,1,1,0,0,1,1]");

  const TemporaryDirectory directory;
  write_file(directory / "g", run_canon(R"(grammar --draw '{"sizes": [1, 2], "len_max": 2}')").output);
  const auto parsed = [&](const char* input) {
    return run_shell(join("printf '", input, "' | ", quote(CANON_COMMAND), " grammar ", quote(directory / "g")));
  };
  CHECK(parsed("2 1\\r\\n1 1 2").output ==
        "{\"valid\": true, \"next\": [[0.0,0.5,0.5],[0.0,1.0,0.0],[1.0,0.0,0.0]]}\n"
        "{\"valid\": false, \"next\": [[0.0,0.5,0.5],[0.0,0.0,1.0]]}\n");
  check_refused(parsed("1 3"), "line 1 of the input has 3");
  check_refused(run_canon(R"(data mano --settings '{"spilt": "test"}')"), "the nearest is split");
}

TEST_CASE("canon train refuses bad settings before it writes anything") {
  const TemporaryDirectory directory;
  check_refused(run_shell(training(directory / "run", "--context 20")), "but context is 20");
  check_refused(run_shell(training(directory / "run", "--stpes 20")), "the nearest is --steps");
  check_refused(run_shell(training(directory / "run", "--steps 1.5")), "training.steps is 1.5");
  check_refused(run_shell(training(directory / "run", "--rate -1")), "--rate");
  check_refused(run_shell(training(directory / "run", "--mlp 8")), "the nearest is --mlp-width");
  check_refused(run_canon("train llama --task copy --width 999936 --output " + quote(directory / "run")),
                "MiB to train");
  CHECK(directory.file_count() == 0);
  const Outcome on_cuda = run_shell(training(directory / "run", "--steps 2 --device cuda"));
  if (on_cuda.status != 0)
    check_refused(on_cuda, on_cuda.errors.find("driver") != std::string::npos ? "NVIDIA driver" : "no CUDA");
  CHECK(directory.file_count() == (on_cuda.status == 0 ? 1 : 0));
}
