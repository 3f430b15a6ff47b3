// Products with weight matrices: y = x·Wᵀ + bias.
#pragma once

#include <canon/core/view.hpp>
#include <span>

namespace canon::op {

/// W, as slices that follow each other by rows.
struct Weight {
  std::span<const AnyView> slices{};  ///< Each is [some outputs, inputs], of any type. The list is in host memory.
  /// With experts, the slices divide equally into this many matrices, and `groups` (device memory, one entry more)
  /// gives the first row of x for each. Rows after the last group give zeros.
  Index experts = 1;
  const Index* groups = nullptr;  ///< Null for one matrix. See `experts`.

  /// The slices of one expert's matrix.
  std::span<const AnyView> of_expert(Index expert) const {
    const std::size_t each = slices.size() / experts;
    return slices.subspan(expert * each, each);
  }
  /// The rows of one matrix, which are the columns of y.
  Index outputs() const {
    Index rows = 0;
    for (const AnyView& slice : of_expert(0)) rows += slice.rows;
    return rows;
  }

  /// Calls body(first output, matrix) for some slices, joining those that follow each other in memory.
  static void for_runs(std::span<const AnyView> pieces, const auto& body) {
    Index first = 0;
    for (std::size_t i = 0; i < pieces.size();) {
      AnyView run = pieces[i++];
      const auto continues = [&](const AnyView& next) {
        return next.type == run.type && next.stride == run.stride && next.data == run.row(run.rows);
      };
      while (i < pieces.size() && continues(pieces[i])) run.rows += pieces[i++].rows;
      body(first, run);
      first += run.rows;
    }
  }

  void check(const detail::Arguments& arguments, Index inputs) const {
    arguments.expect(!slices.empty() && experts >= 1 && std::ssize(slices) % experts == 0, slices.size(),
                     " weight slices do not make ", experts, " matrices");
    arguments.expect(experts == 1 || groups != nullptr, "experts need groups");
    arguments.expect(inputs > 0, "x has no columns");
    const auto first = of_expert(0);
    for (std::size_t i = 0; i < slices.size(); ++i) {
      arguments.shape("weight", slices[i], first[i % first.size()].rows, inputs);
    }
  }
};

/// y = x·Wᵀ + bias. `y` may not overlap `x`.
template <class T>
struct LinearForward {
  View<const T> x{};     ///< [tokens, inputs]
  Weight weight{};       ///< W, which is [outputs, inputs].
  View<T> y{};           ///< [tokens, outputs]
  View<const T> bias{};  ///< [1, outputs], optional.

  /// Refuses shapes that do not fit, and outputs that overlap inputs. Running it does this too.
  void check() const {
    const detail::Arguments arguments("LinearForward");
    arguments.valid("x", x);
    weight.check(arguments, x.cols);
    arguments.shape("y", y, x.rows, weight.outputs());
    arguments.optional("bias", bias, 1, y.cols);
    arguments.apart("y", y, {{"x", x}});
  }
};

/// The gradients of LinearForward. `dx` may overlap neither `x` nor `dy`.
template <class T>
struct LinearBackward {
  View<const T> x{};         ///< As in the forward call.
  Weight weight{};           ///< As in the forward call.
  View<const T> dy{};        ///< [tokens, outputs]
  View<T> dx{};              ///< Overwritten, unless `add_to_dx`; optional.
  View<Accum<T>> dweight{};  ///< [experts × outputs, inputs]. Added to; optional.
  View<Accum<T>> dbias{};    ///< Added to; optional.
  bool add_to_dx = false;    ///< For an input that already has a gradient from elsewhere.

  /// Refuses shapes that do not fit, and outputs that overlap inputs. Running it does this too.
  void check() const {
    const detail::Arguments arguments("LinearBackward");
    arguments.valid("x", x);
    weight.check(arguments, x.cols);
    arguments.shape("dy", dy, x.rows, weight.outputs());
    arguments.optional("dx", dx, x.rows, x.cols);
    arguments.optional("dweight", dweight, weight.experts * dy.cols, x.cols);
    arguments.optional("dbias", dbias, 1, dy.cols);
    arguments.apart("dx", dx, {{"x", x}, {"dy", dy}});
  }
};

}  // namespace canon::op
