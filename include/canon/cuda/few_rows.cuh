// y = x·Wᵀ + bias, or y += that, for the few rows of decoding. Reading W is nearly all of its work.
//
// A team of threads takes a few rows of W and shares their depth, 16 bytes to a thread. One launch takes several
// matrices that have the same x.
#pragma once

#include <bit>
#include <canon/cuda/launch.cuh>
#include <canon/ops/linear.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(product_of_few_rows);

/// For an A100 or an H100. At a depth of 2,048 in 16 bits, a block has all its weights in flight at once.
struct FewRows : Shape<128, 5> {
  static constexpr int most_rows = 4;      ///< Of x. More would need tensor cores to keep up with the memory.
  static constexpr int outputs = 4;        ///< The rows of W that a team takes.
  static constexpr int steps = 2;          ///< A thread loads this many pieces of each before it multiplies.
  static constexpr int most_matrices = 8;  ///< In one launch.
  /// With teams of at least this size, a block has a thread for each of its results.
  static constexpr int least_team = most_rows * outputs;
  /// Each warp of a team leaves its sums, as [part of the team, row of x, output]. The smallest teams leave the most.
  static constexpr Index shared_bytes = bytes_of<float> * threads;
};

template <class T>
class FewRowsProduct {
 public:
  /// Whether the kernel can take this product, which has no experts.
  static bool suits(const op::LinearForward<T>& op) {
    const auto is_aligned = [](const AnyView& slice) { return allow_vectors<widest<T>>(weights_as<T>(slice)); };
    return op.x.rows >= 1 && op.x.rows <= FewRows::most_rows && op.x.cols < Index{1} << 30 &&
           allow_vectors<widest<T>>(op.x) && std::ranges::all_of(op.weight.slices, is_aligned);
  }

  /// Runs products that suit it and have the same x. If it `adds`, each y is added to.
  static void run(const Launch& launch, std::span<const op::LinearForward<T>> products, bool adds) {
    FewRowsProduct batch(products.front().x, adds);
    for (const op::LinearForward<T>& product : products) {
      op::Weight::for_runs(product.weight.slices, [&](Index first, const AnyView& matrix) {
        if (batch.count_ == FewRows::most_matrices) batch.flush(launch);
        batch.add({.weights = matrix.as<T>(),
                   .bias = product.bias.columns(first, matrix.rows),
                   .y = product.y.columns(first, matrix.rows)});
      });
    }
    batch.flush(launch);
  }

  __device__ __forceinline__ void operator()(int block) const {
    int index = 0;
    while (block >= first_block_[index + 1]) ++index;
    const Matrix& matrix = matrices_[index];
    const Index first = Index{block - first_block_[index]} * block_outputs();

    // The result that this thread finishes. Its other terms are asked for now, so that they arrive with the weights.
    const int row = thread() / block_outputs();
    const int place = thread() % block_outputs();
    const bool finishes = row < x_.rows && first + place < matrix.y.cols;
    const T bias = finishes && matrix.bias ? matrix.bias(0, first + place) : narrow<T>(0);
    const T before = finishes && adds_ ? matrix.y(row, first + place) : narrow<T>(0);

    auto* shared = reinterpret_cast<float*>(shared_memory());
    leave_sums(shared, multiply(matrix.weights, first + team() * FewRows::outputs));
    __syncthreads();
    if (!finishes) return;
    float total = widen(bias);
    for (int part = 0; part * warp_size < team_size(); ++part)
      total += shared[part * FewRows::most_rows * block_outputs() + thread()];
    put(matrix.y, row, first + place, total + widen(before));
  }

 private:
  static constexpr int piece = widest<T>;
  using Totals = std::array<Floats<FewRows::outputs>, FewRows::most_rows>;

  struct Matrix {
    View<const T> weights, bias;
    View<T> y;
  };

  FewRowsProduct(View<const T> x, bool adds)
      : x_(x), adds_(adds), team_bits_(std::countr_zero(std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(
                                ceil_div(x.cols, piece * FewRows::steps), FewRows::least_team, FewRows::threads))))) {}

  constexpr int team_size() const { return 1 << team_bits_; }
  constexpr int block_outputs() const { return FewRows::threads * FewRows::outputs >> team_bits_; }
  __device__ int team() const { return thread() >> team_bits_; }
  __device__ int member() const { return thread() & (team_size() - 1); }

  void add(const Matrix& matrix) {
    matrices_[count_] = matrix;
    first_block_[count_ + 1] = first_block_[count_] + static_cast<int>(ceil_div(matrix.y.cols, block_outputs()));
    ++count_;
  }
  void flush(const Launch& launch) {
    launch.tiles<FewRows>(product_of_few_rows, first_block_[count_], FewRows::shared_bytes, *this);
    count_ = 0;
  }

  /// This thread's share of the sums for the outputs from `first`. The last row of W stands in for any beyond it.
  __device__ __forceinline__ Totals multiply(const View<const T>& weights, Index first) const {
    const int depth = static_cast<int>(x_.cols);
    const int stride = team_size() * piece;
    std::array<const T*, FewRows::outputs> rows;
#pragma unroll
    for (int o = 0; o < FewRows::outputs; ++o)
      rows[o] = weights.row(std::min(first + o, weights.rows - 1)) + Index{member()} * piece;
    Totals sums{};
#pragma unroll 1
    for (int start = member() * piece; start < depth; start += FewRows::steps * stride) {
      std::array<std::array<Packed<T>, FewRows::outputs>, FewRows::steps> pieces;
#pragma unroll
      for (int step = 0; step < FewRows::steps; ++step) {
#pragma unroll
        for (int o = 0; o < FewRows::outputs; ++o) {
          if (start + step * stride < depth) pieces[step][o] = load_packed(rows[o]);
          rows[o] += stride;
        }
      }
#pragma unroll
      for (int step = 0; step < FewRows::steps; ++step) {
        if (start + step * stride < depth) add_products(sums, pieces[step], start + step * stride);
      }
    }
    return sums;
  }

  __device__ __forceinline__ void add_products(Totals& sums, const std::array<Packed<T>, FewRows::outputs>& weights,
                                               int column) const {
#pragma unroll
    for (int r = 0; r < FewRows::most_rows; ++r) {
      if (r > 0 && r >= x_.rows) break;
      const Floats<piece> x = load<piece>(x_.row(r) + column);
#pragma unroll
      for (int o = 0; o < FewRows::outputs; ++o) {
#pragma unroll
        for (int i = 0; i < piece; ++i) sums[r][o] += x[i] * weights[o][i];
      }
    }
  }

  /// Adds up the lanes of a team within each warp.
  __device__ __forceinline__ void leave_sums(float* shared, Totals sums) const {
    static_assert(2 * FewRows::least_team == warp_size);
#pragma unroll
    for (int r = 0; r < FewRows::most_rows; ++r) {
      if (r > 0 && r >= x_.rows) break;
#pragma unroll
      for (float& sum : sums[r]) {
        sum = lanes_reduce<FewRows::least_team>(sum, Plus{});
        if (team_size() >= warp_size) sum += __shfl_xor_sync(all_lanes, sum, FewRows::least_team);
      }
      const int place = (member() / warp_size * FewRows::most_rows + r) * block_outputs() + team() * FewRows::outputs;
      if (member() % warp_size == 0) store<FewRows::outputs>(shared + place, sums[r]);
    }
  }

  View<const T> x_;
  bool adds_;
  int team_bits_;
  int count_ = 0;
  std::array<int, FewRows::most_matrices + 1> first_block_{};
  std::array<Matrix, FewRows::most_matrices> matrices_{};
};

}  // namespace canon::detail::gpu
