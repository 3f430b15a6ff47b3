// The gradients of q, k and g with a decay for each channel, for all chunks at once. With X[t, s] = scale (dy_t · v_s),
// and the symbols of chunks.cuh,
//
//   dq_t = scale · D[t, -1] ⊙ S dy_t + Σ_(s≤t) X[t, s] D[t, s] ⊙ k_s
//   dk_s = D[last, s] ⊙ dS' v_s + Σ_(t≥s) X[t, s] D[t, s] ⊙ q_t
//
// Pairs within a group go by the levels of channel_decays.cuh, and those between groups by Horner's rule. dg is as in
// head_gradients.cuh: a pair's term is added at its reader and taken off at its writer, from the last token back. Both
// use the same rounded factors, so that it cancels to the precision of fp32.
#pragma once

#include <canon/cuda/scan/channel_decays.cuh>
#include <canon/cuda/scan/gradient_strips.cuh>

namespace canon::detail::gpu::scan {

/// For each token of a group, `running` and the terms of the tokens before it, or of those after it. Then adds all the
/// group's terms to `running`.
template <bool After>
__device__ __forceinline__ Square sums_of_other_tokens(const Square& terms, Floats<2>& running) {
  Square sums;
#pragma unroll
  for (int i = 0; i < Square::held_rows; ++i) {
#pragma unroll
    for (int step = 0; step < Square::held_cols; step += 2) {
      const int near = After ? Square::held_cols - 1 - step : step, far = near ^ 1;
      const float both = terms.held[i][near] + terms.held[i][far];
      sums.held[i][near] = running[i] + sum_of_other_lanes<4, After>(both);
      sums.held[i][far] = sums.held[i][near] + terms.held[i][near];
      running[i] += across_row(both, Plus{});
    }
  }
  return sums;
}

/// A block takes one head's chunk. A warp's matrices have a row for each of its channels and a column for each token.
template <class T, int Keys>
struct ChannelGradients {
  static constexpr int threads = channel_threads<Keys>;
  using Strip = GradientStrip<T, Keys, false>;
  using ByKey = TileSpace<T, chunk_tokens, Keys>;
  template <class Each>
  using ByGroup = std::array<Each, chunk_groups>;

  struct Memory {
    ByKey q, k;
    std::array<Strip, 2> strips;  ///< In the end one holds g, and the other Pairs.
  };
  /// X, in the parts that are multiplied separately.
  struct Pairs {
    Triangle<T> between_groups;
    TileSpace<T, chunk_tokens, group_levels * group_tokens> by_level;  ///< A square for each group and level.
    std::array<float, chunk_tokens> own;
  };
  /// A warp's sums over the value channels.
  struct OverValues {
    ByGroup<Square> state_dy, dstate_v, pairs;
    Floats<2> carried{};
  };
  /// A group as the others see it.
  struct Group {
    Fragments<T, 16, group_tokens> q, k;  ///< Decayed from its start, and to its end.
    Floats<2> across;
    Floats<2> left;  ///< This lane's share of its terms for S', without the decay of the later groups.

    __device__ __forceinline__ void decay(Square& sums) const {
      Square::for_indices([&](int i, int j) { sums.held[i][j] *= across[i]; });
    }
  };
  /// One group's gradients. `net` is what its tokens read, less what they write for later tokens.
  struct Results {
    Square dq, dk, net;
  };

  Chunks chunks;
  Tensors<const T> in;
  ValueSide<T> values;
  Tensors<T> gradients;

  void queue(const Launch& launch) const {
    launch.tiles<Shape<threads, 1>>(scan_channel_gradients, chunks.count() * chunks.heads, sizeof(Memory), *this);
  }

