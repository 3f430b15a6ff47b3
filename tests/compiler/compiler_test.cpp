// Tests that run the compiler: misuse gives a short error, and printed types are real ones.
#include <canon/io/config.hpp>
#include <canon/model/type_name.hpp>
#include <set>

#include "reference/reference.hpp"

using namespace canon;

namespace {

Outcome compile(const std::string& code, const std::string& options = "-fsyntax-only") {
  const TemporaryDirectory directory;
  write_file(directory / "test.cpp", code);
  return run_shell(CANON_COMPILE " -std=c++20 -DCANON_COMPILED_KERNELS " + options + " " +
                   quote(directory / "test.cpp"));
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// The options that put canon.hpp before a file. It is precompiled, which makes each further file ten times as quick.
const std::string& after_canon() {
  static const TemporaryDirectory directory;
  static const std::string options = [] {
    const std::string text = "#include <canon/canon.hpp>\n";
    write_file(directory / "all.hpp", text);
    REQUIRE(compile(text, "-x c++-header -o " + quote(directory / "all.hpp.gch")).status == 0);
    return "-fsyntax-only -include " + quote(directory / "all.hpp");
  }();
  return options;
}

void check_misuse(const std::string& code, const std::string& advice) {
  const Outcome outcome = compile("using namespace canon;\n" + code, after_canon());
  CAPTURE(code, outcome.errors);
  CHECK(outcome.errors.find(advice) != std::string::npos);
  CHECK(occurrences(outcome.errors, "error:") == 1);
  CHECK(occurrences(outcome.errors, "\n") <= 20);
}

void check_types_compile(const std::set<std::string>& types) {
  std::string code = "#include <canon/canon.hpp>\nint main() {\n";
  for (const std::string& type : types) {
    code += "{ const " + type +
            " model({}); const canon::Parameters<float> weights(canon::Cpu{}, model.layout()); canon::Session(model, "
            "weights).reset(); }\n";
  }
  const Outcome outcome = compile(code + "}\n");
  CAPTURE(outcome.errors);
  CHECK(outcome.status == 0);
}

}  // namespace

TEST_CASE("a bad composition is one short compile error") {
  const std::string siteless = "struct M { using Slot = TokenMixerSlot; struct Options {}; ";
  check_misuse("using B = Block<Gla, Mamba2>;", "a Block has one token mixer");
  check_misuse("using B = Block<SwiGlu, NoChannelMixer>;", "a Block has one channel mixer");
  check_misuse("using B = Block<Canon<At::A>, Canon<At::C>>;", "join the sites");
  check_misuse("using B = Block<int>;", "must be a policy");
  check_misuse("using B = Block<Rope>;", "a position goes inside the mixer");
  check_misuse("using B = Block<Experts<>, Canon<At::ABCD>>;", "no place for Canon-D");
  check_misuse(siteless + "M(const Scope&, Options); }; using B = Block<M, Canon<At::B>>;", "no place for Canon-B");
  check_misuse(siteless + "}; using B = Block<M>;", "needs a constructor");
  check_misuse("using C = Canon<At::A, Taps<0>>;", "K at least 1");
  check_misuse("using C = Canon<At::A, SwiGlu>;", "Canon takes only");
  check_misuse("using C = Canon<At::A, SharedByHead<2>, DynamicLowRank<2>>;", "takes one of SharedByHead");
  check_misuse("using C = Canon<At::A, DynamicByHead<2>, WithSilu>;", "do not go with WithSilu");
  check_misuse("using B = Block<Gla, Canon<At::KV>>;", "only Attention has a place");
  check_misuse("using A = Attention<Gla>;", "Attention takes a position");
  check_misuse("using M = LanguageModel<Gla>;", "made of blocks");
}

TEST_CASE("a bad extension is one short compile error") {
  check_misuse("struct C { using Slot = CanonSlot; struct Options {}; }; using B = Block<C>;", "needs `At sites`");
  check_misuse("void f(KernelOverrides<>& k) { k.set<int>([](int, const Cpu&) {}); }", "only the library's operations");
  check_misuse("void f(KernelOverrides<>& k) { k.set<op::Add<float>>([](const auto&) {}); }", "kernel(op, device)");
  const std::string with_registry = "#include <canon/model/registry.hpp>\nvoid f(Registry& r) { r.add<";
  check_misuse(with_registry + "Gla>(); }", "with a dot in its stored name");
  check_misuse(R"(struct R : Residual { static constexpr PolicyName name{"a.b"}; };)"
               "\n" +
                   with_registry + "R>(); }",
               "a Registry takes token mixers");
}

TEST_CASE("an argument of the wrong kind is one short compile error") {
  const auto given = [](const std::string& statement) {
    return "void f(const LanguageModel<Block<>>& model, const Parameters<float>& weights, Session<float>& session,\n"
           "std::vector<Token> tokens, std::vector<std::int64_t> wide, std::vector<float> list, View<float> logits,\n"
           "std::span<const Index> slots, Status status) {\n" +
           statement + ";\n}";
  };
  for (const char* call : {"session.forward(wide, logits)", "session.forward(wide, list, &status)",
                           "session.forward(std::span(wide), {}, {.slots = slots})", "Batch().add(wide)",
                           "generate(session, wide, {.max_tokens = 3})"})
    check_misuse(given(call), "Copy the ids into a std::vector<canon::Token>");
  check_misuse(given("session.forward(tokens, list)"), "Give the logits as view_of");
  for (const char* call : {"Trainer t(model, weights)", "Trainer<float> t(model, weights, {.rate = {}})",
                           "AdamW a(weights)", "Muon m(weights, {.rate = 1})"})
    check_misuse(given(call), "Const weights cannot be trained");
}

TEST_CASE("the type of any spec compiles") {
  const BlockSpec odd{AttentionSpec{.position = HardAlibi::Options{}},
                      ExpertsSpec{{false, Activation::Gelu}},
                      {At::AB, 3, false, true, true, true}};
  const BlockSpec lean{Mamba1Options{}, NoChannelMixer::Options{}};
  const BlockSpec rival{.residual = {ResidualSpec::Kind::Mhc, true}, .memory = PleNgrammerOptions{}};
  std::set<std::string> types{type_name({.block = {odd, lean, lean}}), type_name({.block = {rival}})};
  for (const Json& variant : Json::parse(run_canon("variants --json").output))
    types.insert(variant["type"].get<std::string>());
  check_types_compile(types);
}

TEST_CASE("reference: the types that canon info prints compile") {
  if (skipped()) return;
  std::set<std::string> types;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(reference_directory())) {
    const fs::path& path = entry.path();
    if (path.filename() != "config.json" && (path.parent_path().filename() != "configs" || path.extension() != ".json"))
      continue;
    types.insert(Json::parse(run_canon("info --json " + quote(path)).output)["type"].get<std::string>());
  }
  CHECK(types.size() >= 8);
  check_types_compile(types);
}

TEST_CASE("the CPU back end in a .cu file is a one-line error") {
  const Outcome outcome = compile("#include <canon/cpu/device.hpp>\n#define __CUDACC__\n#include <canon/cpu.hpp>\n");
  CHECK(outcome.errors.find("keep the CPU back end out of .cu files") != std::string::npos);
  CHECK(occurrences(outcome.errors, "error:") == 1);
}
