// Where a block has the library's Canon, and in what form, as plain data.
#pragma once

#include <bit>
#include <canon/core/init.hpp>
#include <canon/layers/sites.hpp>

namespace canon {

/// The initial values of a site's K taps.
enum class TapsStart : std::uint8_t {
  Random,    ///< Uniform between ±1/√K, as in the paper.
  Small,     ///< Normal with a deviation of 0.02.
  Zero,      ///< With a residual, the layer starts by changing nothing.
  Identity,  ///< 1 on the current token and 0 on the others, which does the same without a residual.
  Mean,      ///< 1/K on every token.
};

/// The spellings of TapsStart.
template <>
inline constexpr std::array stored_names<TapsStart>{"random", "small", "zero", "identity", "mean"};

/// A TapsStart for each site. They are all Random at first.
class TapsStarts {
 public:
  /// A copy in which `sites` start in another way.
  constexpr TapsStarts with(At sites, TapsStart start) const {
    TapsStarts changed = *this;
    for (std::size_t i = 0; i < by_site_.size(); ++i) {
      if (contains(sites, detail::site_number(i))) changed.by_site_[i] = start;
    }
    return changed;
  }
  /// That of one site.
  constexpr TapsStart of(At site) const {
    return by_site_.at(static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(site))));
  }

  bool operator==(const TapsStarts&) const = default;
  /// Calls f(key, member) for each site, with its letter as the key.
  static void fields(auto& starts, auto& f) {
    for (std::size_t i = 0; i < starts.by_site_.size(); ++i)
      f(detail::stored_name(detail::site_number(i)), starts.by_site_[i]);
  }

 private:
  std::array<TapsStart, detail::site_letters.size()> by_site_{};
};

/// Some of a model's layers, which count from 0.
struct LayerRange {
  Index first = 0;  ///< The model must have this layer.
  Index end = 0;    ///< One past the last. Zero means the end of the model.
  Index step = 1;   ///< 2 takes every second layer from `first` on.

  /// Whether a layer is among them.
  constexpr bool has(Index layer) const {
    return layer >= first && (end == 0 || layer < end) && step > 0 && (layer - first) % step == 0;
  }

  bool operator==(const LayerRange&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("first", options.first);
    f("end", options.end);
    f("step", options.step);
  }
};

/// Where a block has the library's Canon, and in what form. At most one of the last three members may be set.
struct CanonSettings {
  At sites = At::ABCD;          ///< Those that have a Canon layer.
  Index taps = 4;               ///< How many tokens it weighs, the current one included.
  bool residual = true;         ///< The input is added to the convolution.
  bool silu = false;            ///< SiLU follows the convolution, before the residual.
  bool bias = false;            ///< Each channel of the convolution has a bias.
  bool frozen = false;          ///< The taps keep their initial values.
  TapsStarts start{};           ///< Those initial values.
  LayerRange layers{};          ///< Other layers have no Canon.
  Index shared_head_size = 0;   ///< If set, this many neighbouring channels share their taps.
  Index dynamic_head_size = 0;  ///< If set, each token corrects the taps, alike for this many neighbouring channels.
  Index dynamic_rank = 0;       ///< If set, each token corrects the taps by a mixture of this many learnt patterns.

  bool operator==(const CanonSettings&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("sites", options.sites);
    f("taps", options.taps);
    f("residual", options.residual);
    f("silu", options.silu);
    f("bias", options.bias);
    f("frozen", options.frozen);
    f("start", options.start);
    f("layers", options.layers);
    f("shared_head_size", options.shared_head_size);
    f("dynamic_head_size", options.dynamic_head_size);
    f("dynamic_rank", options.dynamic_rank);
  }
};

namespace detail {

/// How many of the forms that replace one fixed set of taps for each channel are set.
constexpr int other_forms(const CanonSettings& settings) {
  return (settings.shared_head_size != 0 ? 1 : 0) + (settings.dynamic_head_size != 0 ? 1 : 0) +
         (settings.dynamic_rank != 0 ? 1 : 0);
}

inline Init initial_taps(TapsStart start, Index taps) {
  switch (start) {
    case TapsStart::Small: return Init::normal(0.02);
    case TapsStart::Zero: return Init::constant(0);
    case TapsStart::Identity:
      return {.draw = [](const Init& self, Random&, Index row, Index) { return row == self.side - 1 ? 1.0 : 0.0; },
              .side = taps};
    case TapsStart::Mean: return Init::constant(1 / static_cast<double>(taps));
    case TapsStart::Random: break;
  }
  return Init::fan_in(taps);
}

}  // namespace detail
}  // namespace canon
