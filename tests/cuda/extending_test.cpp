// Users' policies, kernels and playground models on the CUDA back end, against the CPU.
#include <canon/model/dynamic_model.hpp>
#include <canon/playground/models.hpp>
#include <canon/testing/model_checks.hpp>

#include "device_test.hpp"
#include "playground/added_learner.hpp"
#include "reference/reference.hpp"
#include "support/added_policies.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::testing;

TEST_CASE("a user's Canon kernel gets all four sites") {
  if (no_card()) return;
  set_thread_order(0);
  std::vector<Index> widths;
  KernelOverrides<Cuda> kernels;
  kernels.set<op::CanonForward<float>>([&](const op::CanonForward<float>& op, const Cuda& gpu, Arena& scratch) {
    if (!scratch.is_measuring()) widths.push_back(op.x.cols);
    gpu.run(op, scratch);
  });
  const presets::LlamaCanon model({.vocab = 11, .width = 8, .block = {.mlp = {.width = 6}}});
  const auto logits_on = [&](const auto& device) {
    return logits_of(model, lively_weights<float>(model.layout(), {}, device), random_tokens(5, 11));
  };
  CHECK(difference(logits_on(test_device().with_kernels(kernels)).view(), logits_on(Cpu{}).view()) <
        Tolerance<float>::logits);
  CHECK(widths == std::vector<Index>{8, 24, 8, 12});
}

TEST_CASE("added policies decode as on the CPU") {
  if (no_card()) return;
  set_thread_order(1);
  const DynamicModel model(added::registry<RunsOn<float>, RunsOn<float, Cuda>>().resolve(describe(added::model())));
  const auto logits_on = [&](const auto& device) {
    return logits_of(model, lively_weights<float>(model.layout(), {}, device), random_tokens(14, 11), {11, 1});
  };
  CHECK(difference(logits_on(test_device()).view(), logits_on(Cpu{}).view()) < Tolerance<float>::logits);
}

TEST_CASE("a playground's own block type trains as on the CPU") {
  if (no_card()) return;
  set_thread_order(2);
  playground::Models models;
  models.add<Block<added::ConvMixer, added::Projection, DilatedCanon>>("mine", {.canon = {.sites = At::ABC}});
  const playground::Models::Built built = models.builders().at("mine")({.vocab = 5, .width = 8});
  std::vector<Batch> batches(1);
  batches[0].add(std::vector<Token>{3, 1, 4, 1, 0, 2, 2, 4});
  const auto second_loss = [&](const auto& model, const auto& device) {
    const auto learner = detail::playground::added_learner(built.owner, model, device,
                                                           {.trainer = {.rate = {.peak = 0.02}}, .capacity = 8});
    const double first = learner->step(batches).loss.total();
    const double second = learner->step(batches).loss.total();
    CHECK(second < first);
    return second;
  };
  const double expected = second_loss(built.model, Cpu{});
  CHECK(near(second_loss(built.on_cuda->f32, test_device()), expected, 1e-4));
  CHECK(near(second_loss(built.on_cuda->bf16, test_device()), expected, 4 * 0x1p-8 * expected));
}
