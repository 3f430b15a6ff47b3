// Choosing a token from logits.
#pragma once

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/core/finite.hpp>
#include <canon/core/float_mode.hpp>
#include <canon/core/random.hpp>
#include <canon/core/scalar.hpp>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

namespace canon {
namespace detail {

inline void check_temperature(double temperature, const char* prefix) {
  require(temperature >= 0 && is_finite(temperature), prefix, "temperature is ", temperature,
          ", but must be zero or more");
}

/// The first of the largest logits. Refuses logits that give no distribution.
template <class T>
Token checked_likeliest(std::span<const T> logits) {
  require(!logits.empty(), "sample: there are no logits");
  const auto best = std::max_element(logits.begin(), logits.end());
  require(is_finite(*best) && std::none_of(logits.begin(), logits.end(), [](T logit) { return is_nan(logit); }),
          "sample: the logits are not finite");
  return static_cast<Token>(best - logits.begin());
}

}  // namespace detail

/// The likeliest token at temperature 0, and otherwise a draw from softmax(logits / temperature).
template <class T>
Token sample(std::span<const T> logits, double temperature, Random& random) {
  const detail::FloatMode mode;
  detail::check_temperature(temperature, "");
  const Token best = detail::checked_likeliest(logits);
  if (temperature > 0) {
    const auto weight = [&](T logit) { return std::exp((logit - logits[best]) / temperature); };
    double left = 0;
    for (const T logit : logits) left += weight(logit);
    left *= random.uniform();
    for (std::size_t i = 0; i < logits.size(); ++i) {
      left -= weight(logits[i]);
      if (left < 0) return static_cast<Token>(i);
    }
  }
  return best;
}

/// How a Sampler chooses. The temperature applies first, then `top_k`, then `top_p`. Of equal logits, the lower id
/// counts as the likelier.
struct SamplerOptions {
  double temperature = 0;  ///< Zero is greedy, whatever the other options are.
  Index top_k = 0;         ///< Keeps this many of the likeliest tokens. Zero keeps all.
  double top_p = 1;        ///< Keeps the fewest of the likeliest tokens that have this share of the probability.
  std::uint64_t seed = 0;  ///< Starts the draws.
};

/// Draws tokens. Its random state goes on from call to call, and a copy repeats the draws that are to come.
class Sampler {
 public:
  /// Refuses options that are out of range.
  explicit Sampler(const SamplerOptions& options = {}) : options_(options), random_(options.seed) {
    detail::check_temperature(options.temperature, "");
    require(options.top_k >= 0, "top_k is ", options.top_k, ", but must be zero or more");
    require(detail::is_finite(options.top_p) && options.top_p > 0 && options.top_p <= 1, "top_p is ", options.top_p,
            ", but must be above 0 and at most 1");
  }

  /// Chooses a token from one row of logits in host memory.
  template <class T>
  Token draw(std::span<const T> logits) {
    if (options_.temperature == 0 || (options_.top_k == 0 && options_.top_p == 1))
      return sample(logits, options_.temperature, random_);
    const std::vector<Token> kept = candidates(logits);
    std::vector<T> kept_logits;
    kept_logits.reserve(kept.size());
    for (const Token token : kept) kept_logits.push_back(logits[token]);
    return kept[sample<T>(kept_logits, options_.temperature, random_)];
  }

 private:
  /// The tokens that top_k and top_p keep, likeliest first. A heap saves sorting the many that they do not.
  template <class T>
  std::vector<Token> candidates(std::span<const T> logits) const {
    const detail::FloatMode mode;
    const T largest = logits[detail::checked_likeliest(logits)];
    const auto weight = [&](Token token) { return std::exp((logits[token] - largest) / options_.temperature); };
    const auto is_likelier = [&](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; };
    const auto is_less_likely = [&](Token a, Token b) { return is_likelier(b, a); };

    std::vector<Token> rest(logits.size());
    std::iota(rest.begin(), rest.end(), 0);
    if (options_.top_k > 0 && options_.top_k < std::ssize(rest)) {
      std::partial_sort(rest.begin(), rest.begin() + options_.top_k, rest.end(), is_likelier);
      rest.resize(options_.top_k);
    }
    double total = 0;
    for (const Token token : rest) total += weight(token);

    std::make_heap(rest.begin(), rest.end(), is_less_likely);
    std::vector<Token> kept;
    for (double mass = 0; mass < options_.top_p * total && !rest.empty(); rest.pop_back()) {
      std::pop_heap(rest.begin(), rest.end(), is_less_likely);
      kept.push_back(rest.back());
      mass += weight(rest.back());
    }
    return kept;
  }

  SamplerOptions options_;
  Random random_;
};

}  // namespace canon
