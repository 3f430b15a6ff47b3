// Writing over files that exist, inside a process that is not ours.
#include <sys/resource.h>
#include <sys/xattr.h>

#include <canon/io.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

struct Fixture {
  TemporaryDirectory directory;
  fs::path path = directory / "a.safetensors";

  /// Writes a file of one number, and calls `meanwhile` when it is half written.
  static void write(const fs::path& to, float value, const std::function<void()>& meanwhile = [] {}) {
    const auto values = [&] {
      meanwhile();
      return std::vector{value};
    };
    write_safetensors(to, std::vector{OutputTensor::floats("x", DType::F32, {1}, values)});
  }
  static float value_in(const fs::path& file) { return Safetensors(file)["x"].floats<float>()[0]; }
};

struct stat status_of(const fs::path& path) {
  struct stat status{};
  REQUIRE(::stat(path.c_str(), &status) == 0);
  return status;
}
mode_t mode_of(const fs::path& path) { return status_of(path).st_mode & 0777; }

/// Empty if the file has none of that name.
std::string attribute_of(const fs::path& path, const char* name) {
  std::string value(256, '\0');
  value.resize(std::max<ssize_t>(::getxattr(path.c_str(), name, value.data(), value.size()), 0));
  return value;
}

/// In the kernel's encoding: the owner may read and write, and one other user may read.
std::string access_list() {
  struct Entry {
    std::uint16_t tag, rights;
    std::uint32_t id = UINT32_MAX;
  };
  const std::array entries{Entry{.tag = 0x01, .rights = 6}, Entry{.tag = 0x02, .rights = 4, .id = 1234},
                           Entry{.tag = 0x04, .rights = 0}, Entry{.tag = 0x10, .rights = 4},
                           Entry{.tag = 0x20, .rights = 0}};
  return std::string("\2\0\0\0", 4) + std::string(reinterpret_cast<const char*>(entries.data()), sizeof entries);
}

}  // namespace

TEST_CASE_METHOD(Fixture, "a replaced file keeps its permissions, owner and attributes") {
  write(path, 1);
  for (const mode_t mode : {0600, 0664, 0440}) {
    REQUIRE(::chmod(path.c_str(), mode) == 0);
    write(path, 2);
    CHECK(mode_of(path) == mode);
  }

  // Only root can give a file away, and only some file systems have attributes. Whatever could be set must stay.
  REQUIRE(::chmod(path.c_str(), 0600) == 0);
  const std::map<std::string, std::string> attributes{{"user.origin", "lab"},
                                                      {"system.posix_acl_access", access_list()}};
  std::map<std::string, std::string> kept;
  for (const auto& [name, value] : attributes) {
    ::setxattr(path.c_str(), name.c_str(), value.data(), value.size(), 0);
    kept[name] = attribute_of(path, name.c_str());
  }
  const bool is_given_away = ::chown(path.c_str(), 1234, 5678) == 0;
  const struct stat before = status_of(path);
  CAPTURE(is_given_away);
  write(path, 3);
  CHECK(value_in(path) == 3);
  CHECK(status_of(path).st_uid == before.st_uid);
  CHECK(status_of(path).st_gid == before.st_gid);
  CHECK(status_of(path).st_mode == before.st_mode);
  for (const auto& [name, value] : kept) CHECK(attribute_of(path, name.c_str()) == value);
}

TEST_CASE_METHOD(Fixture, "writing to a symbolic link replaces its target") {
  fs::create_directory(directory / "disk");
  fs::create_symlink("disk/b", path);
  fs::create_symlink(path, directory / "latest");
  for (const float value : {1.0F, 2.0F}) {
    write(directory / "latest", value);
    CHECK((fs::is_symlink(path) && fs::is_symlink(directory / "latest")));
    CHECK(value_in(directory / "disk/b") == value);
  }
  fs::create_symlink("loop", directory / "loop");
  CHECK_ERROR("form a loop", write(directory / "loop", 1));
}

TEST_CASE_METHOD(Fixture, "a private model stays private when it is saved in other shards") {
  const presets::Llama model({.vocab = 9, .width = 16});
  const Parameters<float> weights(Cpu{}, model.layout());
  save_checkpoint(directory.path(), model, weights);
  for (const char* name : {"config.json", "model.safetensors"}) REQUIRE(::chmod((directory / name).c_str(), 0600) == 0);
  save_checkpoint(directory.path(), model, weights, {.shard_bytes = 4000});
  CHECK(directory.file_count() > 3);
  for (const fs::directory_entry& file : fs::directory_iterator(directory.path())) CHECK(mode_of(file) == 0600);
}

TEST_CASE_METHOD(Fixture, "a model is saved in more shards than the process may open files") {
  const presets::Llama model({.vocab = 9, .width = 2, .layers = 16});
  const Parameters<float> weights(Cpu{}, model.layout());
  rlimit before{};
  REQUIRE(getrlimit(RLIMIT_NOFILE, &before) == 0);
  const rlimit few{.rlim_cur = 64, .rlim_max = before.rlim_max};
  REQUIRE(setrlimit(RLIMIT_NOFILE, &few) == 0);
  const std::string error = error_of([&] {
    save_checkpoint(directory.path(), model, weights, {.shard_bytes = 1});
    Checkpoint(directory.path()).load(Cpu{}, model);
  });
  setrlimit(RLIMIT_NOFILE, &before);
  CHECK(error == "(no error)");
  CHECK(directory.file_count() == 16 * 9 + 3 + 2);
}

TEST_CASE_METHOD(Fixture, "a file goes where it was meant to when the host changes its directory") {
  const fs::path before = fs::current_path();
  fs::create_directory(directory / "elsewhere");
  fs::current_path(directory.path());
  const std::string error = error_of([&] { write(path.filename(), 1, [] { fs::current_path("elsewhere"); }); });
  fs::current_path(before);
  REQUIRE(error == "(no error)");
  CHECK(value_in(path) == 1);
  CHECK(directory.file_count() == 2);
}

TEST_CASE_METHOD(Fixture, "what a host prints to a closed stream stays out of a file") {
  const int saved = ::dup(STDERR_FILENO);
  ::close(STDERR_FILENO);
  ssize_t printed = 0;
  const std::string error = error_of([&] { write(path, 1, [&] { printed = ::write(STDERR_FILENO, "log", 3); }); });
  ::dup2(saved, STDERR_FILENO);
  ::close(saved);
  REQUIRE(error == "(no error)");
  CHECK(printed == -1);
  CHECK(value_in(path) == 1);
}

TEST_CASE_METHOD(Fixture, "any name that the system takes can be written, and no other") {
  write(directory / std::string(255, 'n'), 1);
  CHECK(value_in(directory / std::string(255, 'n')) == 1);
  CHECK_ERROR("NUL", write(directory / std::string("a\0b", 3), 1));
  CHECK(directory.file_count() == 1);
}
