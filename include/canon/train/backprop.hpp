// Forward and backward passes over whole sequences.
#pragma once

#include <algorithm>
#include <array>
#include <canon/core/batch.hpp>
#include <canon/core/finite.hpp>
#include <canon/model/model_ref.hpp>
#include <canon/train/head_loss.hpp>
#include <limits>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

namespace canon {

/// What a pass over a batch gives.
struct Loss {
  double cross_entropy = 0;  ///< The mean over the targets, in nats.
  double auxiliary = 0;      ///< What training adds, such as the experts' load balancing and the z-loss.
  Index targets = 0;         ///< How many positions the mean is over.

  /// What the gradients are of.
  double total() const { return cross_entropy + auxiliary; }
};

/// What a Backprop adds to the loss, and how it trades time for memory.
struct BackpropOptions {
  /// Device memory to use in place of allocations. peak_bytes() after a pass says how much that shape needs.
  std::span<std::byte> workspace{};
  bool auxiliary_loss = true;  ///< False leaves it out of the loss and the gradients.
  /// Keeps only the input of each sublayer, and runs it again in the backward pass. The gradients are the same, for
  /// about a third more time.
  bool recompute = false;
  /// A batch goes through in groups of whole sequences with at most this many tokens, or of one sequence. The result
  /// is the same to rounding, and the activations are those of one group. Zero means 512 for each thread of a CPU, and
  /// no limit on a GPU. A model with an auxiliary loss takes the whole batch, since that loss depends on it.
  Index group_tokens = 0;
  /// Adds this times the mean squared log-sum-exp of the targets' logits to the auxiliary loss. 1e-4 is usual.
  double z_loss = 0;
};

/// Holds the tape and the activations of one pass. The model and weights must outlive it, but may move.
template <class T, class Device = Cpu>
class Backprop {
 public:
  /// What any model converts to. It takes no part in deducing T and Device.
  using Ref = std::type_identity_t<ModelRef<T, Device>>;

  /// Refuses weights that were made for another model.
  Backprop(Ref model, const Parameters<T, Device>& weights, const BackpropOptions& options = {})
      : model_(model), weights_(weights, "a set of weights"), auxiliary_weight_(options.auxiliary_loss ? 1 : 0),
        z_loss_(options.z_loss), recompute_(options.recompute), group_tokens_(group_tokens(options.group_tokens)),
        arena_(std::make_unique<Arena>(detail::arena_on(options.workspace, Device::allocate, 0, "the workspace"))),
        tape_(weights.device(), *arena_) {
    detail::check_same_parameters(model.layout(), weights.layout(), "weights");
    arguments_.expect(z_loss_ >= 0 && detail::is_finite(z_loss_), "z_loss is ", z_loss_, ", but must be zero or more");
  }
  Backprop(Ref, const Parameters<T, Device>&&, const BackpropOptions& = {}) = delete;

  /// The loss of a batch, outside training.
  Loss evaluate(const Batch& batch) { return run(batch, nullptr, 1); }

  /// The loss of a batch. Adds `weight` times its gradient to `gradients`.
  Loss backward(const Batch& batch, Gradients<T, Device>& gradients, double weight = 1) {
    check_not_moved_from();
    detail::check_same_parameters(model_.layout(), gradients.layout(), "gradients");
    require(weight > 0, "the weight of a batch is ", weight, ", but must be positive");
    return run(batch, &gradients, weight);
  }

  /// The blocks alone, on the caller's activations, with `offsets` as in Sequences. Returns the auxiliary loss.
  double forward(View<const T> x, View<T> y, std::span<const Index> offsets = {}) {
    arguments_.shape("x", x, x.rows, model_.width());
    arguments_.shape("y", y, x.rows, x.cols);
    arguments_.expect(x.rows > 0, "there are no tokens");
    detail::check_offsets(arguments_, {offsets}, x.rows);
    Context<T, Device> ctx = begin(offsets, true, 1);
    const Tensor<T> input = ctx.tensor(x.rows, x.cols);
    device().copy(input.view, x);
    ctx.record(
        [input, dx = dx_.get()](Tape<T, Device>& tape) { tape.run(op::Add<T>{.a = tape.gradient(input), .y = *dx}); });
    const Tensor<T> output = model_(ctx, input);
    device().copy(y, output.view);
    output_ = output;
    model_at_forward_ = model_.address();
    weights_at_forward_ = weights_.get();
    return losses()[1];
  }

  /// Follows forward(x, y). Overwrites `dx` and adds to `gradients`.
  void backward(View<const T> dy, View<T> dx, Gradients<T, Device>& gradients) {
    check_not_moved_from();
    arguments_.expect(static_cast<bool>(output_), "backward needs a forward pass of its own");
    // The tape's steps point into the model, and those that recompute point to the weights as well.
    arguments_.expect(model_.address() == model_at_forward_ && weights_.get() != nullptr &&
                          (!recompute_ || weights_.get() == weights_at_forward_),
                      "the model or the weights have moved since the forward pass, so run it again");
    arguments_.shape("dy", dy, output_.rows(), output_.cols());
    arguments_.shape("dx", dx, dy.rows, dy.cols);
    detail::check_same_parameters(model_.layout(), gradients.layout(), "gradients");
    tape_.add(std::exchange(output_, {}), dy);
    *dx_ = dx;
    tape_.backward(gradients);
  }

