// Policies that derive from the library's own.
#include <canon/io.hpp>
#include <canon/testing/model_checks.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// A mixer whose output is twice its base's.
template <class Base>
struct Doubled : Base {
  using Base::Base;
  auto operator()(auto& ctx, auto x, const auto& site) const {
    const auto y = Base::operator()(ctx, x, site);
    return add(ctx, y, y);
  }
};

struct Windowed : Nope {
  using Nope::Nope;
  static op::DistanceRule rule() { return {.masked_heads = 1}; }
};

struct Unrotated : Rope {
  using Rope::Rope;
  op::Rotation rotation() const { return {}; }
};

struct Skipping : Residual {
  using Residual::Residual;
  auto operator()(auto& ctx, auto x, const auto& branch) const { return add(ctx, x, branch(branch(x))); }
};

template <class Base>
struct DoubledAtTheEnd : Base {
  using Base::Base;
  static auto collapse(auto& ctx, auto x) { return add(ctx, x, x); }
};

struct Forgetting : Bigram {
  using Bigram::Bigram;
  auto operator()(auto& /*ctx*/, auto x) const { return x; }
};

struct Twice : Block<> {
  using BasicBlock::BasicBlock;
  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, const Tensor<T>& x) const {
    return Block<>::operator()(ctx, Block<>::operator()(ctx, x));
  }
};

struct WithSpare : Gla {
  WithSpare(const Scope& scope, const Options& options) : Gla(scope, options) { scope.param("spare", 2, 2); }
};

struct TwoHeads : Attention<Rope> {
  TwoHeads(const Scope& scope, const Options&) : Attention(scope, {.heads = 2, .position = {.theta = 500}}) {}
};

template <class Base>
struct Renamed : Base {
  using Base::Base;
};

/// It computes what its base does, and says so.
struct Vouched : Attention<Rope> {
  using Attention::Attention;
  auto describe() const { return Attention::describe(); }
  auto operator()(auto& ctx, auto x, const auto& site) const { return Attention::operator()(ctx, x, site); }
};

template <class B>
LanguageModel<B> model_of() {
  return LanguageModel<B>({.vocab = 9, .width = 16, .layers = 2});
}

/// The error of saving a model of this block, which must leave nothing behind.
template <class B>
std::string refusal() {
  const TemporaryDirectory directory;
  std::string message = error_of([&] {
    const auto model = model_of<B>();
    save_checkpoint(directory / "model", model, Parameters<float>(Cpu{}, model.layout()));
  });
  CHECK(directory.file_count() == 0);
  return message;
}

template <class B>
void check_reopens_alike() {
  const TemporaryDirectory directory;
  const auto model = model_of<B>();
  const auto weights = lively_weights<float>(model.layout());
  save_checkpoint(directory.path(), model, weights);
  const Checkpoint checkpoint(directory.path());
  const DynamicModel opened(checkpoint.spec());
  const std::vector<Token> tokens = random_tokens(12, 9);
  CHECK(difference(logits_of(opened, checkpoint.load(Cpu{}, opened), tokens).view(),
                   logits_of(model, weights, tokens).view()) < 1e-5);
}

}  // namespace

TEST_CASE("a derived policy that replaces a function is not saved as its base") {
  CHECK(refusal<Block<Doubled<Attention<Rope>>>>() ==
        "the token mixer of layer 0 replaces a function of the library's, so no config describes this model; use "
        "save_weights and load_weights");
  CHECK(refusal<Cycle<Block<>, Block<Renamed<Doubled<Mamba2>>>>>().starts_with("the token mixer of layer 1"));
  CHECK(refusal<Block<Attention<Windowed>>>().starts_with("the token mixer"));
  CHECK(refusal<Block<Renamed<Attention<Unrotated>>>>().starts_with("the token mixer"));
  CHECK(refusal<Block<Doubled<SwiGlu>>>().starts_with("the channel mixer"));
  CHECK(refusal<Block<Skipping>>().starts_with("the residual scheme"));
  CHECK(refusal<Block<Sandwich<Skipping>>>().starts_with("the residual scheme"));
  CHECK(refusal<Block<DoubledAtTheEnd<ReZero>>>().starts_with("the residual scheme"));
  CHECK(refusal<Block<DoubledAtTheEnd<Mhc>>>().starts_with("the residual scheme"));
  CHECK(refusal<Block<Forgetting>>().starts_with("the memory"));
  CHECK(refusal<Twice>().starts_with("the block"));
  CHECK(refusal<Block<WithSpare>>().starts_with("tensor model.layers.0.self_attn.spare is not"));
}

TEST_CASE("experts refuse an MLP whose operator() they would not call") {
  CHECK_ERROR("cannot have an operator() of its own", model_of<Block<Experts<Doubled<SwiGlu>>>>());
}

TEST_CASE("a derived policy that only fixes options, or describes itself, is saved") {
  check_reopens_alike<Block<TwoHeads, Experts<Renamed<GeGlu>>, Sandwich<Renamed<Mhc>>, Renamed<Engram>>>();
  check_reopens_alike<Renamed<Block<Vouched, Renamed<ReZero>, Renamed<Canon<At::AC>>>>>();
  CHECK(describe(model_of<Block<Attention<Renamed<Alibi>>, Renamed<NoMemory>>>()) ==
        describe(model_of<Block<Attention<Alibi>>>()));
}

TEST_CASE("a derived policy starts from the checkpoint of its base") {
  const TemporaryDirectory directory;
  const auto stock = model_of<Block<>>();
  auto weights = lively_weights<float>(stock.layout());
  save_checkpoint(directory.path(), stock, weights);
  auto loaded = Checkpoint(directory.path()).load(Cpu{}, model_of<Block<Doubled<Attention<Rope>>>>());
  const char* name = "model.layers.1.self_attn.o_proj.weight";
  CHECK(difference(loaded.writable(name), weights.writable(name)) == 0);
}
