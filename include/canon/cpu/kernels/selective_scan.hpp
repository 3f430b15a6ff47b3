#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/selective_scan.hpp>

namespace canon::detail::inline CANON_ISA {

/// The recurrence for one pack of channels, whose state is a pack for each of its N rows.
template <class T>
struct SelectivePack {
  op::SelectiveTensors<const T> in;
  Index size;  ///< N
  T* rates;    ///< -exp(a_log)
  Index c = 0;
  Part lanes{};

  SelectivePack(Arena& arena, const op::SelectiveTensors<const T>& inputs)
      : in(inputs), size(inputs.b.cols), rates(arena.take<T>(size * Pack<T>::size)) {}

  static Pack<T> get(const T* packs, Index i) { return load(packs + i * Pack<T>::size); }
  static void put(T* packs, Index i, Pack<T> value) { store(packs + i * Pack<T>::size, value); }

  void start(View<const T> a_log, Index pack) {
    c = pack * Pack<T>::size;
    lanes = {std::min(Pack<T>::size, a_log.cols - c)};
    for (Index i = 0; i < size; ++i) put(rates, i, -exp(at(a_log, i)));
  }
  Pack<T> at(View<const T> view, Index row) const { return load(&view(row, c), lanes); }

  /// An absent state reads as zeros, and takes nothing.
  void read(T* packs, View<const T> state) const {
    for (Index i = 0; i < size; ++i) put(packs, i, state ? at(state, i) : T{0});
  }
  void write(View<T> state, const T* packs) const {
    for (Index i = 0; i < state.rows; ++i) store(&state(i, c), get(packs, i), lanes);
  }

  /// Returns the output of token t. The two states may be the same.
  Pack<T> advance(T* next, const T* state, Index t) const {
    const Pack<T> step = at(in.step, t);
    const Pack<T> input = step * at(in.x, t);
    Pack<T> y(0);
    for (Index i = 0; i < size; ++i) {
      const Pack<T> value = mul_add(exp(get(rates, i) * step), get(state, i), input * in.b(t, i));
      put(next, i, value);
      y = mul_add(value, Pack<T>(in.c(t, i)), y);
    }
    return y;
  }
};

template <class T>
void kernel(const Launch& launch, const op::SelectiveScanForward<T>& op) {
  const Index size = op.a_log.rows;
  const Index packs = ceil_div(op.y.cols, Pack<T>::size);
  const Index parts = launch.parts_for(op.y.size() * size);
  const auto make_scratch = [&](Arena& arena) {
    return std::pair{SelectivePack<T>(arena, op.in), arena.take<T>(size * Pack<T>::size)};
  };
  // The state passes through memory between blocks of tokens, which keeps a block's inputs in cache for every pack.
  const View<T> carried = launch.arena().matrix<T>(size, op.y.cols);
  launch.for_each(parts, make_scratch, [&](Index part, auto& scratch) {
    auto& [pack, state] = scratch;
    const Range part_packs = part_of(packs, part, parts);
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const Sequence sequence = op.sequences.at(i, op.y.rows);
      const View<T> kept = slot_rows(op.state, sequence.slot, size);
      for (Index first = 0; first < sequence.length; first += op::checkpoint_interval) {
        for (Index p = part_packs.first; p < part_packs.end(); ++p) {
          pack.start(op.a_log, p);
          pack.read(state, kept || first == 0 ? kept : carried);
          pack.write(checkpoint_of(op.checkpoints, size, i, sequence, first), state);
          for (Index t = first; t < std::min(first + op::checkpoint_interval, sequence.length); ++t) {
            store(&op.y(sequence.first + t, pack.c), pack.advance(state, state, sequence.first + t), pack.lanes);
          }
          pack.write(kept ? kept : carried, state);
        }
      }
    }
  });
}

