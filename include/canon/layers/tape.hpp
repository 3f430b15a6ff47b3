// The record of a forward pass, and the gradients of its activations.
#pragma once

#include <algorithm>
#include <canon/core/tensor.hpp>
#include <canon/layers/gradients.hpp>
#include <canon/ops/add.hpp>
#include <functional>
#include <optional>
#include <vector>

namespace canon {

/// Each operation records one step, which later receives the tape and runs its backward kernel.
template <class T, class Device>
class Tape {
 public:
  using Step = std::function<void(Tape&)>;  ///< The backward pass of one operation.

  /// Where a kernel that is able to add should put a gradient, and whether it must add.
  struct Target {
    View<T> view;  ///< Shaped like the tensor.
    bool add;      ///< True if `view` holds values to add to, and false if it must be overwritten.
  };

  /// Gradients and scratch come from `arena`, which must outlive the tape.
  Tape(const Device& device, Arena& arena) : device_(device), arena_(&arena) {}

  /// `values` must come from the arena, because their memory is reused once the backward pass has gone by them.
  Tensor<T> track(View<T> values) {
    nodes_.push_back({.values = values, .first_step = std::ssize(steps_)});
    return {values, std::ssize(nodes_) - 1};
  }
  /// Tracks an input that belongs to someone else. Call it before the first step.
  Tensor<T> borrow(View<T> values) {
    nodes_.push_back({.values = values, .first_step = -1});
    return {values, std::ssize(nodes_) - 1};
  }
  /// Has the backward pass leave the gradient of a borrowed input in `memory`.
  void lend_gradient(const Tensor<T>& input, View<T> memory) {
    nodes_[input.node].gradient = memory;
    nodes_[input.node].written.assign(memory.cols, false);
  }

  /// Appends a step. Layers call Context::record, which does nothing outside training.
  void record(Step step) { steps_.push_back(std::move(step)); }

  /// Says that the latest step made `result`, and does not need its values again.
  void disown(const Tensor<T>& result) { disowned_ = {result.node, std::ssize(steps_)}; }
  /// True if that holds for this whole tensor and no step has been recorded since, so nothing else needs them either.
  bool may_overwrite(const Tensor<T>& tensor) const {
    return disowned_ == std::pair{tensor.node, std::ssize(steps_)} && tensor.cols() == nodes_[tensor.node].values.cols;
  }

  /// Forgets all steps and tensors. It does not rewind the arena.
  void clear() {
    nodes_.clear();
    steps_.clear();
    pending_.clear();
    spare_.clear();
    disowned_ = {};
  }

  /// Runs the steps from last to first, adding to `gradients`.
  [[gnu::noinline]] void backward(Gradients<T, Device>& gradients) {
    gradients_ = &gradients;
    for (Index i = std::ssize(steps_) - 1; i >= 0; --i) {
      steps_[i](*this);
      for (const auto& [tensor, extra] : pending_) {
        if (tensor) add(tensor, extra);
        release(extra);
      }
      pending_.clear();
      for (; !nodes_.empty() && nodes_.back().first_step >= i; nodes_.pop_back()) {
        release(nodes_.back().values);
        release(nodes_.back().gradient);
      }
    }
    for (Index i = 0; i < std::ssize(nodes_); ++i) {  // Zeros for what no step gave to a borrowed input.
      if (nodes_[i].gradient) gradient(Tensor<T>{nodes_[i].values, i});
    }
    clear();
  }

  /// Runs an operation, with scratch from the tape's arena.
  template <class Op>
  void run(const Op& op) {
    device_.run(op, *arena_);
  }

  /// Where the steps run.
  const Device& device() const { return device_; }
  /// Those that the running backward() adds to. Call it only from a step.
  Gradients<T, Device>& gradients() const { return *gradients_; }
  /// Where to add a parameter's gradient. Absent if it is not trained.
  View<Accum<T>> gradient(Param param) const { return (*gradients_)[param]; }

  /// The gradient that a tensor has received so far.
  [[gnu::noinline]] View<T> gradient(const Tensor<T>& tensor) {
    const View<T> view = storage(tensor);
    const auto [first, end] = flags(tensor);
    for (auto gap = std::find(first, end, false); gap != end;) {
      const auto gap_end = std::find(gap, end, true);
      device_.zero(view.columns(gap - first, gap_end - gap));
      gap = std::find(gap_end, end, false);
    }
    std::fill(first, end, true);
    return view;
  }

  /// Memory that the current step must fill with its share of a tensor's gradient. Absent for an absent tensor.
  [[gnu::noinline]] View<T> overwrite(const Tensor<T>& tensor) {
    if (!tensor) return {};
    if (claim(tensor)) return storage(tensor);
    pending_.emplace_back(tensor, take(tensor.rows(), tensor.cols()));
    return pending_.back().second;
  }

  /// Memory that lasts until the current step ends.
  View<T> scratch(Index rows, Index cols) { return pending_.emplace_back(Tensor<T>{}, take(rows, cols)).second; }

  /// Like overwrite(), for a kernel that can add. It saves a buffer and a sum.
  Target accumulate(const Tensor<T>& tensor) {
    return claim(tensor) ? Target{storage(tensor), false} : Target{gradient(tensor), true};
  }

  /// Adds `share` to a tensor's gradient.
  [[gnu::noinline]] void add(const Tensor<T>& tensor, View<const T> share) {
    const auto [view, has_values] = accumulate(tensor);
    run(op::Add<T>{.a = share, .b = has_values ? view : View<T>{}, .y = view});
  }

 private:
  struct Node {
    View<T> values;
    Index first_step;
    View<T> gradient{};
    std::vector<bool> written{};  ///< For each column of the gradient.
  };

  View<T> storage(const Tensor<T>& tensor) {
    require(tensor.node >= 0 && tensor.node < std::ssize(nodes_),
            "the tensor is not on the tape: make it with tensor()");
    Node& node = nodes_[tensor.node];
    if (!node.gradient) {
      node.gradient = take(node.values.rows, node.values.cols);
      node.written.assign(node.values.cols, false);
    }
    return node.gradient.columns(tensor.first_column, tensor.cols());
  }

  auto flags(const Tensor<T>& tensor) {
    storage(tensor);
    const auto first = nodes_[tensor.node].written.begin() + tensor.first_column;
    return std::pair{first, first + tensor.cols()};
  }

  /// If nothing has reached any of the tensor's gradient, marks it as written and returns true.
  bool claim(const Tensor<T>& tensor) {
    const auto [first, end] = flags(tensor);
    if (std::find(first, end, true) != end) return false;
    std::fill(first, end, true);
    return true;
  }

  /// Takes the smallest spare buffer that fits, and of those the one most likely to be in cache.
  View<T> take(Index rows, Index cols) {
    Index best = -1;
    for (Index i = 0; i < std::ssize(spare_); ++i) {
      if (spare_[i].size() >= rows * cols && (best < 0 || spare_[i].size() <= spare_[best].size())) best = i;
    }
    if (best < 0) return arena_->matrix<T>(rows, cols);
    T* data = spare_[best].data;
    spare_.erase(spare_.begin() + best);
    return {data, rows, cols};
  }
  void release(View<T> buffer) {
    if (buffer) spare_.push_back(buffer);
  }

  Device device_;
  Arena* arena_;
  Gradients<T, Device>* gradients_ = nullptr;
  std::vector<Node> nodes_;
  std::vector<Step> steps_;
  std::vector<std::pair<Tensor<T>, View<T>>> pending_;
  std::vector<View<T>> spare_;
  std::optional<std::pair<Index, Index>> disowned_;  // A node, and the number of steps.
};

}  // namespace canon
