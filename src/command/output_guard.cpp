#include "output_guard.hpp"

#include <canon/io/checkpoint.hpp>

#include "playground/run_files.hpp"

namespace canon::detail::command {
namespace {

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::error_code ignored;
  return {fs::directory_iterator(directory, ignored), {}};
}

bool is_run(const fs::path& directory) { return is_present(directory / resume_file_name); }

bool is_model_of_run(const fs::path& directory) {
  return directory.filename() == model_folder_name && is_run(directory.parent_path());
}

/// Empty if the config is missing or cannot be read.
Json config_in(const fs::path& directory) {
  try {
    return read_json(directory / "config.json");
  } catch (const Error&) {
    return Json::object();
  }
}

/// A folder with some other program's config.json is none, nor is one with only an output named model.safetensors.
bool is_checkpoint(const fs::path& directory) {
  return is_model_of_run(directory) || (has_usual_weights(directory) && is_present(directory / "config.json")) ||
         config_in(directory).contains("transformers_weights");
}

/// Whether a file of this name is part of the checkpoint, or would be opened in place of it.
bool belongs_to_checkpoint(const fs::path& file) {
  const fs::path directory = file.parent_path();
  if (!is_checkpoint(directory)) return false;
  const std::string name = file.filename().string();
  const bool is_reserved = weight_files(directory).contains(name) || name == resume_file_name ||
                           name == "config.json" || name == "generation_config.json" ||
                           config_in(directory).value("transformers_weights", Json()) == name;
  // Other programs' parts of it: the tokenizer, and the weights in other formats.
  const bool is_companion = name.ends_with(".json") || name.starts_with("tokenizer") ||
                            name.starts_with("pytorch_model") || name.ends_with(".pth") ||
                            (name.starts_with("model") && name.ends_with(".safetensors"));
  return is_reserved || (is_companion && is_present(file));
}

bool belongs_to_run(const fs::path& file) {
  const fs::path name = file.filename();
  return is_run(file.parent_path()) &&
         (name == resume_file_name || name == stable_file_name || name == metrics_file_name ||
          name == model_folder_name || name == lock_file_name);
}

}  // namespace

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path place = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  return place.has_filename() ? place : place.parent_path();
}

void check_output_file(const fs::path& output, const std::vector<fs::path>& inputs) {
  std::error_code ignored;
  // Every name that the output goes by: its own, that of what it links to, and those of the inputs' links to it.
  std::vector<fs::path> names{resolved(fs::absolute(output, ignored).parent_path()) / output.filename(),
                              resolved(output)};
  for (const fs::path& input : inputs) {
    require(!fs::equivalent(input, output, ignored), output.string(), ": the output would replace the input");
    for (const fs::path& directory : {resolved(input), resolved(input) / model_folder_name}) {
      for (const fs::path& file : entries_of(directory)) {
        if (fs::equivalent(file, output, ignored)) names.push_back(file);
      }
    }
  }
  for (const fs::path& name : names) {
    require(!belongs_to_run(name), output.string(), ": the output would replace a file of the run in ",
            name.parent_path().string(), "; give another --output");
    require(!belongs_to_checkpoint(name), output.string(), ": the output would ", is_present(name) ? "replace" : "hide",
            " a file of the checkpoint in ", name.parent_path().string(), "; give another --output");
  }
}

void check_run_directory(const fs::path& output) {
  require(is_run(output) || !is_checkpoint(resolved(output)), output.string(),
          ": this is a checkpoint's directory, and a run here would hide it; give another --output");
}

void check_tuning_output(const fs::path& output, bool is_one_file) {
  constexpr const char* advice = "; remove it, or give another --output";
  require(!is_present(output) || (!is_one_file && is_folder(output)), output.string(), ": this is there already",
          advice);
  if (is_one_file) return check_output_file(output, {});
  const bool holds_model = is_run(output) || is_model_of_run(resolved(output)) || has_usual_weights(output) ||
                           is_present(output / "config.json") || !read_companions(output).empty();
  require(!holds_model, output.string(), ": this has files of a model or a run already", advice);
}

}  // namespace canon::detail::command
