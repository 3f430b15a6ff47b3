// Keeps two processes from writing to one directory.
#pragma once

#include <sys/file.h>

#include <canon/io/file.hpp>

#include "playground/run_files.hpp"

namespace canon::detail {

/// Creates the directory. The system lets go of the lock however the process ends.
class DirectoryLock {
 public:
  explicit DirectoryLock(const fs::path& directory) : file_(lock_file(directory), O_RDWR | O_CREAT) {
    check_system_call(file_.get() >= 0, directory, "write to it");
    // Any other failure means a file system without locks, which is no reason to stop.
    require(::flock(file_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK, directory.string(),
            ": another process is using this directory");
  }

 private:
  static fs::path lock_file(const fs::path& directory) {
    create_folder(directory);
    return directory / lock_file_name;
  }

  Descriptor file_;
};

/// Removes what a killed process had staged for `file`. Call it only under the lock.
inline void remove_staged(const fs::path& file) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(file.parent_path(), ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(file.filename().string()) && name.ends_with(".partial")) fs::remove(entry.path(), ignored);
  }
}

}  // namespace canon::detail
