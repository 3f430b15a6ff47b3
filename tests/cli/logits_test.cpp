// `canon logits` on padded batches, on a large vocabulary, and when it is interrupted.
#include <spawn.h>

#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>
#include <csignal>
#include <thread>

#include "support/command.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

using Rows = std::vector<std::vector<std::int64_t>>;

/// A tensor of these rows, stored as `Stored`.
template <class Stored = std::int64_t>
OutputTensor tensor_of(const char* name, const Rows& rows, const char* dtype = "I64") {
  std::vector<Stored> values;
  for (const auto& row : rows) {
    for (const std::int64_t value : row) values.push_back(static_cast<Stored>(value));
  }
  std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Stored));
  return {.name = name, .dtype = dtype, .shape = {std::ssize(rows), std::ssize(rows[0])}, .bytes = [bytes] {
            return bytes;
          }};
}

struct LogitsRun {
  TemporaryDirectory directory;
  DynamicModel model;
  Parameters<float> weights = lively_weights<float>(model.layout());

  explicit LogitsRun(
      const ModelSpec& spec = {.vocab = 9, .width = 16, .layers = 2, .block = {{.canon = {}}, {.mixer = GlaOptions{}}}})
      : model(spec) {
    save_checkpoint(directory / "model", model, weights);
    fs::create_directory(directory / "results");
  }

  /// Writes the input, and returns the command's arguments.
  std::string arguments(const std::vector<OutputTensor>& input) const {
    write_safetensors(directory / "in", input);
    return "logits " + quote(directory / "model") + " --input " + quote(directory / "in") + " --output " +
           quote(directory / "results/out") + " ";
  }
  Outcome run(const std::vector<OutputTensor>& input, const std::string& flags = "") const {
    return run_canon(arguments(input) + flags);
  }
  Safetensors output() const { return Safetensors(directory / "results/out"); }

  void check_loss(const Batch& batch) const {
    Gradients gradients(weights);
    CHECK(near(output()["loss"].floats<double>()[0], Backprop(model, weights).backward(batch, gradients).cross_entropy,
               1e-5));
    std::vector<float> written = output()["grad.model.embed_tokens.weight"].floats<float>();
    CHECK(difference(View<float>{written.data(), 9, 16}, gradients["model.embed_tokens.weight"]) < 1e-5);
  }
};

/// True once a process has opened a file in `folder`, with a name or without.
bool has_file_open(pid_t process, const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(detail::join("/proc/", process, "/fd"), error), end; entry != end;
       entry.increment(error)) {
    if (fs::read_symlink(*entry, error).parent_path() == folder) return true;
  }
  return false;
}

}  // namespace

TEST_CASE("canon logits holds the matrices in the format that --weights names") {
  const LogitsRun logits({.vocab = 9, .width = 32, .layers = 2, .block = {{.canon = {}}}});
  const std::vector<OutputTensor> input{tensor_of("input_ids", {{1, 5, 2, 8, 3, 3}})};
  const std::vector<Token> tokens{1, 5, 2, 8, 3, 3};
  for (const auto& [name, type] : {std::pair{"f32", DType::F32},
                                   {"bf16", DType::BF16},
                                   {"f16", DType::F16},
                                   {"q8", DType::Q8},
                                   {"q4", DType::Q4},
                                   {"Q4_0", DType::Q4}}) {
    CAPTURE(name);
    REQUIRE(logits.run(input, std::string("--weights ") + name).status == 0);
    std::vector<float> written = logits.output()["logits"].floats<float>();
    CHECK(difference(View<float>{written.data(), 6, 9},
                     logits_of(logits.model, with_matrices_as(type, logits.weights), tokens).view()) == 0);
  }
  check_refused(logits.run(input, "--weights q5"), "q5");
  const std::string model = quote(logits.directory / "model");
  CHECK(run_canon("time " + model + " --weights q4 --tokens 8 --seconds 0").status == 0);
  CHECK(run_canon("generate " + model + " --weights q8 --tokens '1 2' --count 3").status == 0);
}

