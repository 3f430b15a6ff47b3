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

/// How far `to` lies after `from`, which need not be in the same object.
inline Index bytes_between(const void* from, const void* to) {
  return static_cast<Index>(reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from));
}

/// The rows of a head or of a block are too short and far apart for the processor to see them coming, and a burst of
/// prefetches stalls as long as the loads would. So the innermost loops of products ask for one line at a time.
class Lookahead {
 public:
  /// Replaces what is still to be fetched, last view first. Views may be absent.
  void expect(std::initializer_list<Extent> views) {
    line_ = row_end_ = 0;
    count_ = 0;
    expect_first(views);
  }
  /// Adds views, which go before the others.
  [[gnu::noinline]] void expect_first(std::initializer_list<Extent> views) {
    for (const Extent& view : views) {
      if (view.rows * view.cols == 0) continue;
      views_.at(count_++) = {.start = view.start,
                             .count = view.rows,
                             .bytes = view.cols / view.block * view.element,
                             .stride = view.stride / view.block * view.element};
    }
  }

  CANON_INLINE void fetch_one() {
    if (line_ >= row_end_) {
      if (count_ == 0) return;
      Rows& rows = views_[count_ - 1];
      line_ = rows.start / line_bytes * line_bytes;
      row_end_ = rows.start + rows.bytes;
      rows.start += rows.stride;
      count_ -= --rows.count == 0 ? 1 : 0;
    }
    __builtin_prefetch(reinterpret_cast<const void*>(line_), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    line_ += line_bytes;
  }
  void fetch_some(Index lines) {
    for (Index i = 0; i < lines; ++i) fetch_one();
  }

 private:
  static constexpr std::uintptr_t line_bytes = Arena::alignment;

  struct Rows {
    std::uintptr_t start;
    Index count, bytes, stride;
  };

  std::uintptr_t line_ = 0, row_end_ = 0;
  std::array<Rows, 10> views_{};
  Index count_ = 0;
};

}  // namespace canon::detail::inline CANON_ISA
