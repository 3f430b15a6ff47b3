// Mamba-1's scan, whose recurrence is in ops/selective_scan.hpp. Channels are independent, so threads share them out.
#pragma once

#include <canon/cpu/kernels/partial_sums.hpp>
#include <canon/cpu/kernels/selective_tile.hpp>

namespace canon::detail::inline CANON_ISA {

/// Channels that go through the tokens together. A strip holds its part of an [N, C] matrix as a row of N packs for
/// each pack of channels.
template <class T>
class SelectiveStrip {
 public:
  SelectiveStrip(Arena& arena, View<const T> a_log, Index width)
      : a_log_(a_log), width_(std::min(width, round_up(a_log.cols, line_size<T>))), rates_(matrix(arena)) {}

  /// Room for the strip's part of `count` matrices, one after another.
  View<Pack<T>> matrix(Arena& arena, Index count = 1) const {
    return arena.matrix<Pack<T>>(count * width_ / Pack<T>::size, a_log_.rows);
  }

  /// Calls body() for each strip of one of `parts` shares of the channels.
  void for_each(Index part, Index parts, const auto& body) {
    const Range share = part_of(a_log_.cols, part, parts, line_size<T>);
    for (Index first = share.first; first < share.end(); first += width_) {
      columns_ = {.first = first, .count = std::min(width_, share.end() - first)};
      read(rates_, a_log_);
      for (Pack<T>& rate : std::span(rates_.data, packs() * rates_.cols)) rate = exp(rate) * -std::numbers::log2e_v<T>;
      body();
    }
  }

  Index packs() const { return ceil_div(columns_.count, Pack<T>::size); }
  PackColumns<T> pack(Index p) const {
    const Index first = columns_.first + p * Pack<T>::size;
    return {{.first = first, .count = std::min(Pack<T>::size, columns_.end() - first)}};
  }
  template <std::size_t Tokens>
  SelectiveTile<T, Tokens> tile(Index p, Range rows, const SelectiveWeights<T, Tokens>* weights) const {
    return {.pack = pack(p), .rows = rows, .size = rates_.cols, .rates = rates_.row(p), .weights = weights};
  }

  /// An absent source reads as zeros, and an absent destination takes nothing.
  [[gnu::noinline]] void read(View<Pack<T>> to, View<const T> from) const {
    for (Index n = 0; n < to.cols; ++n) {
      for (Index p = 0, count = packs(); p < count; ++p) to(p, n) = from ? pack(p).get(from, n) : T{0};
    }
  }
  [[gnu::noinline]] void write(View<T> to, View<Pack<T>> from) const {
    for (Index n = 0; n < to.rows; ++n) {
      for (Index p = 0, count = packs(); p < count; ++p) pack(p).put(to, n, from(p, n));
    }
  }

  /// Adds to the gradient of a_log, given that of -exp(a_log).
  void add_to_da_log(View<T> da_log, View<Pack<T>> drates) const {
    for (Index n = 0; n < da_log.rows; ++n) {
      for (Index p = 0; p < packs(); ++p) {
        const Pack<T> slope = rates_(p, n) * std::numbers::ln2_v<T>;
        pack(p).put(da_log, n, mul_add(drates(p, n), slope, pack(p).get(da_log, n)));
      }
    }
  }

 private:
  View<const T> a_log_;
  Index width_;
  View<Pack<T>> rates_;
  Range columns_;
};

/// One thread's channels.
template <class T>
class SelectiveForwardPass {
 public:
  SelectiveForwardPass(Arena& arena, const op::SelectiveScanForward<T>& op)
      : op_(op), size_(op.a_log.rows), strip_(arena, op.a_log, strip_width), state_(strip_.matrix(arena)),
        tile_weights_(arena.take<SelectiveWeights<T, tile_tokens>>(size_)),
        token_weights_(arena.take<SelectiveWeights<T, 1>>(size_)) {}

  void run(Index part, Index parts) {
    strip_.for_each(part, parts, [&] {
      for (Index i = 0; i < op_.sequences.count(); ++i) through_sequence(i, op_.sequences.at(i, op_.y.rows));
    });
  }

 private:
  static constexpr Index tile_tokens = 4;
  static constexpr Index strip_width = 64 * line_size<T>;
  static_assert(op::checkpoint_interval % tile_tokens == 0);

  void through_sequence(Index i, Sequence sequence) {
    const View<T> kept = slot_rows(op_.state, sequence.slot, size_);
    strip_.read(state_, kept);
    for (Index t = 0; t < sequence.length;) {
      if (t % op::checkpoint_interval == 0) strip_.write(checkpoint_of(op_.checkpoints, size_, i, sequence, t), state_);
      const Index row = sequence.first + t;
      t += t + tile_tokens <= sequence.length ? advance(row, tile_weights_) : advance(row, token_weights_);
    }
    strip_.write(kept, state_);
  }

  /// Returns how many tokens it took.
  template <std::size_t Tokens>
  Index advance(Index first_row, SelectiveWeights<T, Tokens>* weights) {
    const Range rows{.first = first_row, .count = Tokens};
    SelectiveWeights<T, Tokens>::gather(weights, op_.in, rows);
    for (Index p = 0; p < strip_.packs(); ++p) {
      strip_.tile(p, rows, weights).template advance<true>(op_.in, state_.row(p), state_.row(p), op_.y);
    }
    return rows.count;
  }

