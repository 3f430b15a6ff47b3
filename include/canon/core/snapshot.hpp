// The label on a slot's saved state, which says what that state fits.
#pragma once

#include <array>
#include <canon/core/layout.hpp>
#include <cstdint>
#include <string>

namespace canon::detail {

/// The start of a snapshot. The used bytes of each of Slots::parts() follow it, with no gaps.
struct SnapshotLabel {
  std::array<char, 8> format{'c', 'a', 'n', 'o', 'n', 'S', 'S', '1'};
  std::uint64_t scalar = 0;
  std::uint64_t parameters = 0;  ///< A hash of their names and shapes.
  std::uint64_t states = 0;      ///< A hash of their kinds and shapes.
  std::uint64_t model_id = 0;

  static SnapshotLabel of(const Layout& layout, DType type, std::uint64_t id) {
    SnapshotLabel label{.scalar = static_cast<std::uint64_t>(type), .model_id = id};
    for (const ParamEntry& entry : layout.params()) {
      for (const Slice& slice : entry.slices) label.add_tensor(slice.name, slice.size, entry.depth);
    }
    for (const StateEntry& entry : layout.states()) mix(label.states, entry.kind, entry.rows, entry.cols, entry.window);
    return label;
  }

  void add_tensor(const std::string& name, Index size, Index depth) {
    mix(parameters, Random(0, name).bits(), size, depth);
  }

  /// Refuses a snapshot that does not fit what this labels.
  void check(const auto& arguments, const SnapshotLabel& found) const {
    arguments.expect(found.format == format, "these bytes are not a snapshot, or one of a later format");
    arguments.expect(found.scalar == scalar, "the snapshot is of another scalar type");
    arguments.expect(found.states == states, "the snapshot is of another model: its state has other shapes");
    arguments.expect(found.parameters == parameters, "the snapshot is of another model: it has other tensors");
    arguments.expect(found.model_id == model_id, "the snapshot is of another model: its model_id differs");
  }

 private:
  static void mix(std::uint64_t& hash, auto... values) {
    ((hash = Random(hash ^ static_cast<std::uint64_t>(values)).bits()), ...);
  }
};

}  // namespace canon::detail
