#include <sys/mman.h>

#include <canon/testing/cases.hpp>

#include "support/isas.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

using Values = std::vector<float>;
constexpr float nan_value = std::numeric_limits<float>::quiet_NaN();

// One channel whose output digits show which input each tap met.
constexpr std::array<float, 4> digit_taps{1000, 100, 10, 1};
constexpr View<const float> digits{digit_taps.data(), 4, 1};

Values run(Values x, View<float> history = {}, const std::vector<Index>& offsets = {},
           const std::vector<Index>& slots = {}) {
  Values y(x.size());
  Cpu{}.run(op::CanonForward<float>{
      .x = column(x), .taps = digits, .y = column(y), .history = history, .sequences = {offsets, slots}});
  return y;
}

}  // namespace

TEST_CASE("the last tap multiplies the current token") {
  Values history(3);
  CHECK(run({1, 2, 3, 4, 5}, column(history)) == Values{2, 14, 126, 1238, 2350});
  CHECK(history == Values{3, 4, 5});
}

TEST_CASE("Canon continues from its history") {
  Values history(3);
  CHECK(run({1, 2}, column(history)) == Values{2, 14});
  CHECK(history == Values{0, 1, 2});
  run({}, column(history));
  CHECK(history == Values{0, 1, 2});
  CHECK(run({3, 4, 5}, column(history)) == Values{126, 1238, 2350});
}

TEST_CASE("packed sequences have a history each") {
  CHECK(run({1, 2, 3, 4, 5}, {}, {0, 2, 5}) == Values{2, 14, 6, 38, 350});
  Values histories{0, 0, 0, 1, 2, 3};
  CHECK(run({4, 7}, column(histories), {0, 1, 2}, {1, 0}) == Values{1238, 14});
  CHECK(histories == Values{0, 0, 7, 2, 3, 4});
}

TEST_CASE("padding touches no output or slot") {
  Values history(3);
  const Values y = run({nan_value, 1, 2, nan_value, nan_value}, column(history), {0, 1, 3, 5}, {no_slot, 0, no_slot});
  CHECK(Values{y[1], y[2]} == Values{2, 14});
  CHECK(history == Values{0, 1, 2});
}

TEST_CASE("Canon takes any number of taps") {
  Values ones(5, 1);
  Values y(5);
  Cpu{}.run(op::CanonForward<float>{.x = column(ones), .taps = column(ones), .y = column(y), .residual = false});
  CHECK(y == Values{1, 2, 3, 4, 5});
}

TEST_CASE("Canon overwrites dx and adds to dtaps") {
  Values x{1, 2, 3, 4, 5};
  Values wide{1, 9, 1, 9, 1, 9, 1, 9, 1};
  Values dx(5, nan_value);
  Values dtaps(4, 100);
  Cpu{}.run(op::CanonBackward<float>{
      .x = column(x), .taps = digits, .dy = {wide.data(), 5, 1, 2}, .dx = column(dx), .dtaps = column(dtaps)});
  CHECK(dx == Values{1112, 1112, 112, 12, 2});
  CHECK(dtaps == Values{103, 106, 110, 115});
}

TEST_CASE("Canon's offsets are 64-bit") {
  constexpr Index stride = Index{1} << 31;
  constexpr std::size_t bytes = (2 * stride + 2) * sizeof(float);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  const View<float> both{static_cast<float*>(memory), 3, 2, stride};
  for (Index t = 0; t < 3; ++t) both(t, 0) = static_cast<float>(t + 1);
  Cpu{}.run(op::CanonForward<float>{.x = both.columns(0, 1), .taps = digits, .y = both.columns(1, 1)});
  CHECK(Values{both(0, 1), both(1, 1), both(2, 1)} == Values{2, 14, 126});
  munmap(memory, bytes);
}

