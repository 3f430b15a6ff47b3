// The instructions of AmxTiles as plain loops, after their descriptions in Intel's manual.
#pragma once

#include <canon/cpu/simd/tiles.hpp>

/// Refuses what would make the processor fault: a tile without a shape, or a product of shapes that do not fit.
class PlainTiles {
 public:
  using Index = canon::Index;

  explicit PlainTiles(const canon::detail::TileShapes& shapes) : shapes_(shapes) {
    canon::require(++configured == 1, "a thread's tiles have two owners");
    for (int tile = 0; tile < 16; ++tile) {
      canon::require(rows(tile) <= (tile < 8 ? 16 : 0) && shapes.row_bytes[tile] <= 64 &&
                         shapes.row_bytes[tile] % 4 == 0 && (rows(tile) == 0) == (lanes(tile) == 0),
                     "tile ", tile, " has an impossible shape");
    }
  }
  PlainTiles(const PlainTiles&) = delete;
  PlainTiles& operator=(const PlainTiles&) = delete;
  ~PlainTiles() { --configured; }

  template <int Tile>
  void zero() {
    shaped(Tile) = {};
  }
  template <int Tile>
  void load(const void* from, Index stride) {
    for (Index r = 0; r < rows(Tile, 1); ++r)
      std::memcpy(shaped(Tile)[r].data(), static_cast<const std::byte*>(from) + r * stride, shapes_.row_bytes[Tile]);
  }
  template <int Tile>
  void stream(const void* from, Index stride) {
    load<Tile>(from, stride);
  }
  template <int Tile>
  void store(void* to, Index stride) {
    for (Index r = 0; r < rows(Tile, 1); ++r)
      std::memcpy(static_cast<std::byte*>(to) + r * stride, shaped(Tile)[r].data(), shapes_.row_bytes[Tile]);
  }

  template <int C, int A, int B>
  void add_bf16_product() {
    add_product(C, A, B, [](std::uint32_t sum, std::uint32_t a, std::uint32_t b) {
      const auto value = [](std::uint32_t bits) { return __builtin_bit_cast(float, bits); };
      const float total = value(sum) + value(a << 16) * value(b << 16) + value(a & 0xffff0000) * value(b & 0xffff0000);
      return __builtin_bit_cast(std::uint32_t, total);
    });
  }
  template <int C, int A, int B>
  void add_byte_product() {
    add_product(C, A, B, [](std::uint32_t sum, std::uint32_t a, std::uint32_t b) {
      for (int shift = 0; shift < 32; shift += 8)
        sum += static_cast<std::int8_t>(a >> shift) * static_cast<std::int8_t>(b >> shift);
      return sum;
    });
  }

 private:
  using Lanes = std::array<std::array<std::uint32_t, 16>, 16>;

  Index rows(int tile, Index least = 0) const { return std::max<Index>(shapes_.rows[tile], least); }
  Index lanes(int tile) const { return shapes_.row_bytes[tile] / 4; }
  Lanes& shaped(int tile) {
    canon::require(rows(tile) > 0, "tile ", tile, " has no shape");
    return tiles_.at(tile);
  }

  void add_product(int c, int a, int b, const auto& add_lane) {
    canon::require(c != a && c != b && a != b && rows(c) == rows(a) && lanes(c) == lanes(b) && lanes(a) == rows(b),
                   "tiles ", c, ", ", a, " and ", b, " do not make a product");
    for (Index r = 0, height = rows(c), width = lanes(c), depth = rows(b); r < height; ++r) {
      std::uint32_t* sums = shaped(c)[r].data();
      for (Index k = 0; k < depth; ++k) {
        const std::uint32_t left = tiles_[a][r][k];
        const std::uint32_t* right = tiles_[b][k].data();
        for (Index n = 0; n < width; ++n) sums[n] = add_lane(sums[n], left, right[n]);
      }
    }
  }

  static inline thread_local int configured = 0;

  canon::detail::TileShapes shapes_;
  std::array<Lanes, 8> tiles_{};
};
