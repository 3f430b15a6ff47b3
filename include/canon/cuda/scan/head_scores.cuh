// The first pass, with one decay for each head: the factors, P and N of chunks.cuh, for all chunks at once.
#pragma once

#include <canon/cuda/scan/chunks.cuh>

namespace canon::detail::gpu::scan {

/// A block takes one chunk of `siblings` heads that share Q and K, and multiplies those once. A warp takes a group of
/// rows. Under the delta rule `siblings` is 1.
template <class T, int Keys, bool Delta>
struct HeadScores {
  static constexpr int most_heads = Delta ? 1 : most_siblings;
  using GroupScores = std::array<Square, chunk_groups>;

  struct Memory {
    TileSpace<T, chunk_tokens, Keys> q, k;
    std::array<Gates, most_heads> gates;
    std::array<Factors, most_heads> factors;
    std::array<Triangle<T>, 2> results;
    TileSpace<float, Delta ? chunk_tokens : 1, chunk_tokens> system;  ///< Lᵀ
  };

  Chunks chunks;
  Tensors<const T> in;
  Prepared<T> out;
  int siblings;

  void queue(const Launch& launch) const {
    const Index blocks = chunks.count() * (chunks.heads / siblings);
    if constexpr (Delta) {
      launch.tiles<Shape<chunk_threads, 3>>(scan_delta_scores, blocks, sizeof(Memory), *this);
    } else {
      launch.tiles<Shape<chunk_threads, 3>>(scan_scores, blocks, sizeof(Memory), *this);
    }
  }

  __device__ __forceinline__ void operator()(int block) const {
    const int runs = chunks.heads / siblings;
    const ChunkRows chunk = chunks.at(block / runs);
    if (chunk.empty()) return;
    const int head = block % runs * siblings;
    const Index record = chunks.record(chunk, head);
    Memory& memory = shared_as<Memory>();

    start_copy<chunk_threads>(memory.q.tile(), in.q.at(chunk, head));
    start_copy<chunk_threads>(memory.k.tile(), in.k.at(chunk, head));
    commit_copies();
    read_gates(memory, chunk, head);
    __syncthreads();
    for (int h = warp(); h < siblings; h += chunk_groups) sum_decays(memory.gates[h], memory.factors[h]);
    wait_for_copies();
    __syncthreads();
    write_records<chunk_threads>(out.factors + record, memory.factors.data(), siblings);
    if (out.gates != nullptr) write_records<chunk_threads>(out.gates + record, memory.gates.data(), siblings);

    if constexpr (Delta) store_system(memory);
    const GroupScores products = with_keys(memory.q, memory);
    for (int h = 0; h < siblings; ++h) {
      Triangle<T>& scores = memory.results[h % 2];
      for_decayed(products, memory.gates[h], chunks.scale,
                  [&](int j, const Square& square) { store(scores.square(warp(), j), square); });
      __syncthreads();
      write_records<chunk_threads>(out.scores + record + h, &scores);
    }

    if constexpr (Delta) {
      if (thread() < chunk_tokens) {
        invert(memory, memory.results[1]);
      } else if (out.decayed_q.all) {
        write_decayed_queries(memory, out.decayed_q.at(chunk, head));
      }
      __syncthreads();
      write_records<chunk_threads>(out.inverses + record, &memory.results[1]);
    }
  }

 private:
  /// Puts g in `coarse`, and β. Neighbouring threads take neighbouring heads, which lie side by side.
  __device__ __forceinline__ void read_gates(Memory& memory, const ChunkRows& chunk, int head) const {
    const int h = thread() % siblings;
    const View<const T> g = in.g.at(chunk, head + h);
    const View<const T> beta = in.beta.at_if_present(chunk, head + h);
    for (int t = thread() / siblings; t < chunk_tokens; t += chunk_threads / siblings) {
      memory.gates[h].coarse[t] = t < g.rows ? get(g, t, 0) : 0;
      memory.gates[h].beta[t] = t < g.rows ? get_or(1, beta, t, 0) : 0;
    }
  }

