// The gradients of q, k, g and β with one decay for each head, for all chunks at once. With the symbols of chunks.cuh,
// and with dV as zero where there is no delta rule,
//
//   X[t, s] = scale (dy_t · E_s) D[t, s] β_s  for s ≤ t          Z[t, s] = -(dv_t · E_s) D[t, s] β_s  for s < t
//
//   dQ = scale · before ⊙ dY Sᵀ + X K
//   dK = after ⊙ E dS'ᵀ - before ⊙ dV Sᵀ + Xᵀ Q + (Z + Zᵀ) K
//
// Each term of the loss joins a writer, which is a token or S, to a reader, which is a token or S'. dβ_s sums those
// that s writes, without β_s. dg_t sums those whose writer is before t and whose reader is not. The terms that do not
// decay at all are kept out of that sum, where they would cancel and drown a small gradient.
#pragma once

#include <canon/cuda/scan/gradient_strips.cuh>

namespace canon::detail::gpu::scan {

inline constexpr int gradient_warps = 2 * chunk_groups;
using ByToken = std::array<float, chunk_tokens>;

/// The terms of dg and dβ in one chunk, as each warp found them. Queries read, and keys too if there are two Readers.
template <int Readers>
struct GateTerms {
  std::array<ByToken, 2> read;                                       ///< By t, from S and from earlier tokens.
  std::array<ByToken, std::size_t{Readers} * chunk_groups> written;  ///< By s for each group of readers, without β_s.
  std::array<ByToken, 2> left_in_state;                              ///< By s for S', without β_s.
  ByToken own;                                                       ///< By s for itself, without β_s.
  std::array<float, gradient_warps> carried;                         ///< From S to S', without its decay.

  /// By one warp, with two tokens in each lane.
  template <class T>
  __device__ __forceinline__ void write(const Gates& gates, const View<T>& dg, const View<T>& dbeta) const {
    const int t = 2 * lane();
    const Floats<2> beta = load<2>(&gates.beta[t]), to_self = load<2>(&own[t]);
    const Floats<2> to_tokens = total(written), to_state = total(left_in_state), from_all = total(read);
    const Floats<2> net{from_all[0] - beta[0] * to_tokens[0], from_all[1] - beta[1] * to_tokens[1]};
    const Floats<2> left{beta[0] * to_state[0], beta[1] * to_state[1]};
    float through = 0;
#pragma unroll
    for (const float term : carried) through += term;
    const float both = through * gates.from_start(chunk_tokens - 1) + sum_of_other_lanes<warp_size>(left[0] + left[1]) +
                       (sum_of_other_lanes<warp_size, true>(net[0] + net[1]) + net[1]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (t + i >= dg.rows) break;
      put(dg, t + i, 0, both + (i == 0 ? net[0] : left[0]));
      if (dbeta) put(dbeta, t + i, 0, to_tokens[i] + to_state[i] + to_self[i]);
    }
  }

 private:
  template <std::size_t Count>
  __device__ __forceinline__ static Floats<2> total(const std::array<ByToken, Count>& parts) {
    const int t = 2 * lane();
    Floats<2> sums{};
#pragma unroll
    for (const ByToken& part : parts) {
      const Floats<2> terms = load<2>(&part[t]);
      sums = {sums[0] + terms[0], sums[1] + terms[1]};
    }
    return sums;
  }
};

/// A block takes one chunk of `siblings` heads that share Q and K, and sums their dQ and dK. A warp takes a group of
/// tokens and half of the key channels. Under the delta rule the first half's warps find X and the second half's Z, and
/// otherwise they take alternate squares of X.
template <class T, int Keys, bool Delta>
struct HeadGradients {
  static constexpr int threads = gradient_warps * warp_size;
  static constexpr int half_keys = Keys / 2;
  static constexpr int warp_squares = Delta ? chunk_groups : chunk_groups / 2;
  using Strip = GradientStrip<T, Keys, Delta>;
  using Terms = GateTerms<Delta ? 2 : 1>;
  using KeySums = Sums<group_tokens, half_keys>;

  struct Memory {
    TileSpace<T, chunk_tokens, Keys> q, k;
    std::array<Strip, 2> strips;
    std::array<Gates, 2> gates;
  };
  /// Takes the place of a head's last strip.
  struct Exchange {
    std::array<Triangle<T>, 2> pairs;  ///< X and Z
    Terms terms;
  };
  /// A warp's sums over the value channels.
  struct OverValues {
    KeySums dy_state, errors_dstate, dv_state;
    std::array<Square, warp_squares> pairs;
    Floats<2> carried{};
  };

