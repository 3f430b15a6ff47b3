// Muon (Keller Jordan): momentum whose step for each hidden matrix is made nearly orthogonal.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/layers/gradients.hpp>
#include <canon/ops/all.hpp>
#include <canon/train/table_rows.hpp>
#include <cmath>

namespace canon {

/// A ParamFilter for what Muon updates. Embeddings, the head, routers, taps, gains and tables are left to AdamW.
inline bool hidden_matrices(const ParamEntry& entry) { return entry.role == Role::Matrix && !entry.readout; }

/// For Muon, whose step for each hidden matrix is its momentum made nearly orthogonal.
struct MuonOptions {
  /// What multiplies the step of a matrix.
  enum class Scale : std::uint8_t {
    Aspect,    ///< √max(1, outputs / inputs)
    LikeAdam,  ///< 0.2 · √max(outputs, inputs), with which AdamW's rate serves.
  };

  double rate = 0.02;           ///< The peak, in a Trainer.
  double momentum = 0.95;       ///< The decay of the gradient's running mean, which is used in Nesterov's way.
  double weight_decay = 0;      ///< Each step multiplies a weight by 1 - rate × this.
  Scale scale = Scale::Aspect;  ///< How the step depends on a matrix's shape.
};

/// Each named tensor is a matrix of its own, so q_proj and k_proj are orthogonalised apart.
template <class T, class Device = Cpu>
class Muon {
 public:
  /// Updates the hidden matrices that `trained` chooses. The weights must outlive it, but may move.
  explicit Muon(Parameters<T, Device>& weights, const MuonOptions& options = {}, const ParamFilter& trained = {})
      : weights_(weights, "a set of weights"), options_(options), momentum_(weights, chosen(trained, true)),
        master_(weights, chosen(trained, !std::floating_point<T>)) {
    arguments_.expect(options.momentum >= 0 && options.momentum < 1, "momentum is ", options.momentum,
                      ", but must be at least 0 and below 1");
    arguments_.expect(options.weight_decay >= 0, "weight_decay cannot be negative");
    check_rate(options.rate);
    detail::for_trained(momentum_, [&](Param param) { weights.writable(param); });
  }
  explicit Muon(const Parameters<T, Device>&, const MuonOptions& = {},  // Const weights cannot be trained.
                const ParamFilter& = {}) = delete;

  /// Takes one step on `gradient_scale` times the gradients, which must be finite.
  void step(const Gradients<T, Device>& gradients, double rate, double gradient_scale = 1) {
    check_rate(rate);
    detail::check_covers(arguments_, gradients, momentum_);
    detail::for_trained(momentum_, [&](Param param) {
      for (const Slice& slice : weights_->layout()[param].slices) {
        const auto part = [&](auto whole) { return whole.row_range(slice.first, slice.size); };
        scratch_.reset();
        const View<Sum> update =
            orthogonalized(with_momentum(part(gradients[param]), part(momentum_[param]), gradient_scale));
        run(detail::op::Blend<T>{detail::as_one_row(part(weights_->writable(param))), 1 - rate * options_.weight_decay,
                                 detail::as_one_row(update), -rate * scale(update), nullptr,
                                 detail::as_one_row(part(master_[param]))});
      }
    });
  }

  /// As they were given.
  const MuonOptions& options() const { return options_; }

  /// Calls f(kind, param, view) for each tensor that it keeps in device memory.
  void visit_state(const auto& f) {
    detail::for_trained(momentum_, [&](Param param) {
      f("momentum", param, momentum_[param]);
      if (master_[param]) f("master", param, master_[param]);
    });
  }

 private:
  using Sum = Accum<T>;

  static ParamFilter chosen(const ParamFilter& trained, bool needed) {
    return [=](const ParamEntry& entry) { return needed && hidden_matrices(entry) && (!trained || trained(entry)); };
  }

  void check_rate(double rate) const {
    arguments_.expect(rate >= 0 && detail::is_finite(rate), "the learning rate is ", rate,
                      ", but must be zero or more");
  }

  double scale(View<Sum> matrix) const {
    const auto outputs = static_cast<double>(matrix.rows);
    const auto inputs = static_cast<double>(matrix.cols);
    return options_.scale == MuonOptions::Scale::Aspect ? std::sqrt(std::max(1.0, outputs / inputs))
                                                        : 0.2 * std::sqrt(std::max(outputs, inputs));
  }

  template <class Op>
  void run(const Op& op) {
    weights_->device().run(op, scratch_);
  }
  void blend(View<Sum> y, double keep, View<Sum> x, double share, const double* squared_norm = nullptr) {
    run(detail::op::Blend<Sum>{detail::as_one_row(y), keep, detail::as_one_row(x), share, squared_norm});
  }

  /// Updates the momentum, and returns Nesterov's direction.
  View<Sum> with_momentum(View<Sum> gradient, View<Sum> momentum, double gradient_scale) {
    const double share = (1 - options_.momentum) * gradient_scale;
    const View<Sum> direction = scratch_.matrix<Sum>(gradient.rows, gradient.cols);
    blend(momentum, options_.momentum, gradient, share);
    blend(direction, 0, gradient, share);
    blend(direction, 1, momentum, options_.momentum);
    return direction;
  }

  /// Five Newton-Schulz steps, X ← a·X + (b·A + c·A²)·X with A = X·Xᵀ, which bring the singular values near 1. A tall
  /// X takes the transpose of each product, so that A is the smaller square.
  View<Sum> orthogonalized(View<Sum> x) {
    constexpr double a = 3.4445, b = -4.7750, c = 2.0315;
    const bool tall = x.rows > x.cols;
    const Index side = std::min(x.rows, x.cols);
    const View<Sum> gram = scratch_.matrix<Sum>(side, side);
    const View<Sum> factor = scratch_.matrix<Sum>(side, side);
    View<Sum> next = scratch_.matrix<Sum>(x.rows, x.cols);
    auto* squared_norm = scratch_.take<double>(1);
    run(detail::op::SumOfSquares<Sum>{detail::as_one_row(x), squared_norm});
    blend(x, 0, x, 1, squared_norm);
    for (int i = 0; i < 5; ++i) {
      tall ? transposed_times_itself(gram, x) : times_transposed(gram, x, x);
      times_transposed(factor, gram, gram);
      blend(factor, c, gram, b);
      tall ? times_transposed(next, x, factor) : times(next, factor, x);
      blend(next, 1, x, a);
      std::swap(x, next);
    }
    return x;
  }

  // The three products are those of a linear layer and its backward pass.
  void times_transposed(View<Sum> y, View<Sum> left, AnyView right) {
    run(op::LinearForward<Sum>{left, op::Weight{std::span(&right, 1)}, y});
  }
  void times(View<Sum> y, View<Sum> left, View<Sum> right) {
    const AnyView weight = right;
    run(op::LinearBackward<Sum>{right, op::Weight{std::span(&weight, 1)}, left, y});
  }
  void transposed_times_itself(View<Sum> y, View<Sum> x) {
    const AnyView unread = y;
    weights_->device().zero(y);
    run(op::LinearBackward<Sum>{x, op::Weight{std::span(&unread, 1)}, x, View<Sum>{}, y});
  }

  detail::Arguments arguments_{"Muon"};
  detail::links::Link<Parameters<T, Device>> weights_;
  MuonOptions options_;
  Gradients<T, Device> momentum_, master_;
  Arena scratch_{Device::allocate};
};

}  // namespace canon