  __device__ __forceinline__ void operator()(int block) const {
    const ChunkRows chunk = chunks.at(block / chunks.heads);
    if (chunk.empty()) return;
    const int head = block % chunks.heads;
    const int strips = chunks.strips();
    Memory& memory = shared_as<Memory>();
    auto& g = memory.strips[strips % 2].template reused_as<ByKey>();
    auto& pairs = memory.strips[1 - strips % 2].template reused_as<Pairs>();

    start_copy<threads>(memory.q.tile(), in.q.at(chunk, head));
    start_copy<threads>(memory.k.tile(), in.k.at(chunk, head));
    memory.strips[0].template fetch<threads>(values, chunks, chunk, head, 0);
    commit_copies();
    OverValues sums;
    for (int next = 1; next <= strips; ++next) {
      wait_for_copies();
      __syncthreads();
      if (next < strips) {
        memory.strips[next % 2].template fetch<threads>(values, chunks, chunk, head, next);
      } else {
        start_copy<threads>(g.tile(), in.g.at(chunk, head));
      }
      commit_copies();
      add_strip(sums, memory.strips[1 - next % 2]);
    }
    __syncthreads();
    if (warp() < chunk_groups) store_pairs(pairs, sums.pairs);
    wait_for_copies();
    __syncthreads();

    replace_by_gradients(memory, g, pairs, sums, static_cast<int>(chunk.tokens.length));
    __syncthreads();
    write_out<threads>(gradients.q.at(chunk, head), memory.q.tile());
    write_out<threads>(gradients.k.at(chunk, head), memory.k.tile());
    write_out<threads>(gradients.g.at(chunk, head), g.tile());
  }

 private:
  __device__ __forceinline__ static void add_strip(OverValues& sums, Strip& strip) {
    const auto state = in_registers(group_of(strip.state(), warp()));
    const auto dstate = in_registers(group_of(strip.dstate(), warp()));
#pragma unroll
    for (int i = 0; i < chunk_groups; ++i) {
      add_product(sums.state_dy[i], state, transposed(group_of(strip.dy(), i)));
      add_product(sums.dstate_v[i], dstate, transposed(group_of(strip.errors(), i)));
    }
    add_row_products(sums.carried, widened(state), widened(dstate));
    if (warp() < chunk_groups) strip.add_pairs(sums.pairs, strip.dy(), warp(), 0);
  }

  __device__ __forceinline__ void store_pairs(Pairs& pairs, const ByGroup<Square>& unscaled) const {
    Square diagonal;
#pragma unroll
    for (int j = 0; j < chunk_groups; ++j) {
      Square square = unscaled[j];
      scale_rows(square, [&](int /*row*/) { return chunks.scale; });
      if (j < warp()) store(pairs.between_groups.square(warp(), j), square);
      if (j == warp()) diagonal = square;
    }
#pragma unroll
    for (int level = 0; level < group_levels; ++level) {
      Square square = diagonal;
      square.for_each([&](int t, int s, float& value) { value = meet_at(level, t, s) ? value : 0; });
      store(pairs.by_level.square(warp(), level), square);
    }
    diagonal.for_each([&](int t, int s, float value) {
      if (t == s) pairs.own[warp() * group_tokens + t] = value;
    });
  }

  /// Overwrites this warp's channels of q, k and g.
  __device__ __forceinline__ void replace_by_gradients(Memory& memory, ByKey& g, Pairs& pairs, OverValues& sums,
                                                       int tokens) const {
    ByGroup<Group> groups;
#pragma unroll
    for (int i = 0; i < chunk_groups; ++i) groups[i] = load_group(memory, g, i, sums.dstate_v[i]);
    ByGroup<Floats<2>> earlier = into_next_state(sums, groups);
    Floats<2> later{};
#pragma unroll
    for (int i = chunk_groups - 1; i >= 0; --i) {
      // The branch also keeps nvcc from interleaving the groups, for which there are too few registers.
      if (i * group_tokens >= tokens) continue;
      SpanDecays decays = SpanDecays::of(load_channels(g, i));
      Results results = within_group(i, decays, load_channels(memory.q, i), load_channels(memory.k, i), pairs);
      groups[i].q = rounded<T>(times(load_channels(memory.q, i), decays.before));
      add_other_groups(results, i, decays, sums, groups, pairs);
      const Square left = times(widened(groups[i].k), sums.dstate_v[i]);
      const Square from_front = sums_of_other_tokens<false>(left, earlier[i]);
      Square dg = sums_of_other_tokens<true>(results.net, later);
      Square::for_indices(
          [&](int r, int c) { dg.held[r][c] = dg.held[r][c] + results.net.held[r][c] + from_front.held[r][c]; });
      __syncwarp();
      store_channels(memory.q, i, results.dq);
      store_channels(memory.k, i, results.dk);
      store_channels(g, i, dg);
    }
  }