/// Sequences go one after another, because all of them add to da_log.
template <class T>
class SelectiveBackwardPass {
 public:
  SelectiveBackwardPass(Arena& arena, const op::SelectiveScanBackward<T>& op)
      : op_(op), pack_(arena, op.in), size_(op.a_log.rows), carried_(arena.matrix<T>(size_, op.dy.cols)),
        states_(arena.matrix<T>(op::checkpoint_interval + 1, size_ * Pack<T>::size)),
        db_(arena.matrix<T>(op::checkpoint_interval, states_.cols)), dc_(arena.matrix<T>(db_.rows, db_.cols)),
        dstate_(arena.take<T>(states_.cols)), drates_(arena.take<T>(states_.cols)) {}

  void run(Index i, Sequence sequence) {
    fill(carried_, T{0});
    for (Index first = round_up(sequence.length, op::checkpoint_interval); first > 0;) {
      first -= op::checkpoint_interval;
      const Range rows{sequence.first + first, std::min(op::checkpoint_interval, sequence.length - first)};
      fill(db_.row_range(0, rows.count), T{0});
      fill(dc_.row_range(0, rows.count), T{0});
      for (Index p = 0; p < ceil_div(op_.dy.cols, Pack<T>::size); ++p) {
        pack_.start(op_.a_log, p);
        pack_.read(states_.row(0), checkpoint_of(op_.checkpoints, size_, i, sequence, first));
        block(rows);
      }
      for (Index t = 0; t < rows.count; ++t) {
        for (Index n = 0; n < size_; ++n) {
          op_.gradients.b(rows.first + t, n) = sum(Packs::get(db_.row(t), n));
          op_.gradients.c(rows.first + t, n) = sum(Packs::get(dc_.row(t), n));
        }
      }
    }
  }

 private:
  using Packs = SelectivePack<T>;

  static void add(T* packs, Index i, Pack<T> value) { Packs::put(packs, i, Packs::get(packs, i) + value); }

  void block(Range rows) {
    for (Index t = 0; t < rows.count; ++t) pack_.advance(states_.row(t + 1), states_.row(t), rows.first + t);
    pack_.read(dstate_, carried_);
    pack_.read(drates_, {});
    for (Index t = rows.count - 1; t >= 0; --t) token(rows.first + t, t);
    pack_.write(carried_, dstate_);
    for (Index n = 0; n < size_ && op_.da_log; ++n) {
      add_to(&op_.da_log(n, pack_.c), Packs::get(drates_, n) * Packs::get(pack_.rates, n), pack_.lanes);
    }
  }

  void token(Index row, Index t) {
    const Pack<T> step = pack_.at(op_.in.step, row);
    const Pack<T> x = pack_.at(op_.in.x, row);
    const Pack<T> dy = pack_.at(op_.dy, row);
    Pack<T> dinput(0);
    Pack<T> dstep(0);
    for (Index n = 0; n < size_; ++n) {
      const Pack<T> rate = Packs::get(pack_.rates, n);
      const Pack<T> dstate = mul_add(dy, Pack<T>(op_.in.c(row, n)), Packs::get(dstate_, n));
      const Pack<T> dbefore = dstate * exp(rate * step);
      const Pack<T> dlog = dbefore * Packs::get(states_.row(t), n);
      add(dc_.row(t), n, dy * Packs::get(states_.row(t + 1), n));
      add(db_.row(t), n, dstate * step * x);
      add(drates_, n, dlog * step);
      dinput = mul_add(dstate, Pack<T>(op_.in.b(row, n)), dinput);
      dstep = mul_add(dlog, rate, dstep);
      Packs::put(dstate_, n, dbefore);
    }
    store(&op_.gradients.x(row, pack_.c), dinput * step, pack_.lanes);
    store(&op_.gradients.step(row, pack_.c), mul_add(dinput, x, dstep), pack_.lanes);
  }

  const op::SelectiveScanBackward<T>& op_;
  Packs pack_;
  Index size_;
  View<T> carried_, states_, db_, dc_;
  T* dstate_;
  T* drates_;
};

template <class T>
void kernel(const Launch& launch, const op::SelectiveScanBackward<T>& op) {
  SelectiveBackwardPass<T> pass(launch.arena(), op);
  launch.once([&] {
    for (Index i = 0; i < op.sequences.count(); ++i) pass.run(i, op.sequences.at(i, op.dy.rows));
  });
}

}  // namespace canon::detail::inline CANON_ISA
