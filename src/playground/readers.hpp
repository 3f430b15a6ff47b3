// The parts of an experiment file that have readers of their own.
#pragma once

#include <canon/io/json.hpp>

#include "playground/experiment.hpp"
#include "playground/task_presets.hpp"

namespace canon::detail {

/// `defaults` with the keys that `changes` has replaced.
inline Json changed(Json defaults, const Json& changes) {
  defaults.update(changes);
  return defaults;
}

/// A list's items and some values may be just a name, which stands for an object with that one key.
inline Json as_object(const Json& value, const char* key, const std::string& label) {
  require(value.is_string() || value.is_object(), label, " must be a name or an object, not ", value.type_name());
  return value.is_string() ? Json{{key, value}} : value;
}

struct TaskSetup {
  const playground::TaskPreset* preset;
  std::shared_ptr<const tasks::Task> task;
  Json description;
  /// For a task that sets the length of training, the windows that it takes at a context.
  std::function<Index(Index context)> windows{};
  std::vector<fs::path> files{};  ///< Those that it was read from.
  std::vector<playground::SampledFile> sampled_files{};
};

/// `given` has the preset's `name` and changes to its settings.
TaskSetup read_task(const Fields& given, const fs::path& directory);

/// The part of read_task for text and tokens. `settings` has every key.
void read_corpus_task(const Fields& settings, const fs::path& directory, TaskSetup& setup);

/// Stored settings, with today's description in place of the former one of each of these files.
std::string with_sampled_checksums(std::string stored, const std::vector<playground::SampledFile>& files);

/// What read_task needs to make a task again from its description. That does not say where the data is, so `file` and
/// `validation` do: each is a path, a list of paths, or empty.
Json task_settings(const Fields& description, const Json& file, const Json& validation = {});

/// In the description of a training, which is the same however a step's windows are divided.
inline constexpr const char* windows_per_step_key = "batch × accumulate × ranks";

/// Each takes a description that any release stored, and adds the keys that it lacks, at their defaults.
Json completed_task(const Fields& description);
Json completed_model(const Fields& description);
Json completed_training(const Fields& description);

/// Refuses keys that the `model` of an experiment cannot have.
void check_model_keys(const Fields& model);

/// `given` has the keys of a variant, and `model` those that all variants share. The experiment has its task, its
/// training and the variants before this one. Keys of `given` that the caller has asked for are left to it.
playground::Variant read_variant(const Fields& given, const Json& model, const playground::Experiment& experiment,
                                 const playground::Models* models);

/// The index of the variant with a name. `label` starts the error if there is none.
std::size_t find_variant(const std::vector<playground::Variant>& variants, const std::string& name,
                         const std::string& label);

}  // namespace canon::detail
