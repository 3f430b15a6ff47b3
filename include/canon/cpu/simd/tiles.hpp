// The instructions of AMX, Intel's matrix unit. It has eight registers, called tiles, of up to 16 rows of 64 bytes.
//
// Kernels take this class as a template argument, so that tests can give them plain loops in its place. These are not
// the compilers' intrinsics because those of g++ 12 do not declare the memory that they read.
#pragma once

#include <canon/cpu/simd/pack.hpp>
#include <cstdint>

namespace canon::detail::inline CANON_ISA {

/// The most rows of a tile, and the most lanes of four bytes in a row.
inline constexpr int tile_size = 16;

/// The shape of each tile, as ldtilecfg reads it.
struct TileShapes {
  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};
static_assert(sizeof(TileShapes) == 64);

#if defined(CANON_HAS_AMX)
/// The calling thread's tiles, for as long as this lives.
class AmxTiles {
 public:
  explicit AmxTiles(const TileShapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }
  AmxTiles(const AmxTiles&) = delete;
  AmxTiles& operator=(const AmxTiles&) = delete;
  ~AmxTiles() { asm volatile("tilerelease"); }

  template <int Tile>
  CANON_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  /// `stride` is in bytes.
  template <int Tile>
  CANON_INLINE void load(const void* from, Index stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  /// The same for data that is read once, and should not push the rest out of the level-1 cache.
  template <int Tile>
  CANON_INLINE void stream(const void* from, Index stride) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  CANON_INLINE void store(void* to, Index stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(Tile) : "memory");
  }
  /// C[r, c] += Σ_k A[r, k] · B[k, c], where lanes of A and B are pairs of bf16, and those of C are floats.
  template <int C, int A, int B>
  CANON_INLINE void add_bf16_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
  }
  /// The same, where lanes of A and B are four signed bytes, and those of C are integers.
  template <int C, int A, int B>
  CANON_INLINE void add_byte_product() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
  }
};
#endif

}  // namespace canon::detail::inline CANON_ISA
