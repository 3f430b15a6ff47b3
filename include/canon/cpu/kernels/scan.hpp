// The scans of ops/scan.hpp. The forward pass is here, and goes by chunks, or token by token where that is faster.
#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/kernels/scan_backward.hpp>
#include <canon/cpu/kernels/scan_chunk.hpp>
#include <canon/cpu/kernels/scan_recurrence.hpp>
#include <canon/ops/scan.hpp>

namespace canon::detail::inline CANON_ISA {

/// From the benchmarks: the recurrence wins for a few tokens, and for small heads with one decay whose values fill its
/// register tile.
template <class T>
bool uses_recurrence(const op::ScanForward<T>& op, Index tokens) {
  constexpr Index small_head = sizeof(Pack<T>) == 64 ? 32 : 64;
  if (op.method != op::ScanMethod::Fastest) return op.method == op::ScanMethod::Recurrent;
  const op::ScanForm& form = op.form;
  return tokens < 12 || (!form.decay_per_channel && form.key_dim <= small_head &&
                         form.value_dim % (recurrence_packs * Pack<T>::size) == 0);
}

/// Takes one head of one sequence at a time.
template <class T>
class ScanForwardPass {
 public:
  ScanForwardPass(Arena& arena, const op::ScanForward<T>& op)
      : op_(op), form_(op.form), chunk_(arena, form_), state_(tiled_matrix<T>(arena, form_.key_dim, form_.value_dim)) {}

  void run(Index i, Sequence sequence, Index head) {
    const View<T> kept =
        slot_rows(op_.state, sequence.slot, form_.state_rows()).row_range(head * form_.key_dim, form_.key_dim);
    // Only chunks need the state padded.
    const bool in_place = kept && uses_recurrence(op_, sequence.length);
    const View<T> state = in_place ? kept : state_.row_range(0, form_.key_dim).columns(0, form_.value_dim);
    if (!in_place) copy_padded(state_, kept);
    for (Index t = 0; t < sequence.length; t += chunk_length) {
      if (t % op::checkpoint_interval == 0) assign(checkpoint_of(op_.checkpoints, form_, i, sequence, head, t), state);
      const Sequence rows{.first = sequence.first + t, .length = std::min(chunk_length, sequence.length - t)};
      const auto in = scan_head(op_.in, form_, head, rows.first, rows.length);
      const View<T> y = head_of(op_.y, rows, head, form_.value_dim);
      if (uses_recurrence(op_, rows.length)) {
        recur(in, form_, chunk_.decay, state, y);
        continue;
      }
      const auto next = scan_head(op_.in, form_, head, rows.first + rows.length,
                                  std::min(chunk_length, sequence.length - t - rows.length));
      chunk_.ahead.expect({y, next.g, next.k, next.v, next.q});
      through_chunk(in, y);
    }
    if (!in_place) assign(kept, state);
  }

 private:
  using Tile = ScanTile<T>;

  void through_chunk(const op::ScanTensors<const T>& in, View<T> y) {
    chunk_.load_keys(in);
    if (form_.delta_rule) {
      chunk_.score(chunk_.key);
      multiply_tiles(chunk_.rows(chunk_.u), chunk_.key.rows, state_, form_.key_dim, chunk_.ahead);
      chunk_.solve_delta_rule(in.v);
    } else {
      chunk_.load_values(in.v);
    }
    chunk_.load_queries(in.q);
    const View<T> padded_y = chunk_.rows(chunk_.errors);  // The errors are no longer needed.
    read(padded_y);
    advance();
    assign(y, padded_y);
  }

  CANON_TILE_LOOP void read(View<T> y) {
    for_tiles(y, chunk_.ahead, [&](Tile& tile, LineQueue& lines) {
      tile.add_product(chunk_.query.decayed, state_, {.first = 0, .count = form_.key_dim}, lines);
      tile.add_product(chunk_.query.scores, chunk_.u, {.first = 0, .count = tile.row + Tile::rows}, lines);
      tile.put(tile.in(y));
    });
  }

  CANON_TILE_LOOP void advance() {
    const T* decay = chunk_.before.row(chunk_.length - 1);
    const Index step = form_.decay_per_channel ? 1 : 0;
    for_tiles(state_, chunk_.ahead, [&](Tile& tile, LineQueue& lines) {
      const Patch<T> state = tile.in(state_);
      tile.add_product(transposed(chunk_.final_keys), chunk_.u, chunk_.tokens(), lines);
      tile.for_each([&](Pack<T>& value, int r, int p) {
        value = mul_add(state.get(r, p), Pack<T>(decay[(tile.row + r) * step]), value);
      });
      tile.put(state);
    });
  }

  const op::ScanForward<T>& op_;
  const op::ScanForm& form_;
  Chunk<T> chunk_;
  View<T> state_;
};

template <class T>
void kernel(const Launch& launch, const op::ScanForward<T>& op) {
  const Index heads = op.form.heads;
  launch.for_each(
      op.sequences.count() * heads, [&](Arena& arena) { return ScanForwardPass<T>(arena, op); },
      [&](Index task, ScanForwardPass<T>& pass) {
        pass.run(task / heads, op.sequences.at(task / heads, op.y.rows), task % heads);
      });
}

}  // namespace canon::detail::inline CANON_ISA
