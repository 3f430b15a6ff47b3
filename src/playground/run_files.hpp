// The names in a run's directory.
#pragma once

namespace canon::detail {

inline constexpr const char* resume_file_name = "resume.safetensors";
/// A resume file from the last step before the rate fell, from which a longer run can go on.
inline constexpr const char* stable_file_name = "stable.safetensors";
inline constexpr const char* metrics_file_name = "metrics.jsonl";
inline constexpr const char* model_folder_name = "model";
inline constexpr const char* lock_file_name = ".lock";

}  // namespace canon::detail
