// No --output replaces or hides a run, a checkpoint or an input.
#include <canon/io/safetensors.hpp>

#include "small_run.hpp"
#include "support/command.hpp"

using namespace canon;
using detail::join;

namespace {

/// A finished run, a copy of its checkpoint in one shard, and tokens to give them.
struct Outputs {
  TemporaryDirectory directory;
  fs::path run = directory / "run";
  fs::path sharded = directory / "sharded";

  Outputs() {
    REQUIRE(run_shell(training(run, "--steps 1 --batch 1")).status == 0);
    fs::copy(run / "model", sharded);
    fs::rename(sharded / "model.safetensors", sharded / "part.safetensors");
    const Safetensors shard(sharded / "part.safetensors");
    Json index;
    for (const auto& [name, tensor] : shard.tensors()) index["weight_map"][name] = "part.safetensors";
    write_file(sharded / "model.safetensors.index.json", index.dump());
    write_file(sharded / "tokenizer.model", "pieces");
    write_safetensors(directory / "in",
                      std::vector<OutputTensor>{{"input_ids", "I64", {1, 2}, [] { return std::string(16, '\0'); }}});
  }

  std::string logits(const fs::path& checkpoint) const {
    return join("logits ", quote(checkpoint), " --input ", quote(directory / "in"));
  }

  std::map<fs::path, std::string> files() const {
    std::map<fs::path, std::string> contents;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(directory.path()))
      contents[entry.path()] = entry.is_regular_file() ? read_file(entry.path()) : "";
    return contents;
  }

  void check_kept(const std::string& command, const fs::path& output, const char* message) const {
    CAPTURE(command, output);
    const auto before = files();
    check_refused(run_canon(join(command, " --output ", quote(output))), message);
    CHECK((files() == before));
  }
};

}  // namespace

TEST_CASE_METHOD(Outputs, "inspect and logits write over no part of any run or checkpoint") {
  fs::create_directory_symlink(run, directory / "latest");
  fs::create_symlink(run / "resume.safetensors", directory / "link");
  for (const std::string& command : {"inspect --count 1 " + quote(run), logits(run / "model")}) {
    for (const fs::path& file : {run / "resume.safetensors", run / "metrics.jsonl", directory / "link",
                                 directory / "latest" / "model" / ".." / "resume.safetensors"})
      check_kept(command, file, "would replace a file of the run");
    for (const fs::path& file : {run / "model" / "config.json", run / "model" / "model.safetensors",
                                 sharded / "part.safetensors", sharded / "tokenizer.model"})
      check_kept(command, file, "would replace a file of the checkpoint");
    for (const fs::path& file : {sharded / "model.safetensors", sharded / "resume.safetensors"})
      check_kept(command, file, "would hide a file of the checkpoint");
  }
}

TEST_CASE_METHOD(Outputs, "a checkpoint's files are kept where its links lead") {
  fs::rename(sharded / "part.safetensors", directory / "blob");
  fs::create_symlink(directory / "blob", sharded / "part.safetensors");
  for (const fs::path& file : {directory / "blob", sharded / "part.safetensors"})
    check_kept(logits(sharded), file, "would replace a file of the checkpoint");
}

TEST_CASE_METHOD(Outputs, "an output may be written again, also beside a checkpoint") {
  for (int time = 0; time < 2; ++time) {
    CHECK(run_canon(join(logits(sharded), " --output ", quote(sharded / "logits.safetensors"))).status == 0);
    CHECK(run_canon(join(logits(sharded), " --output ", quote(directory / "model.safetensors"))).status == 0);
    CHECK(run_canon("inspect --count 1 " + quote(run)).status == 0);
  }
  fs::create_directory(directory / "project");
  write_file(directory / "project" / "config.json", R"({"of": "another program"})");
  CHECK(run_shell(training(directory / "project", "--steps 1 --batch 1")).status == 0);
}

TEST_CASE_METHOD(Outputs, "train starts no run in a checkpoint's directory") {
  const std::string command = "train llama --task copy-small --width 8 --layers 1 --steps 1";
  for (const fs::path& checkpoint : {sharded, run / "model"}) check_kept(command, checkpoint, "would hide it");
  fs::remove_all(run / "model");
  check_kept(command, run / "model" / "", "would hide it");
}

TEST_CASE_METHOD(Outputs, "no output replaces the data that it is made from") {
  std::string ids;
  for (int i = 0; i < 100; ++i) ids += "3,1,4\n";
  write_file(directory / "runs.csv", ids);
  check_kept(
      join("inspect ", quote(run), " --task tokens --context 4 --count 1 --file ", quote(directory / "runs.csv")),
      directory / "runs.csv", "would replace the input");
  write_file(directory / "e.json", R"({"task": {"name": "mixture", "parts": [{"name": "tokens", "file": "runs.csv"}]},
    "variants": ["llama"], "seeds": 1, "rates": [0.01], "training": {"steps": 1, "context": 4}})");
  check_kept("compare " + quote(directory / "e.json"), directory.path(),
             "runs.csv: the output would replace the input");
}
