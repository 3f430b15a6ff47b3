// A norm, then Canon, in one kernel each way. A block takes whole rows of a few tokens, and sums over each row while
// the values wait in registers.
#pragma once

#include <canon/cuda/canon.cuh>
#include <canon/cuda/norm.cuh>
#include <canon/ops/fusions.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(norm_canon_forward);
CANON_KERNEL(norm_canon_step);
CANON_KERNEL(norm_canon_backward);

using RowTeam = Team<256>;

template <class T, class Op>
bool can_fuse(const op::NormForward<T>& norm, const Op& canon) {
  return suits_registers(canon) && !canon.silu && norm.norm.groups == 1 && suits_teams(norm.x, norm.gain);
}

/// Calls finish(window, c) for each 16 bytes of channels, with the normalised inputs around a place.
template <int Tokens, class T, class Finish>
__device__ __forceinline__ void for_normed_windows(const op::NormForward<T>& op, const NormFormula& norm,
                                                   const Place& place, Finish finish) {
  constexpr int rows = halo + Tokens;
  RowTeam{}.over_row<T, rows>(
      static_cast<int>(op.x.cols), [&](int c) { return load_rows<rows>(op.x, place.moved(-halo), c); },
      [](const Window<T, Tokens>& x, Floats<rows>& squares) { add_squares(x, squares); },
      [&](const Window<T, Tokens>& x, int c, const Floats<rows>& squares) {
        const Gains<T> gains(op.gain, norm, c);
        // With no eps, the zeros that stand for missing tokens would turn to NaN.
        finish(make_rows<T, rows>([&](int r, int i) {
                 return x[r][i] * (place.has(r - halo) ? norm.factor(squares[r]) : 0) * gains[i];
               }),
               c);
      });
}

template <int Tokens, class Name, class T>
void in_tiles(const Launch& launch, Name name, const op::NormCanonForward<T>& op) {
  const DeviceSequences sequences = upload(launch, op.canon.sequences, op.canon.x.rows);
  const NormFormula norm(op.norm.norm, op.norm.x.cols);
  const auto body = [=] __device__(int block) {
    const TokenTile tile = sequences.tile(block, Tokens);
    if (tile.first >= tile.end) return;
    const History<T, Tokens> history(op.canon, tile);
    // If the sequence ends beyond this tile, a second round normalises its last tokens for the history.
    const int rounds = history && tile.end < tile.sequence.length ? 2 : 1;
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      const Place place = Place::of(tile.sequence, round == 0 ? tile.first : tile.sequence.length);
      for_normed_windows<Tokens>(op.norm, norm, place, [&](Window<T, Tokens> x, int c) {
        if (history && round == 0) history.read(x, c);
        if (history && round == rounds - 1) history.write(x, place, c);
        const Taps<T> taps(op.canon, c);
        store_rows(op.canon.y, place, c, make_rows<T, Tokens>([&](int r, int i) { return taps.forward(x, r, i); }));
      });
    }
  };
  launch.tiles<Shape<RowTeam::threads, 2>>(name, sequences.tiles(Tokens), RowTeam::shared_bytes, body);
}

template <class T>
void kernel(const Launch& launch, const op::NormCanonForward<T>& op) {
  launch.either(
      can_fuse(op.norm, op.canon) && !overwrites_input(op),
      [&] {
        is_decoding_step(op.canon.sequences, op.canon.x.rows) ? in_tiles<1>(launch, norm_canon_step, op)
                                                              : in_tiles<fused_tokens>(launch, norm_canon_forward, op);
      },
      [&] { run_unfused(launch, op); });
}

