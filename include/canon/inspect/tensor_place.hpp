// What a tensor's name says of its place in a model.
#pragma once

#include <algorithm>
#include <canon/core/scalar.hpp>
#include <charconv>
#include <string>
#include <string_view>

namespace canon::detail {

struct TensorPlace {
  Index layer = -1;    ///< For a tensor outside the blocks.
  std::string type{};  ///< The name less the layer, any other number and ".weight", such as "self_attn.q_proj".
};

inline TensorPlace place_of(std::string_view name) {
  constexpr std::string_view blocks = "model.layers.";
  TensorPlace place;
  if (name.starts_with(blocks)) {
    name.remove_prefix(blocks.size());
    std::from_chars(name.data(), name.data() + name.size(), place.layer);
  }
  while (!name.empty()) {
    const std::string_view part = name.substr(0, name.find('.'));
    name.remove_prefix(std::min(part.size() + 1, name.size()));
    if (part == "model" || part == "weight" || part.find_first_not_of("0123456789") == part.npos) continue;
    place.type.append(place.type.empty() ? "" : ".").append(part);
  }
  return place;
}

}  // namespace canon::detail
