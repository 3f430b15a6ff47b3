// AdamW with clipping by the global gradient norm.
#pragma once

#include <canon/core/finite.hpp>
#include <canon/layers/gradients.hpp>
#include <canon/ops/adamw.hpp>
#include <canon/train/table_rows.hpp>
#include <cmath>
#include <tuple>

namespace canon {

/// The defaults are those of the released Llama-Canon models, which decay every parameter.
struct AdamWOptions {
  double beta1 = 0.9;          ///< The decay of the gradient's running mean.
  double beta2 = 0.95;         ///< The decay of the running mean of its square.
  double eps = 1e-8;           ///< Added to the root of that mean, in the step's denominator.
  double weight_decay = 0.03;  ///< Each step multiplies a weight by 1 - rate × this.
  double clip = 1;             ///< The largest gradient norm. Zero means no limit.
  ParamFilter decayed{};       ///< Left out, all parameters are. Tables never are.
  double table_rate = 5;       ///< Multiplies the rate for tables. Rows that a step did not read stay as they are.
};

/// AdamW with clipping by the global gradient norm. For 16-bit weights it keeps a master copy in float.
template <class T, class Device = Cpu>
class AdamW {
 public:
  /// Updates the parameters that `trained` chooses. The weights must outlive it, but may move.
  explicit AdamW(Parameters<T, Device>& weights, const AdamWOptions& options = {}, const ParamFilter& trained = {})
      : weights_(weights, "a set of weights"), options_(options), mean_(weights, trained), variance_(weights, trained),
        master_(weights, std::floating_point<T> ? ParamFilter([](const ParamEntry&) { return false; }) : trained) {
    arguments_.expect(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1,
                      "the betas are ", options.beta1, " and ", options.beta2, ", but must be at least 0 and below 1");
    arguments_.expect(options.eps > 0, "eps is ", options.eps, ", but must be positive");
    arguments_.expect(options.weight_decay >= 0 && options.clip >= 0 && options.table_rate >= 0,
                      "weight_decay, clip and table_rate cannot be negative");
    detail::for_trained(mean_, [&](Param param) { weights.writable(param); });
  }
  explicit AdamW(const Parameters<T, Device>&, const AdamWOptions& = {},  // Const weights cannot be trained.
                 const ParamFilter& = {}) = delete;

  /// Takes one step and returns the norm of all the gradients, before clipping. If that is not finite, nothing changes.
  double step(const Gradients<T, Device>& gradients, double rate) {
    arguments_.expect(rate >= 0 && detail::is_finite(rate), "the learning rate is ", rate,
                      ", but must be zero or more");
    detail::check_covers(arguments_, gradients, mean_);
    const Device& device = weights_->device();
    scratch_.reset();
    auto* squared_norm = scratch_.take<double>(1);
    const auto update = [&](const Tensors& part, double part_rate, double decay) {
      device.run(detail::op::AdamWStep<T>{part.weights, part.gradient, part.mean, part.variance, squared_norm,
                                          options_.clip, part_rate, options_.beta1, options_.beta2, options_.eps, decay,
                                          steps_ + 1, part.master},
                 scratch_);
    };

    device.run(detail::op::SumOfSquares<T>{gradients.flat(), squared_norm}, scratch_);
    std::vector<std::tuple<Param, detail::TableRows<Device>, View<Sum>>> tables;
    for (const auto& [param, touched] : gradients.touched()) {
      const detail::TableRows rows(device, scratch_, std::span(touched));
      const View<Sum> gradient = rows.gather(gradients[param]);
      device.run(detail::op::SumOfSquares<T>{gradient, squared_norm, true}, scratch_);
      if (mean_[param]) tables.emplace_back(param, rows, gradient);
    }

    detail::for_trained(mean_, [&](Param param) {
      const ParamEntry& entry = weights_->layout()[param];
      if (entry.role == Role::Table) return;
      update(tensors(param, detail::as_one_row(gradients[param]), [](auto all) { return detail::as_one_row(all); }),
             rate, !options_.decayed || options_.decayed(entry) ? options_.weight_decay : 0);
    });
    for (const auto& [param, rows, gradient] : tables) {
      const Tensors part = tensors(param, gradient, [&chosen = rows](auto all) { return chosen.gather(all); });
      update(part, rate * options_.table_rate, 0);
      rows.scatter(part.weights, weights_->writable(param));
      rows.scatter(part.mean, mean_[param]);
      rows.scatter(part.variance, variance_[param]);
      rows.scatter(part.master, master_[param]);
    }

    double host = 0;
    device.download(View<double>{&host, 1, 1}, View<const double>{squared_norm, 1, 1});
    if (detail::is_finite(host)) ++steps_;
    return std::sqrt(host);
  }

  /// As they were given.
  const AdamWOptions& options() const { return options_; }

  /// The steps that have changed the weights. This and the tensors of visit_state are all that resuming needs.
  Index steps() const { return steps_; }
  /// For resuming. The count sets the bias correction.
  void set_steps(Index steps) { steps_ = steps; }

  /// Calls f(kind, param, view) for each tensor that it keeps in device memory.
  void visit_state(const auto& f) {
    detail::for_trained(mean_, [&](Param param) {
      f("mean", param, mean_[param]);
      f("variance", param, variance_[param]);
      if (master_[param]) f("master", param, master_[param]);
    });
  }

 private:
  using Sum = Accum<T>;

  /// What one update works on, each as one row.
  struct Tensors {
    View<T> weights;
    View<Sum> gradient, mean, variance, master;
  };

  Tensors tensors(Param param, View<Sum> gradient, const auto& part) const {
    return {part(weights_->writable(param)), gradient, part(mean_[param]), part(variance_[param]),
            part(master_[param])};
  }

  detail::Arguments arguments_{"AdamW"};
  detail::links::Link<Parameters<T, Device>> weights_;
  AdamWOptions options_;
  Gradients<T, Device> mean_, variance_, master_;
  Arena scratch_{Device::allocate};
  Index steps_ = 0;
};

}  // namespace canon
