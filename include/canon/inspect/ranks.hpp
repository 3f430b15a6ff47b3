// How many directions a model's matrices use.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/inspect/decompositions.hpp>
#include <canon/inspect/host_values.hpp>
#include <canon/inspect/tensor_place.hpp>
#include <cmath>
#include <map>

namespace canon::inspect {

/// Both are 0 for a matrix of zeros, and NaN for one that is not finite.
struct MatrixRank {
  double stable = 0;     ///< The squared Frobenius norm over the square of the largest singular value.
  double effective = 0;  ///< The exponential of the entropy of the singular values, as shares of their sum.
};

/// The matrix is in host memory.
inline MatrixRank matrix_rank(View<const double> matrix) {
  detail::Arguments("matrix_rank").expect(matrix.rows > 0 && matrix.cols > 0, "the matrix is empty");
  Eigen::MatrixXd tall(std::max(matrix.rows, matrix.cols), std::min(matrix.rows, matrix.cols));
  for (Index r = 0; r < matrix.rows; ++r) {
    for (Index c = 0; c < matrix.cols; ++c) (matrix.rows >= matrix.cols ? tall(r, c) : tall(c, r)) = matrix.row(r)[c];
  }
  const double squares = tall.squaredNorm();
  if (squares == 0) return {};
  if (!detail::is_finite(squares)) return {detail::hidden_nan(), detail::hidden_nan()};
  const Eigen::MatrixXd gram = tall.transpose().lazyProduct(tall);
  // With doubles, g++ 12 warns falsely of uninitialised values in the solver's vector code.
  using Wide = Eigen::Matrix<long double, Eigen::Dynamic, Eigen::Dynamic>;
  const Eigen::SelfAdjointEigenSolver<Wide> solver(gram.cast<long double>(), Eigen::EigenvaluesOnly);
  const Eigen::VectorXd singular = solver.eigenvalues().cast<double>().cwiseMax(0).cwiseSqrt();
  const double sum = singular.sum();
  double entropy = 0;
  for (const double value : singular) entropy -= value > 0 ? value / sum * std::log(value / sum) : 0;
  return {squares / std::pow(singular.maxCoeff(), 2), std::exp(entropy)};
}

/// The mean over layers and experts for each type of matrix, by names such as "self_attn.q_proj". `values` gives a
/// whole parameter, row by row.
inline std::map<std::string, MatrixRank> ranks_by_type(const Layout& layout,
                                                       const std::function<std::vector<double>(Param)>& values) {
  std::map<std::string, MatrixRank> ranks;
  std::map<std::string, double> counts;
  for (Index i = 0; i < std::ssize(layout.params()); ++i) {
    const ParamEntry& entry = layout[Param{i}];
    if (entry.role != Role::Matrix) continue;
    const std::vector<double> whole = values(Param{i});
    require(std::ssize(whole) == entry.size(), whole.size(), " values do not fill tensor ", entry.slices[0].name);
    for (const Slice& slice : entry.slices) {
      const MatrixRank rank = matrix_rank({whole.data() + slice.first * entry.depth, slice.size, entry.depth});
      const std::string type = detail::place_of(slice.name).type;
      const double count = ++counts[type];
      MatrixRank& mean = ranks[type];
      mean.stable += (rank.stable - mean.stable) / count;
      mean.effective += (rank.effective - mean.effective) / count;
    }
  }
  return ranks;
}

/// The same for weights on any device.
template <class T, class Device>
std::map<std::string, MatrixRank> ranks_by_type(const Parameters<T, Device>& weights) {
  return ranks_by_type(weights.layout(), [&](Param param) { return detail::host_values(weights, param); });
}

}  // namespace canon::inspect
