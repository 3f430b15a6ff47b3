// How the rows of a call divide into sequences, and whose state each one continues.
#pragma once

#include <algorithm>
#include <bitset>
#include <canon/core/view.hpp>
#include <span>
#include <vector>

namespace canon {

/// The slot of a sequence that starts from nothing and leaves no state behind, such as padding.
inline constexpr Index no_slot = -1;

/// One sequence of a call: `length` rows from row `first`.
struct Sequence {
  Index first = 0;       ///< Counted from the call's first row.
  Index length = 0;      ///< It may be zero.
  Index slot = no_slot;  ///< The state that it continues.
};

/// A ragged batch. Both lists are in host memory, and are not copied: a temporary one lasts only to the end of its
/// statement.
struct Sequences {
  /// Sequence i is rows offsets[i] up to offsets[i + 1], from 0 to the row count. Left out, all rows are one sequence.
  std::span<const Index> offsets{};
  /// The state slot of each sequence, or no_slot. Left out, sequence i has slot i.
  std::span<const Index> slots{};

  /// The number of sequences, which is 1 if `offsets` is left out.
  Index count() const { return offsets.empty() ? 1 : std::ssize(offsets) - 1; }

  /// Sequence `i` of a call with `rows` rows.
  Sequence at(Index i, Index rows) const {
    const Index slot = slots.empty() ? i : slots[i];
    return offsets.empty() ? Sequence{0, rows, slot} : Sequence{offsets[i], offsets[i + 1] - offsets[i], slot};
  }
};

/// The offsets of `count` sequences of `length` rows each.
inline std::vector<Index> equal_offsets(Index count, Index length) {
  require(count >= 0 && length >= 0, "equal_offsets: ", count, " sequences of ", length, " rows");
  std::vector<Index> offsets(count + 1);
  for (Index i = 0; i <= count; ++i) offsets[i] = i * length;
  return offsets;
}

namespace detail {

void check_offsets(const auto& arguments, const Sequences& sequences, Index rows) {
  const auto offsets = sequences.offsets;
  if (offsets.empty()) return;
  arguments.expect(offsets.front() == 0, "offsets start at ", offsets.front(), ", not 0");
  for (Index i = 1; i < std::ssize(offsets); ++i) {
    arguments.expect(offsets[i] >= offsets[i - 1], "offsets fall from ", offsets[i - 1], " to ", offsets[i]);
  }
  arguments.expect(offsets.back() == rows, "offsets end at ", offsets.back(), ", but there are ", rows, " rows");
}

void check_slots(const auto& arguments, const Sequences& sequences, Index slot_count) {
  const auto slots = sequences.slots;
  if (slots.empty()) {
    arguments.expect(sequences.count() <= slot_count, sequences.count(), " sequences, but only ", slot_count, " slots");
    return;
  }
  arguments.expect(std::ssize(slots) == sequences.count(), slots.size(), " slots named for ", sequences.count(),
                   " sequences");
  for (const Index slot : slots) {
    arguments.expect(slot >= no_slot && slot < slot_count, "slot ", slot, " is not one of the ", slot_count, " slots");
  }
  // A window of slots at a time, so that finding repeats needs no allocation.
  constexpr Index window = 4096;
  for (Index base = 0; base < slot_count; base += window) {
    std::bitset<window> seen;
    for (const Index slot : slots) {
      if (slot < base || slot >= base + window) continue;
      arguments.expect(!seen[slot - base], "slot ", slot, " is named twice");
      seen[slot - base] = true;
    }
  }
}

/// Checks an optional state that holds `rows` × `cols` for each slot, and the slots that the sequences name in it.
void check_state(const auto& arguments, const char* name, Extent state, Index rows, Index cols,
                 const Sequences& sequences) {
  if (state.absent()) return;
  const Index slots = rows > 0 ? std::max<Index>(state.rows / rows, 1) : 0;
  arguments.shape(name, state, slots * rows, cols);
  if (rows > 0 && arguments.passed()) check_slots(arguments, sequences, slots);
}

/// The tokens that a sequence's slot saw before this call.
constexpr Index start_of(Sequence sequence, View<const Index> positions) {
  return positions && sequence.slot != no_slot ? positions(sequence.slot, 0) : 0;
}

/// One head's channels of one sequence.
template <class T>
constexpr View<T> head_of(View<T> view, Sequence sequence, Index head, Index size) {
  return view.row_range(sequence.first, sequence.length).columns(head * size, size);
}

/// One slot's rows of a state. Absent if the state is, or for no_slot.
template <class T>
constexpr View<T> slot_rows(View<T> state, Index slot, Index rows) {
  return slot == no_slot ? View<T>{} : state.row_range(slot * rows, rows);
}

}  // namespace detail
}  // namespace canon
