// The damaged files that every reader must refuse, by name and cause and with little memory.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <functional>

#include "files.hpp"
#include "fuzz/target.hpp"
#include "test.hpp"

/// While it lives, allocations fail once they add up to `more` bytes. AddressSanitizer cannot work under such a limit.
class MemoryLimit {
 public:
  explicit MemoryLimit([[maybe_unused]] rlim_t more) {
    getrlimit(RLIMIT_DATA, &before_);
#if defined(__linux__) && !defined(CANON_SANITIZED)
    std::ifstream usage("/proc/self/statm");
    rlim_t pages = 0;
    for (int field = 0; field < 6; ++field) usage >> pages;
    const rlimit limit{pages * sysconf(_SC_PAGESIZE) + more, before_.rlim_max};
    setrlimit(RLIMIT_DATA, &limit);
#endif
  }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit() { setrlimit(RLIMIT_DATA, &before_); }

 private:
  rlimit before_{};
};

/// Feeds a reader files of one name.
class Refusals {
 public:
  using Read = std::function<void(const fs::path&)>;

  Refusals(const char* name, Read read) : path_(directory_ / name), read_(std::move(read)) {}

  /// A `size` extends the file with zeros, which take no room on disk.
  void check(const std::string& bytes, const char* cause, std::uintmax_t size = 0) const {
    write_file(path_, bytes);
    if (size > 0) fs::resize_file(path_, size);
    const MemoryLimit limit(64 << 20);
    const std::string message = error_of([&] { read_(path_); });
    CAPTURE(message, cause);
    CHECK(message.starts_with(path_.string()));
    CHECK(message.find(cause) != std::string::npos);
    CHECK((message.size() < 600 && message.find('\n') == std::string::npos));
  }

  void check_other_formats() const {
    check("", "empty");
    check("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n", "Git LFS pointer");
    check("\x80\x02\x8a\nl\xfc\x9c\x46\xf9 j", "pickle");
    check("PK\x03\x04 and so on", "PyTorch pickle");
    check("GGUF\x03 and so on", "GGUF");
    check("\x1f\x8b\x08 and so on", "gzip");
    check("<!DOCTYPE html>\n<html>", "web page");
  }

 private:
  TemporaryDirectory directory_;
  fs::path path_;
  Read read_;
};

inline std::string too_many_values() { return "{\"a\":[" + std::string(canon::detail::max_json_values, ','); }

inline void check_damaged_json(const char* name, const Refusals::Read& read) {
  const Refusals refusals(name, read);
  refusals.check_other_formats();
  for (const char* start : {"{", "{\"a", "{\"a\": [1,", "{\"a\": \"\\"}) refusals.check(start, "truncated");
  refusals.check("{\"a\": 1,\n}", "no comma after the last item");
  refusals.check("{// why\n}", "no comments");
  refusals.check("{\"a\": \"caf\xe9\"}", "ill-formed UTF-8");
  refusals.check({"\xff\xfe{\0}\0", 6}, "UTF-16");
  refusals.check("{\"a\":" + std::string(100'000, '['), "nested more than 64 deep");
  refusals.check(too_many_values(), "more than 2097152 values");
  refusals.check("{\"a\": \"b\"}", "more than the limit", std::uintmax_t{1} << 33);
}

/// `good` is a file that the reader accepts.
inline void check_damaged_safetensors(const std::string& good, const char* name, const Refusals::Read& read) {
  const Refusals refusals(name, read);
  refusals.check_other_formats();
  for (const std::size_t size : {std::size_t{1}, std::size_t{8}, std::size_t{20}, good.size() - 1})
    refusals.check(good.substr(0, size), "truncated");
  refusals.check(good + "x", "belong to no tensor");
  refusals.check(std::string(8, '\xff') + "{}", "truncated");
  refusals.check(fuzz::framed("{\"a\":" + std::string(100'000, '['), ""), "nested more than 64 deep");
  refusals.check(fuzz::framed(too_many_values(), ""), "more than 2097152 values");
  refusals.check(std::string("\0\0\0\0\1\0\0\0{\"a\": \"b\"}", 18), "more than the limit", std::uintmax_t{1} << 33);
}