  /// Turns what read_gates left into Gates and Factors, by one warp with two tokens in each lane.
  __device__ __forceinline__ static void sum_decays(Gates& gates, Factors& factors) {
    // Any stronger decay is zero in float too. A chunk's sum of multiples of 1 / steps then fits in 24 bits.
    constexpr float strongest = -256, steps = 256;
    const int t = 2 * lane();
    Floats<2> coarse = load<2>(&gates.coarse[t]), fine;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float log = coarse[i] * log2_of_e < strongest ? strongest : coarse[i] * log2_of_e;
      coarse[i] = rintf(log * steps) / steps;
      fine[i] = log - coarse[i];
    }
    const auto store_running_sums = [](float* to, const Floats<2>& terms) {
      const float first = sum_of_other_lanes<warp_size>(terms[0] + terms[1]) + terms[0];
      store<2>(to, {first, first + terms[1]});
    };
    store_running_sums(&gates.coarse[t], coarse);
    store_running_sums(&gates.fine[t], fine);
    __syncwarp();
#pragma unroll
    for (int s = lane(); s < chunk_tokens; s += warp_size) {
      factors.before[s] = gates.from_start(s);
      factors.after[s] = gates.to_end(s) * gates.beta[s];
    }
    const float across = gates.from_start(chunk_tokens - 1);
    static_assert(long_keys == 4 * warp_size);
    const int channel = 4 * lane();
    store<4>(&factors.across[channel], {across, across, across, across});
  }

  /// This warp's rows of readers · Kᵀ, up to the diagonal.
  __device__ __forceinline__ static GroupScores with_keys(TileSpace<T, chunk_tokens, Keys>& readers, Memory& memory) {
    const auto own = in_registers(readers.rows(warp()));
    GroupScores products;
#pragma unroll
    for (int j = 0; j < chunk_groups; ++j) {
      if (j <= warp()) add_product(products[j], own, transposed(memory.k.rows(j)));
    }
    return products;
  }

  /// Calls f(j, square) for each of them, times scale · D[t, s] β_s and with zeros above the diagonal.
  template <class F>
  __device__ __forceinline__ static void for_decayed(const GroupScores& products, const Gates& gates, float scale,
                                                     F f) {
#pragma unroll
    for (int j = 0; j < chunk_groups; ++j) {
      if (j > warp()) break;
      Square square = products[j];
      square.for_each([&](int r, int c, float& value) {
        const int t = warp() * group_tokens + r, s = j * group_tokens + c;
        const float decayed = value * gates.decay(t, s) * (scale * gates.beta[s]);
        value = s <= t ? decayed : 0;
      });
      f(j, square);
    }
  }

  __device__ __forceinline__ static void store_system(Memory& memory) {
    for_decayed(with_keys(memory.k, memory), memory.gates[0], 1, [&](int j, Square square) {
      square.for_each([&](int r, int c, float value) {
        memory.system.tile()(j * group_tokens + c, warp() * group_tokens + r) = value;
      });
    });
  }

  /// Finds N by forward substitution, with a column in each thread. It stays in fp32 until the end, since keys that
  /// repeat make it a small difference of large terms.
  __device__ __forceinline__ static void invert(Memory& memory, Triangle<T>& inverse) {
    const int c = thread();
    Floats<chunk_tokens> column;
#pragma unroll
    for (int t = 0; t < chunk_tokens; ++t) column[t] = t == c ? 1 : 0;
#pragma unroll
    for (int s = 0; s < chunk_tokens; ++s) {
#pragma unroll
      for (int first = 0; first < chunk_tokens; first += 4) {
        if (first + 3 <= s) continue;
        const Floats<4> terms = load<4>(&memory.system.tile()(s, first));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (first + i > s) column[first + i] -= terms[i] * column[s];
        }
      }
    }
#pragma unroll
    for (int t = 0; t < chunk_tokens; ++t) {
      const int i = t / group_tokens, j = c / group_tokens;
      if (j <= i) inverse.square(i, j)(t % group_tokens, c % group_tokens) = narrow<T>(t > c ? column[t] : 0);
    }
  }

  /// By the threads that have no column to invert.
  __device__ __forceinline__ void write_decayed_queries(Memory& memory, const View<T>& to) const {
    for_pieces<chunk_threads - chunk_tokens>(memory.q.tile(), [&](int t, int c) {
      const float factor = chunks.scale * memory.factors[0].before[t];
      if (t < to.rows && c < to.cols) store_scaled(&to(t, c), &memory.q.tile()(t, c), factor);
    });
  }
};

}  // namespace canon::detail::gpu::scan
