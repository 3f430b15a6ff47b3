#include <pthread.h>

#include <thread>

#include "buffer_checks.hpp"
#include "site_checks.hpp"
#include "slot_checks.hpp"

using namespace hazards;

TEST_CASE("an engine's slots follow their tokens through any operations") {
  Engine engine(Cpu{}, every_mixer());
  engine.follow_script();
  engine.wander(150);
}

TEST_CASE("the slots of every memory and residual scheme follow their tokens") {
  check_memories_and_schemes(Cpu{}, 100);
}
TEST_CASE("the fullest calls fit the workspace") { check_fullest_calls(Cpu{}); }
TEST_CASE("unchecked tokens harm no other sequence") { check_unchecked_tokens(Cpu{}); }

TEST_CASE("slots move byte for byte") {
  check_moves_are_exact<float>(Cpu{}, every_mixer());
  check_moves_are_exact<float>(Cpu{}, DynamicModel(every_memory_spec()));
}

TEST_CASE("a cycle of slots goes through a small spare buffer") {
  const Stack<Block<>> block({.width = 8, .block = {{.heads = 3, .head_dim = 2000}, {.width = 8}}});
  const Parameters<float> weights(Cpu{}, block.layout());
  Session session(block, weights, {.batch = 2, .capacity = 100, .max_chunk = 50});
  Matrix<float> x = random_rows(110, 8);
  session.forward(x.view(), x.view(), {Indices{0, 10, 110}});
  const std::array before{snapshot_of(session, 0), snapshot_of(session, 1)};
  REQUIRE(before[1].size() > 4 << 20);
  session.reorder(Indices{1, 0});
  CHECK((snapshot_of(session, 0) == before[1]));
  CHECK((snapshot_of(session, 1) == before[0]));
}

TEST_CASE("only the used part of a cache is copied or saved") {
  Embedded<float, Cpu> own(Cpu{}, every_mixer(), {.batch = 2, .capacity = 100});
  own.session.forward(random_tokens(200, vocab), {});
  own.session.reset(0);
  own.session.forward(random_tokens(7, vocab, 1), {}, {.slots = Indices{0}});
  Bytes large(own.session.snapshot_bytes_at(100));
  const Index bytes = own.session.save(0, large);
  // Keys and values of 8 channels in two layers, and of 16 in one with a window of 5.
  CHECK(bytes - own.session.snapshot_bytes_at(0) == (2 * 8 * 7 + 16 * 5) * Index{2} * 4);

  const std::span<std::byte> state = own.state.span();
  const Bytes before(state.begin(), state.end());
  own.session.copy(0, 1);
  Index changed = 0;
  for (std::size_t i = 0; i < state.size(); ++i) changed += state[i] != before[i] ? 1 : 0;
  CHECK(changed <= bytes);
}

TEST_CASE("a snapshot fits any session of its model, and no other") {
  const DynamicModel& model = every_mixer();
  const std::vector<Token> tokens = random_tokens(9, vocab);
  Embedded<float, Cpu> source(Cpu{}, model, {.capacity = 8});
  source.session.forward(std::span(tokens).first(8), {});
  Bytes memory(1 + source.session.snapshot_bytes_at(8));
  const std::span<std::byte> snapshot = std::span(memory).subspan(1);
  source.session.save(0, snapshot);

  Embedded<float, Cpu> larger(Cpu{}, model, {.batch = 3, .capacity = 50, .max_chunk = 1});
  larger.session.restore(2, snapshot);
  Matrix<float> logits(1, vocab);
  larger.session.forward(std::span(tokens).last(1), logits.view(), {.slots = Indices{2}});
  CHECK(difference(logits.view(), logits_of(model, source.weights, tokens).view().row_range(8, 1)) < tolerance);

  const auto refuse = [&](const char* text, const ModelSpec& spec, const SessionOptions& options) {
    const DynamicModel other(spec);
    Embedded<float, Cpu> own(Cpu{}, other, options);
    own.session.forward(std::span(tokens).first(2), {});
    const Bytes before = snapshot_of(own.session, 0);
    CHECK_REFUSED(text, own.session.restore(0, snapshot, status));
    CHECK((snapshot_of(own.session, 0) == before));
  };
  ModelSpec spec = every_mixer_spec();
  refuse("has 8 tokens, but the capacity is 7", spec, {.capacity = 7});
  refuse("its model_id differs", spec, {.model_id = 1});
  ++spec.vocab;
  refuse("it has other tensors", spec, {});
  --spec.vocab;
  ++std::get<AttentionSpec>(spec.block[1].mixer).window;
  refuse("its state has other shapes", spec, {});
  CHECK_ERROR("another scalar type", Embedded<double, Cpu>(Cpu{}, model, {}).session.restore(0, snapshot));
}

