// A Learner on one device, in one scalar type.
#pragma once

#include <canon/core/narrow.hpp>
#include <canon/inspect/gradient_norms.hpp>
#include <optional>

#include "playground/learner.hpp"
#include "playground/sequence_reader.hpp"

namespace canon::detail::playground {

template <Storage T, Backend Device>
class DeviceLearner : public Learner {
 public:
  using Save = std::function<void(const std::filesystem::path&, const Parameters<T, Device>&)>;

  /// `owner` keeps the model alive.
  DeviceLearner(std::shared_ptr<const void> owner, ModelRef<T, Device> model, Parameters<T, Device> weights,
                const LearnerOptions& options, Save save)
      : owner_(std::move(owner)), model_(model), weights_(std::move(weights)), options_(options.trainer),
        save_(std::move(save)), one_(model, weights_, options.capacity, {.sequences = 1, .tokens = 256}),
        many_(model, weights_, options.capacity, most_at_once) {}
  DeviceLearner(const DeviceLearner&) = delete;
  DeviceLearner& operator=(const DeviceLearner&) = delete;

  View<const float> read(std::span<const Token> tokens) override { return one_.start(tokens, std::ssize(tokens)); }
  std::span<const float> prompt(std::span<const Token> tokens) override { return row_of(one_.start(tokens, 1), 0); }
  std::span<const float> append(Token token) override { return row_of(one_.append(token), 0); }
  std::vector<tasks::Prediction> predict_targets(std::span<const Token> tokens,
                                                 std::span<const std::uint8_t> mask) override {
    return one_.predict_each(std::array{tasks::Targets{.tokens = tokens, .mask = mask}}).front();
  }

  std::vector<std::vector<tasks::Prediction>> predict_each(std::span<const tasks::Targets> sequences) override {
    return many_.predict_each(sequences);
  }
  void read_each(std::span<const std::vector<Token>> sequences, const SeeLogits& see) override {
    many_.read_each(sequences, see);
  }
  void continue_each(std::span<const std::vector<Token>> prompts, const ChooseNext& choose) override {
    many_.continue_each(prompts, choose);
  }

  Index parameters(Index unused_tokens) const override {
    return model_.layout().parameter_count() - unused_tokens * model_.width();
  }
  Index vocab() const override { return model_.ends().vocab(); }

  StepReport step(std::span<const Batch> batches) override { return trainer().step(batches); }

  std::vector<StateTensor> state(bool with_optimizer) override {
    std::vector<StateTensor> tensors;
    const auto add = [&]<class Stored>(const char* kind, Param param, View<Stored> view) {
      tensors.push_back({detail::join(kind, "/", model_.layout()[param].slices[0].name), view.rows, view.cols,
                         [this, view] { return download<Stored>(view); },
                         [this, view](const std::vector<float>& values) { upload(view, values); }});
    };
    for (Index i = 0; i < std::ssize(model_.layout().params()); ++i)
      add("weights", Param{i}, weights_.writable(Param{i}));
    if (with_optimizer) trainer().visit_state(add);
    return tensors;
  }

  void set_steps(Index steps) override { trainer().set_steps(steps); }

  void hold_matrices_as([[maybe_unused]] DType type) override {
    require(std::same_as<Device, Cpu>, "only the CPU can use converted weights");
    if constexpr (std::same_as<Device, Cpu>) weights_ = with_matrices_as(type, weights_);
  }

  void save(const std::filesystem::path& directory) const override { save_(directory, weights_); }

  const Layout& layout() const override { return model_.layout(); }
  std::vector<double> values(Param param) const override { return detail::host_values(weights_, param); }
  inspect::Trace trace(const Batch& batch) const override { return inspect::trace(model_, weights_, batch); }
  std::vector<double> gradient_norms(const Batch& batch) const override {
    return inspect::gradient_norms(model_, weights_, batch);
  }

 private:
  /// A card needs larger calls than a processor does to keep it busy.
  static constexpr CallLimits most_at_once =
      std::same_as<Device, Cpu> ? CallLimits{.sequences = 32, .tokens = 512, .state_bytes = Index{32} << 20}
                                : CallLimits{.sequences = 128, .tokens = 8192, .state_bytes = Index{1} << 30};

  /// Made on first use, since prediction has no need of its memory.
  Trainer<T, Device>& trainer() { return trainer_ ? *trainer_ : trainer_.emplace(model_, weights_, options_); }

  template <class Stored>
  std::vector<float> download(View<const Stored> view) const {
    std::vector<Stored> host(view.size());
    weights_.device().download(View<Stored>{host.data(), view.rows, view.cols}, view);
    return {host.begin(), host.end()};
  }

  template <class Stored>
  void upload(View<Stored> view, const std::vector<float>& values) const {
    require(std::ssize(values) == view.size(), values.size(), " values do not fill a tensor of ", view.size());
    const std::vector<Stored> host(values.begin(), values.end());
    weights_.device().upload(view, View<const Stored>{host.data(), view.rows, view.cols});
  }

  std::shared_ptr<const void> owner_;
  ModelRef<T, Device> model_;
  Parameters<T, Device> weights_;
  TrainerOptions options_;
  Save save_;
  SequenceReader<T, Device> one_, many_;
  std::optional<Trainer<T, Device>> trainer_;
};

}  // namespace canon::detail::playground
