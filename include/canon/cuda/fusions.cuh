#pragma once

#include <canon/cuda/activation.cuh>
#include <canon/cuda/canon.cuh>
#include <canon/cuda/norm.cuh>
#include <canon/cuda/rope.cuh>
#include <canon/ops/fusions.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(norm_factors);

/// Two runs of channels in one thread take twice the registers, so those fusions have four channels in each.
inline constexpr int paired_width = 4;

/// Anything else runs as its parts.
template <int V, class Op>
bool can_fuse(const Op& canon) {
  return canon.taps.rows <= max_taps && !canon.silu && allow_vectors<V>(canon);
}

/// A source that normalises as it reads, and rounds as a stored tensor would be.
template <class T>
struct Normed {
  View<const T> x, gain;
  const float* factors;
  float offset;

  template <int V>
  __device__ Floats<V> read(const Sequence& sequence, Index t, Index c) const {
    Floats<V> values = load<V>(&x(sequence.first + t, c));
    const Floats<V> gains = load<V>(&gain(0, c));
#pragma unroll
    for (int i = 0; i < V; ++i)
      values[i] = widen(narrow<T>(values[i] * factors[sequence.first + t] * (gains[i] + offset)));
    return values;
  }
};

template <class T>
bool can_fuse_norm(const op::NormForward<T>& norm) {
  return norm.norm.groups == 1 && norm.gain && allow_vectors<widest<T>>(norm.x, norm.gain);
}

template <class T>
Normed<T> normed_source(const Launch& launch, const op::NormForward<T>& op) {
  auto* factors = launch.arena().take<float>(op.x.rows);
  launch.warps(norm_factors, op.x.rows, [=] __device__(Index r) {
    const float inverse = inverse_rms(op.x.row(r), op.x.cols, op.norm.eps);
    if (lane() == 0) factors[r] = inverse * static_cast<float>(op.norm.scale);
  });
  return {op.x, op.gain, factors, static_cast<float>(op.norm.offset)};
}

template <class T>
void kernel(const Launch& launch, const op::NormCanonForward<T>& op) {
  if (!can_fuse<widest<T>>(op.canon) || !can_fuse_norm(op.norm)) return run_unfused(launch, op);
  convolve<widest<T>>(launch, op.canon, normed_source(launch, op.norm), WriteOutput<T>{{}, op.canon.y, false, false});
}

template <class T>
void kernel(const Launch& launch, const op::NormCanonBackward<T>& op) {
  if (!can_fuse<widest<T>>(op.canon) || !can_fuse_norm(op.again) || op.canon.history || op.canon.dhistory)
    return run_unfused(launch, op);
  convolve_backward<widest<T>>(launch, op.canon, normed_source(launch, op.again), Stored<T>{op.canon.dy});
  kernel(launch, op.norm);
}

/// Finds the two runs of channels that hold the same V pairs. Channels that are not rotated are paired as neighbours.
struct Pairing {
  op::QkRotation rotation;
  Angles angles;

  static bool suits(const op::QkRotation& given, Index cols) {
    const op::Rotation& query = given.query;
    return query.head_dim > 0 && cols % query.head_dim == 0 && query.head_dim % (Index{2} * paired_width) == 0 &&
           (query.pairs == RopePairs::Adjacent || query.channels % (Index{2} * paired_width) == 0);
  }

  __device__ bool splits(Index within_head) const {
    return rotation.query.pairs == RopePairs::Halves && within_head < rotation.query.channels;
  }
  __device__ bool rotates(Index c) const {
    const Index head = c / rotation.query.head_dim;
    return head < rotation.query.heads ||
           (head >= rotation.first_key_head && head < rotation.first_key_head + rotation.key_heads);
  }

  /// Rotates the neighbouring pairs in a run that starts at channel `within_head`.
  template <int V>
  __device__ void rotate_neighbours(Floats<V>& values, Index within_head, Index position) const {
#pragma unroll
    for (int i = 0; i < V; i += 2) {
      if (within_head + i < rotation.query.channels)
        angles.rotate(values[i], values[i + 1], (within_head + i) / 2, position);
    }
  }
  template <int V>
  __device__ void rotate_halves(Floats<V>& first, Floats<V>& second, Index pair, Index position) const {
#pragma unroll
    for (int i = 0; i < V; ++i) angles.rotate(first[i], second[i], pair + i, position);
  }
};

template <class T>
struct WriteRotated : Pairing {
  static constexpr int parts = 2;
  View<T> y;
  View<const Index> positions;