TEST_CASE("a snapshot of Canon sites fits only the same sites") {
  const Matrix<float> taps(4, 2);
  const auto sites_at = [&](Index layer, At site) {
    return CanonSites(Cpu{}, std::vector<CanonTaps<float>>{{layer, site, taps.view()}});
  };
  Bytes snapshot(sites_at(0, At::A).snapshot_bytes());
  sites_at(0, At::A).save(0, snapshot);
  CHECK_NOTHROW(sites_at(0, At::A).restore(0, snapshot));
  CHECK_ERROR("it has other tensors", sites_at(0, At::C).restore(0, snapshot));
  CHECK_ERROR("it has other tensors", sites_at(5, At::A).restore(0, snapshot));
}

TEST_CASE("empty braces are one sequence in slot 0, with or without a status") {
  Embedded<float, Cpu> own(Cpu{}, every_mixer(), {.batch = 2, .capacity = 20, .max_chunk = 2});
  const std::vector<Token> tokens{1, 2};
  Matrix<float> x(2, width);
  Status status;
  own.session.forward(tokens, {}, {});
  own.session.forward(tokens, {}, {}, &status);
  own.session.forward(DeviceTokens{tokens}, {}, {});
  own.session.forward(x.view(), x.view(), {});
  CHECK((own.session.position(0) == 8 && own.session.position(1) == 0));
  own.session.forward(tokens, {}, nullptr);
  own.session.forward(tokens, {}, &status);
  CHECK((own.session.position(0) == 10 && own.session.position(1) == 2));
}

TEST_CASE("memory that is refused at set-up is not written") {
  const SessionOptions sizes{.capacity = 2, .max_chunk = 1};
  const SessionMemory needed = Session<float>::memory_needed(every_mixer(), Cpu{}, sizes);
  const Dirty memory(Cpu{}, needed.weights + needed.state + needed.workspace);
  const std::span<std::byte> pool = memory.span();
  const std::span<std::byte> rest = pool.subspan(needed.weights);
  const Parameters<float> weights(Cpu{}, every_mixer().layout(), {.memory = pool});
  const Bytes before(pool.begin(), pool.end());
  const auto set_up = [&](std::span<std::byte> state, std::span<std::byte> workspace) {
    return Session(every_mixer(), weights, {1, sizes.capacity, sizes.max_chunk, state, workspace}).position();
  };
  CHECK_ERROR("the state overlaps the weights", set_up(pool, {}));
  CHECK_ERROR("the workspace overlaps the weights", set_up({}, pool));
  CHECK_ERROR("the state overlaps the workspace", set_up(rest, rest));
  CHECK_ERROR("supplied for the workspace", set_up(rest, rest.last(64)));
  CHECK_REFUSED("overlaps the taps", CanonSites(Cpu{}, canon_taps(every_mixer(), weights), {.memory = pool}, status));
  CHECK(std::ranges::equal(pool, before));
  CHECK(set_up(rest, rest.subspan(needed.state)) == 0);
}

TEST_CASE("a refused call changes no byte of the state") { check_refusals(Cpu{}); }
TEST_CASE("NaN in padding or in an old state stays out") { check_nan_stays_out(Cpu{}); }

TEST_CASE("every mixer stays within exact, strided and shared buffers") {
  for (const Index rows : {1, 63, 64, 65}) check_exact_buffers(Cpu{}, rows);
}

TEST_CASE("later tokens change no bit of an output, even where they fill the experts differently") {
  for (const Index rows : {5, 17, 19, 40}) check_causality(Cpu{}, rows, 8);
}

TEST_CASE("every mixer takes a strided gradient") { check_strided_gradients(Cpu{}); }
TEST_CASE("the mixers' operations refuse overlapping buffers") { check_overlaps_are_refused(Cpu{}); }
TEST_CASE("positions are 64-bit") { check_far_positions(Cpu{}); }

TEST_CASE("a Canon site keeps its history through an engine's operations") {
  for (const Index channels : {1, 24}) check_site_lifetime(Cpu{}, channels);
}

