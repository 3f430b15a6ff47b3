#include <pthread.h>

#include <canon/testing/model_checks.hpp>

#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

struct Fixture {
  presets::LlamaCanon model{{.vocab = 13, .width = 16, .layers = 2}};
  Parameters<double> weights = lively_weights<double>(model.layout());
  std::vector<Token> tokens = random_tokens(30, 13);
  Matrix<double> whole = logits_of(model, weights, tokens);

  std::span<const Token> part(Index first, Index count) const { return std::span(tokens).subspan(first, count); }
};

}  // namespace

TEST_CASE_METHOD(Fixture, "a refused call leaves the session as it was") {
  Session session(model, weights, {.batch = 2, .capacity = 8});
  Matrix<double> logits(6, 13);
  const std::array<Index, 1> first{0};
  session.forward(part(0, 5), {}, {.slots = first});

  CHECK_ERROR("token 13 at index 1 is outside the vocabulary of 13", session.forward(std::vector<Token>{1, 13}, {}));
  CHECK_ERROR("token -1 at index 0", session.forward(std::vector<Token>{-1, 1}, {}));
  CHECK_ERROR("3 tokens do not divide among 2", session.forward(part(0, 3), {}));
  CHECK_ERROR("logits has 6 rows", session.forward(part(0, 4), logits.view()));
  CHECK_ERROR("logits is [6, 12], expected [6, 13]", session.forward(part(0, 6), logits.view().columns(0, 12)));
  CHECK_ERROR("slot 0 is named twice",
              session.forward(part(0, 2), {}, {std::array<Index, 3>{0, 1, 2}, std::array<Index, 2>{0, 0}}));
  CHECK_ERROR("cache of slot 0 is full: 5 tokens and 4 more exceed its capacity of 8",
              session.forward(part(0, 5), {}, {std::array<Index, 3>{0, 1, 5}, std::array<Index, 2>{1, 0}}));
  CHECK_ERROR("x is [6, 13], expected [6, 16]", session.forward(logits.view(), logits.view()));
  CHECK_ERROR("slot 2 is not one of the 2", session.reset(2));
  CHECK_ERROR("room for 3 tokens", generate(session, part(5, 2), {.max_tokens = 3}));

  CHECK(session.position(0) == 5);
  CHECK(session.position(1) == 0);
  session.forward(part(5, 3), logits.view().row_range(0, 3), {.slots = first});
  CHECK(difference(logits.view().row_range(0, 3), whole.view().row_range(5, 3)) < 1e-12);
}

TEST_CASE_METHOD(Fixture, "a session refuses bad limits and foreign weights") {
  CHECK_ERROR("batch is 0", Session(model, weights, {.batch = 0}));
  const presets::Llama other({.vocab = 13, .width = 16, .layers = 2});
  CHECK_ERROR("belong to another model", Session(other, weights));
  Arena memory(Cpu::allocate);
  const std::span both(memory.take<std::byte>(1 << 24), 1 << 24);
  CHECK_ERROR("the state overlaps the workspace", Session(model, weights, {.state = both, .workspace = both}));
}

TEST_CASE_METHOD(Fixture, "a long call runs in pieces, and can keep only the last logits") {
  Session session(model, weights, {.batch = 3, .max_chunk = 2});
  std::vector<Token> packed;
  for (const Index length : {17, 1, 12}) std::ranges::copy(part(0, length), std::back_inserter(packed));
  Matrix<double> last(3, 13);
  session.forward(packed, last.view(), {std::array<Index, 4>{0, 17, 18, 30}});
  for (Index slot = 0; slot < 3; ++slot) {
    CHECK(difference(last.view().row_range(slot, 1), whole.view().row_range(session.position(slot) - 1, 1)) < 1e-12);
  }
  CHECK(session.position(0) == 17);
}

