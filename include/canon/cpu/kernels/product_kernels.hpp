// The kinds of ProductKernels. They are templates, so that a file compiles only those that it uses.
#pragma once

#include <canon/cpu/kernels/amx_product.hpp>
#include <canon/cpu/kernels/attention.hpp>
#include <canon/cpu/kernels/integer_product.hpp>

namespace canon::detail::inline CANON_ISA {

/// With the vector instructions. Factors::Paired needs has_bf16_dot.
template <Factors Form>
constexpr ProductKernels vector_products() {
  return {.bf16 = &blocked_product<VectorTile<float, Form>>,
          .integer = &integer_product<VectorIntegerTile<Q8Block>, VectorIntegerTile<Q4Block>>};
}

/// Takes the place of ExactMultiplier in attention. It rounds and packs both factors of every product, which costs
/// less than the softmax between them.
template <class Tiles>
class AmxMultiplier {
 public:
  explicit AmxMultiplier(Arena& arena) : blocked_(arena) {}

  void operator()(View<float> c, const Strided<float>& a, View<const float> b, Write write,
                  Lookahead* ahead = nullptr) {
    using Tile = AmxBf16Tile<Tiles>;
    if (!tile_) tile_.emplace();
    if (ahead != nullptr) ahead->fetch_some(8);
    for (Index col = 0; col < c.cols; col += Tile::block_cols) {
      blocked_.run(*tile_, {.c = c, .a = a, .b = {.view = b}, .write = write},
                   {.first = col, .count = std::min(Tile::block_cols, c.cols - col)});
    }
  }

 private:
  BlockedProduct<AmxBf16Tile<Tiles>> blocked_;
  std::optional<AmxBf16Tile<Tiles>> tile_;  // Made on first use, because a dry run must not touch the tiles.
};

template <class Multiplier, class Op>
void attention_by(const Cpu& cpu, const Op& op, Arena& scratch) {
  attention<Multiplier>(Launch(cpu, scratch), op);
}

template <class Tiles>
constexpr ProductKernels amx_products() {
  return {.bf16 = &blocked_product<AmxBf16Tile<Tiles>>,
          .integer = &integer_product<AmxIntegerTile<Tiles, Q8Block>, AmxIntegerTile<Tiles, Q4Block>>,
          .attention_forward = &attention_by<AmxMultiplier<Tiles>>,
          .attention_backward = &attention_by<AmxMultiplier<Tiles>>};
}

/// The products of the set that this file is compiled for. `use_unit` comes from bf16_unit_suits().
template <bool HasDot = has_bf16_dot>
ProductKernels compiled_products([[maybe_unused]] bool use_unit) {
#ifdef CANON_HAS_AMX
  if (use_unit) return amx_products<AmxTiles>();
#else
  if constexpr (HasDot) {
    if (use_unit) return vector_products<Factors::Paired>();
  }
#endif
  return vector_products<Factors::Rounded>();
}

}  // namespace canon::detail::inline CANON_ISA
