#include <canon/testing/mixer_suite.hpp>

#include "support/test.hpp"

using namespace canon;
using testing::check_mixer;

TEST_CASE("suite: RoPE") {
  CHECK_NOTHROW(check_mixer<Attention<Rope>>({.heads = 4, .kv_heads = 2, .bias = true, .qk_norm = QkNorm::Whole}));
}
TEST_CASE("suite: a sliding window") {
  CHECK_NOTHROW(check_mixer<Attention<Rope>>({.heads = 2, .window = 7, .position = {.pairs = RopePairs::Adjacent}}));
}
TEST_CASE("suite: quarter RoPE") { CHECK_NOTHROW(check_mixer<Attention<QuarterRope>>({.heads = 2})); }
TEST_CASE("suite: RoPE on a quarter of the heads") {
  CHECK_NOTHROW(check_mixer<Attention<QuarterHeadsRope>>({.heads = 4}));
}
TEST_CASE("suite: RoPE on a quarter of the channels") {
  CHECK_NOTHROW(check_mixer<Attention<QuarterChannelsRope>>({.heads = 2}));
}
TEST_CASE("suite: NoPE") { CHECK_NOTHROW(check_mixer<Attention<Nope>>({.heads = 3, .head_dim = 5})); }
TEST_CASE("suite: ALiBi") { CHECK_NOTHROW(check_mixer<Attention<Alibi>>({.heads = 4, .kv_heads = 1})); }
TEST_CASE("suite: hard ALiBi") { CHECK_NOTHROW(check_mixer<Attention<HardAlibi>>({.heads = 4, .kv_heads = 1})); }
