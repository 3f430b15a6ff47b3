// The library's own config, of type "canon", for models that no other family describes.
#pragma once

#include <canon/io/families/common.hpp>
#include <canon/io/spec_json.hpp>

namespace canon::detail {

inline constexpr Index own_format_version = 1;
inline constexpr const char* own_model_type = "canon";

inline FamilyModel read_own(const Json& json, const Registry& registry) {
  const Fields config(json, "");
  config.expect(config.size("format_version", own_format_version) <= own_format_version, "format_version", "at most ",
                own_format_version, ": a later version of the library wrote this file");
  FamilyModel model{.rules = {stored_frequencies()}};
  FieldReader{.fields = config.object("model"), .registry = &registry}.read(model.spec);
  return model;
}

inline Json write_own(const ModelSpec& spec) {
  return {{"model_type", own_model_type}, {"format_version", own_format_version}, {"model", FieldWriter::json(spec)}};
}

/// It refers to the registry, which has the user's policies that a config may name.
inline Family own_family(const Registry& registry) {
  return {.model_type = own_model_type,
          .keys = {"format_version", "model"},
          .read = [&registry](const Json& json) { return read_own(json, registry); },
          .write = write_own};
}

}  // namespace canon::detail
