// RMS normalisation. With f = scale / √(mean(x²) + eps) for each group of channels, and a = dy ⊙ gain:
//
//   y = f · x ⊙ gain        dx = f · (a - x · mean(a ⊙ x) / (mean(x²) + eps))        dgain = Σ f · dy ⊙ x
#pragma once

#include <canon/cuda/norm_simple.cuh>
#include <canon/cuda/partial_sums.cuh>
#include <canon/cuda/rows.cuh>
#include <canon/cuda/teams.cuh>
#include <canon/ops/norm.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(norm_forward);
CANON_KERNEL(norm_backward);

/// Whether teams can take rows of these views.
template <class T, class... More>
bool suits_teams(const View<T>& x, const More&... more) {
  return allow_vectors<widest<T>>(x, more...) && x.cols > 0 && x.cols < Index{1} << 30 &&
         x.size() / widest<T> < Index{1} << 30;
}

/// The constants of op::Norm, for groups of `size` channels.
struct NormFormula {
  float eps, scale, offset, inverse_size;

  NormFormula(const op::Norm& norm, Index size)
      : eps(static_cast<float>(norm.eps)), scale(static_cast<float>(norm.scale)),
        offset(static_cast<float>(norm.offset)), inverse_size(1 / static_cast<float>(size)) {}

  __device__ float inverse_rms(float squares) const { return rsqrtf(squares * inverse_size + eps); }
  __device__ float factor(float squares) const { return inverse_rms(squares) * scale; }
};

/// 16 bytes of an optional gain, with the offset added.
template <class T>
class Gains {
 public:
  Gains() = default;
  __device__ Gains(const View<const T>& gain, const NormFormula& norm, int c)
      : offset_(norm.offset + (gain ? 0.0F : 1.0F)) {
    stored_ = load_packed_if(static_cast<bool>(gain), gain.columns(c, 1).data);
  }
  __device__ __forceinline__ float operator[](int i) const { return stored_[i] + offset_; }

 private:
  Packed<T> stored_;
  float offset_ = 0;
};

/// Adds the squares of row r to sums[r].
template <class T, std::size_t N, class Sums>
__device__ __forceinline__ void add_squares(const std::array<Packed<T>, N>& x, Sums& sums) {
#pragma unroll
  for (std::size_t r = 0; r < N; ++r) sums[r] += sum_unrolled<widest<T>>([&](int i) { return x[r][i] * x[r][i]; });
}

/// A team takes one group of channels in this many tokens.
inline constexpr int norm_tokens = 2;

/// Item i of a norm's work: the groups of the first tokens, then those of the next.
template <int Tokens>
struct NormItem {
  Place place;
  int column;

  __device__ NormItem(unsigned i, Index rows, Index groups, int size) {
    const unsigned row = i / static_cast<unsigned>(groups) * Tokens;
    place = {.row = row, .after = static_cast<int>(rows) - static_cast<int>(row)};
    column = static_cast<int>(i % static_cast<unsigned>(groups)) * size;
  }
};

template <class T>
void normalize(const Launch& launch, const op::NormForward<T>& op, int size) {
  const NormFormula norm(op.norm, size);
  using Block = Team<256>;
  const Block team = Block::for_row<T>(size);
  const Index items = ceil_div(op.x.rows, norm_tokens) * op.norm.groups;
  const auto body = [=] __device__(int block) {
    const NormItem<norm_tokens> item(block * team.in_block() + team.index(), op.x.rows, op.norm.groups, size);
    team.over_row<T, norm_tokens>(
        size, [&](int c) { return load_rows<norm_tokens>(op.x, item.place, item.column + c); },
        [](const Rows<T, norm_tokens>& x, Floats<norm_tokens>& squares) { add_squares(x, squares); },
        [&](const Rows<T, norm_tokens>& x, int c, const Floats<norm_tokens>& squares) {
          const Gains<T> gains(op.gain, norm, c);
          store_rows(op.y, item.place, item.column + c, make_rows<T, norm_tokens>([&](int r, int i) {
                       return x[r][i] * norm.factor(squares[r]) * gains[i];
                     }));
        });
  };
  launch.tiles<Shape<Block::threads, 4>>(norm_forward, ceil_div(items, team.in_block()), Block::shared_bytes, body);
}

template <class T>
void kernel(const Launch& launch, const op::NormForward<T>& op) {
  const Index size = op.x.cols / op.norm.groups;
  suits_teams(op.x, op.gain, op.y) && size % widest<T> == 0 ? normalize(launch, op, static_cast<int>(size))
                                                            : normalize_simply(launch, op);
}

/// The backward pass on 16 bytes of channels in N tokens. Its 2N sums are each token's Σ x² and then its Σ a ⊙ x.
template <class T, int N>
struct NormGradient {
  Rows<T, N> x, dy, earlier_dx;
  Gains<T> gains;

