// Reading files by mapping them, and writing them so that none is ever seen half written. POSIX only.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <canon/core/error.hpp>
#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

namespace canon::detail {

namespace fs = std::filesystem;

/// Raises the error in errno unless `succeeded`.
inline void check_system_call(bool succeeded, const fs::path& path, const char* action) {
  const int code = errno;
  if (!succeeded) fail(path.string(), ": cannot ", action, ": ", std::generic_category().message(code));
}

inline bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}
inline bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// True for a link that leads nowhere, too, so that opening it can say so.
inline bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }
  int get() const { return number_; }

 private:
  int number_;
};

/// `path` names the file in errors.
inline void write_all(const Descriptor& file, std::string_view bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const auto written = ::write(file.get(), bytes.data(), bytes.size());
    check_system_call(written >= 0 || errno == EINTR, path, "write it");
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

class MappedFile {
 public:
  explicit MappedFile(const fs::path& path) {
    require(path.native().find('\0') == std::string::npos, path.c_str(), ": the path goes on after a NUL character");
    const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // Or opening a pipe would wait for ever.
    if (file.get() < 0 && errno == ENOENT) {
      std::error_code not_a_link;
      const fs::path target = fs::read_symlink(path, not_a_link);
      require(!!not_a_link, path.string(), ": is a link to ", target.string(), ", which is missing");
      errno = ENOENT;
    }
    struct stat status{};
    check_system_call(file.get() >= 0 && ::fstat(file.get(), &status) == 0, path, "open it");
    require(S_ISREG(status.st_mode), path.string(),
            S_ISDIR(status.st_mode) ? ": is a directory, not a file" : ": is not a regular file");
    require(status.st_size > 0, path.string(), ": the file is empty");
    size_ = static_cast<std::size_t>(status.st_size);
    data_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
    check_system_call(data_ != MAP_FAILED, path, "map it");
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { ::munmap(data_, size_); }

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_;
  std::size_t size_;
};

/// A file written under a temporary name. It takes its own on commit(), and is removed if that never comes.
class StagedFile {
 public:
  explicit StagedFile(fs::path path)
      : path_(std::move(path)), staged_(temporary_name(path_)), file_(staged_, O_WRONLY | O_CREAT | O_TRUNC) {
    check_system_call(file_.get() >= 0, path_, "create it");
  }
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile() { ::unlink(staged_.c_str()); }

  void write(std::string_view bytes) { write_all(file_, bytes, path_); }
  /// After this, a full disk can no longer fail the commit.
  void flush() { check_system_call(::fsync(file_.get()) == 0, path_, "write it"); }
  void commit() { check_system_call(::rename(staged_.c_str(), path_.c_str()) == 0, path_, "replace it"); }

 private:
  static fs::path temporary_name(const fs::path& path) {
    static std::atomic<int> count = 0;
    std::error_code ignored;
    require(!fs::exists(path, ignored) || is_file(path), path.string(),
            ": is not a regular file, so it is not replaced");
    return join(path.string(), ".", ::getpid(), "-", count++, ".partial");
  }

  fs::path path_, staged_;
  Descriptor file_;
};

/// If this fails, a file that was at `path` is left as it was.
inline void replace_file(const fs::path& path, std::string_view bytes) {
  StagedFile file(path);
  file.write(bytes);
  file.flush();
  file.commit();
}

inline void create_folder(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  require(!error, directory.string(), ": cannot create the directory: ", error.message());
}

}  // namespace canon::detail
