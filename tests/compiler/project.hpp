// Another CMake project, in a temporary directory outside the checkout.
#pragma once

#include "support/files.hpp"
#include "support/test.hpp"

inline std::string succeed(const std::string& command) {
  const Outcome outcome = run_shell("(" + command + ")");
  CAPTURE(command, outcome.output, outcome.errors);
  REQUIRE(outcome.status == 0);
  return outcome.output;
}

inline std::string cmake(const std::string& arguments) { return succeed(quote(CANON_CMAKE) + " " + arguments); }

struct Project {
  TemporaryDirectory directory;
  fs::path build = directory / "build";

  /// A copy of canon's sources as they are now, whether or not they have been committed.
  fs::path snapshot() const {
    fs::create_directory(directory / "canon");
    for (const char* part : {"CMakeLists.txt", "benchmarks", "cmake", "examples", "include", "src", "tests"})
      fs::copy(fs::path(CANON_SOURCE_DIR) / part, directory / "canon" / part, fs::copy_options::recursive);
    return directory / "canon";
  }

  /// Installs this build, and returns the option with which CMake finds it.
  std::string install_canon() const {
    cmake("--install " + quote(CANON_BINARY_DIR) + " --prefix " + quote(directory / "prefix"));
    return "-DCMAKE_PREFIX_PATH=" + quote(directory / "prefix");
  }

  /// Writes a project whose CMakeLists.txt ends with `commands`, and returns its folder.
  fs::path write_project(const std::string& name, const std::string& commands) const {
    fs::create_directories(directory / name);
    write_file(directory / name / "CMakeLists.txt",
               "cmake_minimum_required(VERSION 3.21)\nproject(" + name + " LANGUAGES CXX)\n" + commands + "\n");
    return directory / name;
  }

  std::string configure_arguments(const fs::path& source, const std::string& options) const {
    return "-S " + quote(source) + " -B " + quote(build) + " " CANON_CONFIGURE " " + options;
  }
  std::string configure(const fs::path& source, const std::string& options) const {
    return cmake(configure_arguments(source, options));
  }
};

/// Checks that `text` holds `part`, and shows both if it does not.
inline void check_holds(const std::string& text, const std::string& part) {
  CAPTURE(text, part);
  CHECK(text.find(part) != std::string::npos);
}
