// Puts your own Canon kernel into a stock block, where it runs at all four sites.
#include <algorithm>
#include <canon/canon.hpp>
#include <cmath>
#include <iostream>
#include <vector>

#include "row_by_row.hpp"

using namespace canon;

namespace {

constexpr Index width = 64;
constexpr Index tokens = 9;

/// The block's output for a prompt and then one more token.
std::vector<float> outputs_on(const Cpu& cpu) {
  const Stack<Block<Attention<Rope>, SwiGlu, Canon<At::ABCD>>> block({.width = width});
  const Parameters<float> weights(cpu, block.layout());
  Session session(block, weights);
  std::vector<float> values(tokens * width);
  Random random;
  for (float& value : values) value = static_cast<float>(random.normal());
  const View<float> all = view_of(std::span(values), width);
  for (const View<float> piece : {all.row_range(0, tokens - 1), all.row_range(tokens - 1, 1)})
    session.forward(piece, piece);
  return values;
}

}  // namespace

int main() try {
  KernelOverrides kernels;
  kernels.set<op::CanonForward<float>>([](const op::CanonForward<float>& op, const Cpu& /*cpu*/) {
    const bool is_one_stream = op.sequences.count() == 1 && op.history.rows == op.taps.rows - 1;
    if (!is_one_stream || !op.residual || op.silu || op.bias) return false;  // The library takes these.
    row_by_row(op.x, op.taps, op.history, op.y);
    std::cout << op.x.rows << " by " << op.x.cols << '\n';
    return true;
  });

  const auto close = [](float a, float b) { return std::abs(a - b) < 1e-4F; };
  require(std::ranges::equal(outputs_on(Cpu({.kernels = kernels})), outputs_on(Cpu{}), close), "the outputs differ");
  std::cout << "the outputs match the library's\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
