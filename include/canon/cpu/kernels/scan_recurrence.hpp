// One head of a scan, token by token. This is how it decodes.
#pragma once

#include <canon/cpu/simd/math.hpp>
#include <canon/ops/scan.hpp>

namespace canon::detail::inline CANON_ISA {

inline constexpr int recurrence_packs = 4;

/// Columns of the state are independent. A strip of `Packs` stays in cache over time, with u and y in registers.
template <int Packs, class T>
void recur_columns(const op::ScanTensors<const T> in, const op::ScanForm& form, const View<const T> decay,
                   const View<T> state, const View<T> y, Index c, auto lanes) {
  constexpr Index size = Pack<T>::size;
  const Index decay_step = form.decay_per_channel ? 1 : 0;
  for (Index t = 0; t < y.rows; ++t) {
    const T* a = decay.row(t);
    const T* k = in.k.row(t);
    const T* q = in.q.row(t);
    std::array<Pack<T>, Packs> u;
    std::array<Pack<T>, Packs> read;
    read.fill(T{0});
    for (Index i = 0; i < state.rows && form.delta_rule; ++i) {
      CANON_UNROLL
      for (int p = 0; p < Packs; ++p) read[p] = mul_add(load(&state(i, c + p * size), lanes), Pack<T>(k[i]), read[p]);
    }
    CANON_UNROLL
    for (int p = 0; p < Packs; ++p) {
      u[p] = (load(&in.v(t, c + p * size), lanes) - read[p] * a[0]) * (in.beta ? in.beta(t, 0) : 1);
    }
    read.fill(T{0});
    for (Index i = 0; i < state.rows; ++i) {
      const Pack<T> factor(a[i * decay_step]);
      const Pack<T> key(k[i]);
      const Pack<T> query(q[i]);
      CANON_UNROLL
      for (int p = 0; p < Packs; ++p) {
        const Pack<T> next = mul_add(key, u[p], load(&state(i, c + p * size), lanes) * factor);
        store(&state(i, c + p * size), next, lanes);
        read[p] = mul_add(query, next, read[p]);
      }
    }
    CANON_UNROLL
    for (int p = 0; p < Packs; ++p) store(&y(t, c + p * size), read[p] * static_cast<T>(form.scale), lanes);
  }
}

/// `decay` is scratch with a row of key_dim for each token.
template <class T>
void recur(const op::ScanTensors<const T>& in, const op::ScanForm& form, View<T> decay, View<T> state, View<T> y) {
  constexpr int packs = recurrence_packs;
  for (Index t = 0; t < y.rows; ++t) exp_row(decay.row(t), in.g.row(t), T{0}, in.g.cols);
  Index c = 0;
  for (; c + packs * Pack<T>::size <= y.cols; c += packs * Pack<T>::size) {
    recur_columns<packs, T>(in, form, decay, state, y, c, Whole{});
  }
  for_packs<T>(y.cols - c,
               [&](Index rest, auto lanes) { recur_columns<1, T>(in, form, decay, state, y, c + rest, lanes); });
}

}  // namespace canon::detail::inline CANON_ISA