  /// The most workspace that any pass has used.
  Index peak_bytes() const { return arena_ ? arena_->peak() : 0; }

 private:
  const Device& device() const { return weights_->device(); }

  void check_not_moved_from() const { arguments_.expect(arena_ != nullptr, "this object has been moved from"); }

  Index group_tokens(Index option) const {
    arguments_.expect(option >= 0, "group_tokens is ", option, ", but cannot be negative");
    if (model_.layout().auxiliary_losses() > 0) return std::numeric_limits<Index>::max();
    if constexpr (std::same_as<Device, Cpu>) return detail::or_default(option, 512 * device().threads());
    return detail::or_default(option, std::numeric_limits<Index>::max());
  }

  /// Starts a pass over the sequences of `offsets`, which may be a part of a longer list.
  Context<T, Device> begin(std::span<const Index> offsets, bool training, double weight) {
    check_not_moved_from();
    offsets_.clear();
    for (const Index offset : offsets) offsets_.push_back(offset - offsets.front());
    output_ = {};
    tape_.clear();
    arena_->reset();
    losses_ = arena_->matrix<double>(1, 2);
    device().zero(losses_);
    return {.weights = *weights_,
            .arena = *arena_,
            .sequences = {offsets_},
            .tape = training ? &tape_ : nullptr,
            .auxiliary_loss = training ? losses_.data + 1 : nullptr,
            .auxiliary_weight = auxiliary_weight_ * weight,
            .recompute = recompute_};
  }

  std::array<double, 2> losses() const {
    std::array<double, 2> host{};
    device().download(View<double>{host.data(), 1, 2}, losses_);
    return host;
  }

  Loss run(const Batch& batch, Gradients<T, Device>* gradients, double weight);

  void add_group(Loss& loss, const Batch& batch, std::span<const Index> offsets, Gradients<T, Device>* gradients,
                 double weight) {
    const detail::TokenEnds& ends = model_.ends();
    const Index rows = offsets.back() - offsets.front();
    Context<T, Device> ctx = begin(offsets, gradients != nullptr, weight);
    const auto upload = [&](std::span<const Token> ids) { return ctx.upload(ids.subspan(offsets.front(), rows)); };
    ctx.tokens = upload(batch.tokens);
    const Tensor<T> hidden = model_(ctx, ends.embed(ctx, rows));
    const detail::op::CrossEntropy<T> scoring{.targets = upload(batch.targets),
                                              .weight = weight / static_cast<double>(loss.targets),
                                              .loss = losses_.data,
                                              .z_loss = ctx.training() ? z_loss_ * auxiliary_weight_ : 0,
                                              .auxiliary = ctx.auxiliary_loss};
    detail::head_loss(ctx, ends, hidden, scoring, gradients);
    if (gradients != nullptr) tape_.backward(*gradients);
    const auto [cross_entropy, auxiliary] = losses();
    loss.cross_entropy += cross_entropy / weight;
    loss.auxiliary += auxiliary / weight;
  }

  detail::Arguments arguments_{"Backprop"};
  ModelRef<T, Device> model_;
  detail::links::Link<const Parameters<T, Device>> weights_;
  double auxiliary_weight_, z_loss_;
  bool recompute_;
  Index group_tokens_;
  // The tape refers to these two, so they stay where they are when this object moves.
  std::unique_ptr<Arena> arena_;
  std::unique_ptr<View<T>> dx_ = std::make_unique<View<T>>();
  Tape<T, Device> tape_;
  std::vector<Index> offsets_;
  View<double> losses_;
  Tensor<T> output_;
  const void* model_at_forward_ = nullptr;
  const void* weights_at_forward_ = nullptr;
};

// It is not inline, so a file that links canon::compiled need not compile it.
template <class T, class Device>
Loss Backprop<T, Device>::run(const Batch& batch, Gradients<T, Device>* gradients, double weight) {
  const detail::TokenEnds& ends = model_.ends();
  const Index rows = std::ssize(batch.tokens);
  arguments_.expect(std::ssize(batch.targets) == rows, "the batch has ", batch.targets.size(), " targets for ", rows,
                    " tokens");
  ends.check(batch.tokens, "token");
  ends.check(batch.targets, "target", no_target);
  const Index targets = batch.target_count();
  arguments_.expect(targets > 0, "the batch has no targets");
  detail::check_offsets(arguments_, {batch.offsets}, rows);

  const std::array<Index, 2> whole{0, rows};
  const auto offsets = batch.offsets.empty() ? std::span<const Index>(whole) : batch.offsets;
  Loss loss{.targets = targets};
  for (std::size_t first = 0, last = 1; last < offsets.size(); first = last++) {
    while (last + 1 < offsets.size() && offsets[last + 1] - offsets[first] <= group_tokens_) ++last;
    if (offsets[last] > offsets[first])
      add_group(loss, batch, offsets.subspan(first, last - first + 1), gradients, weight);
  }
  return loss;
}

}  // namespace canon
