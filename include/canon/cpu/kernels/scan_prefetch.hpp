// Fetching a scan's next chunk while the products of the present one run.
#pragma once

#include <canon/cpu/kernels/lookahead.hpp>

namespace canon::detail::inline CANON_ISA {

/// A list of cache lines, which the innermost loop of a product fetches a few at a time. A chunk needs several times as
/// many lines for each step as a large product does. So unlike Lookahead, this works out their addresses beforehand.
class LineQueue {
 public:
  explicit LineQueue(Arena& arena) : lines_(arena.take<std::uintptr_t>(capacity)) {}

  /// Replaces what is still to be fetched. Views may be absent, and lines that find no room are left out.
  void expect(std::initializer_list<Extent> views) {
    next_ = end_ = lines_;
    expect_also(views);
  }
  [[gnu::noinline]] void expect_also(std::initializer_list<Extent> views) {
    std::uintptr_t* end = end_;
    for (const Extent view : views) {
      const Index bytes = view.cols * view.element;
      if (end - lines_ + view.rows * (bytes / (burst * line) + 2) > capacity) continue;
      for (Index r = 0; r < view.rows; ++r) {
        const std::uintptr_t row = view.start + r * view.stride * view.element;
        const std::uintptr_t last = (row + bytes - 1) / line * line - (burst - 1) * line;
        for (std::uintptr_t address = row / line * line; address < last; address += burst * line) *end++ = address;
        *end++ = last;
      }
    }
    end_ = end;
  }

  CANON_INLINE void fetch_some() {
    if (next_ == end_) return;
    const std::uintptr_t first = *next_++;
    CANON_UNROLL
    for (Index i = 0; i < burst; ++i) fetch_line(first + i * line);
  }

 private:
  static constexpr Index line = Arena::alignment;
  static constexpr Index burst = 3;  ///< The neighbouring lines that an entry stands for.
  static constexpr Index capacity = 2048;

  std::uintptr_t* lines_;
  std::uintptr_t* next_ = nullptr;
  std::uintptr_t* end_ = nullptr;
};

}  // namespace canon::detail::inline CANON_ISA
