// The serial pass without the delta rule: the state that enters each chunk, or the gradient of the one that leaves it.
// The symbols are those of chunks.cuh. Each step waits once for its copies, and then starts those of a later step.
#pragma once

#include <canon/cuda/scan/walk.cuh>

namespace canon::detail::gpu::scan {

/// to = weight(t) ⊙ from, by the whole block.
template <class T, class Weight>
__device__ __forceinline__ void weigh_tokens(StripTile<T>& to, StripTile<T>& from, Weight weight) {
  for_pieces<chunk_threads>(from.tile(),
                            [&](int t, int c) { store_scaled(&to.tile()(t, c), &from.tile()(t, c), weight(t)); });
}

/// S' = across ⊙ S + Kᵀ (after ⊙ V)
template <class T, int Keys>
struct States {
  /// A step is shorter than a read from global memory, so copies start two steps ahead.
  static constexpr int depth = 3;

  struct Stage {
    TileSpace<T, chunk_tokens, Keys> k;
    StripTile<T> v;
    Factors factors;
  };
  struct Memory {
    std::array<Stage, depth> stages;
    TileSpace<T, Keys, strip_values> state;
  };

  Walks<T> walks;
  Prepared<T> prepared;
  ByHead<const T> k, v;

  __device__ __forceinline__ void operator()(int block) const {
    Walk<T, Keys, false> walk(walks, block);
    if (walk.steps() <= 0) return;
    Memory& memory = shared_as<Memory>();
    const auto fetch = [&](int step) {
      if (step < walk.steps()) {
        Stage& stage = memory.stages[step % depth];
        start_copy<chunk_threads>(stage.k.tile(), walk.rows(k, step));
        start_copy<chunk_threads>(stage.v.tile(), walk.strip(v, step));
        start_record<chunk_threads>(stage.factors, prepared.factors[walk.record(step)]);
      }
      commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < depth - 1; ++step) fetch(step);
    walk.load_first_state();
    for (int step = 0; step < walk.steps(); ++step) {
      Stage& stage = memory.stages[step % depth];
      walk.publish(memory.state, step);
      wait_for_copies<depth - 2>();
      __syncthreads();
      fetch(step + depth - 1);
      weigh_tokens(stage.v, stage.v, [&](int s) { return stage.factors.after[s]; });
      walk.decay(stage.factors);
      __syncthreads();
      walk.add(transposed(walk.own_channels(stage.k)), stage.v);
    }
    walk.save_last_state();
  }
};

/// dV = Pᵀ dY + after ⊙ K dS'          dS = across ⊙ dS' + Qᵀ (scale · before ⊙ dY)
template <class T, int Keys>
struct StateGradients {
  using OwnWalk = Walk<T, Keys, true>;

  struct Stage {
    StripTile<T> dy;
    Triangle<T> scores;
    Factors factors;
  };
  struct Memory {
    std::array<Stage, 2> stages;
    /// No two warps read the same part of these, so each takes its own into registers and at once fetches the next.
    TileSpace<T, chunk_tokens, Keys> q, k;
    TileSpace<T, Keys, strip_values> state;
    StripTile<T> weighed;
  };

  Walks<T> walks;
  Prepared<T> prepared;
  ByHead<const T> q, k, dy;
  ByHead<T> dv;

  __device__ __forceinline__ void operator()(int block) const {
    OwnWalk walk(walks, block);
    if (walk.steps() <= 0) return;
    Memory& memory = shared_as<Memory>();
    fetch(memory, walk, 0);
    for (int step = 0; step < walk.steps(); ++step) {
      Stage& stage = memory.stages[step % 2];
      walk.publish(memory.state, step);
      wait_for_copies();
      __syncthreads();
      const auto queries = in_registers(transposed(walk.own_channels(memory.q)));
      const auto keys = in_registers(memory.k.rows(warp()));
      __syncwarp();
      if (step + 1 < walk.steps()) fetch(memory, walk, step + 1);
      weigh_tokens(memory.weighed, stage.dy, [&](int t) { return walks.chunks.scale * stage.factors.before[t]; });
      StripSums sums = walk.read(keys, memory.state, [&](int s) { return stage.factors.after[s]; });
      stage.scores.template add_product_to<true>(sums, warp(), stage.dy.tile());
      walk.decay(stage.factors);
      __syncthreads();
      walk.write_group(walk.strip(dv, step), sums, memory.state);
      walk.add(queries, memory.weighed);
    }
  }

 private:
  __device__ __forceinline__ void fetch(Memory& memory, const OwnWalk& walk, int step) const {
    start_copy<warp_size>(walk.own_channels(memory.q), from_corner(walk.rows(q, step), 0, warp() * walk.warp_keys));
    start_copy<warp_size>(memory.k.rows(warp()), from_corner(walk.rows(k, step), warp() * group_tokens, 0));
    Stage& stage = memory.stages[step % 2];
    start_copy<chunk_threads>(stage.dy.tile(), walk.strip(dy, step));
    start_record<chunk_threads>(stage.scores, prepared.scores[walk.record(step)]);
    start_record<chunk_threads>(stage.factors, prepared.factors[walk.record(step)]);
    commit_copies();
  }
};

}  // namespace canon::detail::gpu::scan
