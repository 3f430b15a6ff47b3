// One binary of the command on each instruction set, and on older processors under qemu.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>
#include <set>

#include "reference/reference.hpp"
#include "support/command.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// A saved model with every token mixer, and its logits in double.
struct SavedHybrid {
  TemporaryDirectory directory;
  DynamicModel model{{.vocab = 37,
                      .width = 48,
                      .layers = 5,
                      .block = {{.canon = {}},
                                {.mixer = GlaOptions{}, .mlp = ExpertsSpec{}},
                                {.mixer = GatedDeltaNetOptions{}},
                                {.mixer = Mamba2Options{}},
                                {.mixer = Mamba1Options{}}}}};
  std::vector<Token> tokens = random_tokens(70, 37);
  Matrix<double> expected;

  SavedHybrid() {
    save_checkpoint(directory / "model", model, lively_weights<float>(model.layout()), {.type = DType::F16});
    expected = logits_of(model, Checkpoint(directory / "model").load<double>(Cpu{}, model), tokens);
    const std::string bytes(reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(Token));
    write_safetensors(
        directory / "in",
        std::vector<OutputTensor>{
            {.name = "input_ids", .dtype = "I32", .shape = {1, 70}, .bytes = [bytes] { return std::string(bytes); }}});
  }

  /// `launcher` comes before the command.
  Outcome run(const std::string& launcher, const std::string& flags) const {
    return run_shell(launcher + quote(CANON_COMMAND) + " logits " + quote(directory / "model") + " --input " +
                     quote(directory / "in") + " --output " + quote(directory / "out") + " " + flags);
  }

  std::vector<double> checked_logits(const std::string& launcher, const std::string& flags) const {
    const Outcome outcome = run(launcher, flags);
    CAPTURE(launcher, flags, outcome.errors);
    REQUIRE(outcome.status == 0);
    std::vector<double> logits = Safetensors(directory / "out")["logits"].floats<double>();
    CHECK(difference(view_of(std::span(logits), 37), expected.view()) < Tolerance<float>::logits);
    return logits;
  }
};

}  // namespace

TEST_CASE_METHOD(SavedHybrid, "the flag --isa chooses the kernels, and each set gives the right logits") {
  const std::vector<Isa> isas = available_isas();
  CHECK(Cpu{}.isa() == isas.back());
  std::set<std::vector<double>> results;
  for (const Isa isa : isas) {
    CHECK(Cpu({.isa = isa}).isa() == isa);
    results.insert(checked_logits("", "--isa " + to_string(isa)));
  }
  // Vectors of another width sum in another order. The other sets have the float kernels of one of these.
  const auto has_new_kernels = [](Isa isa) { return detail::parent_of(isa) == Isa::Auto; };
  CHECK(std::ssize(results) == std::ranges::count_if(isas, has_new_kernels));

  const Isa foreign = isas[0] == Isa::Neon ? Isa::Avx2 : Isa::Neon;
  CHECK_ERROR("there are no " + to_string(foreign) + " kernels", Cpu({.isa = foreign}));
  check_refused(run("", "--isa " + to_string(foreign)), to_string(isas.back()));
  check_refused(run("", "--isa avx3"), "avx3");
}

#if defined(__x86_64__) && !defined(CANON_SANITIZED)
// It needs qemu, so it is left to ./run old-cpus.
TEST_CASE_METHOD(SavedHybrid, "the command runs on older processors", "[.][old-cpus]") {
  struct Processor {
    std::string model, best_set, missing_set;
  };
  for (const auto& [processor, best_set, missing_set] :
       {Processor{.model = "Nehalem", .best_set = "baseline", .missing_set = "avx2"},
        Processor{.model = "SandyBridge", .best_set = "baseline", .missing_set = "avx2"},
        Processor{.model = "Haswell", .best_set = "avx2", .missing_set = "avx512"}}) {
    const std::string qemu = "qemu-x86_64 -cpu " + processor + " ";
    CHECK(checked_logits(qemu, "--threads 2") == checked_logits(qemu, "--threads 2 --isa " + best_set));
    checked_logits(qemu, "--chunk 1");
    CHECK(run(qemu, "--dtype bf16").status == 0);
    const Outcome refused = run(qemu, "--isa " + missing_set);
    CHECK(refused.status != 0);
    CHECK(refused.errors.find("there are no " + missing_set + " kernels") != std::string::npos);

    const Outcome trained =
        run_shell(qemu + quote(CANON_COMMAND) + " train gdn-canon --task copy-small --width 16" +
                  " --layers 1 --steps 2 --batch 1 --optimizer muon" +
                  R"( --training '{"validation_size": 1, "test_size": 1}' --output )" + quote(directory / processor));
    CAPTURE(processor, trained.errors);
    CHECK(trained.status == 0);
  }
}
#endif
