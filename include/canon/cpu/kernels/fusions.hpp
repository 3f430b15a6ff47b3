// Canon with its neighbours. Each thread takes a range of rows through both operations a block at a time, so the tensor
// between them never leaves the cache. They run the same loops as the parts do.
#pragma once

#include <canon/cpu/kernels/activation.hpp>
#include <canon/cpu/kernels/canon.hpp>
#include <canon/cpu/kernels/norm.hpp>
#include <canon/cpu/kernels/rolling_backward.hpp>
#include <canon/cpu/kernels/rope.hpp>
#include <canon/ops/fusions.hpp>

namespace canon::detail::inline CANON_ISA {

/// Canon-D and its gate go through all rows for this many hidden channels at a time. Shorter pieces of the rows come
/// from memory more slowly.
inline constexpr Index gate_strip = 2048;

inline constexpr Index most_fused_taps = 4;

template <class Op>
bool can_fuse(const Op& canon) {
  if constexpr (requires { canon.dhistory; }) {
    if (canon.history || canon.dhistory) return false;
  }
  return canon.x.rows >= block_rows && canon.taps.rows <= most_fused_taps && !canon.silu;
}

/// Follows a fused forward pass, because one thread may still need the old history when another has finished.
template <class T>
void update_histories(const Launch& launch, const op::CanonForward<T>& op, const auto& make_input_row) {
  if (!op.history) return;
  launch.once([&] {
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const Sequence sequence = op.sequences.at(i, op.x.rows);
      for (Index t = std::max<Index>(sequence.length - op.taps.rows + 1, 0); t < sequence.length; ++t)
        make_input_row(sequence.first + t);
      update_history(op, sequence, {0, op.x.cols});
    }
  });
}

/// Finds the norm's factor for each row of a block, and then normalises the inputs as Canon loads them.
template <class T>
void kernel(const Launch& launch, const op::NormCanonForward<T>& op) {
  const op::CanonForward<T>& canon = op.canon;
  if (!can_fuse(canon) || overwrites_input(op) || op.norm.norm.groups > 1) return run_unfused(launch, op);
  const Index kept = canon.taps.rows - 1;
  const Index parts = launch.parts_for(canon.x.size());
  launch.for_each(parts, [&](Index part) {
    std::array<T, most_fused_taps - 1 + block_rows> factors{};  // Of the block's rows, and of the `kept` before them.
    for_blocks(canon, part_of(canon.x.rows, part, parts), [&](const RowBlock& block) {
      Convolution<T> conv(canon, block.sequence, {.first = 0, .count = canon.x.cols});
      conv.x = op.norm.x.row_range(block.sequence.first, block.sequence.length);
      const Index first = block.rows.first - kept;
      for (Index t = std::max<Index>(first, 0); t < block.rows.end(); ++t) {
        const bool known = block.follows && t < block.rows.first;
        factors[t - first] =
            known ? factors[t - first + block_rows] : norm_factor(op.norm.norm, conv.x.row(t), conv.x.cols);
      }
      const auto normed = [first, factor = factors.data(), gain = NormGain<T>(op.norm)](Index t, Index c, auto lanes,
                                                                                        Pack<T> x) {
        return x * factor[t - first] * gain.at(c, lanes);
      };
      convolve(conv, block.rows, {block.of(canon.y)}, {.x = block.next_in(op.norm.x), .output = block.next_in(canon.y)},
               Unchanged{}, normed);
    });
  });
  update_histories(launch, canon, [&](Index r) { norm_row(op.norm, r, op.norm.y.row(r)); });
}

template <class T>
void kernel(const Launch& launch, const op::NormCanonBackward<T>& op) {
  const op::CanonBackward<T>& canon = op.canon;
  if (!can_fuse(canon) || overwrites_input(op)) return run_unfused(launch, op);
  const Index cols = canon.x.cols;
  const Index size = cols / op.norm.norm.groups;
  const Index parts = launch.parts_for(canon.x.size());
  const PartialSums<T> dtaps(launch, canon.dtaps, parts, canon.taps.rows, cols);
  const PartialSums<T> dbias(launch, canon.dbias, parts, 1, cols);
  const PartialSums<T> dgain(launch, op.norm.dgain, parts, 1, size);
  const auto make_scratch = [&](Arena& arena) {
    return std::pair{RollingBackward<T>(arena, canon, cols), spread_matrix<T>(arena, 2 * block_rows, cols)};
  };
  launch.for_each(parts, make_scratch, [&](Index part, auto& scratch) {
    RollingBackward<T>& back = scratch.first;
    back.start({0, cols}, dtaps.of(part), dbias.of(part));
    for_blocks(canon, part_of(canon.x.rows, part, parts), [&](const RowBlock& block) {
      const View<T> normed = scratch.second.row_range(0, block.rows.count);
      const View<T> dnormed = scratch.second.row_range(block_rows, block.rows.count);
      for (Index r = 0; r < normed.rows; ++r) norm_row(op.again, block.first_row() + r, normed.row(r));
      back.apply(normed, block.with_following(canon.taps.rows - 1).of(canon.dy), dnormed,
                 {.dy = block.next_in(canon.dy)});
      for (Index r = 0; r < normed.rows; ++r)
        norm_row_backward(op.norm, block.first_row() + r, dnormed.row(r), dgain.of(part).data);
    });
    back.finish();
  });
  add_up(launch, {dtaps, dbias, dgain});
}

