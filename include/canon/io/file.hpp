// Reading files by mapping them, and writing them so that none is ever seen half written. POSIX only.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <canon/core/error.hpp>
#include <canon/io/file_attributes.hpp>
#include <cerrno>
#include <filesystem>
#include <optional>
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

/// Repeats a system call for as long as one of the host's signal handlers interrupts it.
auto uninterrupted(const auto& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// Refuses a path that the system would cut short.
inline void check_path(const fs::path& path) {
  require(path.native().find('\0') == std::string::npos, path.c_str(), ": the path goes on after a NUL character");
}

/// A path that leads to the same place after the host has changed its working directory.
inline fs::path anchored(const fs::path& path) {
  check_path(path);
  require(!path.empty(), "the path to write to is empty");
  std::error_code error;
  fs::path absolute = fs::absolute(path, error);
  require(!error, path.string(), ": cannot find the working directory: ", error.message());
  return absolute;
}

/// An open file. If opening failed, get() is negative and errno says why.
class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags, mode_t mode = 0666)
      : number_(uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, mode); })) {
    // In place of a standard stream that the host has closed, the file would receive what the host prints.
    if (number_ >= 0 && number_ <= STDERR_FILENO)
      ::close(std::exchange(number_, ::fcntl(number_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  }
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
    const auto written = uninterrupted([&] { return ::write(file.get(), bytes.data(), bytes.size()); });
    check_system_call(written >= 0, path, "write it");
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

class MappedFile {
 public:
  explicit MappedFile(const fs::path& path) {
    check_path(path);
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

/// Makes the names in a directory survive a power cut. One that cannot be read or synced at all is left to the system.
inline void sync_folder(const fs::path& directory) {
  const Descriptor folder(directory, O_RDONLY | O_DIRECTORY);
  if (folder.get() < 0) return;
  const bool is_synced = uninterrupted([&] { return ::fsync(folder.get()); }) == 0;
  check_system_call(is_synced || errno == EINVAL || errno == ENOTSUP, directory, "write it");
}

/// Where a chain of symbolic links ends, whether or not a file is there.
inline fs::path link_target(const fs::path& path) {
  constexpr int most_links = 40;
  fs::path target = path;
  for (int i = 0; i < most_links; ++i) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(target, not_a_link);
    if (not_a_link) return target;
    target = target.parent_path() / next;
  }
  fail(path.string(), ": its symbolic links form a loop");
}

struct StagingOptions {
  bool follow_link = true;  ///< False replaces a symbolic link itself, and leaves its target as it is.
  fs::path predecessor{};   ///< The file whose attributes to take if none is being replaced.
};

/// A file that takes its name only on commit(), with the attributes of the file that it replaces. If that never comes,
/// it is removed. Where the system allows it has no name at all until flush(), so even a killed process leaves nothing.
class StagedFile {
 public:
  explicit StagedFile(fs::path path, const StagingOptions& options = {})
      : shown_(std::move(path)), target_(options.follow_link ? link_target(anchored(shown_)) : anchored(shown_)),
        staged_(temporary_name(target_)) {
    std::error_code ignored;
    require(!fs::exists(shown_, ignored) || is_file(shown_), shown_.string(),
            ": is not a regular file, so it is not replaced");
    const fs::path& original = is_file(target_) ? target_ : options.predecessor;
    ::unlink(staged_.c_str());  // A dead process may have had this one's id.
    create(is_file(original) ? S_IRUSR | S_IWUSR : 0666);
    copy_attributes(original, open_file().get());
  }
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile() { ::unlink(staged_.c_str()); }

  /// The name that it may have until it is committed.
  const fs::path& temporary_path() const { return staged_; }

  void write(std::string_view bytes) { write_all(open_file(), bytes, shown_); }
  /// Moves the place of the next write. Bytes that are passed over and never written are zeros.
  void seek(std::int64_t offset) {
    check_system_call(::lseek(open_file().get(), offset, SEEK_SET) >= 0, shown_, "write it");
  }
  void resize(std::int64_t bytes) {
    check_system_call(uninterrupted([&] { return ::ftruncate(open_file().get(), bytes); }) == 0, shown_, "write it");
  }

  /// Ends the writing and closes the file. After this, a full disk can no longer fail the commit.
  void flush() {
    check_system_call(uninterrupted([&] { return ::fsync(open_file().get()); }) == 0, shown_, "write it");
    if (!nameless_.empty()) {
      const auto link = [&] {
        return ::linkat(AT_FDCWD, nameless_.c_str(), AT_FDCWD, staged_.c_str(), AT_SYMLINK_FOLLOW);
      };
      check_system_call(uninterrupted(link) == 0, shown_, "create it");
    }
    file_.reset();
  }
  /// After flush(). The first half of commit(), for several files whose directory is then synced once.
  void rename() {
    check_system_call(uninterrupted([&] { return ::rename(staged_.c_str(), target_.c_str()); }) == 0, shown_,
                      "replace it");
  }
  void commit() {
    rename();
    sync_folder(target_.parent_path());
  }

 private:
  static fs::path temporary_name(const fs::path& path) {
    static std::atomic<int> count = 0;
    const std::string start = path.filename().string().substr(0, 200);  // A name has at most 255 bytes.
    return path.parent_path() / join(start, ".", ::getpid(), "-", count++, ".partial");
  }

  void create(mode_t mode) {
#ifdef O_TMPFILE
    if (file_.emplace(target_.parent_path(), O_WRONLY | O_TMPFILE, mode).get() >= 0) {
      nameless_ = join("/proc/self/fd/", file_->get());
      if (is_present(nameless_)) return;
      nameless_.clear();
    }
#endif
    check_system_call(file_.emplace(staged_, O_WRONLY | O_CREAT | O_EXCL, mode).get() >= 0, shown_, "create it");
  }

  const Descriptor& open_file() const {
    if (!file_) fail(shown_.string(), ": is already complete");
    return *file_;
  }

  fs::path shown_;     ///< As the caller wrote it, for messages.
  fs::path target_;    ///< What commit() replaces.
  fs::path staged_;    ///< Its name between flush() and commit().
  fs::path nameless_;  ///< How to reach it before that, if it has no name.
  std::optional<Descriptor> file_;
};

/// If this fails, a file that was at `path` is left as it was.
inline void replace_file(const fs::path& path, std::string_view bytes) {
  StagedFile file(path);
  file.write(bytes);
  file.flush();
  file.commit();
}

inline void create_folder(const fs::path& directory) {
  const fs::path whole = anchored(directory);
  fs::path existing = whole;
  while (!is_present(existing) && existing.has_relative_path()) existing = existing.parent_path();
  std::error_code error;
  fs::create_directories(whole, error);
  require(!error, directory.string(), ": cannot create the directory: ", error.message());
  for (fs::path created = whole; created != existing; created = created.parent_path())
    sync_folder(created.parent_path());
}

}  // namespace canon::detail
