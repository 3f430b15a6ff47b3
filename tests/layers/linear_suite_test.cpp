#include <canon/testing/mixer_suite.hpp>

#include "support/test.hpp"

using namespace canon;
using testing::check_mixer;

TEST_CASE("suite: GLA5") { CHECK_NOTHROW(check_mixer<Gla>({.heads = 2, .kv_heads = 1})); }
TEST_CASE("suite: the original GLA") { CHECK_NOTHROW(check_mixer<Gla>(Gla::original)); }
TEST_CASE("suite: GDN2") { CHECK_NOTHROW(check_mixer<GatedDeltaNet>({.heads = 2})); }
TEST_CASE("suite: a bare GDN") {
  CHECK_NOTHROW(check_mixer<GatedDeltaNet>({.heads = 3, .head_dim = 7, .conv = false, .output_gate = false}));
}
TEST_CASE("suite: Mamba-2") { CHECK_NOTHROW(check_mixer<Mamba2>({.heads = 4, .state_size = 6, .groups = 2})); }
// Two heads, because with one the norm cancels D, whose gradient is then only rounding.
TEST_CASE("suite: a bare Mamba-2") {
  CHECK_NOTHROW(check_mixer<Mamba2>({.heads = 2, .state_size = 5, .conv = false, .bias = true, .max_step = 1}));
}
TEST_CASE("suite: Mamba-1") { CHECK_NOTHROW(check_mixer<Mamba1>({.state_size = 3, .bias = true})); }

TEST_CASE("strong_decay reaches every linear mixer, and a misspelt override is refused") {
  const auto matches = [](const auto& model) {
    return std::ranges::count_if(testing::strong_decay(-20), [&](const auto& change) {
      return detail::has_tensor_ending(model.layout(), change.first);
    });
  };
  CHECK(matches(detail::suite_model<Gla, SwiGlu>({}, {}, {}, 1)) == 1);
  CHECK(matches(detail::suite_model<GatedDeltaNet, SwiGlu>({}, {}, {}, 1)) == 2);
  CHECK(matches(detail::suite_model<Mamba2, SwiGlu>({.heads = 2}, {}, {}, 1)) == 2);
  CHECK(matches(detail::suite_model<Mamba1, SwiGlu>({}, {}, {}, 1)) == 2);

  const auto model = detail::suite_model<Gla, SwiGlu>({}, {}, {}, 1);
  CHECK_ERROR("the override gk_proj.bias matches no tensor", testing::ModelChecks(model, {{"gk_proj.bias", -20}}));
}