  const op::SelectiveScanForward<T>& op_;
  Index size_;  ///< N
  SelectiveStrip<T> strip_;
  View<Pack<T>> state_;
  SelectiveWeights<T, tile_tokens>* tile_weights_;
  SelectiveWeights<T, 1>* token_weights_;
};

template <class T>
void kernel(const Launch& launch, const op::SelectiveScanForward<T>& op) {
  const Index parts = launch.parts_for(op.y.size() * op.a_log.rows);
  launch.for_each(
      parts, [&](Arena& arena) { return SelectiveForwardPass<T>(arena, op); },
      [&](Index part, SelectiveForwardPass<T>& pass) { pass.run(part, parts); });
}

/// One thread's channels. From each checkpoint, last first, it recomputes the states between tiles and then goes back
/// through them.
template <class T>
class SelectiveBackwardPass {
 public:
  SelectiveBackwardPass(Arena& arena, const op::SelectiveScanBackward<T>& op)
      : op_(op), size_(op.a_log.rows), strip_(arena, op.a_log, strip_width), dstate_(strip_.matrix(arena)),
        drates_(strip_.matrix(arena)), states_(strip_.matrix(arena, op::checkpoint_interval / tile_tokens)),
        weights_(arena.take<Weights>(size_)), shares_(arena.take<Shares>(size_)) {}

  /// Adds the share of this part's channels to `db` and `dc`.
  void run(Index part, Index parts, View<T> db, View<T> dc) {
    strip_.for_each(part, parts, [&] {
      for (Index i = 0; i < op_.sequences.count(); ++i) {
        const Sequence sequence = op_.sequences.at(i, op_.dy.rows);
        strip_.read(dstate_, {});
        for (Index first = round_up(sequence.length, op::checkpoint_interval); first > 0;) {
          first -= op::checkpoint_interval;
          const Index count = std::min(op::checkpoint_interval, sequence.length - first);
          strip_.read(state_before(0), checkpoint_of(op_.checkpoints, size_, i, sequence, first));
          through_interval({.first = sequence.first + first, .count = count}, db, dc);
        }
      }
    });
  }

 private:
  static constexpr Index tile_tokens = 4;
  static constexpr Index strip_width = 16 * line_size<T>;  // Narrower than forward, so that states_ stays in cache.
  static_assert(op::checkpoint_interval % tile_tokens == 0);

  using Weights = SelectiveWeights<T, tile_tokens>;
  using Shares = SelectiveShares<T, tile_tokens>;

  View<Pack<T>> state_before(Index tile) const { return states_.row_range(tile * dstate_.rows, dstate_.rows); }

  void through_interval(Range interval, View<T> db, View<T> dc) {
    const auto rows_of = [&](Index tile) {
      const Index first = interval.first + tile * tile_tokens;
      return Range{.first = first, .count = std::min(tile_tokens, interval.end() - first)};
    };
    const Index tiles = ceil_div(interval.count, tile_tokens);
    for (Index i = 0; i + 1 < tiles; ++i) {
      Weights::gather(weights_, op_.in, rows_of(i));
      for (Index p = 0; p < strip_.packs(); ++p) {
        const auto tile = strip_.tile(p, rows_of(i), weights_);
        tile.template advance<false>(op_.in, state_before(i).row(p), state_before(i + 1).row(p));
      }
    }
    strip_.read(drates_, {});
    for (Index i = tiles - 1; i >= 0; --i) {
      Weights::gather(weights_, op_.in, rows_of(i));
      std::fill_n(shares_, size_, Shares{});
      for (Index p = 0; p < strip_.packs(); ++p) {
        const auto tile = strip_.tile(p, rows_of(i), weights_);
        tile.go_back(op_, state_before(i).row(p),
                     {.dstate = dstate_.row(p), .drates = drates_.row(p), .shares = shares_});
      }
      add_shares(rows_of(i), db, dc);
    }
    strip_.add_to_da_log(op_.da_log, drates_);
  }

  void add_shares(Range rows, View<T> db, View<T> dc) {
    for (Index t = 0; t < rows.count; ++t) {
      for (Index n = 0; n < size_; ++n) {
        db(rows.first + t, n) += sum(shares_[n].b[t]);
        dc(rows.first + t, n) += sum(shares_[n].c[t]);
      }
    }
  }

  const op::SelectiveScanBackward<T>& op_;
  Index size_;  ///< N
  SelectiveStrip<T> strip_;
  View<Pack<T>> dstate_, drates_, states_;
  Weights* weights_;
  Shares* shares_;
};

template <class T>
void kernel(const Launch& launch, const op::SelectiveScanBackward<T>& op) {
  const Index size = op.a_log.rows;
  const Index parts = launch.parts_for(op.dy.size() * size);
  const PartialSums<T> db(launch, op.gradients.b, parts, op.dy.rows, size);
  const PartialSums<T> dc(launch, op.gradients.c, parts, op.dy.rows, size);
  launch.for_each(
      parts, [&](Arena& arena) { return SelectiveBackwardPass<T>(arena, op); },
      [&](Index part, SelectiveBackwardPass<T>& pass) { pass.run(part, parts, db.of(part), dc.of(part)); });
  launch.once([&] {
    for (const View<T>& total : {db.total, dc.total}) fill(total, T{0});
  });
  add_up(launch, {db, dc});
}

}  // namespace canon::detail::inline CANON_ISA
