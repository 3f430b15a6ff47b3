// The command's flags and standard streams.
#include <canon/io/safetensors.hpp>
#include <canon/version.hpp>

#include "playground/resume_file.hpp"
#include "small_run.hpp"
#include "support/command.hpp"

using namespace canon;
using detail::join;

TEST_CASE("canon --version gives the version of the headers") {
  const Outcome outcome = run_canon("--version");
  CHECK(outcome.status == 0);
  CHECK(outcome.output ==
        join("canon ", CANON_VERSION_MAJOR, ".", CANON_VERSION_MINOR, ".", CANON_VERSION_PATCH, "\n"));
}

TEST_CASE("no flag drops a decimal comma") {
  const TemporaryDirectory directory;
  for (const char* flag :
       {"--rate 0,003", "--rate 1,000", "--z-loss 0,1", "--adamw-rate 0,01", "--checkpoint-seconds 0,5",
        "--checkpoint-seconds nan", "--rate ''", "--seed 1,5", "--batch 0,002", "--threads 0,2", "--warmup 1.000"}) {
    const std::string words = flag;
    check_refused(run_shell(training(directory / "run", "--steps 2 " + words)),
                  words.substr(0, words.find(' ')) + ": ");
  }
  CHECK(directory.file_count() == 0);
  check_refused(run_canon("generate none --tokens 1 --temperature 0,8"), "--temperature: 0,8 has a comma");
  check_refused(run_canon("time llama --width 8 --layers 1 --heads 2 --seconds 0,0"), "--seconds: 0,0 has a comma");
  for (const char* command : {"data copy-small --count", "info llama --layers", "compare none --jobs",
                              "inspect none --count", "logits none --input none --output none --chunk"})
    check_refused(run_canon(join(command, " 1,5")), "1,5 is not a whole number");
}

TEST_CASE("whole numbers may have thousands marked, and are never octal") {
  const auto lines = [](const char* count) {
    return std::ranges::count(run_canon(join(R"(data copy --settings '{"N": 2}' --count )", count)).output, '\n');
  };
  CHECK((lines("1,000") == 1000 && lines("1_000") == 1000));
  CHECK((lines("010") == 10 && lines("09") == 9 && lines("0x10") == 16));
  const TemporaryDirectory directory;
  REQUIRE(run_shell(training(directory.path(), "--steps 1e1 --batch 1 --rate 00.003 --seed 010")).status == 0);
  const Json settings = Json::parse(detail::ResumeFile(directory / detail::resume_file_name).state().settings);
  CHECK((settings["rate"] == 0.003 && settings["seed"] == 10 && settings["training"]["steps"] == 10));
}

TEST_CASE("canon generate stops at any of the checkpoint's end tokens, or of those given") {
  const TemporaryDirectory directory;
  std::string ids;
  for (int i = 0; i < 100; ++i) ids += "0 1 2 3 4 ";
  write_file(directory / "ids", ids);
  REQUIRE(
      run_canon(join("train llama --task tokens --width 16 --layers 1 --context 12 --batch 2 --rate 0.03 --steps 30",
                     R"( --training '{"validation_size": 2, "test_size": 2}' --file )", quote(directory / "ids"),
                     " --output ", quote(directory / "run")))
          .status == 0);
  const fs::path model = directory / "run" / "model";
  const auto generate = [&](const char* flags) {
    return run_canon(join("generate --tokens 0 --count 6 ", flags, " ", quote(model)));
  };
  CHECK(generate("").output == "1 2 3 4 0 1\n");
  for (const char* flags : {"--stop 4 --stop 3", "--stop '4 3'", "--stop 4,3"})
    CHECK(generate(flags).output == "1 2 3\n");
  check_refused(generate("--stop 1,5"), "--stop 5 is outside the vocabulary");

  Json config = detail::read_json(model / "config.json");
  config["text_config"] = {{"eos_token_id", 4}};
  write_file(model / "config.json", config.dump());
  CHECK(generate("").output == "1 2 3 4\n");
  for (const Json& end : {Json(3), Json{4, 3}}) {
    config["eos_token_id"] = end;
    write_file(model / "config.json", config.dump());
    CHECK(generate("").output == "1 2 3\n");
  }
  CHECK(generate("--stop 0").output == "1 2 3\n");
  CHECK(generate("--stop -1").output == "1 2 3 4 0 1\n");
  write_file(model / "generation_config.json", R"({"eos_token_id": [0, 2]})");
  CHECK(generate("").output == "1 2\n");
  write_file(model / "generation_config.json", R"({"eos_token_id": "</s>"})");
  check_refused(generate(""), "generation_config.json: eos_token_id");
}

TEST_CASE("canon grammar ends a line at CR, at LF or at both") {
  const auto parsed = [](const char* input) {
    return run_shell(join("printf '", input, "' | ", quote(CANON_COMMAND), " grammar")).output;
  };
  const std::string expected = parsed(R"(1 2\n\n3\n)");
  CHECK(std::ranges::count(expected, '\n') == 3);
  for (const char* input : {R"(1 2\r\r3\r)", R"(1 2\r\r3)", R"(1 2\r\n\r\n3\r\n)", R"(1 2\n\r3\r\n)"})
    CHECK(parsed(input) == expected);
}

TEST_CASE("what is printed to a closed stream reaches no file") {
  const TemporaryDirectory directory;
  const auto run_with = [&](const char* name, const char* closing) {
    return run_shell(join("(", training(directory / name, "--steps 2 --batch 1"), " ", closing, ")")).status;
  };
  REQUIRE(run_with("open", "") == 0);
  CHECK(run_with("errors", "2>&-") == 0);
  CHECK(run_with("input and errors", "<&- 2>&-") == 0);
  CHECK(run_with("all", "<&- >&- 2>&-") == 1);  // The scores could not be printed.
  for (const char* name : {"errors", "input and errors", "all"}) {
    CAPTURE(name);
    CHECK(read_file(directory / name / "metrics.jsonl") == read_file(directory / "open" / "metrics.jsonl"));
    CHECK(read_file(directory / name / ".lock").empty());
  }
  check_refused(run_canon("grammar <&-"), "cannot read standard input");
}

TEST_CASE("a process that another MPI's launcher started does not train alone") {
  const TemporaryDirectory directory;
  const auto launched = [&](const char* variables) {
    return run_shell(join(mpi_on_this_machine, " ", variables, " ", training(directory / "run", "--steps 1")));
  };
  for (const char* variables : {"PMI_SIZE=2 PMI_RANK=1", "MV2_COMM_WORLD_SIZE=2"})
    check_refused(launched(variables), "launcher");
  CHECK(directory.file_count() == 0);
  CHECK(launched("PMI_SIZE=1 PMI_RANK=0").status == 0);
}
