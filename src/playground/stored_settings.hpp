// The settings that a run stored, which may be older than some of today's options.
#pragma once

#include <canon/io/json.hpp>

namespace canon::detail {

/// With each option that the task, the model or the training has gained since, at its default. A new option's default
/// must therefore be what runs did without it. `directory` names the run in errors.
Json completed_settings(const Json& stored, const fs::path& directory);

/// Refuses, by the first key that differs, settings other than those that the run began with.
void check_same_settings(const Json& stored, const Json& wanted, const fs::path& directory);

/// The same for a run that extends the stored one, and so may differ in its length, its decay and how often it reports.
void check_extending_settings(const Json& stored, const Json& wanted, const fs::path& directory);

}  // namespace canon::detail
