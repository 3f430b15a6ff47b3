// Eigen's own product on the shapes of the linear benchmarks, to keep the hand-written one honest.
#include <canon/cpu/simd/pack.hpp>
#include <canon/testing/cases.hpp>

#include "suites.hpp"

namespace bench {
namespace {

struct EigenProduct {
  LinearCase sizes;

  Shapes shapes() const { return sizes.shapes(); }
  void forward(const auto& run, const Operands<double>& o) const { sizes.forward(run, o); }
  void forward(const auto& /*run*/, const Operands<float>& o) const {
    using Map = Eigen::Map<Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;
    const auto map = [](View<float> view) { return Map(view.data, view.rows, view.cols); };
    map(o.y).noalias() = map(o.in[0]) * map(o.in[1]).transpose();
  }
};

}  // namespace

void add_eigen() {
  add_kernel("eigen/1024x512x2752", EigenProduct{{1024, 512, 2752}}, {.flops = 2.0 * 1024 * 512 * 2752});
  add_kernel("eigen/4x2048x8192", EigenProduct{{4, 2048, 8192}}, {.tensor_bytes = Index{4} * 2048 * 8192, .passes = 1});
}

}  // namespace bench
