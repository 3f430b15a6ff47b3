// Hyper-connections: several residual streams side by side in each row, and the maps that mix them.
#pragma once

#include <canon/ops/internal.hpp>

namespace canon::detail::op {

/// For each token, output stream i is Σ_j weights(i, j) · x_j + extra_weights(i) · extra.
template <class T>
struct StreamMix {
  View<const T> x{};
  Index width = 0;                       ///< Of one stream.
  View<const Accum<T>> weights{};        ///< [tokens, outputs × inputs]. Left out, each is `uniform`.
  View<const T> extra{};                 ///< [tokens, width], optional.
  View<const Accum<T>> extra_weights{};  ///< [tokens, outputs]
  double uniform = 1;

  constexpr Index inputs() const { return x.cols / width; }
  constexpr Accum<T> weight(Index token, Index output, Index input) const {
    return weights ? weights(token, output * inputs() + input) : static_cast<Accum<T>>(uniform);
  }

  void check(const Arguments& arguments, const char* name, Extent y) const {
    arguments.valid("x", x);
    arguments.shape(name, y, x.rows, y.cols);
    arguments.expect(width > 0 && x.cols > 0 && x.cols % width == 0 && y.cols > 0 && y.cols % width == 0, x.cols,
                     " and ", y.cols, " channels do not make streams of ", width);
    arguments.optional("weights", weights, x.rows, y.cols / width * inputs());
    arguments.optional("extra", extra, x.rows, width);
    if (extra) arguments.shape("extra_weights", extra_weights, x.rows, y.cols / width);
  }
};

template <class T>
struct MixStreamsForward {
  StreamMix<T> in{};
  View<T> y{};

  void check() const {
    const Arguments arguments("MixStreamsForward");
    in.check(arguments, "y", y);
    arguments.apart("y", y, {{"x", in.x}, {"extra", in.extra}});
  }
};

/// Each input that is present has a gradient. They are overwritten, unless `add_to_dx`.
template <class T>
struct MixStreamsBackward {
  StreamMix<T> in{};
  View<const T> dy{};
  View<T> dx{};
  View<Accum<T>> dweights{};
  View<T> dextra{};
  View<Accum<T>> dextra_weights{};
  bool add_to_dx = false;

  void check() const {
    const Arguments arguments("MixStreamsBackward");
    in.check(arguments, "dy", dy);
    arguments.shape("dx", dx, in.x.rows, in.x.cols);
    arguments.shape("dweights", dweights, in.weights.rows, in.weights.cols);
    arguments.shape("dextra", dextra, in.extra.rows, in.extra.cols);
    if (in.extra) arguments.shape("dextra_weights", dextra_weights, dy.rows, in.extra_weights.cols);
    arguments.apart("dx", dx, {{"x", in.x}, {"dy", dy}});
  }
};

/// A token's maps are n weights to read the streams, n to write them, and an n × n matrix that mixes them, by rows.
struct StreamForm {
  static constexpr Index max_streams = 16;

  Index streams = 4;
  /// The three maps pass through σ, 2σ and Sinkhorn's iteration, which makes the matrix doubly stochastic.
  bool constrained = true;
  double eps = 1e-6;

  constexpr Index size() const { return streams * (streams + 2); }
  /// 0, 1 or 2: the map that an entry belongs to.
  constexpr Index map_of(Index entry) const { return entry < 2 * streams ? entry / streams : 2; }

  /// The three parts of [tokens, size()].
  template <class U>
  constexpr View<U> reading(View<U> maps) const {
    return maps.columns(0, streams);
  }
  template <class U>
  constexpr View<U> writing(View<U> maps) const {
    return maps.columns(streams, streams);
  }
  template <class U>
  constexpr View<U> mixing(View<U> maps) const {
    return maps.columns(2 * streams, streams * streams);
  }
};

/// Before their constraints, the maps are scales · projected / √(mean(x²) + eps) + bias.
template <class T>
struct StreamMapInputs {
  View<const T> x{};
  View<const T> projected{};  ///< [tokens, form.size()]: a linear map of x.
  View<const T> scales{};     ///< [1, 3]: one for each map.
  View<const T> bias{};       ///< [1, form.size()]
  StreamForm form{};

  void check(const Arguments& arguments) const {
    arguments.expect(form.streams >= 2 && form.streams <= StreamForm::max_streams, "there are ", form.streams,
                     " streams, but must be from 2 to ", StreamForm::max_streams);
    arguments.valid("x", x);
    arguments.shape("projected", projected, x.rows, form.size());
    arguments.shape("scales", scales, 1, 3);
    arguments.shape("bias", bias, 1, form.size());
  }
};

template <class T>
struct StreamMapsForward {
  StreamMapInputs<T> in{};
  View<Accum<T>> maps{};

  void check() const {
    const Arguments arguments("StreamMapsForward");
    in.check(arguments);
    arguments.shape("maps", maps, in.x.rows, in.form.size());
  }
};

template <class T>
struct StreamMapsBackward {
  StreamMapInputs<T> in{};
  View<const Accum<T>> dmaps{};
  View<T> dx{};              ///< Added to. It is only what comes through the norm.
  View<T> dprojected{};      ///< Overwritten.
  View<Accum<T>> dscales{};  ///< Added to; optional.
  View<Accum<T>> dbias{};    ///< Added to; optional.

  void check() const {
    const Arguments arguments("StreamMapsBackward");
    in.check(arguments);
    arguments.shape("dmaps", dmaps, in.x.rows, in.form.size());
    arguments.shape("dx", dx, in.x.rows, in.x.cols);
    arguments.shape("dprojected", dprojected, in.x.rows, in.form.size());
    arguments.optional("dscales", dscales, 1, 3);
    arguments.optional("dbias", dbias, 1, in.form.size());
  }
};

}  // namespace canon::detail::op
