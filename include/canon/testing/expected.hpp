// The reference for a forward operation with any of its optional arguments. plain.hpp knows only sequences that start
// afresh, and on its own would agree with a kernel that ignores their state.
#pragma once

#include <canon/cpu.hpp>
#include <canon/testing/matrix.hpp>
#include <canon/testing/plain.hpp>

namespace canon::detail::expected {

/// A sequence with a history is the end of a longer one that starts afresh.
inline void continue_canon(const op::CanonForward<double>& op, Sequence sequence) {
  const Index kept = op.taps.rows - 1;
  const View<double> history = slot_rows(op.history, sequence.slot, kept);
  testing::Matrix<double> x(kept + sequence.length, op.x.cols);
  testing::Matrix<double> y = x;
  plain::assign(x.view(), [&](Index r, Index c) {
    return r < kept ? plain::entry_or(0, history, r, c) : op.x(sequence.first + r - kept, c);
  });
  plain::run(op::CanonForward<double>{
      .x = x.view(), .taps = op.taps, .y = y.view(), .bias = op.bias, .residual = op.residual, .silu = op.silu});
  plain::assign(op.y.row_range(sequence.first, sequence.length),
                [&](Index r, Index c) { return y.view()(kept + r, c); });
  plain::assign(history, [&](Index r, Index c) { return x.view()(sequence.length + r, c); });
}

inline bool is_beyond_plain(const op::Rotate<double>& op) { return op.positions || op.inverse; }
inline bool is_beyond_plain(const op::AttentionForward<double>& op) { return !!op.positions; }
inline bool is_beyond_plain(const op::ScanForward<double>& op) { return !!op.state; }
inline bool is_beyond_plain(const op::SelectiveScanForward<double>& op) { return !!op.state; }

/// With positions, caches or a scan's state, the reference is the library's own kernel in double. The models' tests
/// hold that to one pass over the whole sequence.
template <class Op>
void run(const Op& op) {
  if constexpr (Fusion<Op>) {
    op.unfused([](const auto& part) { run(part); });
  } else if constexpr (std::same_as<Op, op::CanonForward<double>>) {
    if (!op.history) return plain::run(op);
    op.check();
    for (Index i = 0; i < op.sequences.count(); ++i) continue_canon(op, op.sequences.at(i, op.x.rows));
  } else if constexpr (requires { is_beyond_plain(op); }) {
    is_beyond_plain(op) ? Cpu{}.run(op) : plain::run(op);
  } else {
    plain::run(op);
  }
}

}  // namespace canon::detail::expected
