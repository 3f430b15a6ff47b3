// Canon along the rows of x, which is [sequences × C, tokens]. With w the K taps of a row's channel:
//
//   u[t]  = bias + Σ_j w[j] x[t - (K - 1) + j]      y[t]  = (residual ? x[t] : 0) + (silu ? silu(u[t]) : u[t])
//   e[t]  = dy[t] · (silu ? silu'(u[t]) : 1)        dw[j] = Σ_t x[t] e[t + (K - 1) - j]
//   dx[t] = (residual ? dy[t] : 0) + Σ_j w[j] e[t + (K - 1) - j]
//
// Each tap is an unaligned load. The same loops take the two ends of a row from copies that have zeros beside them.
#pragma once

#include <canon/cpu/kernels/canon.hpp>
#include <canon/cpu/simd/sixteen_bits.hpp>
#include <canon/ops/channels_first.hpp>

namespace canon::detail::inline CANON_ISA {

/// The loops go by a register of tokens: a pack, or in 16 bits a twin.
template <class T>
inline constexpr int register_packs = SixteenBits<T> ? 2 : 1;
template <class T>
inline constexpr Index register_tokens = register_packs<T> * Pack<Accum<T>>::size;

template <class T>
CANON_INLINE Pack<Accum<T>> load_tokens(const T* from, int pack) {
  if constexpr (SixteenBits<T>) {
    return load_from_twin(from, pack, Whole{});
  } else {
    return load_across_lines(from);
  }
}

using FourTaps = std::integral_constant<Index, 4>;

/// Calls f(j) for each tap. The usual four are written out, which keeps their weights and sums in registers.
CANON_INLINE void for_taps(FourTaps /*taps*/, const auto f) { f(0), f(1), f(2), f(3); }
CANON_INLINE void for_taps(Index taps, const auto f) {
  for (Index j = 0; j < taps; ++j) f(j);
}

/// Whole registers of one row. The inputs may be read up to K - 1 tokens beyond either end.
template <class T>
struct TokenRun {
  const T *x = nullptr, *dy = nullptr, *e = nullptr;
  T* out = nullptr;
  Index count = 0;

  /// Writes value(t, pack) for each pack. Tensors often start at the same place in their pages, and a load then waits
  /// for the store just before it, whose low address bits it shares. So each store is held back for one round.
  CANON_INLINE void write(const auto value) const {
    constexpr Index step = register_tokens<T>;
    constexpr Index bytes_ahead = 5120;  // The processor's own fetching stops at each page.
    std::array<Pack<Accum<T>>, register_packs<T>> held{}, next{};
    for (Index t = 0; t <= count; t += step, held = next) {
      fetch_ahead(x + t, bytes_ahead);
      fetch_ahead(out + t, bytes_ahead);
      if (e != nullptr) fetch_ahead(e + t, bytes_ahead);
      if (t < count) {
        CANON_UNROLL
        for (int pack = 0; pack < register_packs<T>; ++pack) next[pack] = value(t, pack);
      }
      if (t == 0) continue;
      if constexpr (SixteenBits<T>) {
        store_twin(out + t - step, held[0], held[1], Whole{});
      } else {
        store(out + t - step, held[0]);
      }
    }
  }
};

/// One thread's scratch, and its work on a row.
template <class T>
class ChannelRow {
 public:
  using Wide = Accum<T>;

  template <class Op>
  ChannelRow(Arena& arena, const Op& op)
      : taps_(op.taps.cols), tokens_(op.x.cols), residual_(op.residual), silu_(op.silu),
        weights_(arena.take<Wide>(taps_)), sums_(arena.take<Pack<Wide>>(taps_ + 1)),
        ends_(arena.matrix<T>(4, step + 2 * taps_)), slopes_(arena.take<T>(op.silu ? tokens_ : 0)) {}

  void run(const op::ChannelsFirstForward<T>& op, Index row, Index channel) {
    load_channel(op, channel);
    for_runs({.x = op.x.row(row), .out = op.y.row(row)}, [this](const TokenRun<T>& run) { convolve(run); });
  }

  void run(const op::ChannelsFirstBackward<T>& op, Index row, Index channel) {
    load_channel(op, channel);
    const T* x = op.x.row(row);
    const T* dy = op.dy.row(row);
    std::fill_n(sums_, taps_ + 1, Pack<Wide>(0));
    const auto add_sums = [&] {
      for (Index j = 0; j < taps_ && op.dtaps; ++j) op.dtaps(channel, j) += sum(sums_[j]);
      if (op.dbias) op.dbias(0, channel) += sum(sums_[taps_]);
    };
    if (silu_) {  // The sums are taken as e is made, since it is then rounded to T.
      for_runs({.x = x, .dy = dy, .out = slopes_}, [this](const TokenRun<T>& run) { convolve(run); });
      add_sums();
    }
    for_runs({.x = x, .dy = silu_ && residual_ ? dy : nullptr, .e = silu_ ? slopes_ : dy, .out = op.dx.row(row)},
             [this](const TokenRun<T>& run) { taps_ == 4 ? gradients_of_four(run) : gradients_of_any(run); });
    if (!silu_) add_sums();
  }

 private:
  static constexpr Index step = register_tokens<T>;

  /// Without an activation, a residual only adds 1 to the last tap.
  void load_channel(const auto& op, Index channel) {
    std::copy_n(op.taps.row(channel), taps_, weights_);
    if (residual_ && !silu_) weights_[taps_ - 1] += 1;
    bias_ = op.bias ? static_cast<Wide>(op.bias(0, channel)) : 0;
  }

