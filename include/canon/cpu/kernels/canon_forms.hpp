// Dynamic and shared taps on the CPU. ops/canon_forms.hpp has the formulas and shapes.
#pragma once

#include <canon/cpu/kernels/canon.hpp>
#include <canon/cpu/kernels/low_rank_taps.hpp>

namespace canon::detail::inline CANON_ISA {

/// Some channels of y for token t. correction(j, c, lanes) is what that token adds to tap j.
template <class T>
CANON_INLINE void weigh_token(const op::DynamicTapsForward<T>& op, Sequence sequence, Index t, Range columns,
                              const auto& correction) {
  const op::DynamicTaps<T>& in = op.in;
  const Index kept = in.taps.rows - 1;
  const View<const T> history = slot_rows(op.history, sequence.slot, kept);
  const Index first_tap = history ? 0 : std::max<Index>(kept - t, 0);
  for_packs<T>(columns.count, [&](Index offset, auto lanes) {
    const Index c = columns.first + offset;
    Pack<T> y = in.residual ? load(&in.x(sequence.first + t, c), lanes) : Pack<T>(0);
    for (Index j = first_tap; j <= kept; ++j) {
      const Index earlier = t - kept + j;
      const T* input = earlier >= 0 ? &in.x(sequence.first + earlier, c) : &history(kept + earlier, c);
      y = mul_add(load(&in.taps(j, c), lanes) + correction(j, c, lanes), load(input, lanes), y);
    }
    store(&op.y(sequence.first + t, c), y, lanes);
  });
}

/// Calls body(sequence, t, units) for each token in order, with threads sharing `count` heads or channels.
template <class T>
void for_tokens_in_parts(const Launch& launch, const op::DynamicTaps<T>& in, Index count, const auto& body) {
  const Index parts = launch.parts_for(in.x.size());
  launch.for_each(parts, [&](Index part) {
    for (Index i = 0; i < in.sequences.count(); ++i) {
      const Sequence sequence = in.sequences.at(i, in.x.rows);
      for (Index t = 0; t < sequence.length; ++t) body(sequence, t, part_of(count, part, parts));
    }
  });
}

template <class T>
void weigh_by_head(const Launch& launch, const op::DynamicTapsForward<T>& op) {
  const Index size = op.in.head_size();
  for_tokens_in_parts(launch, op.in, op.in.heads(), [&](Sequence sequence, Index t, Range heads) {
    for (Index head = heads.first; head < heads.end(); ++head) {
      const T* codes = &op.in.codes(sequence.first + t, head * op.in.taps.rows);
      weigh_token(op, sequence, t, {.first = head * size, .count = size},
                  [codes](Index j, Index /*c*/, auto /*lanes*/) { return Pack<T>(codes[j]); });
    }
  });
}

/// For decoding, where packing the basis would take longer than using it.
template <class T>
void weigh_tokens_in_low_rank(const Launch& launch, const op::DynamicTapsForward<T>& op) {
  const op::DynamicTaps<T>& in = op.in;
  for_tokens_in_parts(launch, in, in.x.cols, [&](Sequence sequence, Index t, Range columns) {
    const T* codes = in.codes.row(sequence.first + t);
    weigh_token(op, sequence, t, columns, [&](Index j, Index c, auto lanes) {
      Pack<T> correction(0);
      for (Index r = 0; r < in.codes.cols; ++r)
        correction = mul_add(Pack<T>(codes[r]), load(&in.basis(r * in.taps.rows + j, c), lanes), correction);
      return correction;
    });
  });
}

template <class T>
void kernel(const Launch& launch, const op::DynamicTapsForward<T>& op) {
  const op::DynamicTaps<T>& in = op.in;
  if (!in.basis) {
    weigh_by_head(launch, op);
  } else if (in.x.rows <= in.sequences.count() && !launch.arena().is_measuring()) {
    weigh_tokens_in_low_rank(launch, op);
  } else {
    weigh_in_low_rank(launch, op);
  }
  launch.once([&] {
    const canon::op::CanonForward<T> fixed{.x = in.x, .taps = in.taps, .history = op.history};
    for (Index i = 0; i < in.sequences.count() && op.history; ++i)
      update_history(fixed, in.sequences.at(i, in.x.rows), {.first = 0, .count = in.x.cols});
  });
}

/// What dy of one head of token t gives to the taps, to its codes, and to dx of that token and earlier ones.
template <class T>
CANON_INLINE void backward_of_head(const op::DynamicTapsBackward<T>& op, Sequence sequence, Index t, Index head,
                                   Index size) {
  const op::DynamicTaps<T>& in = op.in;
  const Index row = sequence.first + t;
  const Index first = head * size;
  const T* dy = &op.dy(row, first);
  for (Index lag = 0; lag < in.taps.rows; ++lag) {
    const Index j = in.taps.rows - 1 - lag;
    const Index code = head * in.taps.rows + j;
    Pack<T> dcode(0);
    if (lag <= t) {
      const Pack<T> correction(in.codes(row, code) + (lag == 0 && in.residual ? 1 : 0));
      const T* x = &in.x(row - lag, first);
      const T* taps = &in.taps(j, first);
      T* dx = &op.dx(row - lag, first);
      T* dtaps = op.dtaps ? &op.dtaps(j, first) : nullptr;
      for_packs<T>(size, [&](Index c, auto lanes) {
        const Pack<T> e = load(dy + c, lanes);
        const Pack<T> g = e * load(x + c, lanes);
        dcode = dcode + g;
        if (dtaps != nullptr) add_to(dtaps + c, g, lanes);
        store(dx + c, mul_add(load(taps + c, lanes) + correction, e, lag > 0 ? load(dx + c, lanes) : Pack<T>(0)),
              lanes);
      });
    }
    op.dcodes(row, code) = sum(dcode);
  }
}

template <class T>
void kernel(const Launch& launch, const op::DynamicTapsBackward<T>& op) {
  if (op.in.basis) return backward_in_low_rank(launch, op);
  const Index size = op.in.head_size();
  for_tokens_in_parts(launch, op.in, op.in.heads(), [&](Sequence sequence, Index t, Range heads) {
    for (Index head = heads.first; head < heads.end(); ++head) backward_of_head(op, sequence, t, head, size);
  });
}

template <class T>
void kernel(const Launch& launch, const op::ShareTapsForward<T>& op) {
  const Index size = op.wide.cols / op.taps.cols;
  launch.for_rows(op.wide, [&](Index j) {
    for (Index head = 0; head < op.taps.cols; ++head) std::fill_n(&op.wide(j, head * size), size, op.taps(j, head));
  });
}

template <class T>
void kernel(const Launch& launch, const op::ShareTapsBackward<T>& op) {
  const Index size = op.dwide.cols / op.dtaps.cols;
  launch.for_rows(op.dwide, [&](Index j) {
    for (Index c = 0; c < op.dwide.cols; ++c) op.dtaps(j, c / size) += op.dwide(j, c);
  });
}

}  // namespace canon::detail::inline CANON_ISA
