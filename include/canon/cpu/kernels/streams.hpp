#pragma once

#include <canon/cpu/kernels/norm.hpp>
#include <canon/ops/sinkhorn.hpp>
#include <canon/ops/streams.hpp>

namespace canon::detail::inline CANON_ISA {

/// to = Σ weight(i) · run i of `from`, plus `to` itself if `add`. Each pass takes up to four runs.
template <class T>
[[gnu::noinline]] void weigh_runs(T* to, bool add, const T* from, Index runs, Index width, const T* weights,
                                  Index weight_step) {
  for (Index first = 0; first < runs; first += 4, add = true) {
    with_constant<4>(std::min<Index>(runs - first, 4), [&](auto count) {
      std::array<Pack<T>, count> factors;
      for (int i = 0; i < count; ++i) factors[i] = weights[(first + i) * weight_step];
      for_packs<T>(width, [=, before = add ? to : nullptr, x = from + first * width](Index c, auto lanes) {
        Pack<T> total = load_or<T>(0, before, c, lanes);
        CANON_UNROLL
        for (int i = 0; i < decltype(count)::value; ++i)
          total = mul_add(factors[i], load(x + i * width + c, lanes), total);
        store(to + c, total, lanes);
      });
    });
  }
}

template <class T>
void kernel(const Launch& launch, const op::MixStreamsForward<T>& op) {
  const op::StreamMix<T>& in = op.in;
  const auto uniform = static_cast<T>(in.uniform);
  launch.for_rows(in.x, [&](Index r) {
    for (Index i = 0; i < op.y.cols / in.width; ++i) {
      T* y = &op.y(r, i * in.width);
      weigh_runs(y, false, in.x.row(r), in.inputs(), in.width, in.weights ? &in.weights(r, i * in.inputs()) : &uniform,
                 in.weights ? 1 : 0);
      if (in.extra) add_scaled(y, in.extra_weights(r, i), in.extra.row(r), in.width);
    }
  });
}

template <class T>
void kernel(const Launch& launch, const op::MixStreamsBackward<T>& op) {
  const op::StreamMix<T>& in = op.in;
  const Index outputs = op.dy.cols / in.width;
  const auto uniform = static_cast<T>(in.uniform);
  launch.for_rows(in.x, [&](Index r) {
    const T* dy = op.dy.row(r);
    for (Index j = 0; j < in.inputs(); ++j) {
      weigh_runs(&op.dx(r, j * in.width), op.add_to_dx, dy, outputs, in.width,
                 in.weights ? &in.weights(r, j) : &uniform, in.weights ? in.inputs() : 0);
      for (Index i = 0; i < outputs && in.weights; ++i)
        op.dweights(r, i * in.inputs() + j) = dot(dy + i * in.width, &in.x(r, j * in.width), in.width);
    }
    if (!in.extra) return;
    weigh_runs(op.dextra.row(r), false, dy, outputs, in.width, in.extra_weights.row(r), 1);
    for (Index i = 0; i < outputs; ++i) op.dextra_weights(r, i) = dot(dy + i * in.width, in.extra.row(r), in.width);
  });
}

/// The maps of as many tokens as a pack has lanes, one token in each.
template <class T>
class MapLanes {
 public:
  MapLanes(Arena& arena, const op::StreamForm& form)
      : form_(form), maps_(arena.take<Pack<T>>(form.size())), gradient_(arena.take<Pack<T>>(form.size())),
        sums_(arena.take<Pack<T>>(sinkhorn::passes * form.streams)) {}

  /// Calls body(lanes, rows) for groups of rows, after computing their maps and their entries of `inverses`.
  static void for_groups(const Launch& launch, const op::StreamMapInputs<T>& in, T* inverses, const auto& body) {
    const Index parts = launch.parts_for(in.x.size());
    const auto make = [&](Arena& arena) { return MapLanes(arena, in.form); };
    launch.for_each(parts, make, [&](Index part, MapLanes& lanes) {
      const Range part_rows = part_of(in.x.rows, part, parts);
      for (Index first = part_rows.first; first < part_rows.end(); first += Pack<T>::size) {
        const Range rows{first, std::min(Pack<T>::size, part_rows.end() - first)};
        lanes.compute(in, rows, inverses);
        body(lanes, rows);
      }
    });
  }

  void put_maps(View<T> to, Range rows) const { scatter(to, rows, maps_); }

