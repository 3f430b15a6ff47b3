// The recurrence of Mamba-1. Every entry of the N × C state has a decay of its own, so it has no matrix form:
//
//   S[i, c] = exp(-exp(a_log[i, c]) step_t[c]) S[i, c] + step_t[c] b_t[i] x_t[c]        y_t[c] = Σ_i S[i, c] c_t[i]
#pragma once

#include <canon/ops/internal.hpp>
#include <canon/ops/scan.hpp>

namespace canon::detail::op {

/// The inputs of a selective scan, or their gradients.
template <class T>
struct SelectiveTensors {
  View<T> x{};     ///< [tokens, C]
  View<T> step{};  ///< [tokens, C]
  View<T> b{};     ///< [tokens, N]
  View<T> c{};     ///< [tokens, N]

  void check(const Arguments& arguments, Index tokens, Extent a_log) const {
    arguments.shape("x", x, tokens, a_log.cols);
    arguments.shape("step", step, tokens, a_log.cols);
    arguments.shape("b", b, tokens, a_log.rows);
    arguments.shape("c", c, tokens, a_log.rows);
  }
};

template <class T>
struct SelectiveScanForward {
  SelectiveTensors<const T> in{};
  View<const T> a_log{};  ///< [N, C]
  View<T> y{};
  Sequences sequences{};
  View<Accum<T>> state{};        ///< [slots × N, C]. Read, then updated. Left out, it is zeros.
  View<Accum<T>> checkpoints{};  ///< [checkpoints × N, C], for the backward pass; optional.

  void check() const {
    const Arguments arguments("SelectiveScanForward");
    arguments.valid("a_log", a_log);
    in.check(arguments, y.rows, a_log);
    arguments.shape("y", y, y.rows, a_log.cols);
    check_offsets(arguments, sequences, y.rows);
    check_state(arguments, "state", state, a_log.rows, a_log.cols, sequences);
    arguments.optional("checkpoints", checkpoints, first_checkpoint(sequences.count(), y.rows) * a_log.rows, y.cols);
    const auto& [x, step, b, c] = std::array<Extent, 4>{in.x, in.step, in.b, in.c};
    arguments.apart({{"y", y}, {"state", state}, {"checkpoints", checkpoints}},
                    {{"x", x}, {"step", step}, {"b", b}, {"c", c}, {"a_log", a_log}});
  }
};

template <class T>
struct SelectiveScanBackward {
  SelectiveTensors<const T> in{};
  View<const T> a_log{};
  View<const T> dy{};
  Sequences sequences{};
  View<const Accum<T>> checkpoints{};
  SelectiveTensors<T> gradients{};  ///< Overwritten.
  View<Accum<T>> da_log{};          ///< Added to; optional.

  void check() const {
    const Arguments arguments("SelectiveScanBackward");
    arguments.valid("a_log", a_log);
    in.check(arguments, dy.rows, a_log);
    gradients.check(arguments, dy.rows, a_log);
    arguments.shape("dy", dy, dy.rows, a_log.cols);
    arguments.optional("da_log", da_log, a_log.rows, a_log.cols);
    check_offsets(arguments, sequences, dy.rows);
    arguments.shape("checkpoints", checkpoints, first_checkpoint(sequences.count(), dy.rows) * a_log.rows, dy.cols);
    const auto& [x, step, b, c] = std::array<Extent, 4>{in.x, in.step, in.b, in.c};
    const auto& [dx, dstep, db, dc] = std::array<Extent, 4>{gradients.x, gradients.step, gradients.b, gradients.c};
    arguments.apart(
        {{"dx", dx}, {"dstep", dstep}, {"db", db}, {"dc", dc}, {"da_log", da_log}},
        {{"x", x}, {"step", step}, {"b", b}, {"c", c}, {"a_log", a_log}, {"dy", dy}, {"checkpoints", checkpoints}});
  }
};

}  // namespace canon::detail::op
