// What ./run does about missing packages, for users who can and cannot install them.
#include "compiler/mock_machine.hpp"

namespace {

/// Debian, for a user who is not root and has no sudo.
struct Debian : MockMachine {
  Debian() {
    mock("id", "echo 1000");
    mock("apt-get");
    mock("make");
    mock("cmake");
    write_program(root / "build/release/demo", "echo trained");
    lack("");
  }

  /// Every package is installed but those that match the shell's `pattern`.
  void lack(const std::string& pattern) const {
    mock("dpkg-query", "case ${!#} in nothing" + (pattern.empty() ? "" : "|" + pattern) + ") exit 1 ;; esac\n" +
                           "if [[ $1 == -W ]]; then echo installed; else echo \"$0\"; fi");
  }

  /// Returns what ./run said.
  std::string check_demo_runs() const {
    const Outcome outcome = run("demo");
    CAPTURE(outcome.errors);
    CHECK(outcome.status == 0);
    CHECK(outcome.output == "trained\n");
    return outcome.errors;
  }
};

}  // namespace

TEST_CASE_METHOD(Debian, "run: with no way to install them, optional packages are skipped") {
  lack("*openmpi*|ninja-build|libdlpack-dev");
  SECTION("there is no sudo") {}
  SECTION("sudo refuses") { mock("sudo", "exit 1"); }
  check_holds(check_demo_runs(),
              "without these optional packages: ninja-build libdlpack-dev libopenmpi-dev openmpi-bin");
  CHECK(calls().find("apt-get") == std::string::npos);
  mock("ctest");
  CHECK(run("test").status == 0);
}

TEST_CASE_METHOD(Debian, "run: a required package is named, and may have come from elsewhere") {
  lack("libcli11-dev|cmake|openmpi-bin");
  mock("nvcc");  // With a toolkit, the build also tries to fill .deps/offline.
  check_holds(check_demo_runs(), "run as root: apt-get install cmake libcli11-dev\n");

  fs::remove(directory / "bin/cmake");
  const Outcome outcome = run("demo");
  CHECK(outcome.status != 0);
  CHECK(outcome.errors.ends_with("this needs cmake, which is not installed\n"));
}

TEST_CASE_METHOD(Debian, "run: an optional package that apt cannot supply keeps no other from being installed") {
  lack("catch2|openmpi-bin");
  mock("apt-get", "[[ $* != *openmpi* ]]");
  SECTION("as root") { mock("id", "echo 0"); }
  SECTION("through sudo") { mock("sudo", "\"$@\""); }
  check_holds(check_demo_runs(), "without these optional packages: openmpi-bin\n");
  check_holds(calls(), "apt-get install -y -qq catch2\n");
}

TEST_CASE_METHOD(Debian, "run: a job that needs a missing tool names it") {
  lack("clang*|qemu-user");
  for (const auto& [job, tool] : {std::pair{"lint", "needs clang-tidy-22"}, {"arm", "apt-get install qemu-user"}}) {
    const Outcome outcome = run(job);
    CHECK(outcome.status != 0);
    check_holds(outcome.errors, tool);
  }
}
