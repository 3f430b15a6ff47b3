// The serial pass under the delta rule, in both directions. The symbols are those of chunks.cuh. Each step waits once
// for its copies, and then starts those of the next.
#pragma once

#include <canon/cuda/scan/walk.cuh>

namespace canon::detail::gpu::scan {

/// What both directions keep in shared memory, and the work that they share.
template <class T, int Keys, bool Reverse>
struct DeltaMemory {
  struct Stage {
    TileSpace<T, chunk_tokens, Keys> k;
    Triangle<T> inverse;
    Factors factors;
  };

  std::array<Stage, 2> stages;
  TileSpace<T, Keys, strip_values> state;
  StripTile<T> unsolved, weighed;

  __device__ __forceinline__ void fetch(const Walk<T, Keys, Reverse>& walk, int step, const ByHead<const T>& k,
                                        const Prepared<T>& prepared) {
    Stage& stage = stages[step % 2];
    start_copy<chunk_threads>(stage.k.tile(), walk.rows(k, step));
    start_record<chunk_threads>(stage.inverse, prepared.inverses[walk.record(step)]);
    start_record<chunk_threads>(stage.factors, prepared.factors[walk.record(step)]);
  }

  /// After a barrier, with each warp's `sums` in `unsolved`. Multiplies them by I + N, or in reverse by its transpose,
  /// writes that to `solved`, and adds Kᵀ (weight ⊙ solved) to the state.
  template <class Weight>
  __device__ __forceinline__ void solve_and_add(Walk<T, Keys, Reverse>& walk, Stage& stage, StripSums sums,
                                                const View<T>& solved, Weight weight) {
    stage.inverse.template add_product_to<Reverse>(sums, warp(), unsolved.tile());
    store(weighed.rows(warp()), weighed_group(sums, weight));
    __syncthreads();
    walk.add(transposed(walk.own_channels(stage.k)), weighed);
    walk.write_group(solved, sums, state);
  }
};

/// E = (I + N) (V - before ⊙ K S)          S' = across ⊙ S + Kᵀ (after ⊙ E)
template <class T, int Keys>
struct DeltaStates {
  struct Memory : DeltaMemory<T, Keys, false> {
    std::array<StripTile<T>, 2> v;
  };

  Walks<T> walks;
  Prepared<T> prepared;
  ByHead<const T> k, v;
  ByHead<T> errors;  ///< Gets E.

  __device__ __forceinline__ void operator()(int block) const {
    Walk<T, Keys, false> walk(walks, block);
    if (walk.steps() <= 0) return;
    Memory& memory = shared_as<Memory>();
    const auto fetch = [&](int step) {
      memory.fetch(walk, step, k, prepared);
      start_copy<chunk_threads>(memory.v[step % 2].tile(), walk.strip(v, step));
      commit_copies();
    };
    fetch(0);
    walk.load_first_state();
    for (int step = 0; step < walk.steps(); ++step) {
      auto& stage = memory.stages[step % 2];
      walk.publish(memory.state, step);
      wait_for_copies();
      __syncthreads();
      if (step + 1 < walk.steps()) fetch(step + 1);
      StripSums sums = walk.read(stage.k.rows(warp()), memory.state, [&](int t) { return -stage.factors.before[t]; });
      const StripSums values = widened(in_registers(memory.v[step % 2].rows(warp())));
      StripSums::for_indices([&](int i, int j) { sums.held[i][j] += values.held[i][j]; });
      store(memory.unsolved.rows(warp()), sums);
      walk.decay(stage.factors);
      __syncthreads();
      memory.solve_and_add(walk, stage, sums, walk.strip(errors, step), [&](int s) { return stage.factors.after[s]; });
    }
    walk.save_last_state();
  }
};

/// dV = (I + N)ᵀ (Pᵀ dY + after ⊙ K dS')          dS = across ⊙ dS' + (scale · before ⊙ Q)ᵀ dY - Kᵀ (before ⊙ dV)
template <class T, int Keys>
struct DeltaStateGradients {
  /// There is no room for two of these. They are used first, and the next step's are fetched in the middle of this one.
  struct Memory : DeltaMemory<T, Keys, true> {
    TileSpace<T, chunk_tokens, Keys> decayed_q;
    StripTile<T> dy;
    Triangle<T> scores;
  };

  Walks<T> walks;
  Prepared<T> prepared;
  ByHead<const T> k, dy;
  ByHead<T> dv;

  __device__ __forceinline__ void operator()(int block) const {
    Walk<T, Keys, true> walk(walks, block);
    if (walk.steps() <= 0) return;
    Memory& memory = shared_as<Memory>();
    const auto fetch_rest = [&](int step) {
      start_copy<chunk_threads>(memory.decayed_q.tile(), walk.rows(prepared.decayed_q, step));
      start_copy<chunk_threads>(memory.dy.tile(), walk.strip(dy, step));
      start_record<chunk_threads>(memory.scores, prepared.scores[walk.record(step)]);
      commit_copies();
    };
    memory.fetch(walk, 0, k, prepared);
    fetch_rest(0);
    for (int step = 0; step < walk.steps(); ++step) {
      auto& stage = memory.stages[step % 2];
      walk.publish(memory.state, step);
      wait_for_copies();
      __syncthreads();
      if (step + 1 < walk.steps()) memory.fetch(walk, step + 1, k, prepared);
      StripSums sums = walk.read(stage.k.rows(warp()), memory.state, [&](int s) { return stage.factors.after[s]; });
      memory.scores.template add_product_to<true>(sums, warp(), memory.dy.tile());
      store(memory.unsolved.rows(warp()), sums);
      walk.decay(stage.factors);
      walk.add(transposed(walk.own_channels(memory.decayed_q)), memory.dy);
      __syncthreads();
      if (step + 1 < walk.steps()) fetch_rest(step + 1);
      memory.solve_and_add(walk, stage, sums, walk.strip(dv, step), [&](int t) { return -stage.factors.before[t]; });
    }
  }
};

}  // namespace canon::detail::gpu::scan