TEST_CASE_METHOD(LogitsRun, "canon logits gives padded rows the logits and loss that they have alone") {
  const OutputTensor ids =
      tensor_of("input_ids", {{0, -1, 3, 1, 4}, {1, 5, 2, 0, 0}, {0, 6, 5, 3, 0}, {0, 0, 0, 0, 0}, {0, 0, 0, 0, 7}});
  const Rows mask{{0, 0, 1, 1, 1}, {1, 1, 1, 0, 0}, {0, 1, 1, 1, 0}, {0, 0, 0, 0, 0}, {0, 0, 0, 0, 1}};
  const std::map<Index, std::vector<Token>> sequence_at{{2, {3, 1, 4}}, {5, {1, 5, 2}}, {11, {6, 5, 3}}, {24, {7}}};
  Matrix<float> expected(25, 9);
  Batch batch;
  for (const auto& [first, tokens] : sequence_at) {
    Cpu{}.copy(expected.view().row_range(first, std::ssize(tokens)), logits_of(model, weights, tokens).view());
    if (tokens.size() > 1) batch.add(tokens);
  }

  const std::map<std::string, OutputTensor> mask_by_flags{
      {"", tensor_of("attention_mask", mask)},
      {"--chunk 1", tensor_of<std::uint8_t>("attention_mask", mask, "BOOL")},
      {"--chunk 2", tensor_of<float>("attention_mask", mask, "F32")}};
  for (const auto& [flags, stored_mask] : mask_by_flags) {
    REQUIRE(run({ids, stored_mask}, flags + " --gradients").errors.empty());
    std::vector<float> logits = output()["logits"].floats<float>();
    CHECK(difference(View<float>{logits.data(), 25, 9}, expected.view()) < 1e-5);
    check_loss(batch);
  }
}

TEST_CASE_METHOD(LogitsRun, "canon logits takes its loss from the labels") {
  REQUIRE(run({tensor_of("input_ids", {{3, 1, 4, 1}}), tensor_of("labels", {{3, -100, 8, 1}}),
               tensor_of("position_ids", {{5, 6, 7, 8}})},
              "--gradients")
              .errors.empty());
  check_loss({.tokens = {3, 1, 4}, .targets = {no_target, 8, 1}});
}

TEST_CASE_METHOD(LogitsRun, "canon logits refuses a mask or positions that it cannot apply") {
  const OutputTensor ids = tensor_of("input_ids", {{3, 1, 4}});
  check_refused(run({ids, tensor_of("attention_mask", {{1, 0, 1}})}),
                "attention_mask has a 0 between two tokens, in row 0 at index 1");
  check_refused(run({ids, tensor_of("attention_mask", {{1, 1, 2}})}), "attention_mask holds 2 in row 0");
  check_refused(run({ids, tensor_of("attention_mask", {{1, 1}})}), "attention_mask is [1, 2], but input_ids is [1, 3]");
  check_refused(run({ids, tensor_of("position_ids", {{0, 1, 0}})}), "position_ids holds 0 after 1");
  check_refused(run({ids, tensor_of("labels", {{0, 9, 0}})}), "labels holds 9 at index 1");
  CHECK(fs::is_empty(directory / "results"));
}

TEST_CASE("canon logits holds one chunk of logits") {
  constexpr Index vocab = 128 << 10;
  const LogitsRun large({.vocab = vocab, .width = 2, .block = {{}}, .tied = true});
#ifdef CANON_SANITIZED
  const std::string limit;  // AddressSanitizer cannot work under one.
#else
  const std::string limit = "ulimit -d 49152; ";  // 48 MiB, for 96 MiB of logits.
#endif
  Rows rows(3, std::vector<std::int64_t>(64, 5));
  rows[2][0] = 7;
  const std::string arguments = large.arguments({tensor_of("input_ids", rows)});
  REQUIRE(run_shell(limit + quote(CANON_COMMAND) + " " + arguments + "--chunk 12").errors.empty());

  FileTensor last = large.output()["logits"];
  last.bytes = last.bytes.substr(last.bytes.size() - vocab * sizeof(float));
  std::vector<float> written = last.floats<float>();
  const Matrix<float> expected =
      logits_of(large.model, large.weights, std::vector<Token>(rows[2].begin(), rows[2].end()));
  CHECK(difference(View<float>{written.data(), 1, vocab}, expected.view().row_range(63, 1)) < 1e-5);
}

TEST_CASE_METHOD(LogitsRun, "an interrupted canon logits leaves the older output and nothing else") {
  write_file(directory / "results/out", "older");
  // Attention over so many tokens takes far longer than this test waits.
  const Rows rows(1, std::vector<std::int64_t>(1 << 18, 1));
  const std::string command = "exec " + quote(CANON_COMMAND) + " " + arguments({tensor_of("input_ids", rows)});
  const std::array<const char*, 4> words{"sh", "-c", command.c_str(), nullptr};
  pid_t process = 0;
  REQUIRE(posix_spawnp(&process, "sh", nullptr, nullptr, const_cast<char**>(words.data()), environ) == 0);
  int status = 0;
  while (!has_file_open(process, fs::canonical(directory / "results"))) {
    REQUIRE(waitpid(process, &status, WNOHANG) == 0);
    std::this_thread::yield();
  }
  kill(process, SIGTERM);
  waitpid(process, &status, 0);
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM));
  CHECK(std::distance(fs::directory_iterator(directory / "results"), {}) == 1);
  CHECK(read_file(directory / "results/out") == "older");
}