TEST_CASE("Canon refuses bad arguments before it writes") {
  Values history{1, 2, 3, 4, 5, 6};
  CHECK_ERROR("offsets fall from 3 to 2", run({1, 2}, column(history), {0, 3, 2}));
  CHECK_ERROR("offsets end at 1, but there are 2 rows", run({1, 2}, column(history), {0, 1}));
  CHECK_ERROR("offsets start at 1", run({1, 2}, column(history), {1, 2}));
  CHECK_ERROR("slot 1 is named twice", run({1, 2}, column(history), {0, 1, 2}, {1, 1}));
  CHECK_ERROR("slot 2 is not one of the 2", run({1, 2}, column(history), {0, 1, 2}, {0, 2}));
  CHECK_ERROR("3 sequences, but only 2 slots", run({1, 2}, column(history), {0, 1, 2, 2}));
  CHECK_ERROR("history is [4, 1], expected [3, 1]", run({1}, column(history).row_range(0, 4)));
  CHECK(history == Values{1, 2, 3, 4, 5, 6});

  using Op = op::CanonForward<float>;
  const Cpu cpu;
  Values x(6);
  CHECK_ERROR("y is [5, 1], expected [6, 1]", cpu.run(Op{column(x), digits, column(history).row_range(0, 5)}));
  CHECK_ERROR("taps is [4, 1], expected [4, 2]", cpu.run(Op{{x.data(), 3, 2}, digits, {history.data(), 3, 2}}));
  CHECK_ERROR("x has row stride 1", cpu.run(Op{{x.data(), 3, 2, 1}, digits, {history.data(), 3, 2}}));
  CHECK_ERROR("y is a null pointer", cpu.run(Op{column(x), digits, {nullptr, 6, 1}}));
  CHECK_ERROR("taps has no rows", cpu.run(Op{column(x), {}, column(history)}));
  CHECK_ERROR("y overlaps x", cpu.run(Op{column(x), digits, column(x)}));
  CHECK_ERROR("y overlaps x", cpu.run(Op{column(x).row_range(1, 5), digits, column(x).row_range(0, 5)}));
  CHECK_ERROR("history overlaps x", cpu.run(Op{column(x), digits, column(history), column(x).row_range(3, 3)}));
  CHECK_ERROR("dx overlaps dy", cpu.run(op::CanonBackward<float>{column(x), digits, column(history), column(history)}));
}

TEST_CASE("Canon matches its definition for every option") {
  for (const Index taps : {1, 2, 3, 4, 7}) {
    for (int options = 0; options < 8; ++options) {
      for (const auto& [rows, cols] : {std::pair<Index, Index>{63, 3}, {64, 32}, {65, 53}}) {
        const CanonCase spec{
            rows, cols, taps, (options & 1) != 0, (options & 2) != 0, (options & 4) != 0, {0, 1, 1, 3, 12, rows}};
        CAPTURE(taps, options, rows);
        for_each_isa([&, gap = cols % 2 * 4](Isa isa) {
          CHECK_NOTHROW(Kernel<double, CanonCase>(spec, Cpu({.isa = isa}), gap).check());
          CHECK_NOTHROW(Kernel<float, CanonCase>(spec, Cpu({.isa = isa}), gap).check());
        });
      }
    }
  }
}

TEST_CASE("Canon decodes single tokens for every option") {
  for (const Index taps : {1, 2, 3, 4, 7}) {
    for (int options = 0; options < 8; ++options) {
      const CanonCase spec{.rows = 5,
                           .cols = 53,
                           .taps = taps,
                           .bias = (options & 1) != 0,
                           .residual = (options & 2) != 0,
                           .silu = (options & 4) != 0,
                           .offsets = {0, 1, 2, 4, 5},
                           .history = true,
                           .slots = {2, no_slot, 0, 1}};
      CAPTURE(taps, options);
      for_each_isa([&](Isa isa) {
        CHECK_NOTHROW(Kernel<double, CanonCase>(spec, Cpu({.isa = isa}), 3).check());
        CHECK_NOTHROW(Kernel<float, CanonCase>(spec, Cpu({.isa = isa})).check());
      });
    }
  }
}

TEST_CASE("Canon is right when it streams past the caches") {
  for_each_isa([](Isa isa) {
    // The gap keeps rows a whole number of cache lines apart, and starts them inside one.
    CHECK_NOTHROW(
        Kernel<float, CanonCase>({.rows = 1019, .cols = 4141, .offsets = {0, 500, 1019}}, Cpu({.isa = isa}), 3)
            .check(true));
    CHECK_NOTHROW(Kernel<double, CanonCase>({.rows = 1030, .cols = 2048}, Cpu({.threads = 2, .isa = isa})).check(true));
  });
}