TEST_CASE_METHOD(Fixture, "greedy generation follows the largest logit") {
  Session session(model, weights);
  std::vector<Token> text(tokens.begin(), tokens.begin() + 4);
  const std::vector<Token> continuation = generate(session, text, {.max_tokens = 9});
  REQUIRE(continuation.size() == 9);
  for (const Token token : continuation) {
    const Matrix<double> logits = logits_of(model, weights, text);
    const double* last = logits.view().row(std::ssize(text) - 1);
    CHECK(std::max_element(last, last + 13) - last == token);
    text.push_back(token);
  }
  session.reset();
  CHECK(generate(session, part(0, 4), {.stop = continuation[0]}).size() == 1);

  const auto sampled = [&](std::uint64_t seed) {
    session.reset();
    return generate(session, part(0, 4), {.temperature = 2, .seed = seed});
  };
  CHECK(sampled(1) == sampled(1));
  CHECK(sampled(1) != sampled(2));
}

TEST_CASE("sampling follows the tempered softmax") {
  const std::vector<double> logits{0, 2 * std::log(3.0), -std::numeric_limits<double>::infinity()};
  Random random(1);
  std::array<int, 3> counts{};
  for (int i = 0; i < 20000; ++i) ++counts.at(sample<double>(logits, 2, random));
  CHECK(near(counts[1], 15000, 300));
  CHECK(counts[2] == 0);
  CHECK_ERROR("temperature is -1", sample<double>(logits, -1, random));
  CHECK_ERROR("not finite", sample<double>(std::vector{1.0, std::nan("")}, 0, random));
}

TEST_CASE("windows and recurrent states neither grow nor fill") {
  const LanguageModel<Cycle<Block<>, Block<Mamba2>>> model(
      {.vocab = 13, .width = 16, .layers = 2, .block = {{.mixer = {.window = 6}}, {}}});
  const auto weights = lively_weights<double>(model.layout());
  CHECK(Session<double>::memory_needed(model, Cpu{}, {.capacity = 6}).state ==
        Session<double>::memory_needed(model, Cpu{}, {.capacity = 1 << 20}).state);
  const std::vector<Token> tokens = random_tokens(40, 13);
  Session session(model, weights, {.capacity = 6});
  Matrix<double> logits(40, 13);
  session.forward(tokens, logits.view());
  CHECK(difference(logits.view(), logits_of(model, weights, tokens, {1}).view()) < 1e-12);
  CHECK_ERROR("is full", Session(model, weights, {.capacity = 5}).forward(tokens, {}));
}

TEST_CASE("decoding matches one pass over many blocks of keys") {
  const LanguageModel<Cycle<Block<Attention<HardAlibi>>, Block<>>> model(
      {.vocab = 13,
       .width = 16,
       .layers = 2,
       .block = {{.mixer = {.heads = 4, .kv_heads = 1}}, {.mixer = {.window = 290}}}});
  const auto weights = lively_weights<double>(model.layout());
  const std::vector<Token> tokens = random_tokens(600, 13);
  CHECK(difference(logits_of(model, weights, tokens, {1, 90, 2}).view(), logits_of(model, weights, tokens).view()) <
        1e-11);
}

