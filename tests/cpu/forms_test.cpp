// The kernels of dynamic and shared taps, against their plain reference and finite differences.
#include <canon/testing/form_cases.hpp>

#include "support/isas.hpp"

using namespace canon;
using namespace canon::detail::cases;

namespace {

template <class Case>
void check_form(const Case& spec, Index threads = 1) {
  for_each_isa([&](Isa isa) {
    const Cpu cpu({.threads = threads, .isa = isa});
    CHECK_NOTHROW(Kernel<float, Case>(spec, cpu, 3).check());
    CHECK_NOTHROW(Kernel<double, Case>(spec, cpu).check());
  });
}

}  // namespace

TEST_CASE("dynamic taps are those of the token that is written") {
  const std::vector<float> x{1, 2, 3};
  const std::vector<float> taps{10, 0};
  const std::vector<float> by_head{0, 1, 100, 2, 1000, 3};
  const std::vector<float> in_low_rank{0, 1, 2};
  const std::vector<float> basis{100, 1};
  std::vector<float> y(3);
  detail::op::DynamicTaps<float> in{
      .x = {x.data(), 3, 1}, .taps = {taps.data(), 2, 1}, .codes = {by_head.data(), 3, 2}};
  Cpu{}.run(detail::op::DynamicTapsForward<float>{.in = in, .y = column(y)});
  CHECK(y == std::vector<float>{2, 116, 2032});
  in.codes = {in_low_rank.data(), 3, 1};
  in.basis = {basis.data(), 2, 1};
  Cpu{}.run(detail::op::DynamicTapsForward<float>{.in = in, .y = column(y)});
  CHECK(y == std::vector<float>{1, 114, 429});
  in.basis = {};
  CHECK_ERROR("1 codes are not 2 taps for each head",
              Cpu{}.run(detail::op::DynamicTapsForward<float>{.in = in, .y = column(y)}));
}

TEST_CASE("dynamic taps by head") {
  for (const Index taps : {1, 2, 4, 5}) {
    CAPTURE(taps);
    check_form(DynamicTapsCase{
        .rows = 12, .cols = 38, .taps = taps, .head_size = 19, .residual = taps != 2, .offsets = {0, 2, 2, 11, 12}});
  }
  check_form(DynamicTapsCase{.rows = 5, .cols = 3, .head_size = 1});
  check_form(DynamicTapsCase{.rows = 130, .cols = 256, .taps = 2, .head_size = 64}, 3);
}

TEST_CASE("dynamic taps in low rank") {
  for (const Index taps : {1, 2, 4, 7}) {
    CAPTURE(taps);
    check_form(DynamicTapsCase{
        .rows = 54, .cols = 21, .taps = taps, .rank = 3, .residual = taps != 2, .offsets = {0, 2, 2, 53, 54}});
  }
  check_form(DynamicTapsCase{.rows = 13, .cols = 64, .rank = 17});
  check_form(DynamicTapsCase{.rows = 3, .cols = 19, .rank = 2, .offsets = {0, 1, 2, 3}});
  check_form(DynamicTapsCase{.rows = 50, .cols = 70, .rank = 1}, 3);
  check_form(DynamicTapsCase{.rows = 7, .cols = 275, .taps = 3, .rank = 2});
}

TEST_CASE("dynamic taps continue a history") {
  for (const std::vector<Index>& offsets : {std::vector<Index>{0, 1, 2, 3}, {0, 2, 2, 53}}) {
    for (const auto& [rank, taps] : {std::pair<Index, Index>{0, 4}, {2, 4}, {2, 5}}) {
      CAPTURE(offsets, rank, taps);
      const DynamicTapsCase form{
          .rows = offsets.back(), .cols = 20, .taps = taps, .head_size = 10, .rank = rank, .offsets = offsets};
      check_form(ContinuedDynamicTapsCase{.form = form, .slots = {2, no_slot, 0}});
    }
  }
}

TEST_CASE("a head's taps are copied to its channels") {
  check_form(ShareTapsCase{.heads = 3, .head_size = 7});
  check_form(ShareTapsCase{.taps = 1, .heads = 1, .head_size = 33});
}

TEST_CASE("the scratch of dynamic taps does not hold them") {
  // Only the gradient of the codes grows with the tokens, in rows of one cache line.
  const auto scratch_for = [](Index rows) {
    Arena operands(detail::nowhere(0));
    const auto matrix = [&](Index height, Index cols = 512) { return operands.matrix<float>(height, cols); };
    const detail::op::DynamicTaps<float> in{
        .x = matrix(rows), .taps = matrix(4), .codes = matrix(rows, 16), .basis = matrix(64)};
    Arena arena = Arena::measuring();
    Cpu{}.run(detail::op::DynamicTapsForward<float>{.in = in, .y = matrix(rows)}, arena);
    const Index forward = arena.peak();
    Cpu{}.run(
        detail::op::DynamicTapsBackward<float>{
            .in = in, .dy = matrix(rows), .dx = matrix(rows), .dcodes = matrix(rows, 16)},
        arena);
    return std::pair{forward, arena.peak()};
  };
  CHECK(scratch_for(2048).first == scratch_for(1024).first);
  CHECK(scratch_for(2048).second - scratch_for(1024).second == Index{1024} * 64);
}