/// One step of the backward pass, by the whole block.
template <class T>
__device__ __forceinline__ void differentiate_tile(const op::NormCanonBackward<T>& op, const NormFormula& norm,
                                                   const Place& place, const SharedSums<widest<T>>& sums,
                                                   const TapSums& tap_sums, int gain_row) {
  constexpr int rows = norm_tokens;
  struct Piece {
    NormGradient<T, rows> norm;
    Rows<T, rows + halo> e;
  };
  const auto read = [&](int c) {
    const Taps<T> taps(op.canon, c);
    Piece piece{.norm = {op.norm, norm, place, c}, .e = load_rows<rows + halo>(op.canon.dy, place, c)};
    piece.norm.dy = make_rows<T, rows>([&](int r, int i) { return taps.backward(piece.e, r, i); });
    return piece;
  };
  RowTeam{}.over_row<T, 2 * rows>(
      static_cast<int>(op.norm.x.cols), read,
      [](const Piece& piece, Floats<2 * rows>& terms) { piece.norm.add_to(terms); },
      [&](const Piece& piece, int c, const Floats<2 * rows>& totals) {
        const Floats<rows> factors = piece.norm.finish(op.norm, norm, place, c, totals);
        if (gain_row >= 0) piece.norm.add_gain_gradient(sums, gain_row, c / widest<T>, factors);
        const Rows<T, rows> normed =
            make_rows<T, rows>([&](int r, int i) { return piece.norm.x[r][i] * factors[r] * piece.norm.gains[i]; });
        tap_sums.add(sums, c / widest<T>, normed, piece.e);
      });
}

template <class T>
Index norm_canon_shared_bytes(Index sum_rows, Index cols) {
  return RowTeam::shared_bytes + SharedSums<widest<T>>::bytes(sum_rows, cols / widest<T>);
}

template <class T>
void fuse(const Launch& launch, const op::NormCanonBackward<T>& op, const SumTargets& targets, const TapSums& tap_sums,
          int gain_row) {
  const Index cols = op.norm.x.cols;
  const DeviceSequences sequences = upload(launch, op.canon.sequences, op.norm.x.rows);
  const NormFormula norm(op.norm.norm, cols);
  const Index tiles = sequences.tiles(norm_tokens);
  const int sum_rows = targets.count;
  const View<float> partial =
      launch.arena()
          .matrix<float>(std::min(sequences.most_tiles(norm_tokens), summing_blocks), sum_rows * cols)
          .row_range(0, std::min(tiles, summing_blocks));
  const auto body = [=] __device__(int block) {
    const int pieces = static_cast<int>(cols / widest<T>);
    const SharedSums<widest<T>> sums{reinterpret_cast<float*>(shared_memory() + RowTeam::shared_bytes), sum_rows,
                                     pieces};
    for (int piece = thread(); piece < pieces; piece += RowTeam::threads) sums.clear(piece);
    const Index end = tiles * (block + 1) / partial.rows;
    for (Index index = tiles * block / partial.rows; index < end; ++index) {
      const TokenTile tile = sequences.tile(index, norm_tokens);
      if (tile.first < tile.end)
        differentiate_tile(op, norm, Place::of(tile.sequence, tile.first), sums, tap_sums, gain_row);
    }
    __syncthreads();
    sums.template write_out<RowTeam::threads>(
        pieces, [&](int row, int piece) { return &partial(block, (row * pieces + piece) * widest<T>); });
  };
  launch.tiles<Shape<RowTeam::threads, 2>>(norm_canon_backward, partial.rows,
                                           norm_canon_shared_bytes<T>(sum_rows, cols), body);
  add_shares(launch, partial, targets);
}

template <class T>
void kernel(const Launch& launch, const op::NormCanonBackward<T>& op) {
  if (!can_fuse(op.again, op.canon) || !suits_teams(op.norm.dx) || overwrites_input(op) || op.canon.history ||
      op.canon.dhistory)
    return run_unfused(launch, op);
  SumTargets targets;
  const TapSums tap_sums = TapSums::of(op.canon, targets);
  const int gain_row = op.norm.dgain ? targets.add(op.norm.dgain.data) : -1;
  launch.either(
      launch.fits_in_shared(norm_canon_shared_bytes<T>(targets.count, op.norm.x.cols)),
      [&] { fuse(launch, op, targets, tap_sums, gain_row); }, [&] { run_unfused(launch, op); });
}

}  // namespace canon::detail::gpu
