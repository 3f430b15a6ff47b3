// The gradients of attention. With P the softmax's weights and δ = dy·y for each query:
//
//   dS = P ∘ (dy·vᵀ - δ)     dq = dS·k / √head_dim     dk = dSᵀ·q / √head_dim     dv = Pᵀ·dy
//
// One kernel owns queries and the next owns keys. Both recompute P and dS, so that no two blocks add to one gradient.
#pragma once

#include <canon/cuda/attention/key_gradients.cuh>
#include <canon/cuda/attention/query_gradients.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(attention_dq);
CANON_KERNEL(attention_dkv);

/// `terms` is scratch of [heads, 2 × tokens], in which the first kernel leaves the second each query's log_sum and
/// delta. In both, the blocks with the most work start first.
template <int Channels, class T>
void differentiate_attention(const Launch& launch, const BackwardCall<T>& call, View<float> terms) {
  using Tiling = QueryGradientTiling<T, Channels>;
  const Index blocks = call.sequences.tiles(Tiling::queries) * call.heads;
  launch.tiles<Tiling>(attention_dq, blocks, Tiling::Memory::bytes, [=] __device__(int block) {
    const HeadTile tile =
        HeadTile::at(call.sequences, Tiling::queries, call.heads, static_cast<int>(blocks) - 1 - block);
    if (tile.first < tile.end) differentiate_queries<Channels>(call, terms, tile);
  });

  using Block = KeyGradientBlock<Channels, T>;
  launch.tiles<typename Block::BlockShape>(
      attention_dkv, call.sequences.tiles(Block::keys) * call.kv_heads, Block::bytes, [=] __device__(int block) {
        const HeadTile tile = HeadTile::at(call.sequences, Block::keys, call.kv_heads, block);
        if (tile.first < tile.end) Block(call, terms, tile).run();
      });
}

}  // namespace canon::detail::gpu
