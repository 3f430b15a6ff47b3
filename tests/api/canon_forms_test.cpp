// The sites K, V, O and M, and the forms of Canon beyond one fixed set of taps for each channel.
#include <canon/canon.hpp>

#include "support/test.hpp"

using namespace canon;

namespace {

struct Keys {
  std::string all;
  void operator()(const char* key, const auto& /*value*/) { all += std::string(key) + " "; }
};

template <class Sites>
Layout layout_with() {
  return LanguageModel<Block<Sites>>({.vocab = 5, .width = 8, .layers = 2}).layout();
}

}  // namespace

static_assert((At::K | At::V) == At::KV && (At::KV | At::O | At::M) == At::KVOM);
static_assert(requires(Context<float, Cpu> ctx) { ctx.mixer_input.rows(); });

TEST_CASE("api: the settings of Canon's forms") {
  const CanonSettings settings{.start = TapsStarts{}.with(At::B, TapsStart::Small),
                               .layers = LayerRange{.first = 1, .end = 4, .step = 2},
                               .shared_head_size = 0,
                               .dynamic_head_size = 0,
                               .dynamic_rank = 16};
  CHECK((settings.start.of(At::A) == TapsStart::Random && settings.start.of(At::B) == TapsStart::Small));
  CHECK((settings.layers.has(3) && !settings.layers.has(2) && !settings.layers.has(5)));
  Keys keys;
  TapsStarts::fields(settings.start, keys);
  LayerRange::fields(settings.layers, keys);
  CHECK(keys.all == "A B C D K V O M first end step ");
  for (const auto& [start, name] :
       {std::pair{TapsStart::Zero, "zero"}, {TapsStart::Identity, "identity"}, {TapsStart::Mean, "mean"}})
    CHECK(std::string(stored_names<TapsStart>[static_cast<std::size_t>(start)]) == name);

  Layout layout;
  CHECK(Attention<>(Scope(layout, 8), {.heads = 2, .kv_heads = 1}).key_value_width() == 4);
}

TEST_CASE("api: the tensors of Canon's forms") {
  const Layout sites = layout_with<Canon<At::KVOM, InLayers<1>, StartingAs<At::K, TapsStart::Zero>, SharedByHead<4>>>();
  for (const std::string name : {"self_attn.canonK", "self_attn.canonV", "canonO", "canonM"}) {
    CHECK(!sites.contains("model.layers.0." + name + ".weight"));
    CHECK(sites[sites.find("model.layers.1." + name + ".weight").param].cols() == 2);
  }
  CHECK(layout_with<Canon<At::A, DynamicByHead<4>>>().contains("model.layers.0.canonA.head_proj.weight"));
  const Layout low_rank = layout_with<Canon<At::A, DynamicLowRank<2>>>();
  CHECK(low_rank.contains("model.layers.0.canonA.code_proj.weight"));
  CHECK(low_rank.contains("model.layers.0.canonA.basis"));
}
