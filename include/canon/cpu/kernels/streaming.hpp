// Whether a pass over rows should store past the caches, and in which direction.
#pragma once

#include <canon/cpu/simd/pack.hpp>

namespace canon::detail::inline CANON_ISA {

/// Streaming stores need rows that start on a cache line. They go along a row from its start or from its end.
enum class Stores : std::uint8_t { Cached, Rising, Falling };

/// Outputs of this size or more bypass the caches, which they would only flush.
inline constexpr Index streaming_bytes = Index{16} << 20;

/// A load waits for any earlier streaming store with the same last 12 address bits, which made Canon five times slower
/// on Zen 3. So the pass must not run towards an input that lies just behind the output within a page. `inputs` are
/// read at the output's column, within `reach` rows of its row, and `constants` in all their rows.
inline Stores stores_for(Extent output, std::initializer_list<Extent> inputs, Index reach,
                         std::initializer_list<Extent> constants = {}) {
  constexpr std::uintptr_t page = 4096;
  constexpr std::uintptr_t in_flight = 320;
  const Index pitch = output.stride * output.element;
  if (output.rows * output.cols * output.element < streaming_bytes || pitch % Arena::alignment != 0)
    return Stores::Cached;
  bool can_rise = true;
  bool can_fall = true;
  const auto beside = [&](std::uintptr_t loaded) {
    const std::uintptr_t ahead = (output.start - loaded) % page;
    can_rise = can_rise && (ahead == 0 || ahead > in_flight);
    can_fall = can_fall && page - ahead > in_flight;
  };
  // At other strides the rows keep changing their places in the page, so few of them meet.
  for (const Extent& input : inputs) {
    for (Index r = -reach; r <= reach && (input.stride * input.element - pitch) % page == 0; ++r)
      beside(input.start + r * pitch);
  }
  for (const Extent& constant : constants) {
    for (Index r = 0; r < constant.rows && pitch % (page / 4) == 0; ++r) {
      for (Index t = 0; t < 4; ++t) beside(constant.start + r * constant.stride * constant.element - t * pitch);
    }
  }
  return can_rise ? Stores::Rising : can_fall ? Stores::Falling : Stores::Cached;
}

}  // namespace canon::detail::inline CANON_ISA
