// The operators for the gated delta rule, whose recurrence is that of canon::op::ScanForm.
#pragma once

#include <canon/ops/scan.hpp>

#include "tensors.hpp"

namespace canon_layers::detail {

/// The inputs of the rule, or their gradients.
struct RuleTensors {
  Tensor q, k;     ///< [batch, tokens, key heads, key_dim]
  Tensor v;        ///< [batch, tokens, heads, value_dim]
  Tensor g, beta;  ///< [batch, tokens, heads]

  RuleTensors each(const auto& f) const { return {.q = f(q), .k = f(k), .v = f(v), .g = f(g), .beta = f(beta)}; }

  /// They must be contiguous.
  template <class T>
  op::ScanTensors<T> views() const {
    return {.q = by_token<T>(q), .k = by_token<T>(k), .v = by_token<T>(v), .g = view<T>(g), .beta = view<T>(beta)};
  }
  template <class T>
  static View<T> by_token(const Tensor& heads) {
    return view<T>(stable::flatten(heads, 2, 3));
  }
};

/// One call, with its arguments checked and in the type that it computes in.
template <class Backend>
struct RuleCall {
  Backend backend;
  ScalarType type;
  op::ScanForm form;
  std::vector<Index> offsets;
  RuleTensors in;
  Tensor state;  ///< [sequences, heads, key_dim, value_dim]: a copy of the initial one, which forward() updates.

  RuleCall(const RuleTensors& given, const OptionalTensor& initial_state, const OptionalTensor& given_offsets,
           double scale)
      : backend(given.q), type(Backend::Scalars::for_input(given.q)), form(checked_form(given, scale)),
        offsets(offsets_of(given_offsets, given.q)),
        in(given.each([this](const Tensor& tensor) { return dense_as(tensor, type); })) {
    const Shape shape{sequences().count(), form.heads, form.key_dim, form.value_dim};
    check("initial_state", initial_state, shape, "[sequences, heads, key_dim, value_dim]", given.q);
    state = initial_state ? copy_as(*initial_state, sum_type(type)) : stable::new_zeros(given.q, shape, sum_type(type));
  }

  canon::Sequences sequences() const { return {.offsets = offsets}; }

  /// Fills `checkpoints` unless that is empty.
  Tensor forward(const Tensor& checkpoints) const {
    const Tensor y = allocate(in.v, shape_of(in.v), type);
    if (y.numel() == 0) return y;
    Backend::Scalars::with(type, [&]<class T> {
      backend.run(op::ScanForward<T>{.in = in.views<const T>(),
                                     .form = form,
                                     .y = RuleTensors::by_token<T>(y),
                                     .sequences = sequences(),
                                     .state = view<canon::Accum<T>>(state),
                                     .checkpoints = view<canon::Accum<T>>(checkpoints)});
    });
    return y;
  }

 private:
  static op::ScanForm checked_form(const RuleTensors& given, double scale) {
    const Tensor& q = given.q;
    check("q", q, {any_size, any_size, any_size, any_size}, "[batch, tokens, heads, key_dim]", q);
    check("k", given.k, shape_of(q), "shaped like q", q);
    check("v", given.v, {q.size(0), q.size(1), any_size, any_size}, "[batch, tokens, heads, value_dim]", q);
    const Index heads = given.v.size(2);
    check("g", given.g, {q.size(0), q.size(1), heads}, "[batch, tokens, heads of v]", q);
    check("beta", given.beta, shape_of(given.g), "shaped like g", q);
    require(q.size(2) > 0 && q.size(3) > 0 && heads > 0 && given.v.size(3) > 0,
            "heads and their sizes must be positive");
    require(heads % q.size(2) == 0, "v has ", heads, " heads, which is not a multiple of the ", q.size(2), " of q");
    return {.heads = heads, .key_dim = q.size(3), .value_dim = given.v.size(3), .delta_rule = true, .scale = scale};
  }
};

/// Returns the outputs and the final state.
template <class Backend>
std::tuple<Tensor, Tensor> gated_delta_rule_forward(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g,
                                                    const Tensor& beta, const OptionalTensor& initial_state,
                                                    const OptionalTensor& offsets, double scale) {
  const RuleCall<Backend> call({.q = q, .k = k, .v = v, .g = g, .beta = beta}, initial_state, offsets, scale);
  return {dense_as(call.forward(nothing(q)), q.scalar_type()), call.state};
}

/// Returns the gradients of q, k, v, g and beta. It runs the forward pass again, so that nothing need be kept.
template <class Backend>
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gated_delta_rule_backward(
    const Tensor& dy, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g, const Tensor& beta,
    const OptionalTensor& initial_state, const OptionalTensor& offsets, double scale) {
  const RuleCall<Backend> call({.q = q, .k = k, .v = v, .g = g, .beta = beta}, initial_state, offsets, scale);
  check("dy", dy, shape_of(v), "shaped like v", q);
  const Index count = op::first_checkpoint(call.sequences().count(), q.size(0) * q.size(1));
  const Tensor checkpoints = allocate(q, {count * call.form.state_rows(), call.form.value_dim}, sum_type(call.type));
  call.forward(checkpoints);
  const Tensor dense_dy = dense_as(dy, call.type);
  const RuleTensors d = call.in.each([&](const Tensor& input) { return allocate(q, shape_of(input), call.type); });
  Backend::Scalars::with(call.type, [&]<class T> {
    if (dy.numel() == 0) return;
    call.backend.run(op::ScanBackward<T>{.in = call.in.template views<const T>(),
                                         .form = call.form,
                                         .dy = RuleTensors::by_token<const T>(dense_dy),
                                         .sequences = call.sequences(),
                                         .checkpoints = view<const canon::Accum<T>>(checkpoints),
                                         .gradients = d.views<T>()});
  });
  return {dense_as(d.q, q.scalar_type()), dense_as(d.k, k.scalar_type()), dense_as(d.v, v.scalar_type()),
          dense_as(d.g, g.scalar_type()), dense_as(d.beta, beta.scalar_type())};
}

}  // namespace canon_layers::detail
