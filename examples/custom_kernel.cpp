// Your own Canon kernel, checked and timed beside the library's. It takes Google Benchmark's flags.
#include <canon/testing/benchmark.hpp>
#include <canon/testing/cases.hpp>

#include "row_by_row.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// The call in double is the reference, which here is the library's plain one. The call in float is checked against
/// it and then timed. A `backward` in float would be checked against finite differences of the reference.
struct RowByRow {
  CanonCase canon;

  Shapes shapes() const { return canon.shapes(); }
  void forward(const auto& run, const Operands<double>& o) const { canon.forward(run, o); }
  static void forward(const auto& /*run*/, const Operands<float>& o) { row_by_row(o.in[0], o.in[1], o.state, o.y); }
};

}  // namespace

void canon::testing::add_benchmarks() {
  constexpr Index rows = 512;
  constexpr Index cols = 2048;
  const Cost cost{.flops = 8.0 * rows * cols, .tensor_bytes = 4 * rows * cols, .passes = 2};
  const CanonCase canon{.rows = rows, .cols = cols, .history = true};  // Only what a case turns on is checked.
  add_kernel("row_by_row", RowByRow{canon}, cost);
  add_kernel("library", canon, cost);
}
