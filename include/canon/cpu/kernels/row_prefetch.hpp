// Fetching the rows that a pass over a tensor comes to next.
#pragma once

#include <canon/cpu/simd/pack.hpp>

namespace canon::detail::inline CANON_ISA {

/// A tensor as seen `distance` rows further down. The processor fetches ahead badly when a loop reads several rows at
/// once, and not at all while a fusion works on its scratch. The rows may lie outside the tensor, so addresses are
/// worked out as integers.
template <class T>
class RowsAhead {
 public:
  RowsAhead() = default;  ///< Stands for no tensor.
  RowsAhead(View<const T> view, Index distance)
      : start_(reinterpret_cast<std::uintptr_t>(view.data) + distance * view.stride * sizeof(T)),
        pitch_(view.stride * sizeof(T)) {}

  explicit operator bool() const { return pitch_ != 0; }

  /// Asks for one cache line in each of `Rows` rows. It must be inlined, since g++ drops calls that only prefetch.
  template <int Rows = 1>
  CANON_INLINE void fetch(Index row, Index column) const {
    std::uintptr_t address = start_ + row * pitch_ + column * sizeof(T);
    CANON_UNROLL
    for (int r = 0; r < Rows; ++r, address += pitch_)
      __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  std::uintptr_t start_ = 0, pitch_ = 0;
};

}  // namespace canon::detail::inline CANON_ISA
