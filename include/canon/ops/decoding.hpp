// Fusions that save launches, which are most of what a decoded token costs on a card beside reading the weights.
//
// As in fusions.hpp, each is the operations that it holds, run in order, and what passes between them is scratch. They
// have no backward pass, and only a device that asks for them ever sees one.
#pragma once

#include <canon/ops/activation.hpp>
#include <canon/ops/add.hpp>
#include <canon/ops/canon.hpp>
#include <canon/ops/gates.hpp>
#include <canon/ops/linear.hpp>
#include <canon/ops/norm.hpp>
#include <canon/ops/scan.hpp>

/// Calls X with the name of each fusion for decoding, for explicit instantiation.
#define CANON_FOR_EACH_DECODING_FUSION(X) \
  X(LinearAddForward) X(ProjectionsForward) X(CanonPairForward) X(DeltaScanForward) X(NormGateForward)

namespace canon::detail {

/// True for a device that has kernels for these fusions.
template <class Device>
inline constexpr bool has_decoding_fusions = false;

namespace op {

/// total += x·Wᵀ + bias. There are no experts, and `total` does not overlap x.
template <class T>
struct LinearAddForward {
  using IsFusion = void;
  LinearForward<T> linear;  ///< Its y is scratch.
  View<T> total;

  void unfused(const auto& run) const {
    run(linear);
    run(Add<T>{.a = total, .b = linear.y, .y = total});
  }
};

/// Products that all have the same x, and no experts.
template <class T>
struct ProjectionsForward {
  using IsFusion = void;
  std::span<const LinearForward<T>> products;  ///< At least one. The list is in host memory.

  void unfused(const auto& run) const {
    for (const LinearForward<T>& product : products) run(product);
  }
};

/// A mixer's short convolution, then Canon-B, on the same sequences. `first.y` is `second.x`, and is scratch.
template <class T>
struct CanonPairForward {
  using IsFusion = void;
  CanonForward<T> first, second;

  void unfused(const auto& run) const {
    run(first);
    run(second);
  }
};

/// Gated DeltaNet's scan, from its projections. Every y but the scan's is scratch.
template <class T>
struct DeltaScanForward {
  using IsFusion = void;
  SoftplusForward<T> step;        ///< Of the default form, with a bias and one value for each head. Its y is `decay.x`.
  ScaleHeadsForward<T> decay;     ///< By Factor::MinusExp. Its y is the scan's g.
  ActivationForward<T> strength;  ///< A sigmoid with no `value`. Its y is the scan's β.
  NormForward<T> query, key;      ///< Each has a group for each head, and no gain. They give the scan's q and k.
  ScanForward<T> scan;

  void unfused(const auto& run) const {
    run(step);
    run(decay);
    run(strength);
    run(query);
    run(key);
    run(scan);
  }
};

/// A norm, then a gate on its result. `norm.y` is `gate.value`, and is scratch.
template <class T>
struct NormGateForward {
  using IsFusion = void;
  NormForward<T> norm;
  ActivationForward<T> gate;

  void unfused(const auto& run) const {
    run(norm);
    run(gate);
  }
};

}  // namespace op
}  // namespace canon::detail
