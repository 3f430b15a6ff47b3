// Whole models: training steps, prompts and decoding, alone and as ratios of two that run in turn.
#include <canon/model/dynamic_model.hpp>
#include <canon/testing/model_checks.hpp>
#include <set>

#include "suites.hpp"

namespace bench {
namespace {

constexpr Index vocab = 128;

struct Size {
  const char* name;
  Index width, heads, batch, tokens, layers = 4;
};

constexpr Size small{"small", 128, 4, 8, 256};
constexpr Size medium{"medium", 512, 8, 2, 512};

struct Variant {
  std::string name;
  BlockSpec block;
  Overrides checked_with{};
};

Variant llama(const Size& size, At sites) {
  return {sites == At::None ? "llama" : "llama-canon", {AttentionSpec{.heads = size.heads}, {}, {sites}}};
}

std::vector<Variant> linear_variants(At sites) {
  const std::string suffix = sites == At::None ? "" : "-canon";
  return {{"gla" + suffix, {GlaOptions{}, {}, {sites}}},
          {"gdn" + suffix, {GatedDeltaNetOptions{}, {}, {sites}}},
          {"mamba2" + suffix, {Mamba2Options{}, {}, {sites}}}};
}

Batch random_batch(Index sequences, Index tokens) {
  Batch batch;
  for (Index i = 0; i < sequences; ++i) batch.add(random_tokens(tokens + 1, vocab, i));
  return batch;
}

/// A model in float, whose logits and gradients have been checked against double.
struct Subject {
  Size size;
  DynamicModel model;
  Parameters<float> weights;

  Subject(const Variant& variant, const Size& sizes, const CpuOptions& cpu = {})
      : size(sizes), model({vocab, size.width, size.layers, {variant.block}}), weights(Cpu(cpu), model.layout()) {
    static std::set<std::string> checked;
    const std::string name = variant.name + size.name;
    if (!checked.contains(name)) ModelChecks(model, variant.checked_with).single_precision(model, variant.checked_with);
    checked.insert(name);
  }

  double forward_flops() const {
    return model.layout().flops_per_token(size.tokens) * static_cast<double>(size.batch * size.tokens);
  }
};

struct Training : Subject {
  using Subject::Subject;
  Trainer<float> trainer{model, weights, {.rate = {.peak = 1e-4}}};
  Batch batch = random_batch(size.batch, size.tokens);

  void operator()() { trainer.step(batch); }
};

/// Calling it decodes one token for each sequence.
struct Inference : Subject {
  using Subject::Subject;
  Session<float> session{model, weights, {.batch = size.batch, .capacity = 2 * size.tokens}};
  std::vector<Token> tokens = random_tokens(size.batch * size.tokens, vocab);
  Matrix<float> logits{size.batch, vocab};

