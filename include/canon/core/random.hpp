// Seeded random numbers. The standard distributions differ between standard libraries; these do not.
#pragma once

#include <canon/core/scalar.hpp>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>
#include <utility>

namespace canon {

/// SplitMix64.
class Random {
 public:
  /// Streams with different names are unrelated, even with one seed.
  explicit Random(std::uint64_t seed = 0, std::string_view stream = {}) : state_(seed) {
    state_ = bits();
    for (const char letter : stream) state_ = bits() ^ static_cast<unsigned char>(letter);
  }

  /// The next 64 uniform bits.
  std::uint64_t bits() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
  }

  /// Strictly between 0 and 1.
  double uniform() { return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52; }
  /// Between `low` and `high`.
  double uniform(double low, double high) { return low + (high - low) * uniform(); }

  /// With mean 0 and deviation 1.
  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

  /// One of 0 to count - 1. `count` must be positive.
  Index below(Index count) { return static_cast<Index>(bits() % static_cast<std::uint64_t>(count)); }

  /// In place, by Fisher and Yates's method.
  template <class T>
  void shuffle(std::span<T> items) {
    for (Index i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[below(i + 1)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace canon