  Chunks chunks;
  ByHead<const T> q, k;
  ValueSide<T> values;
  const Gates* gates;
  Tensors<T> gradients;  ///< Those of q and k have a head for each run of siblings.
  int siblings;          ///< 1 under the delta rule.

  void queue(const Launch& launch) const {
    const Index blocks = chunks.count() * (chunks.heads / siblings);
    if constexpr (Delta) {
      launch.tiles<Shape<threads, 1>>(scan_delta_gradients, blocks, sizeof(Memory), *this);
    } else {
      launch.tiles<Shape<threads, 1>>(scan_gradients, blocks, sizeof(Memory), *this);
    }
  }

  __device__ __forceinline__ void operator()(int block) const {
    const int heads = Delta ? 1 : siblings;
    const ChunkRows chunk = chunks.at(block / (chunks.heads / heads));
    if (chunk.empty()) return;
    const int head = block % (chunks.heads / heads) * heads;
    Memory& memory = shared_as<Memory>();
    const auto fetch = [&](int h, int strip, int buffer) {
      memory.strips[buffer].template fetch<threads>(values, chunks, chunk, head + h, strip);
      if (strip == 0) start_record<threads>(memory.gates[h % 2], gates[chunks.record(chunk, head + h)]);
      commit_copies();
    };
    start_copy<threads>(memory.q.tile(), q.at(chunk, head));
    start_copy<threads>(memory.k.tile(), k.at(chunk, head));
    fetch(0, 0, 0);

    KeySums dq, dk;
    int buffer = 1;
    for (int h = 0; h < heads; ++h) {
      OverValues sums;
      for (int strip = 0; strip < chunks.strips(); ++strip) {
        wait_for_copies();
        __syncthreads();
        const bool last = strip + 1 == chunks.strips();
        if (!last || h + 1 < heads) fetch(last ? h + 1 : h, last ? 0 : strip + 1, buffer);
        buffer = 1 - buffer;
        add_strip(sums, memory.strips[buffer]);
      }
      __syncthreads();
      auto& exchange = memory.strips[buffer].template reused_as<Exchange>();
      Floats<2> read = through_states(dq, dk, sums, memory, memory.gates[h % 2], exchange.terms);
      through_pairs(read, sums, memory, memory.gates[h % 2], exchange);
      put_by_token(exchange.terms.read[half()], read);
      __syncthreads();
      add_pairs(dq, dk, memory, exchange);
      if (warp() == 0)
        exchange.terms.write(memory.gates[h % 2], gradients.g.at(chunk, head + h),
                             gradients.beta.at_if_present(chunk, head + h));
    }

    __syncthreads();
    store(own_part(memory.q), dq);
    store(own_part(memory.k), dk);
    __syncthreads();
    write_out<threads>(gradients.q.at(chunk, head), memory.q.tile());
    write_out<threads>(gradients.k.at(chunk, head), memory.k.tile());
  }

 private:
  __device__ static int half() { return warp() / chunk_groups; }
  /// Later groups have more pairs. Warps four apart share a tensor core, so they take an early and a late one.
  __device__ static int group() { return half() == 0 ? warp() : gradient_warps - 1 - warp(); }
  __device__ static int token(int i) { return group() * group_tokens + Square::row_of(i); }
  /// 0 if this warp finds squares of X, and 1 for Z.
  __device__ static int reader() { return Delta ? half() : 0; }
  /// The group of writers in its square n.
  __device__ static int writers(int n) { return Delta ? n : 2 * n + half(); }
  __device__ static auto own_part(TileSpace<T, chunk_tokens, Keys>& by_key) {
    return group_of(by_key.template columns<half_keys>(half()), group());
  }