template <class T>
void rotate_queries_and_keys(T* row, const op::QkRotation& rotation, const Angles<T>& angles) {
  rotate_row(row, rotation.query, angles.cos(), angles.sin());
  rotate_row(row + rotation.first_key_column(), rotation.key(), angles.cos(), angles.sin());
}

template <class T>
void kernel(const Launch& launch, const op::CanonRotateForward<T>& op) {
  const op::CanonForward<T>& canon = op.canon;
  if (!can_fuse(canon)) return run_unfused(launch, op);
  const Index parts = launch.parts_for(canon.x.size());
  const auto make_angles = [&](Arena& arena) { return Angles<T>(arena, op.rotation.query.channels / 2); };
  launch.for_each(parts, make_angles, [&](Index part, Angles<T>& angles) {
    angles.set_frequencies(op.rotation.query, false);
    for_blocks(canon, part_of(canon.x.rows, part, parts), [&](const RowBlock& block) {
      const View<T> y = block.of(canon.y);
      convolve(Convolution<T>(canon, block.sequence, {0, y.cols}), block.rows, {y},
               {.x = block.next_in(canon.x), .output = block.next_in(canon.y)});
      for (Index r = 0; r < y.rows; ++r) {
        angles.move_to(start_of(block.sequence, op.positions) + block.rows.first + r);
        rotate_queries_and_keys(y.row(r), op.rotation, angles);
      }
    });
  });
  update_histories(launch, canon, [](Index) {});
}

template <class T>
void kernel(const Launch& launch, const op::CanonRotateBackward<T>& op) {
  const op::CanonBackward<T>& canon = op.canon;
  if (!can_fuse(canon)) return run_unfused(launch, op);
  const Index cols = canon.x.cols;
  const Index parts = launch.parts_for(canon.x.size());
  const PartialSums<T> dtaps(launch, canon.dtaps, parts, canon.taps.rows, cols);
  const PartialSums<T> dbias(launch, canon.dbias, parts, 1, cols);
  const auto make_scratch = [&](Arena& arena) {
    return std::pair{RollingBackward<T>(arena, canon, cols), Angles<T>(arena, op.rotation.query.channels / 2)};
  };
  launch.for_each(parts, make_scratch, [&](Index part, auto& scratch) {
    RollingBackward<T>& back = scratch.first;
    Angles<T>& angles = scratch.second;
    angles.set_frequencies(op.rotation.query, true);
    back.start({0, cols}, dtaps.of(part), dbias.of(part));
    for_blocks(canon, part_of(canon.x.rows, part, parts), [&](const RowBlock& block) {
      const auto [fresh, e] = back.roll(block);
      assign(e, fresh.of(canon.dy));
      for (Index r = 0; r < e.rows; ++r) {
        angles.move_to(fresh.rows.first + r);
        rotate_queries_and_keys(e.row(r), op.rotation, angles);
      }
      back.apply(block.of(canon.x), block.of(canon.dx),
                 {.x = block.next_in(canon.x), .dy = fresh.next_in(canon.dy), .output = block.next_in(canon.dx)});
    });
    back.finish();
  });
  add_up(launch, {dtaps, dbias});
}

/// Calls body(columns of the gate, columns of the value) for strips of `half` hidden channels.
template <class T>
void for_gate_strips(Index half, const auto& body) {
  const Index strips = ceil_div(half, gate_strip);
  for (Index i = 0; i < strips; ++i) {
    const Range gate = part_of(half, i, strips, line_size<T>);
    body(gate, Range{half + gate.first, gate.count});
  }
}

/// Convolves the `gate` columns of a block, and writes activation(gate) ⊙ values. SiLU, which most models have, is
/// worked out while the tiles are in registers. Doing so for every activation would take long to compile.
template <class T>
void convolve_and_gate(const op::CanonGateForward<T>& op, const RowBlock& block, Range gate, View<T> values) {
  const Convolution<T> conv(op.canon, block.sequence, gate);
  const View<T> y = block.of(op.gate.y, gate);
  const TilesAhead<T> ahead{.x = block.next_in(op.canon.x, gate.first), .output = block.next_in(op.gate.y, gate.first)};
  if (op.gate.function == Activation::Silu) {
    return convolve(conv, block.rows, {y}, ahead,
                    [values, first = block.rows.first](Index t, Index c, auto lanes, Pack<T> u) {
                      return silu(u).value * load(&values(t - first, c), lanes);
                    });
  }
  convolve(conv, block.rows, {y}, ahead);
  for (Index r = 0; r < y.rows; ++r) activate_row(op.gate.function, y.row(r), values.row(r), y.row(r), y.cols);
}