  /// Takes the gradient of the maps back through their constraints.
  void put_gradient(View<T> to, View<const T> dmaps, Range rows) {
    const Index n = form_.streams;
    gather(gradient_, dmaps, rows);
    for (Index i = 0; i < 2 * n && form_.constrained; ++i)
      gradient_[i] = gradient_[i] * maps_[i] * (T{1} - maps_[i] * (i < n ? T{1} : T{0.5}));
    if (form_.constrained) sinkhorn::backward(maps_ + 2 * n, n, sums_, gradient_ + 2 * n);
    scatter(to, rows, gradient_);
  }

 private:
  [[gnu::noinline]] void compute(const op::StreamMapInputs<T>& in, Range rows, T* inverses) {
    const Index n = form_.streams;
    for (Index r = rows.first; r < rows.end(); ++r) inverses[r] = inverse_rms(in.x.row(r), in.x.cols, form_.eps);
    const Pack<T> inverse = load(inverses + rows.first, Part{rows.count});
    gather(maps_, in.projected, rows);
    for (Index i = 0; i < form_.size(); ++i)
      maps_[i] = mul_add(maps_[i] * inverse, Pack<T>(in.scales(0, form_.map_of(i))), Pack<T>(in.bias(0, i)));
    if (!form_.constrained) return;
    for (Index i = 0; i < 2 * n; ++i) maps_[i] = sigmoid(maps_[i]) * (i < n ? T{1} : T{2});
    Pack<T>* matrix = maps_ + 2 * n;
    Pack<T> top = matrix[0];
    for (Index i = 1; i < n * n; ++i) top = max(top, matrix[i]);
    for (Index i = 0; i < n * n; ++i) matrix[i] = exp(matrix[i] - top);
    sinkhorn::forward(matrix, n, sums_);
  }

  static void gather(Pack<T>* to, View<const T> from, Range rows) {
    std::array<T, Pack<T>::size> lanes{};
    for (Index c = 0; c < from.cols; ++c) {
      for (Index r = 0; r < rows.count; ++r) lanes[r] = from(rows.first + r, c);
      to[c] = load(lanes.data());
    }
  }
  static void scatter(View<T> to, Range rows, const Pack<T>* from) {
    std::array<T, Pack<T>::size> lanes;
    for (Index c = 0; c < to.cols; ++c) {
      store(lanes.data(), from[c]);
      for (Index r = 0; r < rows.count; ++r) to(rows.first + r, c) = lanes[r];
    }
  }

  op::StreamForm form_;
  Pack<T>*maps_, *gradient_, *sums_;
};

template <class T>
void kernel(const Launch& launch, const op::StreamMapsForward<T>& op) {
  MapLanes<T>::for_groups(launch, op.in, launch.arena().take<T>(op.maps.rows),
                          [&](const MapLanes<T>& lanes, Range rows) { lanes.put_maps(op.maps, rows); });
}

template <class T>
void kernel(const Launch& launch, const op::StreamMapsBackward<T>& op) {
  const op::StreamMapInputs<T>& in = op.in;
  T* inverses = launch.arena().take<T>(in.x.rows);
  const View<T> dlogits = launch.arena().matrix<T>(in.x.rows, in.form.size());
  MapLanes<T>::for_groups(launch, in, inverses, [&](MapLanes<T>& lanes, Range rows) {
    lanes.put_gradient(dlogits, op.dmaps, rows);
    for (Index r = rows.first; r < rows.end(); ++r) {
      for (Index i = 0; i < dlogits.cols; ++i)
        op.dprojected(r, i) = dlogits(r, i) * in.scales(0, in.form.map_of(i)) * inverses[r];
      const T along = dot(op.dprojected.row(r), in.projected.row(r), dlogits.cols);
      add_scaled(op.dx.row(r), -along * inverses[r] * inverses[r] / static_cast<T>(in.x.cols), in.x.row(r), in.x.cols);
    }
  });
  launch.once([&] {
    for (Index i = 0; i < dlogits.cols; ++i) {
      T plain = 0, scaled = 0;
      for (Index r = 0; r < dlogits.rows; ++r) {
        plain += dlogits(r, i);
        scaled += dlogits(r, i) * in.projected(r, i) * inverses[r];
      }
      if (op.dbias) op.dbias(0, i) += plain;
      if (op.dscales) op.dscales(0, in.form.map_of(i)) += scaled;
    }
  });
}

}  // namespace canon::detail::inline CANON_ISA