TEST_CASE("a block works alone on the caller's activations") {
  const Stack<Block<Canon<>>> block({.width = 16});
  const auto weights = lively_weights<double>(block.layout());
  Random random(1);
  const auto x = Matrix<double>::uniform(12, 16, random, -1, 1, 5);
  const auto dy = Matrix<double>::uniform(12, 16, random);
  const auto forward = [&](Matrix<double> y) {
    Session session(block, weights);
    session.forward(y.view().row_range(0, 11), y.view().row_range(0, 11));
    session.forward(y.view().row_range(11, 1), y.view().row_range(11, 1));
    return y;
  };

  Backprop backprop(block, weights);
  Gradients gradients(weights);
  Matrix<double> y(12, 16);
  Matrix<double> dx(12, 16, 0, 2);
  CHECK_ERROR("needs a forward pass", backprop.backward(dy.view(), dx.view(), gradients));
  backprop.forward(x.view(), y.view());
  backprop.backward(dy.view(), dx.view(), gradients);
  CHECK(difference(y.view(), forward(x).view()) < 1e-12);

  const auto direction = Matrix<double>::uniform(12, 16, random);
  const auto loss_at = [&](double distance) {
    Matrix<double> moved = x;
    add_scaled(moved.view(), distance, direction.view());
    return inner_product(forward(moved).view(), dy.view());
  };
  CHECK(near(inner_product(dx.view(), direction.view()), (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, 1e-6));
  CHECK_ERROR("takes activations", Session(block, weights).forward(std::vector<Token>{1}, {}));
}

TEST_CASE("a wide block trains on a small stack") {
  const auto work = [](void* result) -> void* {
    const Stack<Block<Canon<>>> block({.width = 2048, .block = {{.heads = 1, .head_dim = 8}, {.width = 8}}});
    const Parameters<float> weights(Cpu{}, block.layout());
    Gradients gradients(weights);
    Matrix<float> x(9, 2048, 1);
    Backprop backprop(block, weights);
    backprop.forward(x.view(), x.view());
    backprop.backward(x.view(), x.view(), gradients);
    *static_cast<double*>(result) = inner_product(gradients.flat(), gradients.flat());
    return nullptr;
  };
  double squared_norm = 0;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{512} << 10);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, work, &squared_norm) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(squared_norm > 0);
}

TEST_CASE_METHOD(Fixture, "a sequence with no slot is not cut into pieces, or else is padding") {
  Session session(model, weights, {.batch = 2, .max_chunk = 4});
  std::vector<Token> packed;
  const std::array<Index, 5> offsets{0, 5, 11, 19, 28};
  for (const Index length : {5, 6, 8, 9}) std::ranges::copy(part(0, length), std::back_inserter(packed));
  Matrix<double> logits(28, 13);
  Matrix<double> last(4, 13);
  const std::array<Index, 4> slots{0, no_slot, no_slot, no_slot};
  session.forward(packed, logits.view(), {offsets, slots});
  session.reset();
  session.forward(packed, last.view(), {offsets, slots});
  for (Index i = 0; i < 3; ++i) {
    const Index length = offsets[i + 1] - offsets[i];
    CHECK(difference(logits.view().row_range(offsets[i], length), whole.view().row_range(0, length)) < 1e-12);
    CHECK(difference(last.view().row_range(i, 1), whole.view().row_range(length - 1, 1)) < 1e-12);
  }

  const std::array only_padding{no_slot};
  CHECK_NOTHROW(session.forward(part(0, 9), logits.view().row_range(0, 9), {.slots = only_padding}));
}

TEST_CASE("a prompt with only its last logits gives those of a whole pass, and leaves the same state") {
  const std::vector<Token> tokens = random_tokens(45, 13);
  for (const CanonSettings& canon :
       {CanonSettings{.sites = At::AB}, CanonSettings{}, CanonSettings{.sites = At::CD, .taps = 6, .silu = true}}) {
    const LanguageModel<Block<DynamicCanon>> model({.vocab = 13, .width = 16, .layers = 2, .block = {.canon = canon}});
    const auto weights = lively_weights<double>(model.layout());
    const Matrix<double> whole = logits_of(model, weights, tokens);
    Session session(model, weights, {.batch = 2, .capacity = 45, .max_chunk = 8});
    const std::array<Index, 1> slot{1};
    Matrix<double> rest(6, 13);
    session.forward(std::span(tokens).first(12), {}, {.slots = slot});
    session.forward(std::span(tokens).subspan(12, 28), rest.view().row_range(0, 1), {.slots = slot});
    session.forward(std::span(tokens).last(5), rest.view().row_range(1, 5), {.slots = slot});
    CHECK(difference(rest.view(), whole.view().row_range(39, 6)) < 1e-12);
  }
}
