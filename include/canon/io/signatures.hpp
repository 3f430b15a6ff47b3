// Recognising the files that are most often given in place of the right one.
#pragma once

#include <canon/core/error.hpp>
#include <string>
#include <string_view>

namespace canon::detail {

inline void refuse_lfs_pointer(std::string_view bytes, const std::string& source) {
  require(!bytes.starts_with("version https://git-lfs"), source,
          ": this is a Git LFS pointer; fetch the file with `git lfs pull`");
}

/// Says what a file is if its first bytes tell. Binary data can start with anything, so call this only for text, or
/// for a file that is already known to be wrong.
inline void refuse_known_signature(std::string_view bytes, const std::string& source, const char* wanted) {
  const auto refuse = [&](bool found, const char* kind, const char* advice) {
    require(!found, source, ": this is ", kind, ", not ", wanted, advice);
  };
  refuse_lfs_pointer(bytes, source);
  const bool is_pickle = bytes.size() >= 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  refuse(is_pickle, "a pickle", "; convert it first");
  refuse(bytes.starts_with("PK\x03\x04"), "a PyTorch pickle or another zip archive", "; convert it first");
  refuse(bytes.starts_with("GGUF"), "a GGUF file", "");
  refuse(bytes.starts_with("\x93NUMPY"), "a .npy file", "");
  refuse(bytes.starts_with("\x1f\x8b"), "a gzip archive", "; unpack it first");
  for (const char* start : {"<!DOCTYPE html", "<!doctype html", "<html"})
    refuse(bytes.starts_with(start), "a web page", "; download the raw file");
}

/// For a file that must be text.
inline void refuse_binary(std::string_view bytes, const std::string& source, const char* wanted) {
  refuse_known_signature(bytes, source, wanted);
  require(bytes.substr(0, 8).find('\0') == std::string_view::npos && !bytes.starts_with("\xff\xfe") &&
              !bytes.starts_with("\xfe\xff"),
          source, ": this is not UTF-8 text; if it is UTF-16, save it as UTF-8");
}

}  // namespace canon::detail