TEST_CASE("Canon is right when it streams past the caches, wherever the output lies in a page") {
  constexpr Index rows = 1030;
  constexpr Index cols = 4096;
  Random random(4);
  auto memory = Matrix<float>::uniform(3 * rows + 5, cols, random);
  const auto part = [&](Index first_row, Index height, Index shift) {
    return View<float>{memory.view().row(first_row) + shift, height, cols};
  };
  const View<float> taps = part(0, 4, 0);
  const View<float> x = part(4, rows, 0);
  const View<float> dy = part(4 + rows, rows, 0);
  // Narrow strips are too small to stream.
  const auto strip = [](auto view) { return view.columns(cols - 100, 100); };
  Matrix<float> expected(rows, 100);
  for (const Index shift : {0, 20, 1004}) {
    CAPTURE(shift);
    const View<float> out = part(4 + 2 * rows, rows, shift);
    Cpu{}.run(op::CanonForward<float>{x, taps, out});
    Cpu{}.run(op::CanonForward<float>{strip(x), strip(taps), expected.view()});
    CHECK(difference(strip(out), expected.view()) == 0);
    Matrix<float> dtaps(4, cols);
    Matrix<float> expected_dtaps(4, 100);
    Cpu{}.run(op::CanonBackward<float>{x, taps, dy, out, dtaps.view()});
    Cpu{}.run(op::CanonBackward<float>{strip(x), strip(taps), strip(dy), expected.view(), expected_dtaps.view()});
    CHECK(relative_difference(strip(out), expected.view()) < 1e-6);
    CHECK(relative_difference(strip(dtaps.view()), expected_dtaps.view()) < 2e-5);
  }
}

TEST_CASE("pieces give the outputs and gradients of one pass") {
  constexpr Index rows = 90;
  constexpr Index cols = 21;
  const Cpu cpu;
  Random random(3);
  for (int trial = 0; trial < 40; ++trial) {
    const Index taps = 1 + trial % 6;
    const bool silu = trial % 4 == 1;
    CAPTURE(trial);
    const auto x = Matrix<double>::uniform(rows, cols, random);
    const auto dy = Matrix<double>::uniform(rows, cols, random);
    const auto w = Matrix<double>::uniform(taps, cols, random);
    const auto start = Matrix<double>::uniform(taps - 1, cols, random);
    const auto in_pieces = [&](const std::vector<Index>& cuts) {
      std::array results{Matrix<double>(rows, cols), Matrix<double>(rows, cols), Matrix<double>(taps, cols),
                         Matrix<double>(taps - 1, cols)};
      std::vector<Matrix<double>> histories{start};
      const auto piece = [&](auto view, std::size_t i) { return view.row_range(cuts[i], cuts[i + 1] - cuts[i]); };
      for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
        histories.push_back(histories.back());
        cpu.run(op::CanonForward<double>{
            piece(x.view(), i), w.view(), piece(results[0].view(), i), histories.back().view(), {}, true, silu});
      }
      for (std::size_t i = cuts.size() - 1; i-- > 0;) {
        cpu.run(op::CanonBackward<double>{.x = piece(x.view(), i),
                                          .taps = w.view(),
                                          .dy = piece(dy.view(), i),
                                          .dx = piece(results[1].view(), i),
                                          .dtaps = results[2].view(),
                                          .history = histories[i].view(),
                                          .silu = silu,
                                          .dhistory = results[3].view()});
      }
      return results;
    };
    std::vector<Index> cuts{0};
    while (cuts.back() < rows)
      cuts.push_back(std::min(rows, cuts.back() + random.below(random.below(3) == 0 ? 45 : 4)));
    const auto whole = in_pieces({0, rows});
    const auto cut = in_pieces(cuts);
    for (std::size_t i = 0; i < whole.size(); ++i) CHECK(difference(cut[i].view(), whole[i].view()) < 1e-12);
  }
}
