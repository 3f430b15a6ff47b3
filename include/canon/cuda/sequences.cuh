// A call's sequences, where kernels can read them.
#pragma once

#include <canon/core/sequences.hpp>
#include <canon/cuda/launch.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(sequence_table);

/// Tokens `first` up to `end` of a sequence. It is empty for the spare tiles between sequences.
struct TokenTile {
  Sequence sequence;
  Index first, end;
};

struct DeviceSequences {
  Index count = 0;
  Index rows = 0;
  Index longest = 0;
  Index first_slot = 0;
  const Sequence* table = nullptr;  ///< Null if all have one length and their slots follow each other.

  __device__ Sequence at(Index i) const {
    return table != nullptr ? table[i] : Sequence{i * longest, longest, first_slot + i};
  }

  __device__ Sequence of_row(Index row) const {
    return at(table == nullptr ? row / longest : last_where([&](Index i) { return table[i].first <= row; }));
  }

  /// Tiles of `size` tokens never cross a boundary. Ragged sequence i starts at tile i + first / size.
  constexpr Index tiles(Index size) const {
    return table == nullptr ? count * ceil_div(longest, size) : most_tiles(size);
  }
  constexpr Index most_tiles(Index size) const { return count + rows / size; }

  /// The first tile of sequence `i`.
  __device__ Index first_tile(Index i, Index size) const {
    return table == nullptr ? i * ceil_div(longest, size) : i + table[i].first / size;
  }
  /// Which sequence a tile belongs to.
  __device__ Index owner_of_tile(Index index, Index size) const {
    if (table == nullptr) return index / ceil_div(longest, size);
    return last_where([&](Index i) { return first_tile(i, size) <= index; });
  }

  __device__ TokenTile tile(Index index, Index size) const {
    const Index i = owner_of_tile(index, size);
    const Sequence sequence = at(i);
    const Index first = (index - first_tile(i, size)) * size;
    return {sequence, first, first + size < sequence.length ? first + size : sequence.length};
  }

 private:
  template <class Holds>
  __device__ Index last_where(Holds holds) const {
    Index low = 0;
    for (Index high = count - 1; low < high;) {
      const Index middle = (low + high + 1) / 2;
      holds(middle) ? low = middle : high = middle - 1;
    }
    return low;
  }
};

/// A table travels as kernel arguments. Unlike a copy from the host, that never waits, and a graph keeps the values.
inline DeviceSequences upload(const Launch& launch, const Sequences& sequences, Index rows) {
  DeviceSequences result{sequences.count(), rows};
  if (result.count == 0) return result;
  const Sequence head = sequences.at(0, rows);
  result.first_slot = head.slot;
  bool regular = head.slot != no_slot;
  for (Index i = 0; i < result.count; ++i) {
    const Sequence sequence = sequences.at(i, rows);
    regular = regular && sequence.length == head.length && sequence.slot == head.slot + i;
    result.longest = std::max(result.longest, sequence.length);
  }
  if (regular && !launch.is_measuring()) return result;

  auto* table = launch.arena().take<Sequence>(result.count);
  std::array<Sequence, 128> part;
  for (Index first = 0; first < result.count; first += std::ssize(part)) {
    const Index count = std::min(std::ssize(part), result.count - first);
    for (Index i = 0; i < count; ++i) part[i] = sequences.at(first + i, rows);
    launch.elements(sequence_table, 1, count, [=] __device__(Index, Index i) { table[first + i] = part[i]; });
  }
  result.table = table;
  return result;
}

}  // namespace canon::detail::gpu
