// A training step: forward, backward and the optimisers on a schedule.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/core/mistakes.hpp>
#include <canon/train/adamw.hpp>
#include <canon/train/backprop.hpp>
#include <canon/train/learning_rate.hpp>
#include <canon/train/muon.hpp>
#include <canon/train/peers.hpp>
#include <optional>

namespace canon {

/// What a Trainer updates, and by which rules.
struct TrainerOptions {
  LearningRate rate{};           ///< AdamW's learning rate at each step.
  AdamWOptions adamw{};          ///< For every trained parameter that Muon does not take.
  ParamFilter trained{};         ///< Left out, all that are not frozen. `canon_only` fine-tunes the taps alone.
  BackpropOptions backprop{};    ///< For the forward and backward passes.
  const Peers* peers = nullptr;  ///< They must start from the same weights. Each step then covers all their batches.
  /// Takes the hidden matrices over from AdamW. Its rate follows the same schedule, and AdamW's clip covers both.
  std::optional<MuonOptions> muon{};
};

/// What one step of a Trainer did.
struct StepReport {
  Loss loss{};               ///< Before the step.
  double gradient_norm = 0;  ///< Before clipping. If it is not finite, the weights did not change.
  double rate = 0;           ///< The learning rate that AdamW had.
};

/// Runs the forward and backward passes and the optimisers. The model and weights must outlive it, but all three may
/// move.
template <class T, class Device = Cpu>
class Trainer {
 public:
  /// Allocates the gradients and the optimisers' state. Options that leave nothing to train are refused.
  Trainer(std::type_identity_t<ModelRef<T, Device>> model, Parameters<T, Device>& weights,
          const TrainerOptions& options = {});
  Trainer(detail::Anything, const Parameters<T, Device>&,  // Const weights cannot be trained.
          const TrainerOptions& = {}) = delete;

  /// One step on the mean loss over the batch's targets.
  StepReport step(const Batch& batch) { return step(std::span(&batch, 1)); }

  /// One step on the mean loss over the targets of all the batches. Only one batch's activations are held at a time.
  StepReport step(std::span<const Batch> batches);

  /// The loss of this process's batch, outside training. No weight changes.
  Loss evaluate(const Batch& batch) { return backprop_.evaluate(batch); }
  /// The steps so far, with any whose gradient was not finite. The schedule goes by this.
  Index steps() const { return steps_; }
  /// For resuming: goes on as if so many steps had been taken.
  void set_steps(Index steps) {
    steps_ = steps;
    optimizer_.set_steps(steps);
  }
  /// Calls f(kind, param, view) for each tensor that the optimisers keep in device memory.
  void visit_state(const auto& f) {
    optimizer_.visit_state(f);
    if (muon_) muon_->visit_state(f);
  }
  /// AdamW does not count a step whose gradient was not finite.
  AdamW<T, Device>& optimizer() { return optimizer_; }
  /// The most memory that the activations of a step have taken.
  Index peak_bytes() const { return backprop_.peak_bytes(); }

 private:
  static ParamFilter left_to_adamw(const TrainerOptions& options) {
    return [trained = options.trained, has_muon = options.muon.has_value()](const ParamEntry& entry) {
      return (!trained || trained(entry)) && !(has_muon && hidden_matrices(entry));
    };
  }

  void step_muon(Muon<T, Device>& muon, double norm) {
    LearningRate schedule = rate_;
    schedule.peak = muon.options().rate;
    const double clip = optimizer_.options().clip;
    muon.step(gradients_, schedule(steps_), clip > 0 && norm > clip ? clip / norm : 1);
  }

  /// Of a table, only the rows that some process touched.
  void sum_gradients() {
    sum(gradients_.flat());
    for (const auto& [table, rows] : gradients_.touched()) gradients_.touch(table, peers_->gather(rows));
    for (const auto& [table, all] : gradients_.touched()) {
      scratch_.reset();
      const detail::TableRows rows(gradients_.device(), scratch_, std::span(all));
      const View<Accum<T>> copy = rows.gather(gradients_[table]);
      sum(copy);
      rows.scatter(copy, gradients_[table]);
    }
  }

  /// By way of the host, so that the peers need no access to a card's memory.
  void sum(View<Accum<T>> row) {
    if constexpr (std::same_as<Device, Cpu>) {
      peers_->sum(std::span(row.data, row.cols));
    } else {
      host_gradients_.resize(row.cols);
      const View<Accum<T>> host{host_gradients_.data(), 1, row.cols};
      gradients_.device().download(host, row);
      peers_->sum(host_gradients_);
      gradients_.device().upload(row, host);
    }
  }

  LearningRate rate_;
  const Peers* peers_;
  Backprop<T, Device> backprop_;
  Gradients<T, Device> gradients_;
  AdamW<T, Device> optimizer_;
  std::optional<Muon<T, Device>> muon_;
  Arena scratch_{Device::allocate};
  std::vector<Accum<T>> host_gradients_;
  Index steps_ = 0;
};

// These are not inline, so a file that links canon::compiled need not compile them.

template <class T, class Device>
Trainer<T, Device>::Trainer(std::type_identity_t<ModelRef<T, Device>> model, Parameters<T, Device>& weights,
                            const TrainerOptions& options)
    : rate_(options.rate), peers_(options.peers), backprop_(model, weights, options.backprop),
      gradients_(weights, options.trained), optimizer_(weights, options.adamw, left_to_adamw(options)) {
  require(gradients_.flat().cols > 0 || !gradients_.touched().empty(), "Trainer: no parameter is left to train");
  if (options.muon) muon_.emplace(weights, *options.muon, options.trained);
}

template <class T, class Device>
StepReport Trainer<T, Device>::step(std::span<const Batch> batches) {
  const double rate = rate_(steps_);
  double targets = 0;
  for (const Batch& batch : batches) targets += static_cast<double>(batch.target_count());
  if (peers_ != nullptr) peers_->sum(std::span(&targets, 1));
  require(targets > 0, "Trainer: the batch has no targets");
  gradients_.zero();
  std::array<double, 2> losses{};
  for (const Batch& batch : batches) {
    const double share = static_cast<double>(batch.target_count()) / targets;
    if (share == 0) continue;
    const Loss loss = backprop_.backward(batch, gradients_, share);
    losses[0] += share * loss.cross_entropy;
    losses[1] += share * loss.auxiliary;
  }
  if (peers_ != nullptr) {
    peers_->sum(losses);
    sum_gradients();
  }
  const double norm = optimizer_.step(gradients_, rate);
  if (muon_ && detail::is_finite(norm)) step_muon(*muon_, norm);
  ++steps_;
  return {{losses[0], losses[1], static_cast<Index>(targets)}, norm, rate};
}

}  // namespace canon
