// The decoding state of a number of sequences, as it lies in device memory.
#pragma once

#include <algorithm>
#include <canon/core/device.hpp>
#include <canon/core/layout.hpp>
#include <limits>
#include <span>
#include <vector>

namespace canon::detail {

/// One state of every slot, as bytes. A slot has `rings` of `items`: a cache's tokens, or else one item.
struct SlotBytes {
  std::byte* data = nullptr;
  Index rings = 1;
  Index items = 1;
  Index item_bytes = 0;
  bool is_cache = false;

  Index slot_bytes() const { return rings * items * item_bytes; }

  /// What matters of a slot that has seen at most `tokens`.
  View<std::byte> used(Index slot, Index tokens) const {
    return {data + slot * slot_bytes(), rings, (is_cache ? std::min(tokens, items) : items) * item_bytes,
            items * item_bytes};
  }
};

/// A position and every State of a layout, for each of `count` slots. A state's slots follow each other by rows.
template <class T>
class Slots {
 public:
  Slots(const Layout& layout, Index count, Index capacity, Arena& memory) : count_(count) {
    add({.item_bytes = bytes_of<Index>}, memory);
    for (const StateEntry& entry : layout.states()) {
      const Index rows = entry.rows_per_slot(capacity);
      const Index element = entry.kind == StateEntry::Kind::Recurrent ? bytes_of<Accum<T>> : bytes_of<T>;
      require(static_cast<double>(count) * static_cast<double>(rows) * static_cast<double>(entry.cols) < 0x1p44, count,
              " sequences of ", capacity, " tokens need more state than any machine holds");
      if (entry.kind == StateEntry::Kind::Cache && rows > 0) {
        add({nullptr, entry.rows, rows / entry.rows, entry.cols * element, true}, memory);
        if (entry.window == 0 || entry.window > capacity) limit_ = capacity;
      } else {
        add({.item_bytes = rows * entry.cols * element}, memory);
      }
      shapes_.push_back({parts_.back().data, count * rows, entry.cols});
    }
    for (const SlotBytes& part : parts_)
      spare_bytes_ = std::max({spare_bytes_, std::min(part.slot_bytes(), most_spare_bytes), part.rings});
    if (count > 1) spare_ = memory.take<std::byte>(spare_bytes_);
  }

  /// The most tokens that a sequence may have. Windows and recurrent states set no limit.
  Index limit() const { return limit_; }
  /// [slots, 1]: how many tokens each has seen.
  View<Index> positions() const { return {reinterpret_cast<Index*>(parts_.front().data), count_, 1}; }

  template <class U>
  View<U> view(State state) const {
    const View<std::byte>& shape = shapes_[state.entry];
    return {reinterpret_cast<U*>(shape.data), shape.rows, shape.cols};
  }

  /// All that a slot holds, with its position first.
  std::span<const SlotBytes> parts() const { return parts_; }

  /// Starts a slot afresh. Caches keep their bytes, since nothing reads past a slot's position.
  void reset(const Backend auto& device, Index slot) {
    for (const SlotBytes& part : parts_) device.zero(part.used(slot, 0));
  }

  /// `from` has seen at most `tokens`.
  void copy(const Backend auto& device, Index from, Index to, Index tokens) {
    for (const SlotBytes& part : parts_) device.copy(part.used(to, tokens), part.used(from, tokens));
  }

  /// Gives each slot of the cycle first, sources[first], ... the state of the next. None has seen more than `tokens`.
  void rotate(const Backend auto& device, std::span<const Index> sources, Index first, Index tokens) {
    for (const SlotBytes& part : parts_) {
      const Index bytes = part.used(first, tokens).cols;
      const Index step = spare_bytes_ / part.rings;
      for (Index start = 0; start < bytes; start += step) {
        const View<std::byte> spare{spare_, part.rings, std::min(step, bytes - start)};
        const auto piece = [&](Index slot) { return part.used(slot, tokens).columns(start, spare.cols); };
        device.copy(spare, piece(first));
        Index slot = first;
        for (; sources[slot] != first; slot = sources[slot]) device.copy(piece(slot), piece(sources[slot]));
        device.copy(piece(slot), spare);
      }
    }
  }

 private:
  /// A rotation goes a piece at a time, so that it needs no spare slot.
  static constexpr Index most_spare_bytes = Index{1} << 20;

  void add(SlotBytes part, Arena& memory) {
    part.data = memory.take<std::byte>(count_ * part.slot_bytes());
    parts_.push_back(part);
  }

  Index count_;
  Index limit_ = std::numeric_limits<Index>::max();
  std::vector<SlotBytes> parts_;
  std::vector<View<std::byte>> shapes_;  // Of each State, in elements.
  std::byte* spare_ = nullptr;
  Index spare_bytes_ = 0;
};

}  // namespace canon::detail