  void prefill() {
    session.reset();
    session.forward(tokens, logits.view());
  }
  void operator()() {
    if (session.position() == 0) prefill();
    session.forward(std::span(tokens).first(size.batch), logits.view());
  }
};

/// Calling it reads a prompt.
struct Prompt : Inference {
  using Inference::Inference;
  void operator()() { prefill(); }
};

void add_model(const Variant& variant, const Size& size) {
  const std::string label = variant.name + "/" + size.name;
  add_benchmark("train/" + label, 7, [=](benchmark::State& state) {
    Training step(variant, size);
    for (int i = 0; i < 2; ++i) step();
    measure(state, std::ref(step), {3 * step.forward_flops()});
    state.counters["activations_MiB"] = static_cast<double>(step.trainer.peak_bytes()) / (1 << 20);
  });
  add_benchmark("prefill/" + label, 7, [=](benchmark::State& state) {
    Inference inference(variant, size);
    inference.prefill();
    measure(state, [&] { inference.prefill(); }, {inference.forward_flops()});
  });
  add_benchmark("decode/" + label, 101, [=](benchmark::State& state) {
    Inference next(variant, size);
    next();
    measure(state, std::ref(next), {.tensor_bytes = 4 * next.model.layout().parameter_count(), .passes = 1});
  });
}

/// What two subjects are made from.
struct Side {
  Variant variant;
  Size size;
  CpuOptions cpu{};
};

template <class Work>
void add_ratio(const std::string& name, int runs, const Side& base, const Side& other, int repeats = 1) {
  add_benchmark(name, runs, [=](benchmark::State& state) {
    Work first(base.variant, base.size, base.cpu);
    Work second(other.variant, other.size, other.cpu);
    compare(state, std::ref(first), std::ref(second), repeats);
    const auto ratio = [](Index a, Index b) { return static_cast<double>(b) / static_cast<double>(a); };
    if (base.variant.name != other.variant.name)
      state.counters["x_parameters"] =
          ratio(first.model.layout().parameter_count(), second.model.layout().parameter_count());
    if constexpr (std::same_as<Work, Training>)
      state.counters["x_memory"] = ratio(first.trainer.peak_bytes(), second.trainer.peak_bytes());
  });
}

/// Late in training many values are tiny, and some processors are slow on subnormal numbers.
void add_trained_over_fresh() {
  add_benchmark("ratio/trained_over_fresh", 21, [](benchmark::State& state) {
    Training fresh(llama(small, At::ABCD), small);
    Training trained(llama(small, At::ABCD), small);
    trained.batch = fresh.batch = random_batch(1, small.tokens);
    Trainer earlier(trained.model, trained.weights, {.rate = {.peak = 5e-3}});
    for (int i = 0; i < 300; ++i) earlier.step(trained.batch);
    compare(state, std::ref(fresh), std::ref(trained));
    state.counters["loss"] = trained.trainer.evaluate(trained.batch).cross_entropy;
  });
}

/// What each adds to the step of a model that is otherwise the same. Engram is at the second layer, or at all four.
void add_rivals(const Side& base) {
  const auto with = [&](const char* name, const ResidualSpec& residual, const MemorySpec& memory = {}) {
    Side side = base;
    side.variant.name = name;
    side.variant.block.residual = residual;
    side.variant.block.memory = memory;
    return side;
  };
  const Side engram = with("engram", {}, EngramOptions{.layers = {1}});
  for (const Side& side :
       {with("mhc", {ResidualSpec::Kind::Mhc}), engram, with("engram_everywhere", {}, EngramOptions{}),
        with("engram_wide", {}, EngramOptions{.layers = {1}, .row_width = 64})})
    add_ratio<Training>("ratio/" + side.variant.name + "/train", 15, base, side);

  // On the small model, where the tables' share is larger. They have 1.3 million weights, and then 67 million.
  const auto with_rows = [&](const char* name, Index rows) {
    Side side{llama(small, At::ABCD), small};
    side.variant.name = name;
    side.variant.block.memory = EngramOptions{.layers = {1}, .rows = rows, .row_width = 16};
    return side;
  };
  add_ratio<Training>("ratio/large_tables/train", 15, with_rows("few_rows", 5000), with_rows("many_rows", 262144));
}

/// What each form of experiments/cheapest_*.json adds to a model with no Canon.
void add_forms(const Side& plain) {
  const Index head_size = plain.size.width / plain.size.heads;
  for (const auto& [name, canon] : {std::pair{"ABCD", CanonSettings{.sites = At::ABCD}},
                                    {"AB", {.sites = At::AB}},
                                    {"KVOM", {.sites = At::KVOM}},
                                    {"AB_shared", {.sites = At::AB, .shared_head_size = head_size}},
                                    {"AB_by_head", {.sites = At::AB, .dynamic_head_size = head_size}},
                                    {"AB_low_rank", {.sites = At::AB, .dynamic_rank = 16}}}) {
    Side side = plain;
    side.variant.name = name;
    side.variant.block.canon = canon;
    // Random dynamic taps square their input at A and again at B. With gains near 1, attention is then so sharp that
    // rounding the weights alone moves the logits of the model in double by 1e-3.
    if (canon.dynamic_head_size > 0 || canon.dynamic_rank > 0)
      side.variant.checked_with = {{"input_layernorm.weight", 0.25}};
    add_ratio<Training>(detail::join("forms/train/", name), 21, plain, side);
    add_ratio<Inference>(detail::join("forms/decode/", name), 301, plain, side);
  }
}

}  // namespace

void add_models() {
  add_model(llama(small, At::ABCD), small);
  add_model(llama(medium, At::ABCD), medium);
  for (const Variant& variant : linear_variants(At::ACD)) add_model(variant, medium);
}

void add_ratios() {
  const Side plain{llama(medium, At::None), medium};
  const Side canon{llama(medium, At::ABCD), medium};
  add_ratio<Training>("ratio/canon/train", 9, plain, canon);
  add_ratio<Inference>("ratio/canon/decode", 101, plain, canon);
  add_ratio<Training>("ratio/two_threads", 5, canon, {canon.variant, medium, {.threads = 2}});
  add_ratio<Training>("ratio/bf16", 5, canon, {canon.variant, medium, {.bf16_products = true}});
  add_ratio<Prompt>("ratio/bf16_prompt", 9, canon, {canon.variant, medium, {.bf16_products = true}});
  for (const Isa isa : available_isas()) {  // What mixed precision costs with no instructions for it.
    if (isa != Isa::Avx2 && isa != Isa::Avx512 && isa != Isa::Neon) continue;
    const Side exact{canon.variant, medium, {.isa = isa}};
    const Side rounded{canon.variant, medium, {.bf16_products = true, .isa = isa}};
    add_ratio<Training>(detail::join("ratio/emulated_bf16/train/", to_string(isa)), 9, exact, rounded);
    add_ratio<Prompt>(detail::join("ratio/emulated_bf16/prompt/", to_string(isa)), 15, exact, rounded);
  }
  add_trained_over_fresh();
  add_rivals(canon);
  add_forms(plain);

  constexpr Size longer{"long", 512, 8, 1, 4096, 1};
  std::vector<Variant> linear = linear_variants(At::None);
  for (const Variant& variant : linear)
    add_ratio<Training>("ratio/over_attention/" + variant.name, 3, {llama(longer, At::None), longer},
                        {variant, longer});

  // From 1,024 tokens to 16,384. The shorter runs 16 times in a row, so that both meet as much noise.
  linear.push_back({"mamba1", {Mamba1Options{}}});
  constexpr Size few{"scaling", 256, 4, 1, 1024, 1};
  constexpr Size many{"scaling", 256, 4, 1, 16 * few.tokens, 1};
  for (const Variant& variant : linear) {
    add_ratio<Training>("scaling/train/" + variant.name, 7, {variant, few}, {variant, many}, 16);
    add_ratio<Inference>("scaling/decode/" + variant.name, 501, {variant, few}, {variant, many});
  }
}

}  // namespace bench
