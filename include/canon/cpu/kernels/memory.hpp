#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/memory.hpp>

namespace canon::detail::inline CANON_ISA {

template <class T>
void kernel(const Launch& launch, const op::NgramRows<T>& op) {
  const View<Token> windows = launch.arena().matrix<Token>(op.rows.cols, op.hash.window_size());
  launch.once([&] {
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const auto [first, length, slot] = op.sequences.at(i, windows.rows);
      op.hash.slide(op.tokens + first, windows.row_range(first, length), slot_rows(op.history, slot, 1).data);
    }
  });
  launch.for_rows(op.rows, [&](Index table) {
    for (Index t = 0; t < windows.rows; ++t) op.rows(table, t) = op.hash.row(table, windows.row(t));
  });
}

template <class T>
void kernel(const Launch& launch, const op::MemoryGateForward<T>& op) {
  const op::MemoryGate<T>& in = op.in;
  const Index width = in.value.cols;
  const T scale = 1 / std::sqrt(static_cast<T>(width));
  launch.for_rows(op.y, [&](Index r) {
    for (Index i = 0; i < in.streams(); ++i) {
      const T logit =
          dot(&in.query(r, i * width), &in.key(r, i * width), width) * scale + (in.bias ? in.bias(0, 0) : 0);
      op.gates(r, i) = in.open(sigmoid(logit));
      set_scaled(&op.y(r, i * width), op.gates(r, i), in.value.row(r), width);
    }
  });
}

template <class T>
void kernel(const Launch& launch, const op::MemoryGateBackward<T>& op) {
  const op::MemoryGate<T>& in = op.in;
  const Index width = in.value.cols;
  const T scale = 1 / std::sqrt(static_cast<T>(width));
  const View<T> dlogits = launch.arena().matrix<T>(op.gates.rows, op.gates.cols);
  launch.for_rows(op.dy, [&](Index r) {
    std::fill_n(op.dvalue.row(r), width, T{0});
    for (Index i = 0; i < in.streams(); ++i) {
      const T* dy = &op.dy(r, i * width);
      dlogits(r, i) = dot(dy, in.value.row(r), width) * in.slope(op.gates(r, i));
      set_scaled(&op.dquery(r, i * width), dlogits(r, i) * scale, &in.key(r, i * width), width);
      set_scaled(&op.dkey(r, i * width), dlogits(r, i) * scale, &in.query(r, i * width), width);
      add_scaled(op.dvalue.row(r), op.gates(r, i), dy, width);
    }
  });
  launch.once([&] {
    for (Index i = 0; i < dlogits.size() && op.dbias; ++i) op.dbias(0, 0) += dlogits.data[i];
  });
}

}  // namespace canon::detail::inline CANON_ISA
