// Elementwise functions of packs, and small loops over rows.
#pragma once

#include <canon/cpu/simd/pack.hpp>
#include <cmath>
#include <numbers>

namespace canon::detail::inline CANON_ISA {

/// Returns `x`, and keeps -ffast-math from merging the sum that made it with the next.
template <class T>
CANON_INLINE Pack<T> as_rounded(Pack<T> x) {
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__)
  EIGEN_OPTIMIZATION_BARRIER(x.native)
#endif
  return x;
}

CANON_INLINE Pack<double> exp(Pack<double> x) { return Pack<double>::of(eigen::pexp(x.native)); }

/// Within 3e-7, in about half of Eigen's instructions. Subnormal results are zero, and overflow starts at 88.4.
/// Arguments above `highest` count as that.
CANON_INLINE Pack<float> exp(Pack<float> x, float highest = 89) {
  // e^x = 2^n · e^r. Adding 1.5 · 2^23 rounds n into the last bits, and 127 more makes those the exponent of 2^n.
  constexpr float shift = 0x1.8p23F + 127;
  x = min(max(x, Pack<float>(-88)), Pack<float>(highest));
  const Bits shifted = bits_of(mul_add(x, Pack<float>(std::numbers::log2e_v<float>), Pack<float>(shift)));
  const Pack<float> n = from_integers(shifted - std::bit_cast<std::uint32_t>(shift));
  // ln 2 in two parts, the first of which n multiplies exactly.
  const Pack<float> coarse = as_rounded(mul_add(n, Pack<float>(-0x1.62e4p-1F), x));
  const Pack<float> r = mul_add(n, Pack<float>(-1.42860677e-6F), coarse);
  Pack<float> series(0.00829030573F);  // A minimax fit for |r| up to ln 2 / 2.
  CANON_UNROLL
  for (const float term : {0.0418979749F, 0.166676372F, 0.499991506F, 0.999999702F, 1.0F})
    series = mul_add(series, r, Pack<float>(term));
  return series * from_bits(shifted << 23);
}

/// 1 / (1 + e^-x). In float the power stops short of overflow, because -ffast-math divides by refining an estimate,
/// which makes NaN of an infinity. The quotient there is subnormal, so it is still zero.
CANON_INLINE Pack<float> sigmoid(Pack<float> x) { return 1.0F / (1.0F + exp(-x, 88)); }
CANON_INLINE Pack<double> sigmoid(Pack<double> x) { return 1.0 / (1.0 + exp(-x)); }
template <std::floating_point T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(std::min<T>(-x, std::same_as<T, float> ? 88 : 709)));
}

template <class T>
CANON_INLINE Pack<T> softplus(Pack<T> x) {
  // log1p(e), with the rounding error of 1 + e put back.
  const Pack<T> e = exp(-abs(x));
  const Pack<T> rounded = as_rounded(T{1} + e);
  return max(x, Pack<T>(0)) + log(rounded) + (e - as_rounded(rounded - T{1})) / rounded;
}

/// A function's value and slope.
template <class T>
struct Curve {
  Pack<T> value;
  Pack<T> slope;
};

template <class T>
CANON_INLINE Curve<T> silu(Pack<T> x) {
  const Pack<T> s = sigmoid(x);
  return {x * s, s * mul_add(x, T{1} - s, Pack<T>(1))};
}

/// Φ(x) by Abramowitz and Stegun's 7.1.26, which is within 1e-7. `bell` is exp(-x²/2).
CANON_INLINE Pack<float> normal_share(Pack<float> x, Pack<float> bell) {
  const Pack<float> t = 1.0F / (abs(x) * (0.3275911F / std::numbers::sqrt2_v<float>)+1.0F);
  Pack<float> series(0);
  for (const float term : {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F})
    series = (series + term) * t;
  const Pack<float> tail = series * bell * 0.5F;
  return if_less(x, 0.0F, tail, 1.0F - tail);
}
inline Pack<double> normal_share(Pack<double> x, Pack<double> /*bell*/) {
  std::array<double, Pack<double>::size> lanes;
  store(lanes.data(), x);
  for (double& lane : lanes) lane = std::erfc(-lane / std::numbers::sqrt2) / 2;
  return load(lanes.data());
}

