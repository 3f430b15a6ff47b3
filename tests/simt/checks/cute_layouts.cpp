#include "cute_layouts.hpp"

// clang-format off: CuTe's traits need this header first.
#include <cute/tensor.hpp>
// clang-format on
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

namespace cute_layouts {
namespace {

// CuTe numbers A and D down their columns and B along its rows, and it numbers the bits of a copy.
using Mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
using Plain = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
using Transposing = cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>;
static_assert(std::is_same_v<Mma::ALayout, cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>::ALayout>);
static_assert(std::is_same_v<Plain::SrcLayout, Transposing::SrcLayout>);

Entry down_columns(int number) { return {.row = number % 16, .col = number / 16}; }

}  // namespace

Entry of_a(int lane, int i) { return down_columns(Mma::ALayout{}(lane, i)); }
Entry of_d(int lane, int i) { return down_columns(Mma::CLayout{}(lane, i)); }
Entry of_b(int lane, int i) {
  const int number = Mma::BLayout{}(lane, i);
  return {.row = number / 8, .col = number % 8};
}

int named_value(int lane) { return Plain::SrcLayout{}(lane, 0) / 16; }
int loaded_value(int lane, int i, bool transpose) {
  return (transpose ? Transposing::DstLayout{}(lane, 16 * i) : Plain::DstLayout{}(lane, 16 * i)) / 16;
}

}  // namespace cute_layouts
