// Fetching the next inputs while the present ones are worked on.
#pragma once

#include <array>
#include <canon/cpu/simd/pack.hpp>

namespace canon::detail::inline CANON_ISA {

/// Asks for the line `bytes` after `place`, which need not be in the same object.
CANON_INLINE void fetch_ahead(const void* place, Index bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(place) + bytes));
}

/// The rows of a head or of a block are too short and far apart for the processor to see them coming, and a burst of
/// prefetches stalls as long as the loads would. So products ask for a few lines before each register tile.
class Lookahead {
 public:
  /// Replaces what is still to be fetched, last view first. Views may be absent. Given the `calls` of fetch_some that
  /// will follow, it spreads the lines over them.
  void expect(std::initializer_list<Extent> views, Index calls = 0) {
    Index lines = count_ = offset_ = 0;
    for (const Extent& view : views) {
      if (view.rows * view.cols == 0) continue;
      views_.at(count_++) = {view.start, view.rows, view.cols * view.element, view.stride * view.element};
      lines += view.rows * (ceil_div(view.cols * view.element, line) + 1);
    }
    pace_ = calls > 0 ? std::min<Index>(ceil_div(lines, calls), 48) : 8;
  }

  void fetch_some() {
    for (Index left = pace_; left > 0 && count_ > 0; --left) {
      Rows& rows = views_[count_ - 1];
      for (; offset_ < rows.bytes && left > 0; offset_ += line, --left) fetch(rows.start + offset_);
      if (offset_ < rows.bytes) return;
      fetch(rows.start + rows.bytes - 1);
      offset_ = 0;
      rows.start += rows.stride;
      if (--rows.count == 0) --count_;
    }
  }

 private:
  static constexpr Index line = Arena::alignment;

  struct Rows {
    std::uintptr_t start;
    Index count, bytes, stride;
  };

  static void fetch(std::uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
  }

  std::array<Rows, 10> views_{};
  Index pace_ = 0, count_ = 0, offset_ = 0;
};

}  // namespace canon::detail::inline CANON_ISA
