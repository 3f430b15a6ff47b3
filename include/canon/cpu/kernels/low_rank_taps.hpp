// Dynamic taps in low rank, as products. ops/canon_forms.hpp has the formula. With m_l for the tap at lag l:
//
//   dx[t - l] += m_l[t] ⊙ dy[t]                   g_l[t] = dy[t] ⊙ x[t - l]
//   dbasis_l += codesᵀ · g_l                      dcodes = Σ_l g_l · basis_lᵀ
//
// The fixed taps count as one more row of the basis, whose code is 1. The basis is packed in panels, each of which is
// one pack of channels at product_packs lags. Zero taps fill any lags that are left over. The loops go over strips of
// channels, whose panels stay in the level-2 cache, then over blocks of tokens, then panels, then register tiles.
#pragma once

#include <canon/cpu/kernels/low_rank_tiles.hpp>
#include <canon/cpu/kernels/partial_sums.hpp>
#include <canon/ops/canon_forms.hpp>

namespace canon::detail::inline CANON_ISA {

inline constexpr Index low_rank_block = 48;
inline constexpr Index low_rank_strip = 256;

/// Some tokens of a sequence.
struct TokenBlock {
  Sequence sequence;
  Range tokens;

  Index first_row() const { return sequence.first + tokens.first; }
};

/// The addresses of a block's rows in one tensor, and of some rows before them. So that every tile is whole, a spare
/// row stands for any that the sequence lacks. It stays zero in a tensor that is only read, for which T is const.
template <class T>
class BlockRows {
 public:
  using Scalar = std::remove_const_t<T>;

  BlockRows(Arena& arena, View<T> tensor, Index before)
      : tensor_(tensor), before_(before), spare_(arena.matrix<Scalar>(1, tensor.cols)),
        rows_(arena.take<T*>(before + low_rank_block)) {}

  void clear_spare(Range channels) const { std::fill_n(spare_.data + channels.first, channels.count, Scalar{0}); }

  void point_at(const TokenBlock& block, View<T> history = {}) const {
    for (Index i = -before_; i < low_rank_block; ++i) {
      const Index t = block.tokens.first + i;
      T* row = spare_.data;
      if (t >= 0 && t < block.sequence.length) row = tensor_.row(block.sequence.first + t);
      if (t < 0 && history && t >= -history.rows) row = history.row(history.rows + t);
      rows_[before_ + i] = row;
    }
  }

  /// The list from the block's token i on. It also goes back from there.
  T* const* from(Index i) const { return rows_ + before_ + i; }

 private:
  View<T> tensor_;
  Index before_;
  View<Scalar> spare_;
  T** rows_;
};

/// A strip's packed basis, and the loops that both passes run over it.
template <class T>
class LowRankStrip {
 public:
  struct Panel {
    Index number = 0;
    Range channels;
    Index first_lag = 0;
  };

  LowRankStrip(Arena& arena, const op::DynamicTaps<T>& in)
      : in_(in), panels_per_pack_(ceil_div(in.taps.rows, product_packs)), depth_(in.codes.cols + 1),
        basis_(arena.matrix<T>(most_panels() * depth_, product_cols<T>)),
        codes_(arena.matrix<T>(low_rank_block, depth_)) {}

  /// Takes these channels, and packs their taps and basis.
  void start(Range channels) {
    channels_ = channels;
    fill(basis_, T{0});
    for_basis_rows([&](const Panel& panel, Index lag, Index r, Index column) {
      const Index j = in_.taps.rows - 1 - lag;
      const T* from = r == 0 ? in_.taps.row(j) : in_.basis.row((r - 1) * in_.taps.rows + j);
      const Pack<T> residual(in_.residual && r == 0 && lag == 0 ? 1 : 0);
      for_packs<T>(panel.channels.count, [&](Index /*c*/, auto lanes) {
        store(&basis_(panel.number * depth_ + r, column), load(from + panel.channels.first, lanes) + residual);
      });
    });
  }

  void for_panels(const auto& f) const {
    Index number = 0;
    for (Index first = channels_.first; first < channels_.end(); first += Pack<T>::size) {
      const Range channels{.first = first, .count = std::min<Index>(Pack<T>::size, channels_.end() - first)};
      for (Index lag = 0; lag < in_.taps.rows; lag += product_packs)
        f(Panel{.number = number++, .channels = channels, .first_lag = lag});
    }
  }

  /// Calls f(panel, lag, r, column of that lag in the panel) for each row r of the basis. Row 0 holds the fixed taps.
  void for_basis_rows(const auto& f) const {
    for_panels([&](const Panel& panel) {
      for (Index p = 0; p < product_packs && panel.first_lag + p < in_.taps.rows; ++p) {
        for (Index r = 0; r < depth_; ++r) f(panel, panel.first_lag + p, r, p * Pack<T>::size);
      }
    });
  }

