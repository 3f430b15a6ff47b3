#include "playground/stored_settings.hpp"

#include "playground/readers.hpp"

namespace canon::detail {
namespace {

/// Other settings take their defaults from these. Naming these first points to the key that the user changed.
constexpr std::array leading_keys{"task",  "training",  "name",  "type",   "format", "context", windows_per_step_key,
                                  "steps", "optimizer", "width", "layers", "heads"};

void check_same(const Json& stored, const Json& wanted, const std::string& key, const fs::path& directory,
                const char* advice) {
  if (stored == wanted) return;
  if (stored.is_object() && wanted.is_object()) {
    const auto check = [&](const std::string& name) {
      check_same(stored.value(name, Json()), wanted.value(name, Json()), key.empty() ? name : join(key, ".", name),
                 directory, advice);
    };
    for (const char* name : leading_keys) check(name);
    for (const Json* side : {&wanted, &stored}) {
      for (const auto& item : side->items()) check(item.key());
    }
    return;
  }
  const bool alike = stored.is_array() && wanted.is_array() && stored.size() == wanted.size();
  for (std::size_t i = 0; alike && i < stored.size() && stored[i].is_structured(); ++i)
    check_same(stored[i], wanted[i], join(key, "[", i, "]"), directory, advice);
  fail(directory.string(), ": the run here has ", excerpt(key, 200), " = ", shown(stored), ", not ", shown(wanted),
       "; ", advice);
}

}  // namespace

Json completed_settings(const Json& stored, const fs::path& directory) {
  const Fields fields(stored, directory.string() + ": the stored ");
  return changed(stored, {{"task", completed_task(fields.object("task"))},
                          {"model", completed_model(fields.object("model"))},
                          {"training", completed_training(fields.object("training"))}});
}

void check_same_settings(const Json& stored, const Json& wanted, const fs::path& directory) {
  if (stored != wanted)
    check_same(completed_settings(stored, directory), wanted, "", directory,
               "use its settings to resume it, or another --output");
}

void check_extending_settings(const Json& stored, const Json& wanted, const fs::path& directory) {
  const auto without_length = [](Json settings) {
    for (const char* key : {"steps", "decay", "decay_steps", "floor", "log_every", "evaluations", "inspections"})
      settings["training"].erase(key);
    return settings;
  };
  check_same(without_length(completed_settings(stored, directory)), without_length(wanted), "", directory,
             "use its settings to extend it");
}

}  // namespace canon::detail
