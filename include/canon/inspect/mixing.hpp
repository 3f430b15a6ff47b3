// How hyper-connections amplify what passes along their streams.
#pragma once

#include <canon/inspect/decompositions.hpp>
#include <canon/inspect/trace.hpp>

namespace canon::inspect {

/// The Amax gains of a matrix. Both are 1 if it is doubly stochastic.
struct Gain {
  double forward = 0;   ///< The largest size of a row's sum.
  double backward = 0;  ///< The same for columns.
};

/// Each is a mean over the tokens, and NaN if its matrices hold one.
struct MixingGains {
  Gain own{};                  ///< Of a sublayer's H_res.
  Gain from_first{};           ///< Of the product from the first sublayer up to this one.
  Gain to_last{};              ///< Of the product from this one to the last.
  double sum_error = 0;        ///< The furthest from 1 that a row or column of the first product sums to.
  double log10_condition = 0;  ///< Of that product. It counts as at most 16, which is a double's precision.
};

/// One for each sublayer.
inline std::vector<MixingGains> mixing_gains(const StreamMaps& maps) {
  if (maps.sublayers.empty()) return {};
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Index n = maps.streams;
  const Index tokens = n > 0 ? std::ssize(maps.sublayers[0]) / (n * n) : 0;
  for (const std::vector<double>& values : maps.sublayers) {
    require(tokens > 0 && std::ssize(values) == tokens * n * n, "mixing_gains: ", values.size(),
            " values are not a matrix of ", n, " streams for each token");
  }
  const double share = 1 / static_cast<double>(tokens);
  const auto add_gain = [&](Gain& sum, const Matrix& matrix) {
    sum.forward += share * matrix.rowwise().sum().cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
    sum.backward += share * matrix.colwise().sum().cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
  };
  std::vector<MixingGains> gains(maps.sublayers.size());
  Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner> svd;
  Matrix h_res;
  Matrix product;
  for (Index token = 0; token < tokens; ++token) {
    const auto load = [&](Index sublayer) {
      h_res = Matrix::Map(maps.sublayers[sublayer].data() + token * n * n, n, n);
    };
    product.setIdentity(n, n);
    for (Index i = 0; i < std::ssize(gains); ++i) {
      load(i);
      product = h_res.lazyProduct(product).eval();
      add_gain(gains[i].own, h_res);
      add_gain(gains[i].from_first, product);
      if (product.hasNaN()) {
        gains[i].sum_error = gains[i].log10_condition = std::nan("");
        continue;
      }
      gains[i].sum_error += share * std::max((product.rowwise().sum().array() - 1).abs().maxCoeff(),
                                             (product.colwise().sum().array() - 1).abs().maxCoeff());
      const auto& singular = svd.compute(product).singularValues();
      const double digits = svd.info() == Eigen::Success ? std::log10(singular[0] / singular[n - 1]) : 16;
      gains[i].log10_condition += share * std::min(16.0, digits);
    }
    product.setIdentity(n, n);
    for (Index i = std::ssize(gains) - 1; i >= 0; --i) {
      load(i);
      product = product.lazyProduct(h_res).eval();
      add_gain(gains[i].to_last, product);
    }
  }
  return gains;
}

}  // namespace canon::inspect