  /// Cuts a row into runs. Those in the middle write whole registers at aligned addresses.
  void for_runs(const TokenRun<T>& row, const auto& body) const {
    const Index kept = taps_ - 1;
    const Index behind = row.e != nullptr ? 0 : kept;  // The pass that reads e looks ahead, and the others look back.
    const Index ahead = kept - behind;
    const auto misalignment = static_cast<Index>(reinterpret_cast<std::uintptr_t>(row.out) / sizeof(T) % step);
    for (Index t = -misalignment; t < tokens_;) {
      const Index inside = t >= behind ? (tokens_ - ahead - t) / step * step : 0;
      if (inside > 0) {
        const auto from = [t](const T* input) { return input != nullptr ? input + t : nullptr; };
        body({.x = from(row.x), .dy = from(row.dy), .e = from(row.e), .out = row.out + t, .count = inside});
        t += inside;
        continue;
      }
      body({.x = end_of(row.x, t, 0),
            .dy = end_of(row.dy, t, 1),
            .e = end_of(row.e, t, 2),
            .out = ends_.row(3),
            .count = step});
      const Index first = std::max<Index>(t, 0);
      std::copy(ends_.row(3) + (first - t), ends_.row(3) + std::min(step, tokens_ - t), row.out + first);
      t += step;
    }
  }

  /// Copies the register at token t, and the tokens around it, into a row of the scratch.
  const T* end_of(const T* input, Index t, Index row) const {
    if (input == nullptr) return nullptr;
    const Index first = std::max<Index>(t - taps_, 0);
    std::fill_n(ends_.row(row), ends_.cols, T{});
    std::copy(input + first, input + std::min(t + step + taps_, tokens_), ends_.row(row) + (first - (t - taps_)));
    return ends_.row(row) + taps_;
  }

  /// Writes y. If the run has dy, it writes e, and adds to the sums.
  [[gnu::noinline, gnu::flatten]] void convolve(const TokenRun<T> run) const {
    const auto loop = [=, bias = bias_, has_silu = silu_, residual = residual_, sums = sums_](const auto taps,
                                                                                              const auto w) {
      run.write([=](Index t, int pack) {
        Pack<Wide> u(bias);
        const auto input = [=](Index j) { return load_tokens(run.x + t - (taps - 1) + j, pack); };
        for_taps(taps, [&](Index j) { u = mul_add(w[j], input(j), u); });
        if (!has_silu) return u;
        if (run.dy == nullptr) return activated(u, input(taps - 1), residual);
        const Pack<Wide> e = load_tokens(run.dy + t, pack) * silu(u).slope;
        for_taps(taps, [&](Index j) { sums[j] = mul_add(e, input(j), sums[j]); });
        sums[taps] = sums[taps] + e;
        return e;
      });
    };
    taps_ == 4 ? loop(FourTaps{}, four_weights()) : loop(taps_, weights_);
  }

  std::array<Pack<Wide>, 4> four_weights() const { return {weights_[0], weights_[1], weights_[2], weights_[3]}; }

  /// Writes dx, and adds to the sums for each tap and then for the bias.
  CANON_INLINE static void gradients(const TokenRun<T> run, const auto taps, const auto w, Pack<Wide>* sums) {
    run.write([=](Index t, int pack) {
      const Pack<Wide> x = load_tokens(run.x + t, pack);
      Pack<Wide> dx = run.dy != nullptr ? load_tokens(run.dy + t, pack) : Pack<Wide>(0);
      for_taps(taps, [&](Index j) {
        const Pack<Wide> e = load_tokens(run.e + t + (taps - 1) - j, pack);
        dx = mul_add(w[j], e, dx);
        sums[j] = mul_add(x, e, sums[j]);
      });
      sums[taps] = sums[taps] + load_tokens(run.e + t, pack);
      return dx;
    });
  }
  [[gnu::noinline, gnu::flatten]] void gradients_of_four(const TokenRun<T>& run) const {
    std::array<Pack<Wide>, 5> in_registers{sums_[0], sums_[1], sums_[2], sums_[3], sums_[4]};
    gradients(run, FourTaps{}, four_weights(), in_registers.data());
    for_taps(FourTaps{}, [&](Index j) { sums_[j] = in_registers[j]; });
    sums_[4] = in_registers[4];
  }
  [[gnu::noinline, gnu::flatten]] void gradients_of_any(const TokenRun<T>& run) const {
    gradients(run, taps_, weights_, sums_);
  }

  Index taps_, tokens_;
  bool residual_, silu_;
  Wide bias_ = 0;
  Wide* weights_;
  Pack<Wide>* sums_;
  View<T> ends_;  // Of x, dy, e and the output.
  T* slopes_;     // With SiLU, a row of e.
};

/// One thread has all of a channel's rows, so that sums over them keep one order.
template <class T, template <class> class Op>
void run_by_channel(const Launch& launch, const Op<T>& op) {
  const Index channels = op.taps.rows;
  const Index parts = launch.parts_for(op.x.size());
  const auto make_scratch = [&](Arena& arena) { return ChannelRow<T>(arena, op); };
  launch.for_each(parts, make_scratch, [&](Index part, ChannelRow<T>& scratch) {
    const Range mine = part_of(channels, part, parts);
    for (Index first = 0; first < op.x.rows && op.x.cols > 0; first += channels) {
      for (Index channel = mine.first; channel < mine.end(); ++channel) scratch.run(op, first + channel, channel);
    }
  });
}

template <class T>
void kernel(const Launch& launch, const op::ChannelsFirstForward<T>& op) {
  run_by_channel(launch, op);
}

template <class T>
void kernel(const Launch& launch, const op::ChannelsFirstBackward<T>& op) {
  run_by_channel(launch, op);
}

}  // namespace canon::detail::inline CANON_ISA
