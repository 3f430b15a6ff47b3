// Fetching the next inputs while the present ones are worked on.
#pragma once

#include <array>
#include <canon/cpu/simd/pack.hpp>

namespace canon::detail::inline CANON_ISA {

/// The level that a line is fetched to. The values are those that __builtin_prefetch takes.
enum class Cache : std::uint8_t { Second = 2, First = 3 };

/// Whatever calls this must be inlined too, since g++ drops a call that does nothing but prefetch.
template <Cache Level = Cache::First>
CANON_INLINE void fetch_line(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(Level));
}

/// Asks for the line `bytes` after `place`, which need not be in the same object.
CANON_INLINE void fetch_ahead(const void* place, Index bytes) {
  fetch_line(reinterpret_cast<std::uintptr_t>(place) + bytes);
}

/// How far `to` lies after `from`, which need not be in the same object.
inline Index bytes_between(const void* from, const void* to) {
  return static_cast<Index>(reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from));
}

/// A tensor as seen `distance` rows further down, which may be outside it. The processor fetches ahead badly when a
/// loop reads several rows at once, and not at all while a fusion works on its scratch.
template <class T>
class RowsAhead {
 public:
  RowsAhead() = default;  ///< Stands for no tensor.
  RowsAhead(View<const T> view, Index distance)
      : start_(reinterpret_cast<std::uintptr_t>(view.data) + distance * view.stride * sizeof(T)),
        pitch_(view.stride * sizeof(T)) {}

  explicit operator bool() const { return pitch_ != 0; }

  /// Asks for one cache line in each of `Rows` rows.
  template <int Rows = 1, Cache Level = Cache::First>
  CANON_INLINE void fetch(Index row, Index column) const {
    std::uintptr_t address = start_ + row * pitch_ + column * sizeof(T);
    CANON_UNROLL
    for (int r = 0; r < Rows; ++r, address += pitch_) fetch_line<Level>(address);
  }

 private:
  std::uintptr_t start_ = 0, pitch_ = 0;
};

/// The rows of a head or of a block are too short and far apart for the processor to see them coming, and a burst of
/// prefetches stalls as long as the loads would. So the innermost loops of products ask for one line at a time.
class Lookahead {
 public:
  /// Replaces what is still to be fetched. Views may be absent.
  void expect(std::initializer_list<Extent> views) {
    line_ = row_end_ = 0;
    current_ = count_ = 0;
    expect_also(views);
  }
  /// Adds views after the others.
  [[gnu::noinline]] void expect_also(std::initializer_list<Extent> views) {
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
      if (current_ == count_) return;
      Rows& rows = views_[current_];
      line_ = rows.start / line_bytes * line_bytes;
      row_end_ = rows.start + rows.bytes;
      rows.start += rows.stride;
      if (--rows.count == 0) ++current_;
    }
    fetch_line(line_);
    line_ += line_bytes;
  }
  CANON_INLINE void fetch_some(Index lines) {
    for (Index i = 0; i < lines; ++i) fetch_one();
  }

 private:
  static constexpr std::uintptr_t line_bytes = Arena::alignment;

  struct Rows {
    std::uintptr_t start;
    Index count, bytes, stride;
  };

  std::uintptr_t line_ = 0, row_end_ = 0;
  std::array<Rows, 8> views_{};
  Index current_ = 0, count_ = 0;
};

}  // namespace canon::detail::inline CANON_ISA