  template <int V>
  __device__ Index column(Index item, int part) const {
    const Index within = item * 2 * V % rotation.query.head_dim;
    return item * 2 * V + (splits(within) ? part * (rotation.query.channels / 2) - within / 2 : Index{part} * V);
  }
  template <int V>
  __device__ void finish(const Sequence& sequence, Index t, const std::array<Index, 2>& c, std::array<Floats<V>, 2> u,
                         const std::array<Floats<V>, 2>&) const {
    const Index within = c[0] % rotation.query.head_dim;
    const Index position = start_of(sequence, positions) + t;
    if (rotates(c[0]) && splits(within)) {
      rotate_halves<V>(u[0], u[1], within, position);
    } else if (rotates(c[0])) {
      rotate_neighbours<V>(u[0], within, position);
      rotate_neighbours<V>(u[1], within + V, position);
    }
    store<V>(&y(sequence.first + t, c[0]), u[0]);
    store<V>(&y(sequence.first + t, c[1]), u[1]);
  }
};

/// A source that rotates as it reads.
template <class T>
struct Rotated : Pairing {
  View<const T> view;

  template <int V>
  __device__ Floats<V> read(const Sequence& sequence, Index t, Index c) const {
    const T* source = &view(sequence.first + t, c);
    const Index within = c % rotation.query.head_dim;
    const Index half = rotation.query.channels / 2;
    Floats<V> values = load<V>(source);
    if (rotates(c) && splits(within)) {
      // The second of a pair turns as the first does at the opposite position.
      Floats<V> partner = load<V>(within < half ? source + half : source - half);
      rotate_halves<V>(values, partner, within % half, within < half ? t : -t);
    } else if (rotates(c)) {
      rotate_neighbours<V>(values, within, t);
    }
    return values;
  }
};

template <class T>
void kernel(const Launch& launch, const op::CanonRotateForward<T>& op) {
  if (!can_fuse<paired_width>(op.canon) || !Pairing::suits(op.rotation, op.canon.x.cols))
    return run_unfused(launch, op);
  const WriteRotated<T> epilogue{{op.rotation, Angles(op.rotation.query, false)}, op.canon.y, op.positions};
  convolve<paired_width>(launch, op.canon, Stored<T>{op.canon.x}, epilogue);
}

template <class T>
void kernel(const Launch& launch, const op::CanonRotateBackward<T>& op) {
  if (!can_fuse<paired_width>(op.canon) || !Pairing::suits(op.rotation, op.dy.cols) || op.canon.history ||
      op.canon.dhistory) {
    return run_unfused(launch, op);
  }
  convolve_backward<paired_width>(launch, op.canon, Stored<T>{op.canon.x},
                                  Rotated<T>{{op.rotation, Angles(op.rotation.query, true)}, op.dy});
}

/// Takes a gate with its value. It writes their product, or with `dy` their gradients.
template <class T>
struct WriteGated {
  static constexpr int parts = 2;
  Activation function;
  View<T> out;  ///< The product, or the gate's gradient.
  View<const T> dy{};
  View<T> dvalue{};

  template <int V>
  __device__ Index column(Index item, int part) const {
    return item * V + part * out.cols;
  }
  template <int V>
  __device__ void finish(const Sequence& sequence, Index t, const std::array<Index, 2>& c, std::array<Floats<V>, 2> u,
                         const std::array<Floats<V>, 2>&) const {
    const Index row = sequence.first + t;
    const Floats<V> incoming = dy ? load<V>(&dy(row, c[0])) : Floats<V>{};
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const Curve f = activation(function, u[0][i]);
      u[0][i] = u[1][i] * (dy ? incoming[i] * f.slope : f.value);
      u[1][i] = incoming[i] * f.value;
    }
    store<V>(&out(row, c[0]), u[0]);
    if (dy) store<V>(&dvalue(row, c[0]), u[1]);
  }
};

template <class T>
void kernel(const Launch& launch, const op::CanonGateForward<T>& op) {
  if (!can_fuse<paired_width>(op.canon) || !allow_vectors<paired_width>(op.gate.y)) return run_unfused(launch, op);
  convolve<paired_width>(launch, op.canon, Stored<T>{op.canon.x}, WriteGated<T>{op.gate.function, op.gate.y});
}

template <class T>
void kernel(const Launch& launch, const op::CanonGateBackward<T>& op) {
  if (!can_fuse<paired_width>(op.again) || !allow_vectors<paired_width>(op.gate.dy, op.gate.dx, op.gate.dvalue))
    return run_unfused(launch, op);
  convolve<paired_width>(launch, op.again, Stored<T>{op.again.x},
                         WriteGated<T>{op.gate.function, op.gate.dx, op.gate.dy, op.gate.dvalue});
  kernel(launch, op.canon);
}

}  // namespace canon::detail::gpu