template <class T>
void kernel(const Launch& launch, const op::CanonGateForward<T>& op) {
  const op::CanonForward<T>& canon = op.canon;
  if (!can_fuse(canon) || overwrites_input(op)) return run_unfused(launch, op);
  const Index half = op.gate.y.cols;
  const Index parts = launch.parts_for(canon.x.size());
  const auto make_values = [&](Arena& arena) {
    return spread_matrix<T>(arena, block_rows, std::min(half, gate_strip));
  };
  launch.for_each(parts, make_values, [&](Index part, View<T> values) {
    for_gate_strips<T>(half, [&](Range gate, Range value) {
      for_blocks(canon, part_of(canon.x.rows, part, parts), [&](const RowBlock& block) {
        convolve(Convolution<T>(canon, block.sequence, value), block.rows, {values},
                 {.x = block.next_in(canon.x, value.first)});
        convolve_and_gate(op, block, gate, values);
      });
    });
  });
  update_histories(launch, canon, [](Index) {});
}

/// The backward pass of convolve_and_gate(). It writes the gates' gradient to `dgates`, and replaces `values` by
/// theirs.
template <class T>
void convolve_and_gate_backward(const op::CanonGateBackward<T>& op, const RowBlock& block, Range gate, View<T> dgates,
                                View<T> values) {
  const Convolution<T> conv(op.again, block.sequence, gate);
  const View<const T> dy = block.of(op.gate.dy, gate);
  const TilesAhead<T> ahead{.x = block.next_in(op.again.x, gate.first)};
  if (op.gate.function == Activation::Silu) {
    return convolve(conv, block.rows, {dgates}, ahead,
                    [dy, values, first = block.rows.first](Index t, Index c, auto lanes, Pack<T> u) {
                      const Curve<T> f = silu(u);
                      const Pack<T> incoming = load(&dy(t - first, c), lanes);
                      const Pack<T> value = load(&values(t - first, c), lanes);
                      store(&values(t - first, c), incoming * f.value, lanes);
                      return incoming * f.slope * value;
                    });
  }
  convolve(conv, block.rows, {dgates}, ahead);
  for (Index r = 0; r < dy.rows; ++r) {
    activate_row_backward<T>(op.gate.function, {.x = dgates.row(r), .value = values.row(r)}, dy.row(r),
                             {.x = dgates.row(r), .value = values.row(r)}, dy.cols);
  }
}

template <class T>
void kernel(const Launch& launch, const op::CanonGateBackward<T>& op) {
  const op::CanonBackward<T>& canon = op.canon;
  if (!can_fuse(canon) || overwrites_input(op)) return run_unfused(launch, op);
  const Index half = op.gate.dy.cols;
  const Index parts = launch.parts_for(canon.x.size());
  const PartialSums<T> dtaps(launch, canon.dtaps, parts, canon.taps.rows, canon.x.cols);
  const PartialSums<T> dbias(launch, canon.dbias, parts, 1, canon.x.cols);
  const auto make_scratch = [&](Arena& arena) {
    const Index width = std::min(half, gate_strip);
    return std::array{RollingBackward<T>(arena, canon, width), RollingBackward<T>(arena, canon, width)};
  };
  launch.for_each(parts, make_scratch, [&](Index part, std::array<RollingBackward<T>, 2>& backs) {
    for_gate_strips<T>(half, [&](Range gate, Range value) {
      backs[0].start(gate, dtaps.of(part), dbias.of(part));
      backs[1].start(value, dtaps.of(part), dbias.of(part));
      for_blocks(canon, part_of(canon.x.rows, part, parts), [&](const RowBlock& block) {
        const auto [fresh, g] = backs[0].roll(block);
        const View<T> v = backs[1].roll(block).e;
        convolve(Convolution<T>(op.again, block.sequence, value), fresh.rows, {v},
                 {.x = fresh.next_in(canon.x, value.first)});
        convolve_and_gate_backward(op, fresh, gate, g, v);
        backs[0].apply(block.of(canon.x, gate), block.of(canon.dx, gate),
                       {.output = block.next_in(canon.dx, gate.first)});
        backs[1].apply(block.of(canon.x, value), block.of(canon.dx, value),
                       {.dy = fresh.next_in(op.gate.dy, gate.first), .output = block.next_in(canon.dx, value.first)});
      });
      for (RollingBackward<T>& back : backs) back.finish();
    });
  });
  add_up(launch, {dtaps, dbias});
}

}  // namespace canon::detail::inline CANON_ISA