  /// Calls f(block) for each block in order, with codes() set to its own.
  void for_blocks(const auto& f) {
    for (Index i = 0; i < in_.sequences.count(); ++i) {
      const Sequence sequence = in_.sequences.at(i, in_.x.rows);
      for (Index first = 0; first < sequence.length; first += low_rank_block) {
        const TokenBlock block{.sequence = sequence,
                               .tokens = {.first = first, .count = std::min(low_rank_block, sequence.length - first)}};
        fill(codes_, T{0});
        for (Index t = 0; t < block.tokens.count; ++t) {
          codes_(t, 0) = 1;
          std::copy_n(in_.codes.row(block.first_row() + t), depth_ - 1, codes_.row(t) + 1);
        }
        f(block);
      }
    }
  }

  /// Forms the taps of each tile of a panel, for `tile` to use. Meanwhile it fetches the next cache line of those rows
  /// of `tensors`, or after the strip's last, the first line of the next block's.
  template <std::size_t N>
  [[gnu::noinline]] void for_tiles(const TokenBlock& block, const Panel& panel,
                                   const std::array<View<const T>, N>& tensors, auto tile) const {
    constexpr Index line = line_size<T>;
    const bool is_last = panel.channels.first + line >= channels_.end();
    // Where rows do not start on a cache line, a strip's first panel has two lines to fetch.
    const Index next_column = (is_last ? channels_.first : panel.channels.first + line) + line - 1;
    std::array<RowsAhead<T>, N> ahead;
    for (std::size_t i = 0; i < N; ++i) ahead[i] = {tensors[i], block.first_row() + (is_last ? block.tokens.count : 0)};
    const T* basis = basis_.row(panel.number * depth_);
    for_packs<T>(panel.channels.count, [&](Index /*c*/, auto lanes) {
      for (Index first = 0; first < block.tokens.count; first += product_rows) {
        CANON_UNROLL
        for (std::size_t i = 0; i < N; ++i) {
          if (is_last) ahead[i].template fetch<product_rows, Cache::Second>(first, channels_.first);
          ahead[i].template fetch<product_rows, Cache::Second>(first, next_column);
        }
        tile(first, form_taps(codes_.row(first), basis, depth_), lanes);
      }
    });
  }

  Index most_panels() const { return ceil_div(std::min(in_.x.cols, low_rank_strip), Pack<T>::size) * panels_per_pack_; }
  /// How many tokens before its own a tile may touch.
  Index reach() const { return panels_per_pack_ * product_packs - 1; }
  /// [panels × (1 + rank), product_cols]
  View<const T> basis() const { return basis_; }
  /// The present tokens' codes, after a column of ones.
  View<const T> codes() const { return codes_; }

 private:
  const op::DynamicTaps<T>& in_;
  Index panels_per_pack_, depth_;
  View<T> basis_, codes_;
  Range channels_{};
};

/// One thread's forward pass, a strip at a time.
template <class T>
class LowRankForward {
 public:
  LowRankForward(Arena& arena, const op::DynamicTapsForward<T>& op)
      : op_(op), strip_(arena, op.in), x_(arena, op.in.x, strip_.reach()), y_(arena, op.y, 0) {}

  void run(Range channels) {
    strip_.start(channels);
    x_.clear_spare(channels);
    y_.clear_spare(channels);
    strip_.for_blocks([&](const TokenBlock& block) {
      x_.point_at(block, slot_rows(op_.history, block.sequence.slot, op_.in.taps.rows - 1));
      y_.point_at(block);
      strip_.for_panels([&](const auto& panel) {
        const ForwardTile<T> tile{.x = x_.from(-panel.first_lag),
                                  .y = y_.from(0),
                                  .channel = panel.channels.first,
                                  .overwrites = panel.first_lag == 0};
        strip_.for_tiles(block, panel, std::array<View<const T>, 2>{op_.in.x, op_.y}, tile);
      });
    });
  }

 private:
  const op::DynamicTapsForward<T>& op_;
  LowRankStrip<T> strip_;
  BlockRows<const T> x_;
  BlockRows<T> y_;
};

/// One thread's backward pass, a strip at a time.
template <class T>
class LowRankBackward {
 public:
  LowRankBackward(Arena& arena, const op::DynamicTapsBackward<T>& op)
      : op_(op), depth_(op.in.codes.cols + 1), code_packs_(ceil_div(op.in.codes.cols, Pack<T>::size)),
        strip_(arena, op.in), x_(arena, op.in.x, strip_.reach()), dy_(arena, op.dy, 0),
        dx_(arena, op.dx, strip_.reach()), dbasis_(arena.matrix<T>(strip_.basis().rows, width)),
        patterns_(arena.matrix<T>(strip_.most_panels() * code_packs_ * width, Pack<T>::size)),
        g_(arena.matrix<T>(low_rank_block, width)),
        dcodes_(arena.matrix<T>(low_rank_block, code_packs_ * Pack<T>::size)) {}

