// Headers that come after a host's macros, such as Qt's `slots` or Xlib's `Status`.
#include "compiler/project.hpp"

namespace {

const std::vector<std::string> host_macros{"slots",   "signals", "emit",    "None", "Status",
                                           "Success", "check",   "require", "min",  "max"};

/// Every header that docs/api.md lets a program include.
std::vector<std::string> public_headers() {
  std::vector<std::string> headers{"canon.hpp",           "cpu.hpp",
                                   "inspect.hpp",         "io.hpp",
                                   "playground.hpp",      "io/corpus_file.hpp",
                                   "io/grammar_file.hpp", "model/dynamic_model.hpp",
                                   "model/type_name.hpp", "text.hpp"};
  for (const fs::directory_entry& file : fs::directory_iterator(CANON_SOURCE_DIR "/include/canon/tasks"))
    headers.push_back("tasks/" + file.path().filename().string());
  for (const char* name : {"mixer_suite", "model_checks", "matrix", "kernel", "device_kernel", "cases", "fusion_cases"})
    headers.push_back(std::string("testing/") + name + ".hpp");
#ifdef CANON_HAS_BENCHMARK
  headers.emplace_back("testing/benchmark.hpp");
#endif
#ifdef CANON_HAS_CUDA
  headers.emplace_back("cuda.cuh");
#endif
  return headers;
}

std::string run_compiler(const std::string& options, const std::string& code) {
  const TemporaryDirectory directory;
  write_file(directory / "host.cpp", code);
  return succeed(CANON_COMPILE " " CANON_LIBRARY_HEADERS " -std=c++20 -DCANON_COMPILED_CUDA_KERNELS " + options + " " +
                 quote(directory / "host.cpp"));
}

}  // namespace

TEST_CASE("no public header expands a host's macro, and each leaves them defined") {
  std::string definitions;
  std::string uses;
  for (const std::string& name : host_macros) {
    definitions.append("#define ").append(name).append(" HOSTS_MACRO\n");
    uses.append(name).append(" ");
  }
  for (const std::string& header : public_headers()) {
    CAPTURE(header);
    const std::string text =
        run_compiler("-E -P", canon::detail::join(definitions, "#include <canon/", header, ">\nAFTER ", uses, "\n"));
    const std::string after = text.substr(text.rfind("AFTER "));
    CHECK(text.find("HOSTS_MACRO") == text.size() - after.size() + std::string("AFTER ").size());
    for (const std::string& name : host_macros) CHECK(after.find(name) == std::string::npos);
  }
}

TEST_CASE("a model compiles after Qt's and Xlib's macros") {
  CHECK(run_compiler("-fsyntax-only -Wall -Werror -DCANON_COMPILED_KERNELS", R"(
#define slots
#define signals public
#define emit
#define Status int
#define None 0L
#define Success 0
#include <canon/io.hpp>

Status main() {
  const canon::LanguageModel<canon::Block<canon::Canon<>>> model({.vocab = 9, .width = 16});
  const canon::Parameters<float> weights(canon::Cpu{}, model.layout());
  canon::Session session(model, weights);
  return canon::generate(session, std::vector{1, 2})[0] == None ? Success : 1;
})")
            .empty());
}
