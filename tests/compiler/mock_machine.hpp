// A copy of ./run on a machine of mocks: its path has the shell's plain tools, and whatever a test adds.
#pragma once

#include "compiler/project.hpp"

struct MockMachine {
  TemporaryDirectory directory;
  fs::path root = directory / "canon";

  MockMachine() {
    for (const fs::path& folder : {root, directory / "bin"}) fs::create_directory(folder);
    for (const char* part : {"run", "tools"})
      fs::copy(fs::path(CANON_SOURCE_DIR) / part, root / part, fs::copy_options::recursive);
    succeed(
        "for tool in bash cat chmod cp dirname env getconf grep mkdir mv paste realpath rm sed sleep sort tail tee"
        " timeout xargs; do ln -s \"$(command -v $tool)\" " +
        quote(directory / "bin") + "; done");
  }

  /// Writes a program that notes its name and arguments in calls(), and then runs `script`.
  void write_program(const fs::path& path, const std::string& script) const {
    fs::create_directories(path.parent_path());
    write_file(path,
               "#!/usr/bin/env bash\necho \"${0##*/} $*\" >>" + quote(directory / "calls") + "\n" + script + "\n");
    fs::permissions(path, fs::perms::owner_all);
  }
  void mock(const std::string& command, const std::string& script = "") const {
    write_program(directory / "bin" / command, script);
  }

  Outcome run(const std::string& arguments) const {
    return run_shell("env -i PATH=" + quote(directory / "bin") + " " + quote(root / "run") + " " + arguments);
  }
  std::string calls() const { return read_file(directory / "calls"); }
};