  /// Adds this strip's share of that gradient to `dcodes`.
  void run(Range channels, View<T> dcodes) {
    strip_.start(channels);
    transpose_basis();
    for (const View<T> scratch : {dbasis_, g_}) fill(scratch, T{0});
    x_.clear_spare(channels);
    dy_.clear_spare(channels);
    dx_.clear_spare(channels);
    strip_.for_blocks([&](const TokenBlock& block) {
      x_.point_at(block);
      dy_.point_at(block);
      dx_.point_at(block);
      fill(dcodes_, T{0});
      strip_.for_panels([&](const Panel& panel) { add_gradients(block, panel); });
      for (Index t = 0; t < block.tokens.count; ++t)
        add_scaled(dcodes.row(block.first_row() + t), T{1}, dcodes_.row(t), dcodes.cols);
    });
    strip_.for_basis_rows([&](const Panel& panel, Index lag, Index r, Index column) {
      const Index taps = op_.in.taps.rows;
      const View<T> total = r == 0 ? op_.dtaps : op_.dbasis;
      if (!total) return;
      add_scaled(&total(std::max<Index>(r - 1, 0) * taps + taps - 1 - lag, panel.channels.first), T{1},
                 &dbasis_(panel.number * depth_ + r, column), panel.channels.count);
    });
  }

 private:
  using Panel = typename LowRankStrip<T>::Panel;
  static constexpr Index width = product_cols<T>;

  /// The [width, one pack] of a panel's transposed basis that add_code_tile takes.
  T* patterns_of(const Panel& panel, Index code_pack) const {
    return patterns_.row((panel.number * code_packs_ + code_pack) * width);
  }

  void transpose_basis() const {
    fill(patterns_, T{0});
    strip_.for_panels([&](const Panel& panel) {
      for (Index r = 0; r + 1 < depth_; ++r) {
        const T* from = strip_.basis().row(panel.number * depth_ + 1 + r);
        T* to = patterns_of(panel, r / Pack<T>::size) + r % Pack<T>::size;
        for (Index c = 0; c < width; ++c) to[c * Pack<T>::size] = from[c];
      }
    });
  }

  /// The last tile of codes may run past the block, into rows whose results nothing reads.
  void add_gradients(const TokenBlock& block, const Panel& panel) const {
    const BackwardTile<T> tile{.x = x_.from(-panel.first_lag),
                               .dy = dy_.from(0),
                               .dx = dx_.from(-panel.first_lag),
                               .g = g_.data,
                               .channel = panel.channels.first,
                               .overwrites = panel.first_lag == 0};
    strip_.for_tiles(block, panel, std::array<View<const T>, 3>{op_.in.x, op_.dy, op_.dx}, tile);
    for (Index first = 0; first < block.tokens.count; first += code_tile_rows) {
      for (Index pack = 0; pack < code_packs_; ++pack)
        add_code_tile(&dcodes_(first, pack * Pack<T>::size), dcodes_.stride, g_.row(first), patterns_of(panel, pack));
    }
    multiply(dbasis_.row_range(panel.number * depth_, depth_),
             transposed(strip_.codes().row_range(0, block.tokens.count)), g_, Write::Add);
  }

  const op::DynamicTapsBackward<T>& op_;
  Index depth_, code_packs_;
  LowRankStrip<T> strip_;
  BlockRows<const T> x_, dy_;
  BlockRows<T> dx_;
  View<T> dbasis_, patterns_, g_, dcodes_;
};

/// Threads share the channels. Each makes a Pass, and calls run(pass, its part, strip) for each of its strips.
template <class Pass, template <class> class Op, class T>
void for_low_rank_strips(const Launch& launch, const Op<T>& op, const auto& run) {
  const Index parts = launch.cpu().threads();
  const auto make_pass = [&](Arena& arena) { return Pass(arena, op); };
  launch.for_each(parts, make_pass, [&](Index part, Pass& pass) {
    const Range share = part_of(op.in.x.cols, part, parts, line_size<T>);
    for (Index first = share.first; first < share.end(); first += low_rank_strip)
      run(pass, part, Range{.first = first, .count = std::min(low_rank_strip, share.end() - first)});
  });
}

/// All of the forward pass but the update of the history.
template <class T>
void weigh_in_low_rank(const Launch& launch, const op::DynamicTapsForward<T>& op) {
  for_low_rank_strips<LowRankForward<T>>(launch, op, [](auto& pass, Index /*part*/, Range strip) { pass.run(strip); });
}

template <class T>
void backward_in_low_rank(const Launch& launch, const op::DynamicTapsBackward<T>& op) {
  const PartialSums<T> dcodes(launch, op.dcodes, launch.cpu().threads(), op.dcodes.rows, op.dcodes.cols);
  for_low_rank_strips<LowRankBackward<T>>(
      launch, op, [&](auto& pass, Index part, Range strip) { pass.run(strip, dcodes.of(part)); });
  launch.once([&] { fill(op.dcodes, T{0}); });
  add_up(launch, {dcodes});
}

}  // namespace canon::detail::inline CANON_ISA
