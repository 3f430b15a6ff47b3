// A mixture of experts. Tokens are sorted by expert, so that each expert's products are one call.
#pragma once

#include <canon/layers/channel_mixers/mlp.hpp>
#include <cmath>
#include <string>

namespace canon {

/// The number and size of the experts, and how tokens are routed to them.
struct ExpertsOptions {
  Index count = 8;  ///< Experts in each layer.
  Index top_k = 2;  ///< How many of them each token goes to, from 1 to `count`.
  Index width = 0;  ///< Of one expert. Zero means that of the dense MLP over top_k, which keeps the FLOPs.
  /// In training, an expert takes this many times its even share of the choices, in token order, and drops the rest.
  /// Zero means no limit. Nothing is dropped outside training.
  double capacity = 0;
  double balance = 0.01;  ///< The weight of the load-balancing loss, which is 1 when the load is even.
  double z_loss = 0;      ///< The weight of the mean squared log-sum-exp of the router's logits.
  /// The chosen probabilities are scaled to sum to 1, but not when top_k is 1, since the router would then get no
  /// gradient. This scales them even so, as Mixtral does.
  bool always_renormalize = false;

  bool operator==(const ExpertsOptions&) const = default;
  /// Calls f(key, member) for each member, as a config stores it.
  static void fields(auto& options, auto& f) {
    f("count", options.count);
    f("top_k", options.top_k);
    f("width", options.width);
    f("capacity", options.capacity);
    f("balance", options.balance);
    f("z_loss", options.z_loss);
    f("always_renormalize", options.always_renormalize);
  }
};

/// The form of each expert and the mixture's options together.
struct ExpertsSpec {
  MlpForm form{};            ///< What the expert's type fixes.
  ExpertsOptions options{};  ///< What is chosen at run time.

  bool operator==(const ExpertsSpec&) const = default;
  /// Calls f(key, member) for each member of both parts, as a config stores it.
  static void fields(auto& spec, auto& f) {
    MlpForm::fields(spec.form, f);
    ExpertsOptions::fields(spec.options, f);
  }
};

namespace detail {

/// It has no site for Canon-D, because an expert does not see a token's neighbours.
class AnyExperts {
 public:
  using Slot = ChannelMixerSlot;  ///< It mixes the channels of each token.
  using Options = ExpertsSpec;    ///< The form and the options together.
  static constexpr PolicyName name{.stored = "experts", .type = "canon::Experts"};  ///< In configs and in C++.

  [[gnu::noinline]] AnyExperts(const Scope& scope, const ExpertsSpec& spec) : spec_(spec) {
    ExpertsOptions& options = spec_.options;
    scope.check_size("the number of experts", options.count, max_repeats);
    scope.check_size("top_k", options.top_k, options.count);
    scope.expect(options.capacity >= 0 && options.capacity <= max_repeats, "capacity is ", options.capacity,
                 ", but must be from 0 to ", max_repeats);
    scope.expect(options.balance >= 0 && options.z_loss >= 0, "the weights of the router's losses cannot be negative");
    options.width = scope.check_size("width", or_default(options.width, spec.form.default_width(scope, options.top_k)));
    options.always_renormalize = options.always_renormalize && options.top_k == 1;

    std::vector<Slice> up;
    std::vector<Slice> down;
    for (Index e = 0; e < options.count; ++e) {
      const std::string prefix = join("experts.", e, ".");
      for (const Slice& slice : spec.form.inputs(prefix, options.width)) up.push_back(slice);
      down.push_back({prefix + "down_proj", scope.width, scope.output_init(options.width)});
    }
    router_ = Linear::readout(scope, "router", options.count, scope.width, Init::normal(0.02));
    up_ = Linear(scope, up, scope.width).weight();
    down_ = Linear(scope, down, options.width).weight();
    const auto idle = static_cast<double>(options.count - options.top_k);
    scope.count({.flops = -idle * (spec.form.gated ? 6 : 4) * static_cast<double>(options.width * scope.width)});
    scope.count_auxiliary_loss();
    record_form(scope, spec.form);
    scope.record("top_k", options.top_k);
    scope.record("always_renormalize", options.always_renormalize);
  }

  /// The form and the options, with an expert's width filled in.
  const ExpertsSpec& describe() const { return spec_; }

