// Handing what the owner set on a file over to the file that replaces it.
#pragma once

#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <filesystem>
#include <string>

namespace canon::detail {

/// Copies those that this process may. Linux keeps a file's access control list among them.
inline void copy_extended_attributes([[maybe_unused]] const std::filesystem::path& from, [[maybe_unused]] int to) {
#ifdef __linux__
  constexpr std::size_t largest = 65536;  // The kernel's limit on a value, and on the list of names.
  const std::string access_list = "system.posix_acl_access";
  std::string value(largest, '\0');
  const auto copy = [&](const char* name) {
    const auto size = ::getxattr(from.c_str(), name, value.data(), value.size());
    if (size >= 0) ::fsetxattr(to, name, value.data(), static_cast<std::size_t>(size), 0);
  };
  std::string names(largest + 1, '\0');
  ::listxattr(from.c_str(), names.data(), largest);
  for (std::size_t at = 0; names[at] != '\0'; at = names.find('\0', at) + 1) {
    if (&names[at] != access_list) copy(&names[at]);
  }
  // The list comes last, since it can take away the right to set the others. The directory may have passed one on.
  ::fremovexattr(to, access_list.c_str());
  copy(access_list.c_str());
#endif
}

/// Gives the open file `to` the owner, group, permissions and extended attributes of `from`, as far as this process and
/// the file system allow. If the group cannot be kept, the new one gets no more access than everyone has.
inline void copy_attributes(const std::filesystem::path& from, int to) {
  struct stat original{};
  if (::stat(from.c_str(), &original) != 0) return;
  constexpr auto same_owner = static_cast<uid_t>(-1);
  const bool keeps_group =
      ::fchown(to, original.st_uid, original.st_gid) == 0 || ::fchown(to, same_owner, original.st_gid) == 0;
  copy_extended_attributes(from, to);
  const mode_t everyone = original.st_mode & S_IRWXO;
  const mode_t group = original.st_mode & (keeps_group ? mode_t{S_IRWXG} : everyone << 3);
  ::fchmod(to, (original.st_mode & S_IRWXU) | group | everyone);
}

}  // namespace canon::detail