TEST_CASE("a model's Canon sites run one at a time") {
  check_model_sites(Cpu{});
  const Stack<Cycle<Block<Canon<>>, Block<Mamba2, NoChannelMixer, Canon<At::A>>>> stack({.width = 8, .layers = 2});
  const Parameters<float> weights(Cpu{}, stack.layout());
  CHECK(canon_taps(stack, weights).size() == 5);
  CHECK_ERROR("belong to another model", canon_taps(every_mixer(), weights));
}

TEST_CASE("bad Canon sites are refused, and leave an object that refuses every call") {
  const Matrix<float> taps(4, 2);
  using List = std::vector<CanonTaps<float>>;
  const CanonTaps<float> good{.taps = taps.view()};
  const Dirty memory(Cpu{}, 4096);
  CHECK_REFUSED("Canon-A of layer 0 is given twice", CanonSites(Cpu{}, List{good, good}, {}, status));
  CHECK_REFUSED("one of the sites A to D", CanonSites(Cpu{}, List{{0, At::AB, taps.view()}}, {}, status));
  CHECK_REFUSED("has 0 taps", CanonSites(Cpu{}, List{{}}, {}, status));
  CHECK_REFUSED("bias is [4, 2]", CanonSites(Cpu{}, List{{0, At::A, taps.view(), taps.view()}}, {}, status));
  CHECK_REFUSED("batch is 0", CanonSites(Cpu{}, List{good}, {.batch = 0}, status));
  CHECK_REFUSED("has 8 bytes", CanonSites(Cpu{}, List{good}, {.memory = memory.span().first(8)}, status));
  CHECK_REFUSED("aligned", CanonSites(Cpu{}, List{good}, {.memory = memory.span().subspan(4)}, status));

  Status status;
  CanonSites sites(Cpu{}, List{good, good}, {}, &status);
  CHECK_ERROR("slot 0 is not one of the 0", sites.reset(0));
  CHECK_ERROR("has no Canon-A", sites.forward(0, At::A, {}, {}, {}));
}

TEST_CASE("a Status keeps its first error, cut to its size") {
  Status status;
  CHECK(status.ok());
  status.fail({std::string(300, 'x'), 7});
  status.fail({"another"});
  CHECK(status.message() == std::string(255, 'x'));
}

TEST_CASE("threads with devices of their own share one set of weights") {
  const auto weights = lively_weights<float>(every_mixer().layout());
  const std::vector<Token> tokens = random_tokens(60, vocab);
  const auto borrowed = borrow_weights(Cpu({.threads = 2}), weights);
  CHECK(borrowed.slices(Param{1}).front().data == weights.slices(Param{1}).front().data);
  std::array<Matrix<float>, 3> results;
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Matrix<float>& result : results) {
    threads.emplace_back(
        [&] { result = logits_of(every_mixer(), &result == results.data() ? borrowed : weights, tokens, {20, 1}); });
  }
  for (std::thread& thread : threads) thread.join();
  const Matrix<float> expected = logits_of(every_mixer(), weights, tokens, {20, 1});
  for (const Matrix<float>& result : results) CHECK(difference(result.view(), expected.view()) == 0);
}

TEST_CASE("every mixer decodes at a width of 2048 on a stack of 512 KiB") {
  static const auto output = [] {
    const NoChannelMixer::Options none;
    const DynamicModel model({.vocab = 2,
                              .width = 2048,
                              .layers = 5,
                              .block = {{AttentionSpec{.heads = 1, .head_dim = 8},
                                         ExpertsSpec{.options = {.count = 2, .width = 4}},
                                         {.sites = At::ABC}},
                                        {GlaOptions{.heads = 1, .expand_k = 0x1p-8, .expand_v = 0x1p-8}, none},
                                        {GatedDeltaNetOptions{.heads = 1, .head_dim = 8}, none},
                                        {Mamba2Options{.expand = 0x1p-8, .heads = 1, .state_size = 4}, none},
                                        {Mamba1Options{.inner = 8, .state_size = 2}, none}}});
    return logits_of(model, Parameters<float>(Cpu{}, model.layout()), random_tokens(34, 2), {33, 1});
  };
  const auto work = [](void* result) -> void* {
    *static_cast<Matrix<float>*>(result) = output();
    return nullptr;
  };
  Matrix<float> logits;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{512} << 10);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, work, &logits) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(difference(logits.view(), output().view()) == 0);
}
