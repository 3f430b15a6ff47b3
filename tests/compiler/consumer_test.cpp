// The three ways into another project. Each builds tests/compiler/consumer outside the checkout.
#include <canon/canon.hpp>
#include <canon/io/json.hpp>
#include <regex>
#include <sstream>

#include "compiler/consumer/engine.hpp"
#include "compiler/project.hpp"

using namespace canon;

namespace {

/// What the consumer must print, from one pass of this build's own kernels.
std::vector<float> expected_outputs() {
  const Stack<Block<Attention<Rope>, SwiGlu, Canon<At::ABCD>>> block({.width = Engine::width});
  const Parameters<float> weights(Cpu{}, block.layout());
  constexpr Index tokens = 20;
  std::vector<float> x(tokens * Engine::width), y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i));
  Session(block, weights).forward({x.data(), tokens, Engine::width}, {y.data(), tokens, Engine::width});
  return y;
}

/// A compiler's arguments, but for those that name files and the threads that canon links.
std::vector<std::string> flags_in(const std::string& command) {
  const std::regex path(R"( (-I|-isystem |-o |-c )("[^"]*"|\S+)| -pthread)");
  std::istringstream words(std::regex_replace(command, path, ""));
  return {std::istream_iterator<std::string>(words), {}};
}

struct Consumer : Project {
  void build_and_run(const std::string& options) const {
    fs::copy(CANON_SOURCE_DIR "/tests/compiler/consumer", directory / "consumer");
    configure(directory / "consumer", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON " + options);
    cmake("--build " + quote(build));
    check_outputs("block");
    check_no_flags();
    check_no_extras();
  }

  void check_outputs(const char* program) const {
    CAPTURE(program);
    std::istringstream text(succeed(quote(build / program)));
    std::vector<float> actual{std::istream_iterator<float>(text), {}}, expected = expected_outputs();
    REQUIRE(actual.size() == expected.size());
    CHECK(testing::difference(column(actual), column(expected)) < 1e-4);
  }

  /// A file that links canon has the flags of one that does not, and those are only the language's version.
  void check_no_flags() const {
    std::map<std::string, std::vector<std::string>> flags;
    for (const Json& entry : Json::parse(read_file(build / "compile_commands.json"))) {
      const std::string command = entry["command"];
      for (const char* target : {"/plain.dir/", "/driver.dir/"}) {
        if (command.find(target) != std::string::npos) flags[target] = flags_in(command);
      }
    }
    REQUIRE(flags.size() == 2);
    CHECK(flags["/plain.dir/"] == flags["/driver.dir/"]);
    if (std::getenv("CXXFLAGS") == nullptr) CHECK(flags["/plain.dir/"].size() <= 2);
  }

  /// Nothing of canon's own is looked for, built, tested or installed.
  void check_no_extras() const {
    const std::string cache = read_file(build / "CMakeCache.txt");
    for (const char* package : {"Catch2_DIR", "benchmark_DIR", "CLI11_DIR", "Boost_DIR", "MPI_CXX", "CUDAToolkit"}) {
      CAPTURE(package);
      CHECK(cache.find(package) == std::string::npos);
    }
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(build)) {
      const std::string name = entry.path().filename().string();
      if (name.ends_with(".cpp.o")) CHECK((name == "engine.cpp.o" || name == "main.cpp.o"));
      if (name == "CTestTestfile.cmake") CHECK(read_file(entry.path()).find("add_test") == std::string::npos);
    }
    cmake("--install " + quote(build) + " --prefix " + quote(directory / "theirs"));
    CHECK(!fs::exists(directory / "theirs"));
  }
};

bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

}  // namespace

#ifdef CANON_INSTALLS
TEST_CASE_METHOD(Consumer, "the installed package works after a move, also in a program of plain and AVX files") {
  const fs::path prefix = directory / "moved";
  cmake("--install " + quote(CANON_BINARY_DIR) + " --prefix " + quote(directory / "installed"));
  fs::rename(directory / "installed", prefix);
  CHECK(succeed(quote(prefix / "bin/canon") + " info --json llama-canon") ==
        run_canon("info --json llama-canon").output);

  const std::string search = "-DCMAKE_PREFIX_PATH=" + quote(prefix);
  build_and_run(search + " -DCANON_FROM=package -DWITH_AVX=" + (has_avx2() ? "ON" : "OFF"));
  for (const char* program : {"plain_first", "avx_first"}) {
    if (has_avx2()) check_outputs(program);
  }

  build = directory / "playground";
  configure(CANON_SOURCE_DIR "/examples/own_playground", search + " " CANON_PLAYGROUND_PACKAGES);
}

// This compiles the kernels and the playground a second time, so it is left to ./run test-installed.
TEST_CASE_METHOD(Consumer, "a playground built on the installed package trains", "[.][installed-playground]") {
  configure(CANON_SOURCE_DIR "/examples/own_playground",
            install_canon() + " -DCMAKE_CXX_FLAGS=-O0 -DCANON_ISAS=native " CANON_PLAYGROUND_PACKAGES);
  cmake("--build " + quote(build));
  const auto losses_from = [&](const fs::path& program, const std::string& run) {
    succeed(quote(program) + R"( train conv-then-nope --task copy-small --settings '{"N": 4}' --context 10)" +
            " --layers 2 --steps 5 --output " + quote(directory / run));
    std::vector<double> losses;
    std::istringstream lines(read_file(directory / run / "metrics.jsonl"));
    for (std::string line; std::getline(lines, line);) {
      if (const Json record = Json::parse(line); record.contains("loss")) losses.push_back(record["loss"]);
    }
    return losses;
  };
  std::vector<double> actual = losses_from(build / "own_playground", "installed-run");
  std::vector<double> expected = losses_from(CANON_OWN_PLAYGROUND, "this-build-run");
  REQUIRE(expected.size() > 1);
  REQUIRE(actual.size() == expected.size());
  CHECK(testing::difference(column(actual), column(expected)) < 1e-3);
}
#endif

TEST_CASE_METHOD(Consumer, "add_subdirectory works with Eigen alone") {
  build_and_run("-DCANON_FROM=subdirectory -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON -DCANON_SOURCE=" +
                quote(snapshot()));
}

TEST_CASE_METHOD(Consumer, "FetchContent works from a git URL") {
  const fs::path source = snapshot();
  // A hook that runs the tests would otherwise point git at the checkout.
  for (const char* name : {"GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"}) unsetenv(name);
  succeed("cd " + quote(source) +
          " && export GIT_CONFIG_GLOBAL=/dev/null && git init -q && git add -A &&"
          " git -c user.name=test -c user.email=test@example.invalid commit -qm snapshot && git tag snapshot");
  build_and_run("-DCANON_FROM=git -DCANON_SOURCE=" + quote(source));
}
