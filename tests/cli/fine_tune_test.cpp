// `canon train` on a checkpoint, and --taps.
#include <canon/io.hpp>

#include "support/command.hpp"

using namespace canon;
using canon::detail::join;

namespace {

constexpr const char* taps_alone = "--add-canon ABCD --only-canon";

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

/// The held-out loss that the command printed for "before" or "after".
double printed_loss(const Outcome& outcome, const std::string& when) {
  CAPTURE(outcome.errors);
  const std::size_t at = outcome.output.find(when + ":");
  REQUIRE(at != std::string::npos);
  return std::stod(outcome.output.substr(at + when.size() + 1));
}

/// A model of bytes in bf16 as `base`, with a `text` to learn and a `held` one. Commands run in this directory.
struct Workshop : TemporaryDirectory {
  Workshop() {
    save_model("base", 0);
    write_file(*this / "text", repeated("one two\nthree ", 40));
    write_file(*this / "held", repeated("three one two\n", 3));
  }

  void save_model(const char* name, std::uint64_t seed) const {
    const DynamicModel model({.vocab = 256, .width = 32, .layers = 1, .block = {{.mixer = AttentionSpec{.heads = 2}}}});
    save_checkpoint(*this / name, model, Parameters<float>(Cpu{}, model.layout(), {.seed = seed}),
                    {.type = DType::BF16});
  }

  Outcome shell(const std::string& script) const { return run_shell(join("(cd ", quote(path()), "; ", script, ")")); }
  Outcome run(const std::string& arguments) const { return shell(quote(CANON_COMMAND) + " " + arguments); }
  Outcome tune(const std::string& flags) const {
    return run("train base --steps 10 --context 16 --rate 0.03 --threads 1 " + flags);
  }
  double loss(const std::string& model) const {
    const Outcome outcome = run("perplexity " + model + " --file held --context 16 --json");
    CAPTURE(outcome.errors);
    REQUIRE(outcome.status == 0);
    return Json::parse(outcome.output)["loss"].get<double>();
  }
};

}  // namespace

TEST_CASE("canon train adds Canon to a checkpoint, and --taps applies it wherever the base has moved") {
  const Workshop shop;
  const Outcome outcome = shop.tune(join(taps_alone, " --file text --validation held"));
  const double after = printed_loss(outcome, "after");
  CHECK(near(printed_loss(outcome, "before"), shop.loss("base"), 1e-4));
  CHECK(after < printed_loss(outcome, "before") - 0.05);

  fs::rename(shop / "base", shop / "moved");
  const std::string taps = " --taps runs/base-taps.safetensors";
  CHECK(near(shop.loss("moved" + taps), after, 1e-4));
  const std::string generate = "generate moved --prompt 'one t' --count 8";
  const Outcome continued = shop.run(generate + taps);
  CHECK((continued.status == 0 && continued.output != shop.run(generate).output));

  const Outcome merged = shop.run("train moved/ --steps 0 --file text --validation held --output whole" + taps);
  CHECK(merged.status == 0);
  CHECK(near(shop.loss("whole"), after, 5e-3));

  shop.save_model("base", 1);
  check_refused(shop.run("generate base --prompt a" + taps), "trained on another model");
}

TEST_CASE("canon train changes all of a checkpoint, or only the tensors that are named") {
  const Workshop shop;
  const Safetensors base(shop / "base" / "model.safetensors");
  for (const bool is_full : {true, false}) {
    const Outcome outcome = shop.tune(is_full ? "--file text" : "--file text --only '*o_proj*' --only '*.norm.*'");
    CHECK(printed_loss(outcome, "after") < printed_loss(outcome, "before"));
    CHECK(read_file(shop / "runs/base-tuned/config.json") == read_file(shop / "base/config.json"));
    const Safetensors tuned(shop / "runs/base-tuned/model.safetensors");
    for (const auto& [name, tensor] : base.tensors()) {
      CAPTURE(name);
      const bool is_trained = is_full || name.ends_with("o_proj.weight") || name == "model.norm.weight";
      CHECK((tuned[name].dtype == "BF16" && (tuned[name].bytes != tensor.bytes) == is_trained));
    }
    fs::remove_all(shop / "runs");
  }
}

