#include <canon/core/scope.hpp>
#include <canon/cpu.hpp>
#include <canon/layers/gradients.hpp>

#include "support/test.hpp"

using namespace canon;

namespace {

struct Table {
  Layout layout;
  Scope scope{layout, 4};
  Param qk = (scope / "attn").param({.depth = 4, .slices = {{"q", 3}, {"k", 2}}});
  Param gain = scope.vector("gain", 4, Init::constant(1));
  Param fixed = scope.param({.role = Role::Taps, .depth = 2, .slices = {{"fixed", 4}}, .frozen = true});
};

}  // namespace

TEST_CASE("named slices share one parameter") {
  const Table table;
  Parameters<float> weights(Cpu{}, table.layout);
  CHECK(table.layout.parameter_count() == 20 + 4 + 8);
  CHECK(weights.writable("attn.k").data == weights[table.qk].row(3));
  CHECK(weights[table.gain](0, 3) == 1);
  CHECK_ERROR("no tensor attn.v", weights.writable("attn.v"));
  CHECK_ERROR("gain is registered twice", table.scope.param("gain", 1, 1));
  CHECK_ERROR("empty would be 0 by 3", table.scope.param("empty", 0, 3));
}

TEST_CASE("initial values depend on the seed and the name alone") {
  const Table table;
  Layout other;
  (Scope(other, 4) / "attn").param("k", 2, 4);
  const auto k = [](const Layout& layout, std::uint64_t seed) {
    return testing::Matrix<float>(Parameters<float>(Cpu{}, layout, {.seed = seed}).writable("attn.k"));
  };
  CHECK(testing::difference(k(table.layout, 5).view(), k(other, 5).view()) == 0);
  CHECK(testing::difference(k(table.layout, 5).view(), k(other, 6).view()) > 0.1);
}

TEST_CASE("weights can live in the caller's memory") {
  const Table table;
  const Index bytes = Parameters<float>::bytes(table.layout);
  const Buffer buffer = Cpu::allocate(bytes + 1);
  const std::span memory(buffer.get(), bytes + 1);
  const Parameters<float> weights(Cpu{}, table.layout, {.memory = memory.first(bytes)});
  CHECK(static_cast<const void*>(weights[table.qk].data) == buffer.get());
  CHECK_ERROR("are needed", Parameters<float>(Cpu{}, table.layout, {.memory = memory.first(bytes - 1)}));
  CHECK_ERROR("aligned", Parameters<float>(Cpu{}, table.layout, {.memory = memory.last(bytes)}));
}

TEST_CASE("slices can be bound to separate tensors of other types") {
  const Table table;
  const std::vector<Bf16> q(12);
  const std::vector<float> k(8);
  const auto bound_to = [&](AnyView second) {
    const auto bind = [&](const ParamEntry&, const Slice& slice) {
      return slice.name == "attn.q"   ? AnyView(View<const Bf16>{q.data(), 3, 4})
             : slice.name == "attn.k" ? second
                                      : AnyView{};
    };
    return Parameters<float>(Cpu{}, table.layout, {.bind = bind});
  };
  Parameters<float> weights = bound_to(View<const float>{k.data(), 2, 4});
  CHECK(weights.slices(table.qk)[0].type == DType::BF16);
  CHECK(weights.slices(table.qk)[1].data == k.data());
  CHECK_ERROR("read-only memory; to change it, load the weights without .map", weights.writable("attn.k"));
  CHECK_ERROR("attn.k is [4, 2], expected [2, 4]", bound_to(View<const float>{k.data(), 4, 2}));
  CHECK_ERROR("bound together", bound_to({}));
}

TEST_CASE("only trained parameters have gradients") {
  const Table table;
  const Parameters<float> weights(Cpu{}, table.layout);
  const Gradients all(weights);
  CHECK(all["attn.k"].rows == 2);
  CHECK(!all[table.fixed]);
  const Gradients vectors(weights, [](const ParamEntry& entry) { return entry.role == Role::Vector; });
  CHECK(!vectors["attn.k"]);
  CHECK(vectors[table.gain].cols == 4);
}

TEST_CASE("an arena grows, then serves its peak from one piece") {
  Arena arena(Cpu::allocate);
  arena.take<float>(100)[99] = 1;
  const Index mark = arena.used();
  arena.take<double>(1000)[999] = 1;
  arena.rewind(mark);
  CHECK(arena.peak() == 448 + 8000);
  arena.reset();
  const std::byte* first = arena.take<std::byte>(400);
  CHECK(arena.take<std::byte>(8000) == first + 448);

  alignas(64) std::array<std::byte, 128> memory{};
  Arena fixed(memory);
  CHECK(fixed.take<std::byte>(65) == memory.data());
  CHECK_ERROR("has 128 bytes, but at least 192 are needed", fixed.take<char>(1));
}