template <class T>
CANON_INLINE Curve<T> gelu(Pack<T> x) {
  const Pack<T> bell = exp(x * x * T{-0.5});
  const Pack<T> share = normal_share(x, bell);
  return {x * share, mul_add(x * bell, Pack<T>(std::numbers::inv_sqrtpi_v<T> / std::numbers::sqrt2_v<T>), share)};
}

template <class T>
T dot(const T* a, const T* b, Index count) {
  constexpr Index step = 4 * Pack<T>::size;
  std::array<Pack<T>, 4> sums{T{0}, T{0}, T{0}, T{0}};
  Index done = 0;
  for (; done + step <= count; done += step) {
    CANON_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Index c = done + i * Pack<T>::size;
      sums[i] = mul_add(load(a + c), load(b + c), sums[i]);
    }
  }
  for_packs<T>(count - done, [&](Index c, auto lanes) {
    sums[0] = mul_add(load(a + done + c, lanes), load(b + done + c, lanes), sums[0]);
  });
  return sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/// to = scale · from
template <class T>
void set_scaled(T* to, T scale, const T* from, Index count) {
  for_packs<T>(count, [=](Index c, auto lanes) { store(to + c, load(from + c, lanes) * scale, lanes); });
}

/// to += scale · from
template <class T>
void add_scaled(T* to, T scale, const T* from, Index count) {
  for_packs<T>(count, [=](Index c, auto lanes) {
    store(to + c, mul_add(load(from + c, lanes), Pack<T>(scale), load(to + c, lanes)), lanes);
  });
}

/// to = a ⊙ b
template <class T>
void set_product(T* to, const T* a, const T* b, Index count) {
  for_packs<T>(count, [=](Index c, auto lanes) { store(to + c, load(a + c, lanes) * load(b + c, lanes), lanes); });
}

/// to += a ⊙ b
template <class T>
void add_product(T* to, const T* a, const T* b, Index count) {
  for_packs<T>(count, [=](Index c, auto lanes) {
    store(to + c, mul_add(load(a + c, lanes), load(b + c, lanes), load(to + c, lanes)), lanes);
  });
}

template <class T>
T row_max(const T* row, Index count) {
  Pack<T> best(row[0]);
  Index c = 0;
  for (; c + Pack<T>::size <= count; c += Pack<T>::size) best = max(best, load(row + c));
  T result = largest(best);
  for (; c < count; ++c) result = std::max(result, row[c]);
  return result;
}

/// Returns the sum of exp(from - shift), and stores the terms unless `to` is null.
template <class T>
T exp_row(T* to, const T* from, T shift, Index count) {
  Pack<T> total(0);
  for_packs<T>(count, [&]<class Lanes>(Index c, Lanes lanes) {
    Pack<T> term = exp(load(from + c, lanes) - shift);
    if constexpr (std::same_as<Lanes, Part>) {
      term = if_less(Pack<T>::ramp(0), Pack<T>(static_cast<T>(lanes.count)), term, Pack<T>(0));
    }
    if (to != nullptr) store(to + c, term, lanes);
    total = total + term;
  });
  return sum(total);
}

template <class T>
void fill(View<T> view, T value) {
  for (Index r = 0; r < view.rows; ++r) std::fill_n(view.row(r), view.cols, value);
}

/// Copies a view. An absent source reads as zeros, and an absent destination takes nothing.
template <class T>
void assign(View<T> to, std::type_identity_t<View<const T>> from) {
  if (!from) return fill(to, T{0});
  for (Index r = 0; r < to.rows; ++r) {
    for_packs<T>(to.cols,
                 [a = to.row(r), b = from.row(r)](Index c, auto lanes) { store(a + c, load(b + c, lanes), lanes); });
  }
}

}  // namespace canon::detail::inline CANON_ISA
