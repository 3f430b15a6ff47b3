// Canon A to D inside someone else's decoding loop, built with -fno-exceptions. The engine keeps its own products,
// in Eigen, and a request that is bad gets an error back while the others go on.
#include <Eigen/Core>
#include <canon/canon.hpp>
#include <cstdio>
#include <cstdlib>

using canon::At, canon::Index, canon::view_of;
using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Only for what no Status takes, such as running out of memory during set-up.
void canon::on_error(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::abort();
}

namespace {

constexpr Index width = 8;

struct Engine {
  Rows mixer = Rows::Random(width, width) / 4, up = Rows::Random(width, 2 * width) / 4;
  Rows taps = Rows::Random(4, 5 * width) / 2;  // Or take the list below from canon::canon_taps(model, weights).
  canon::CanonSites<float> sites{canon::Cpu{},
                                 {{{0, At::A, view_of(taps.leftCols(width))},
                                   {0, At::B, view_of(taps.middleCols(width, width))},
                                   {0, At::C, view_of(taps.middleCols(2 * width, width))},
                                   {0, At::D, view_of(taps.rightCols(2 * width))}}},
                                 {.batch = 2}};

  /// One layer, for some tokens of the sequence in a slot. After an error, its Canon calls do nothing.
  Rows layer(Rows x, Index slot, canon::Status& status) {
    const auto canon_at = [&](At site, const Rows& in) {
      Rows out = in;
      sites.forward(0, site, view_of(in), view_of(out), {.slots = {&slot, 1}}, &status);
      return out;
    };
    x += canon_at(At::B, canon_at(At::A, x).lazyProduct(mixer));  // Attention would take B's output.
    const Rows hidden = canon_at(At::D, canon_at(At::C, x).lazyProduct(up));
    return x + hidden.leftCols(width).cwiseMax(0).cwiseProduct(hidden.rightCols(width));
  }
};

}  // namespace

int main() {
  Engine engine;
  const Rows tokens = Rows::Random(6, width);
  canon::Status status;
  const Rows whole = engine.layer(tokens, 0, status);

  engine.layer(tokens.topRows(3), 1, status);  // The same sequence again, as a prompt and then token by token.
  canon::Status refused;
  engine.layer(tokens.row(3), 7, refused);
  std::printf("refused: %s\n", refused.message());
  Rows last;
  for (Index t = 3; t < 6; ++t) last = engine.layer(tokens.row(t), 1, status);

  if (!status.ok() || !last.isApprox(whole.bottomRows(1))) return 1;
  std::puts("decoding matches one pass");
}