  /// Sums the lanes' shares of their two rows.
  __device__ __forceinline__ static void put_by_token(ByToken& to, const Floats<2>& shares) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total = across_row(shares[i], Plus{});
      if (lane() % 4 == 0) to[token(i)] = total;
    }
  }

  __device__ __forceinline__ static void add_strip(OverValues& sums, Strip& strip) {
#pragma unroll
    for (int c = 0; c < strip_values; c += 16) {
      const auto own_tokens = [&](const auto& tile) {
        return tile.template part<group_tokens, 16>(group() * group_tokens, c);
      };
      const auto own_keys = [&](const auto& tile) { return tile.template part<half_keys, 16>(half() * half_keys, c); };
      const auto state = transposed(in_registers(own_keys(strip.state())));
      add_product(sums.dy_state, own_tokens(strip.dy()), state);
      if constexpr (Delta) add_product(sums.dv_state, own_tokens(strip.dv()), state);
      add_product(sums.errors_dstate, own_tokens(strip.errors()), transposed(own_keys(strip.dstate())));
    }
    strip.add_pairs(sums.pairs, reader() == 0 ? strip.dy() : strip.dv(), group(), writers(0));
    if (warp() < Keys / 16) {
      add_row_products(sums.carried, widened(in_registers(group_of(strip.state(), warp()))),
                       widened(in_registers(group_of(strip.dstate(), warp()))));
    }
  }

  /// Adds the shares of S and S' to dq and dk. Returns this lane's share of what its rows read from S.
  __device__ __forceinline__ Floats<2> through_states(KeySums& dq, KeySums& dk, const OverValues& sums, Memory& memory,
                                                      const Gates& head_gates, Terms& terms) const {
    const Floats<2> before{head_gates.from_start(token(0)), head_gates.from_start(token(1))};
    const Floats<2> to_end{head_gates.to_end(token(0)), head_gates.to_end(token(1))};
    const Floats<2> beta{head_gates.beta[token(0)], head_gates.beta[token(1)]};
    Floats<2> read{}, left{};
#pragma unroll
    for (int part = 0; part < half_keys / 16; ++part) {
      const Square queries = widened(in_registers(memory.q.square(group(), half() * half_keys / 16 + part)));
      const Square keys = widened(in_registers(memory.k.square(group(), half() * half_keys / 16 + part)));
      Square::for_indices([&](int i, int c) {
        const int j = part * Square::held_cols + c;
        const float as_query = chunks.scale * before[i] * sums.dy_state.held[i][j];
        const float as_writer = to_end[i] * sums.errors_dstate.held[i][j];
        dq.held[i][j] += as_query;
        dk.held[i][j] += beta[i] * as_writer;
        read[i] += queries.held[i][c] * as_query;
        left[i] += keys.held[i][c] * as_writer;
        if constexpr (Delta) {
          const float as_reader = -before[i] * sums.dv_state.held[i][j];
          dk.held[i][j] += as_reader;
          read[i] += keys.held[i][c] * as_reader;
        }
      });
    }
    put_by_token(terms.left_in_state[half()], left);
    const float carried = warp_reduce(sums.carried[0] + sums.carried[1], Plus{});
    if (lane() == 0) terms.carried[warp()] = carried;
    return read;
  }

  /// Stores this warp's rows of X or Z and their terms, and adds to `read`.
  __device__ __forceinline__ void through_pairs(Floats<2>& read, const OverValues& sums, Memory& memory,
                                                const Gates& head_gates, Exchange& exchange) const {
    const bool queries_read = reader() == 0;
    const auto readers = (queries_read ? memory.q : memory.k).rows(group());
    ByToken& by_writer = exchange.terms.written[reader() * chunk_groups + group()];
    const float scale = queries_read ? chunks.scale : -1;
#pragma unroll
    for (int n = 0; n < warp_squares; ++n) {
      const int other = writers(n);
      Floats<Square::held_cols> written{};
      if (other <= group()) {
        Square products, pairs;
        add_product(products, readers, transposed(memory.k.rows(other)));
        Square::for_indices([&](int i, int j) {
          const int t = token(i), s = other * group_tokens + Square::col_of(j);
          const float pair = scale * sums.pairs[n].held[i][j] * head_gates.decay(t, s);
          const float term = pair * products.held[i][j], beta = head_gates.beta[s];
          written[j] += s < t ? term : 0;
          read[i] += s < t ? term * beta : 0;
          if (s == t && queries_read) exchange.terms.own[s] = term;
          pairs.held[i][j] = s < t || (s == t && queries_read) ? pair * beta : 0;
        });
        store(exchange.pairs[reader()].square(group(), other), pairs);
#pragma unroll
        for (float& total : written) total = down_column(total);
      }
#pragma unroll
      for (int j = 0; j < Square::held_cols; ++j) {
        if (lane() < 4) by_writer[other * group_tokens + Square::col_of(j)] = written[j];
      }
    }
  }

  /// The sum over the eight lanes that share a column of Sums.
  __device__ __forceinline__ static float down_column(float value) {
#pragma unroll
    for (int distance = 4; distance < warp_size; distance *= 2) value += __shfl_xor_sync(all_lanes, value, distance);
    return value;
  }

  __device__ __forceinline__ static void add_pairs(KeySums& dq, KeySums& dk, Memory& memory, Exchange& exchange) {
    const auto queries = memory.q.template columns<half_keys>(half());
    const auto keys = memory.k.template columns<half_keys>(half());
    exchange.pairs[0].template add_product_to<false>(dq, group(), keys);
    exchange.pairs[0].template add_product_to<true>(dk, group(), queries);
    if constexpr (Delta) {
      exchange.pairs[1].template add_product_to<false>(dk, group(), keys);
      exchange.pairs[1].template add_product_to<true>(dk, group(), keys);
    }
  }
};

}  // namespace canon::detail::gpu::scan
