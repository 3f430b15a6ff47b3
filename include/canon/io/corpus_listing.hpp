// From the paths that a user gives to the files of a corpus, with those for validation set apart.
#pragma once

#include <algorithm>
#include <canon/io/file.hpp>
#include <set>
#include <string>
#include <vector>

namespace canon::detail {

inline bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

inline std::string ascii_lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

inline bool has_extension_of_ids(const fs::path& file) {
  return is_one_of(ascii_lower_case(file.extension().string()), {".bin", ".npy"});
}

/// A text that sorts as people count, with shard_9 before shard_10: each number is padded with zeros.
inline std::string natural_key(std::string_view name) {
  constexpr std::size_t padded_digits = 24;
  std::string key;
  while (!name.empty()) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (digits > 0) key.append(padded_digits - std::min(digits, padded_digits), '0');
    key += name.substr(0, digits + 1);
    name.remove_prefix(std::min(digits + 1, name.size()));
  }
  return key;
}

/// What systems, editors and nanoGPT leave beside the data.
inline bool is_beside_data(const fs::path& entry) {
  const std::string name = ascii_lower_case(entry.filename().string());
  return name.starts_with('.') || name.ends_with('~') ||
         is_one_of(fs::path(name).stem().string(), {"readme", "license"}) ||
         is_one_of(name, {"prepare.py", "meta.pkl", "__pycache__", "__macosx", "thumbs.db", "desktop.ini"});
}

/// The same for every name and link of one file or directory.
using FileIdentity = std::pair<dev_t, ino_t>;

/// Refuses a path that leads nowhere.
inline FileIdentity identity_of(const fs::path& path) {
  check_path(path);
  struct stat status{};
  check_system_call(::stat(path.c_str(), &status) == 0, path, "open it");
  return {status.st_dev, status.st_ino};
}

/// Appends the files in a directory and below it, in natural order. `visited` keeps links from leading in a circle.
inline void add_files_below(const fs::path& directory, std::set<FileIdentity>& visited, std::vector<fs::path>& files) {
  if (!visited.insert(identity_of(directory)).second) return;
  std::set<std::pair<std::string, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); entry != fs::directory_iterator(); entry.increment(error)) {
    if (!is_beside_data(entry->path())) entries.emplace(natural_key(entry->path().filename().string()), entry->path());
  }
  require(!error, directory.string(), ": cannot list it: ", error.message());
  for (const auto& [key, path] : entries) {
    if (is_folder(path)) {
      add_files_below(path, visited, files);
    } else {
      files.push_back(path);
    }
  }
}

/// For ids, the .bin and .npy files if there are any. Otherwise all the others that are not empty.
inline std::vector<fs::path> data_files_in(const fs::path& directory, bool wants_text) {
  std::vector<fs::path> files;
  std::set<FileIdentity> visited;
  add_files_below(directory, visited, files);
  const bool has_ids = std::ranges::any_of(files, has_extension_of_ids);
  std::erase_if(files, [&](const fs::path& file) {
    std::error_code unreadable;
    if (has_ids && !wants_text) return !has_extension_of_ids(file);
    return has_extension_of_ids(file) || fs::file_size(file, unreadable) == 0;
  });
  require(!files.empty(), directory.string(), ": the directory has ",
          has_ids ? "no text, only token ids, which the task tokens reads" : "no data");
  for (std::size_t i = 0; wants_text && i < files.size(); ++i) {
    constexpr std::size_t examined_bytes = 1024;
    require(MappedFile(files[i]).bytes().substr(0, examined_bytes).find('\0') == std::string_view::npos,
            files[i].string(), ": this is not UTF-8 text; move it, or name the files in place of their directory");
  }
  return files;
}

/// What the words of a name say that a file is for. Where they disagree, the later of these wins.
enum class NamedUse : std::uint8_t { None, Test, Development, Training, Validation };

inline NamedUse use_in_name(const std::string& name) {
  NamedUse use = NamedUse::None;
  std::string word;
  for (const char letter : ascii_lower_case(name) + ' ') {
    if ((letter >= 'a' && letter <= 'z') || static_cast<unsigned char>(letter) > 127) {
      word += letter;
      continue;
    }
    if (word == "test") use = std::max(use, NamedUse::Test);
    if (is_one_of(word, {"dev", "eval"})) use = std::max(use, NamedUse::Development);
    if (is_one_of(word, {"train", "training"})) use = std::max(use, NamedUse::Training);
    if (is_one_of(word, {"val", "valid", "validation"})) use = NamedUse::Validation;
    word.clear();
  }
  return use;
}

/// A file's own name decides, or else the nearest of its directories that says anything. But all that lies in a
/// directory for validation is for that.
inline NamedUse use_in_path(const fs::path& path) {
  NamedUse use = NamedUse::None;
  for (const fs::path& name : path) {
    if (const NamedUse said = use_in_name(name.string()); said != NamedUse::None && use != NamedUse::Validation)
      use = said;
  }
  return use;
}

/// The files of some paths, in order, with what each one's name says.
class NamedFiles {
 public:
  /// A path's own name counts only beside others, so one file or directory is always taken at the user's word.
  NamedFiles(const std::vector<fs::path>& paths, bool wants_text) {
    for (const fs::path& path : paths) {
      const fs::path last = path.has_filename() ? path.filename() : path.parent_path().filename();
      const fs::path name = paths.size() > 1 ? last : fs::path();
      for (const fs::path& file : is_folder(path) ? data_files_in(path, wants_text) : std::vector{path})
        files_.emplace_back(file, use_in_path(name / file.lexically_relative(path)));
    }
    // Test, dev and eval are common words, which mean a split only beside a file that says "train".
    if (!with({NamedUse::Training}).empty()) return;
    for (auto& [file, use] : files_) use = use == NamedUse::Validation ? use : NamedUse::None;
  }

  std::vector<fs::path> with(std::initializer_list<NamedUse> uses) const {
    std::vector<fs::path> found;
    for (const auto& [file, use] : files_) {
      if (std::ranges::count(uses, use) > 0) found.push_back(file);
    }
    return found;
  }

  /// Those that are named for validation, or else for the next best thing.
  std::vector<fs::path> held_out() const {
    for (const NamedUse use : {NamedUse::Validation, NamedUse::Development}) {
      if (std::vector<fs::path> found = with({use}); !found.empty()) return found;
    }
    return with({NamedUse::Test});
  }

 private:
  std::vector<std::pair<fs::path, NamedUse>> files_;
};

/// A file that is given for validation is taken whatever its name. A directory gives the files that are named for it,
/// or else all that are not named for training.
inline std::vector<fs::path> validation_files(const fs::path& path, bool wants_text) {
  const NamedFiles named({path}, wants_text);
  std::vector<fs::path> files = named.held_out();
  if (files.empty()) files = named.with({NamedUse::None});
  require(!files.empty(), path.string(), ": this is given for validation, but its files are named for training");
  return files;
}

}  // namespace canon::detail