TEST_CASE("a checkpoint learns the same from shards, from a Windows file and from token ids") {
  const Workshop shop;
  const std::string text = read_file(shop / "text");
  fs::create_directory(shop / "shards");
  write_file(shop / "shards/part9", text.substr(0, 100));
  write_file(shop / "shards/part10", text.substr(100));
  write_file(shop / "windows", "\xef\xbb\xbf" + repeated("one two\r\nthree ", 40));
  std::string decimal, binary;
  for (const char byte : text) {
    decimal += join(int{byte}, " ");
    binary += std::string{byte, '\0'};
  }
  write_file(shop / "ids", decimal);
  write_file(shop / "ids.bin", binary);

  const auto taps_from = [&](const std::string& data) {
    fs::remove(shop / "t.safetensors");
    const Outcome outcome = shop.tune(join(taps_alone, " --output t.safetensors ", data));
    CAPTURE(data, outcome.errors);
    REQUIRE(outcome.status == 0);
    return read_file(shop / "t.safetensors");
  };
  const std::string expected = taps_from("--file text");
  for (const char* data : {"--file shards/", "--file shards/part9 --file shards/part10", "--file windows",
                           "--task tokens --file ids", "--file ids.bin"}) {
    CAPTURE(data);
    CHECK((taps_from(data) == expected));
  }
  CHECK((taps_from("--file text --seed 1") != expected));
}

TEST_CASE("Ctrl-C or kill -9 leaves the taps so far") {
  const Workshop shop;
  for (const auto& [signal, status] : {std::pair{"INT", 130}, std::pair{"KILL", 137}}) {
    const std::string file = join(signal, ".safetensors");
    const Outcome outcome = shop.shell(
        join(quote(CANON_COMMAND), " train base ", taps_alone, " --file text --context 16 --steps 10000000 --warmup 0",
             " --threads 1 --checkpoint-seconds 0 --output ", file, " & until [ -e ", file,
             " ] || ! kill -0 $!; do sleep 0.002; done; kill -", signal, " $!; wait $!"));
    CAPTURE(outcome.errors);
    CHECK(outcome.status == status);
    CHECK(shop.loss("base --taps " + file) < shop.loss("base"));
  }
}

TEST_CASE("canon train refuses what a checkpoint cannot do, before it writes anything") {
  const Workshop shop;
  write_file(shop / "short", "abc");
  write_file(shop / "large", "1 2 256");
  write_file(shop / "old.safetensors", "earlier work");
  write_file(shop / "ids.bin", repeated(std::string("a\0", 2), 200));
  const auto count = shop.file_count();
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"", "--file is required"},
      {"--file short", "too few to hold out"},
      {"--file large --task tokens", "256"},
      {"--file ids.bin --file text", "give either text or ids"},
      {"--file text --task copy", "trains on text or tokens"},
      {"--file text --width 8", "--width"},
      {"--file text --inspections 2", "inspections"},
      {"--file text --add-canon AbCD", "capitals ABCD"},
      {"--file text --only-canon", "has no Canon"},
      {"--file text --add-canon A --only-canon --optimizer muon", "is for matrices"},
      {"--file text --only norm", "matches no tensor"},
      {"--file text --only '*q_proj*'", "choose both or neither"},
      {"--file text --add-canon A --output new.safetensors", "needs --only-canon"},
      {"--file text --add-canon A --only-canon --output old.safetensors", "there already"},
      {"--file text --output text", "there already"},
      {"--file text --output base/", "files of a model"}};
  for (const auto& [flags, message] : mistakes) {
    CAPTURE(flags);
    check_refused(shop.tune(flags), message);
  }
  check_refused(shop.run("train llama --task copy --only-canon"), "not a checkpoint");
  check_refused(shop.run("train llama"), "--task is required");
  check_refused(shop.run("train absent --file text"), "absent: no such directory");
  CHECK(shop.file_count() == count);
}

TEST_CASE("with --task, a preset wins over a directory of its name") {
  const Workshop shop;
  fs::rename(shop / "base", shop / "llama");
  const Outcome outcome = shop.run(
      R"(train llama --task text --file text --context 8 --steps 1 --width 8 --training '{"validation_size": 1, "test_size": 1}')");
  CAPTURE(outcome.errors);
  CHECK(fs::exists(shop / "runs/llama-text/metrics.jsonl"));
  CHECK(outcome.errors.find("write ./llama") != std::string::npos);
}

TEST_CASE("canon train names a file that it leaves out, and saves no weights whose loss is not finite") {
  const Workshop shop;
  fs::copy(shop / "held", shop / "val.txt");
  const Outcome outcome =
      shop.run("train base --file text --file val.txt --context 16 --steps 1 --rate 1e25 --only '*mlp*' --output new");
  CAPTURE(outcome.errors);
  CHECK(outcome.errors.find("held out: val.txt") != std::string::npos);
  CHECK(outcome.errors.find("diverged by step 1") != std::string::npos);
  CHECK(!fs::exists(shop / "new/model.safetensors"));
}