  NormGradient() = default;
  /// Leaves dy to the caller. `c` counts from `column`, where the group starts.
  __device__ __forceinline__ NormGradient(const op::NormBackward<T>& op, const NormFormula& norm, const Place& place,
                                          int c, int column = 0)
      : x(load_rows<N>(op.x, place, column + c)),
        earlier_dx(load_rows<N>(op.dx, op.add_to_dx ? place : Place{}, column + c)), gains(op.gain, norm, c) {}

  __device__ __forceinline__ void add_to(Floats<2 * N>& sums) const {
    add_squares(x, sums);
    keep_order();
#pragma unroll
    for (int r = 0; r < N; ++r)
      sums[N + r] += sum_unrolled<widest<T>>([&](int i) { return dy[r][i] * gains[i] * x[r][i]; });
  }

  /// Writes dx, and returns each token's f, or zero where there is no token.
  __device__ __forceinline__ Floats<N> finish(const op::NormBackward<T>& op, const NormFormula& norm,
                                              const Place& place, int column, const Floats<2 * N>& totals) const {
    const Floats<N> inverses = make_floats<N>([&](int r) { return place.has(r) ? norm.inverse_rms(totals[r]) : 0; });
    store_rows(op.dx, place, column, make_rows<T, N>([&](int r, int i) {
                 const float shrink = totals[N + r] * norm.inverse_size * inverses[r] * inverses[r];
                 return (dy[r][i] * gains[i] - x[r][i] * shrink) * (inverses[r] * norm.scale) + earlier_dx[r][i];
               }));
    return make_floats<N>([&](int r) { return inverses[r] * norm.scale; });
  }

  __device__ __forceinline__ void add_gain_gradient(const SharedSums<widest<T>>& sums, int row, int piece,
                                                    const Floats<N>& factors) const {
    sums.add(row, piece,
             [&](int i) { return sum_unrolled<N>([&](int r) { return dy[r][i] * x[r][i] * factors[r]; }); });
  }
};

/// With three inputs, 64 registers hold only one token, so a block has more threads.
using GradientTeam = Team<512>;

/// Each team has its own sums for the gain's gradient.
template <class T>
Index norm_shared_bytes(Index size) {
  return GradientTeam::shared_bytes +
         SharedSums<widest<T>>::bytes(1, GradientTeam::for_row<T>(size).in_block() * size / widest<T>);
}

template <class T>
void normalize(const Launch& launch, const op::NormBackward<T>& op, int size) {
  using Gradient = NormGradient<T, 1>;
  const NormFormula norm(op.norm, size);
  const GradientTeam team = GradientTeam::for_row<T>(size);
  const int rounds = static_cast<int>(ceil_div(op.x.rows * op.norm.groups, team.in_block()));
  const int blocks = op.dgain ? std::min<int>(rounds, summing_blocks) : rounds;
  const int pieces = size / widest<T>;
  const int all_pieces = team.in_block() * pieces;
  const View<float> partial = launch.arena().matrix<float>(blocks, op.dgain.cols);
  const auto body = [=] __device__(int block) {
    const SharedSums<widest<T>> sums{reinterpret_cast<float*>(shared_memory() + GradientTeam::shared_bytes),
                                     op.dgain ? 1 : 0, all_pieces};
    for (int piece = team.member(); piece < pieces; piece += team.size) sums.clear(team.index() * pieces + piece);
    for (int round = block; round < rounds; round += blocks) {
      const NormItem<1> item(round * team.in_block() + team.index(), op.x.rows, op.norm.groups, size);
      const auto read = [&](int c) {
        Gradient piece(op, norm, item.place, c, item.column);
        piece.dy = load_rows<1>(op.dy, item.place, item.column + c);
        return piece;
      };
      team.over_row<T, 2>(
          size, read, [](const Gradient& piece, Floats<2>& terms) { piece.add_to(terms); },
          [&](const Gradient& piece, int c, const Floats<2>& totals) {
            const Floats<1> factors = piece.finish(op, norm, item.place, item.column + c, totals);
            if (op.dgain) piece.add_gain_gradient(sums, 0, team.index() * pieces + c / widest<T>, factors);
          });
    }
    __syncthreads();
    sums.template write_out<GradientTeam::threads>(
        pieces, [&](int /*row*/, int piece) { return &partial(block, piece * widest<T>); });
  };
  launch.tiles<Shape<GradientTeam::threads, 2>>(norm_backward, blocks, norm_shared_bytes<T>(size), body);
  add_shares(launch, partial, {.rows = {op.dgain.data}, .count = 1});
}

template <class T>
void kernel(const Launch& launch, const op::NormBackward<T>& op) {
  const Index size = op.x.cols / op.norm.groups;
  launch.either(
      suits_teams(op.x, op.gain, op.dy, op.dx) && size % widest<T> == 0 &&
          launch.fits_in_shared(norm_shared_bytes<T>(size)),
      [&] { normalize(launch, op, static_cast<int>(size)); }, [&] { normalize_simply(launch, op); });
}

}  // namespace canon::detail::gpu