  /// Sums each token's experts, weighted by the router. There is no Canon-D, so `site` is not called.
  auto operator()(auto& ctx, auto x, const auto& /*site*/) const -> decltype(x) { return mix(ctx, x); }

 private:
  template <class T, class D>
  [[gnu::noinline]] Tensor<T> mix(Context<T, D>& ctx, Tensor<T> x) const {
    const Index top_k = spec_.options.top_k;
    const Index count = spec_.options.count;
    const auto indices = [&](Index rows, Index cols) { return ctx.arena.template matrix<Index>(rows, cols); };
    const op::Routes routes{indices(x.rows(), top_k), indices(x.rows(), top_k), indices(1, count + 1),
                            indices(1, count)};
    const Tensor<T> weights = route(ctx, router_(ctx, x), routes);
    const Tensor<T> hidden =
        spec_.form(ctx, detail::linear(ctx, dispatch(ctx, x, routes), up_, {}, routes.groups, {}), EmptySite{});
    return combine(ctx, detail::linear(ctx, hidden, down_, {}, routes.groups, {}), weights, routes);
  }

  template <class T, class D>
  Tensor<T> route(Context<T, D>& ctx, Tensor<T> logits, const op::Routes& routes) const {
    const ExpertsOptions& options = spec_.options;
    const auto layers = static_cast<double>(ctx.weights.layout().auxiliary_losses());
    const double capacity =
        options.capacity * static_cast<double>(routes.experts.size()) / static_cast<double>(options.count);
    const op::Router router{.renormalize = options.top_k > 1 || options.always_renormalize,
                            .capacity = ctx.training() ? static_cast<Index>(std::ceil(capacity)) : 0,
                            .balance = ctx.auxiliary_weight * options.balance / layers,
                            .z_loss = ctx.auxiliary_weight * options.z_loss / layers};
    const Tensor<T> weights = ctx.tensor(logits.rows(), options.top_k);
    ctx.run(op::RouteForward<T>{logits.view, router, weights.view, routes, ctx.auxiliary_loss});
    ctx.record([=](Tape<T, D>& tape) {
      tape.run(op::RouteBackward<T>{logits.view, router, tape.gradient(weights), routes, tape.overwrite(logits)});
    });
    return weights;
  }

  template <class T, class D>
  static Tensor<T> dispatch(Context<T, D>& ctx, Tensor<T> x, const op::Routes& routes) {
    const Tensor<T> dispatched = ctx.tensor(routes.places.size(), x.cols());
    ctx.run(op::Dispatch<T>{x.view, routes, dispatched.view});
    ctx.record(
        [=](Tape<T, D>& tape) { tape.run(op::Combine<T>{tape.gradient(dispatched), routes, tape.overwrite(x)}); });
    return dispatched;
  }

  template <class T, class D>
  static Tensor<T> combine(Context<T, D>& ctx, Tensor<T> answers, Tensor<T> weights, const op::Routes& routes) {
    const Tensor<T> y = ctx.tensor(weights.rows(), answers.cols());
    ctx.run(op::Combine<T>{answers.view, routes, y.view, weights.view});
    ctx.record([=](Tape<T, D>& tape) {
      tape.run(op::Dispatch<T>{tape.gradient(y), routes, tape.overwrite(answers), weights.view, answers.view,
                               tape.overwrite(weights)});
    });
    return y;
  }

  ExpertsSpec spec_;
  Linear router_;
  Param up_, down_;
};

}  // namespace detail

/// Each token goes to its top_k experts, which are MLPs of the given type.
template <std::derived_from<detail::AnyMlp> Expert = SwiGlu>
struct Experts : detail::AnyExperts {
  using Options = ExpertsOptions;  ///< The form is not among them, since `Expert` fixes it.

  /// Refuses an `Expert` that has an operator() of its own, which the grouped product would not call.
  Experts(const Scope& scope, const Options& options) : AnyExperts(scope, {Expert::form, options}) {
    constexpr bool is_stock =
        detail::InheritsCall<Expert, detail::AnyMlp, detail::Activations, const detail::EmptySite&>;
    scope.expect(is_stock, "experts run as one grouped product, so their MLP cannot have an operator() of its own");
  }
};

}  // namespace canon
