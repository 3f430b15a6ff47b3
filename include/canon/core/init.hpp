// Initial values of parameters.
#pragma once

#include <canon/core/random.hpp>
#include <cmath>

namespace canon {

/// The distribution of a tensor's initial values.
struct Init {
  /// Draws the value for one element of the tensor as it is held in memory.
  double (*draw)(const Init&, Random&, Index row, Index col) = nullptr;
  double a = 0;    ///< For `draw`: the constant, the bound or the deviation, or the first of two values.
  double b = 0;    ///< For `draw`: the second of two values.
  Index side = 0;  ///< For `draw`: the rows of the square matrix of diagonal().

  /// Every element is `value`.
  static Init constant(double value) {
    return {[](const Init& self, Random&, Index, Index) { return self.a; }, value};
  }
  /// Uniform between -bound and bound.
  static Init uniform(double bound) {
    return {[](const Init& self, Random& random, Index, Index) { return random.uniform(-self.a, self.a); }, bound};
  }
  /// Uniform between ±1/√inputs, as PyTorch starts its layers.
  static Init fan_in(Index inputs) { return uniform(1 / std::sqrt(static_cast<double>(inputs))); }
  /// Normal with a mean of zero.
  static Init normal(double deviation) {
    return {[](const Init& self, Random& random, Index, Index) { return self.a * random.normal(); }, deviation};
  }
  /// Normal, redrawn beyond three deviations.
  static Init truncated_normal(double deviation) {
    return {[](const Init& self, Random& random, Index, Index) {
              double value = random.normal();
              while (std::abs(value) > 3) value = random.normal();
              return self.a * value;
            },
            deviation};
  }
  /// The logarithm of a value uniform between low and high.
  static Init log_of_uniform(double low, double high) {
    return {[](const Init& self, Random& random, Index, Index) { return std::log(random.uniform(self.a, self.b)); },
            low, high};
  }
  /// For a vector that holds a square matrix by rows: `on` along its diagonal, and `off` elsewhere.
  static Init diagonal(Index side, double on, double off) {
    const auto draw = [](const Init& self, Random&, Index, Index col) {
      return col % (self.side + 1) == 0 ? self.a : self.b;
    };
    return {draw, on, off, side};
  }
  /// ln 1, ln 2, ... down the rows.
  static Init log_of_row() {
    const auto draw = [](const Init&, Random&, Index row, Index) { return std::log1p(static_cast<double>(row)); };
    return {draw};
  }
  /// The bias whose softplus is a step size, log-uniform between 0.001 and 0.1.
  static Init step_size() {
    const auto draw = [](const Init&, Random& random, Index, Index) {
      const double step = std::exp(random.uniform(std::log(0.001), std::log(0.1)));
      return step + std::log(-std::expm1(-step));
    };
    return {draw};
  }
};

/// The published conventions of a model family. A token mixer brings its own, and the rest of its block follows them.
struct Recipe {
  /// How matrices and the embedding are drawn.
  enum class Matrices : std::uint8_t {
    Scaled,  ///< Truncated normal with deviation 1/√inputs, the embedding too.
    Normal,  ///< Normal with `deviation`, the embedding too.
    FanIn,   ///< Uniform between ±1/√inputs. The embedding is normal with `deviation`.
  };

  Matrices matrices = Matrices::Scaled;  ///< For every matrix that names no initial values of its own.
  double deviation = 0.02;               ///< The standard deviation, where `matrices` uses one.
  /// The default width of a gated MLP over the model's. It brings a block to about 12·width² weights.
  double mlp_ratio = 8.0 / 3;

  /// The initial values of a matrix with so many columns.
  Init matrix(Index inputs) const {
    if (matrices == Matrices::Scaled) return Init::truncated_normal(1 / std::sqrt(static_cast<double>(inputs)));
    return matrices == Matrices::Normal ? Init::normal(deviation) : Init::fan_in(inputs);
  }
  /// Those of the embedding of a model of this width.
  Init embedding(Index width) const { return matrices == Matrices::FanIn ? Init::normal(deviation) : matrix(width); }
};

}  // namespace canon