  /// All but its q, which only earlier groups need.
  __device__ __forceinline__ static Group load_group(Memory& memory, ByKey& g, int i, const Square& dstate_v) {
    SpanDecays decays = SpanDecays::of(load_channels(g, i));
#pragma unroll
    for (int level = 0; level < group_levels; ++level) decays.join(level);
    const Square k = times(load_channels(memory.k, i), decays.after);
    Floats<2> left{};
    add_row_products(left, k, dstate_v);
    return {.q = {}, .k = rounded<T>(k), .across = {decays.whole.held[0][0], decays.whole.held[1][0]}, .left = left};
  }

  /// Decays dS' v back to the end of each group. Returns, for each, the terms that reach S' from before it.
  __device__ __forceinline__ static ByGroup<Floats<2>> into_next_state(OverValues& sums, const ByGroup<Group>& groups) {
    ByGroup<Floats<2>> earlier;
#pragma unroll
    for (int r = 0; r < Square::held_rows; ++r) {
      float written = sums.carried[r];
#pragma unroll
      for (int i = 0; i < chunk_groups; ++i) {
        float beyond = 1;
#pragma unroll
        for (int j = chunk_groups - 1; j > i; --j) beyond *= groups[j].across[r];
#pragma unroll
        for (float& value : sums.dstate_v[i].held[r]) value *= beyond;
        written *= groups[i].across[r];
        earlier[i][r] = across_row(written * beyond, Plus{});
        written += groups[i].left[r];
      }
    }
    return earlier;
  }

  /// The share of the pairs within group i. It takes the decays from single tokens to the whole group.
  __device__ __forceinline__ static Results within_group(int i, SpanDecays& decays, const Square& q, const Square& k,
                                                         Pairs& pairs) {
    Results results;
    Square::for_indices([&](int r, int c) {
      const float own = pairs.own[i * group_tokens + Square::col_of(c)];
      results.dq.held[r][c] = own * k.held[r][c];
      results.dk.held[r][c] = own * q.held[r][c];
    });
#pragma unroll
    for (int level = 0; level < group_levels; ++level) {
      const auto z = rounded<T>(decays.factor(level, 0, q, k));
      Square dz;
      add_product(dz, z, pairs.by_level.square(i, level));
      add_product(dz, z, transposed(pairs.by_level.square(i, level)));
      const Square terms = times(widened(z), dz);
      Square::for_indices([&](int r, int c) {
        if (in_later_half(level, Square::col_of(c))) {
          results.dq.held[r][c] += dz.held[r][c] * decays.before.held[r][c];
          results.net.held[r][c] += terms.held[r][c];
        } else {
          results.dk.held[r][c] += dz.held[r][c] * decays.after.held[r][c];
          results.net.held[r][c] -= terms.held[r][c];
        }
      });
      decays.join(level);
    }
    return results;
  }

  /// Adds the shares of the states and of the other groups, by way of the gradients of group i's decayed q and k.
  __device__ __forceinline__ void add_other_groups(Results& results, int i, const SpanDecays& decays,
                                                   const OverValues& sums, const ByGroup<Group>& groups,
                                                   Pairs& pairs) const {
    Square dq = sums.state_dy[i], dk;
    scale_rows(dq, [&](int /*row*/) { return chunks.scale; });
#pragma unroll
    for (int j = 0; j < i; ++j) {
      groups[j].decay(dq);
      add_product(dq, groups[j].k, transposed(pairs.between_groups.square(i, j)));
    }
#pragma unroll
    for (int j = chunk_groups - 1; j > i; --j) {
      groups[j].decay(dk);
      add_product(dk, groups[j].q, pairs.between_groups.square(j, i));
    }
    const Square q = widened(groups[i].q), k = widened(groups[i].k);
    Square::for_indices([&](int r, int c) {
      results.net.held[r][c] += q.held[r][c] * dq.held[r][c] - k.held[r][c] * dk.held[r][c];
      results.dq.held[r][c] += dq.held[r][c] * decays.before.held[r][c];
      results.dk.held[r][c] += (dk.held[r][c] + sums.dstate_v[i].held[r][c]) * decays.after.held[r][c];
    });
  }
};

}  // namespace canon::detail::gpu::scan
