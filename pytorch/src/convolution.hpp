// The operators canon_forward, canon_backward and canon_update. `Backend` is in cpu.cpp or cuda.cpp.
#pragma once

#include <canon/ops/canon.hpp>
#include <canon/ops/channels_first.hpp>

#include "tensors.hpp"

namespace canon_layers::detail {

/// The arguments that every operator with a convolution has.
struct ConvolutionArguments {
  const Tensor& x;             ///< [batch, tokens, C]
  const Tensor& weight;        ///< [C, K]
  const OptionalTensor& bias;  ///< [C]
  bool residual, silu;

  void check() const {
    detail::check("x", x, {any_size, any_size, any_size}, "[batch, tokens, channels]", x);
    detail::check("weight", weight, {channels(), any_size}, "[channels, taps]", x);
    detail::check("bias", bias, {channels()}, "[channels]", x);
    require(taps() >= 1, "weight has no taps");
  }
  void check_gradient(const Tensor& dy, Index width) const {
    detail::check("dy", dy, {x.size(0), x.size(1), width}, "shaped like the result", x);
  }

  Index channels() const { return x.size(2); }
  Index taps() const { return weight.size(1); }
  Tensor bias_as(ScalarType type) const { return bias ? dense_as(*bias, type) : nothing(x); }
};

/// The gradients of the taps and the bias, in the type of the sums.
struct WeightGradients {
  Tensor taps, bias;

  WeightGradients(const ConvolutionArguments& given, const Shape& shape_of_taps, ScalarType type)
      : taps(stable::new_zeros(given.x, shape_of_taps, sum_type(type))),
        bias(stable::new_zeros(given.x, {given.bias ? given.channels() : 0}, sum_type(type))) {}

  Tensor of_bias(const ConvolutionArguments& given) const {
    return given.bias ? dense_as(bias, given.bias->scalar_type()) : nothing(given.x);
  }
};

/// Checked arguments as the library takes them, with a row for each token and for each tap.
struct Convolution {
  ConvolutionArguments given;
  ScalarType type;
  std::vector<Index> offsets;
  Tensor x = rows_as(given.x, type);
  Tensor taps = dense_as(stable::transpose(given.weight, 0, 1), type);
  Tensor bias = given.bias_as(type);

  /// Offsets that were made with no knowledge of their number have many. They matter only to a history.
  void drop_empty_sequences() { offsets.erase(std::ranges::unique(offsets).begin(), offsets.end()); }

  Tensor new_activations() const { return allocate(x, shape_of(x), type); }
  WeightGradients new_gradients() const { return {given, shape_of(taps), type}; }

  /// In the type of the input.
  Tensor result(const Tensor& computed) const { return dense_as(computed, given.x.scalar_type()); }
  Tensor weight_gradient(const WeightGradients& sums) const {
    return dense_as(stable::transpose(sums.taps, 0, 1), given.weight.scalar_type());
  }

  template <class T>
  op::CanonForward<T> forward(const Tensor& input, const Tensor& y) const {
    return {.x = view<const T>(input),
            .taps = view<const T>(taps),
            .y = view<T>(y),
            .bias = view<const T>(bias),
            .residual = given.residual,
            .silu = given.silu,
            .sequences = {.offsets = offsets}};
  }
  template <class T>
  op::CanonBackward<T> backward(const Tensor& input, const Tensor& dy, const Tensor& dx,
                                const WeightGradients& sums) const {
    return {.x = view<const T>(input),
            .taps = view<const T>(taps),
            .dy = view<const T>(dy),
            .dx = view<T>(dx),
            .dtaps = view<canon::Accum<T>>(sums.taps),
            .bias = view<const T>(bias),
            .residual = given.residual,
            .silu = given.silu,
            .sequences = {.offsets = offsets},
            .dbias = view<canon::Accum<T>>(sums.bias)};
  }
};

/// Whether a call runs along the tokens of each channel, and so gives a result in that layout. _operators.py has the
/// same rule, for the compiler.
inline bool is_channels_first(const Tensor& x, const OptionalTensor& history, const OptionalTensor& offsets) {
  return !history && !offsets && x.size(1) > 1 && x.size(2) > 1 && x.stride(1) == 1 && x.stride(2) != 1;
}

/// Calls body(part) once, or once for each sequence if some of the [batch, C, tokens] `inputs` are not one View.
/// part(tensor) gives that call's share of a tensor.
void for_channel_views(std::initializer_list<Tensor> inputs, const auto& body) {
  const Index batch = inputs.begin()->size(0);
  const Index step = std::ranges::all_of(inputs, has_rows) ? batch : 1;
  for (Index first = 0; first < batch; first += step)
    body([=](Tensor tensor) { return stable::narrow(tensor, 0, first, step); });
}

/// As [batch, C, tokens], in which each sequence has rows.
inline Tensor channel_rows(const Tensor& tensor, ScalarType type) {
  const Tensor turned = stable::transpose(tensor, 1, 2);
  const bool serves = turned.stride(2) == 1 && turned.stride(1) >= turned.size(2) && turned.scalar_type() == type;
  return serves ? turned : copy_as(turned, type);
}

template <class Backend>
Tensor channels_first_forward(const Backend& backend, const ConvolutionArguments& given, ScalarType type) {
  const Tensor x = channel_rows(given.x, type);
  const Tensor taps = dense_as(given.weight, type);
  const Tensor bias = given.bias_as(type);
  const Tensor y = allocate(x, shape_of(x), type);
  for_channel_views({x}, [&](const auto& part) {
    Backend::ConvolutionScalars::with(type, [&]<class T> {
      backend.run(op::ChannelsFirstForward<T>{.x = view<const T>(part(x)),
                                              .taps = view<const T>(taps),
                                              .y = view<T>(part(y)),
                                              .bias = view<const T>(bias),
                                              .residual = given.residual,
                                              .silu = given.silu});
    });
  });
  return stable::transpose(y, 1, 2);
}

using CanonGradients = std::tuple<Tensor, Tensor, Tensor, Tensor>;  ///< Of x, the weight, the bias and the history.

template <class Backend>
CanonGradients channels_first_backward(const Backend& backend, const ConvolutionArguments& given, ScalarType type,
                                       const Tensor& given_dy) {
  const Tensor x = channel_rows(given.x, type);
  const Tensor dy = channel_rows(given_dy, type);
  const Tensor taps = dense_as(given.weight, type);
  const Tensor bias = given.bias_as(type);
  const Tensor dx = allocate(x, shape_of(x), type);
  const WeightGradients sums(given, shape_of(taps), type);
  for_channel_views({x, dy}, [&](const auto& part) {
    Backend::ConvolutionScalars::with(type, [&]<class T> {
      backend.run(op::ChannelsFirstBackward<T>{.x = view<const T>(part(x)),
                                               .taps = view<const T>(taps),
                                               .dy = view<const T>(part(dy)),
                                               .dx = view<T>(part(dx)),
                                               .dtaps = view<canon::Accum<T>>(sums.taps),
                                               .bias = view<const T>(bias),
                                               .residual = given.residual,
                                               .silu = given.silu,
                                               .dbias = view<canon::Accum<T>>(sums.bias)});
    });
  });
  return {stable::transpose(dx, 1, 2), dense_as(sums.taps, given.weight.scalar_type()), sums.of_bias(given),
          nothing(given.x)};
}

/// Checks a history against the sequences, and returns a copy in the type of the call. It is empty if there is none.
inline Tensor take_history(Convolution& conv, const OptionalTensor& history) {
  if (!history) {
    conv.drop_empty_sequences();
    return nothing(conv.x);
  }
  check("history", history, {std::ssize(conv.offsets) - 1, conv.given.taps() - 1, conv.given.channels()},
        "[sequences, taps - 1, channels]", conv.x);
  return copy_as(*history, conv.type);
}

/// Updates the history, which is contiguous and in the type of the call.
template <class Backend>
Tensor convolve(const Backend& backend, const Convolution& conv, const Tensor& history) {
  const Tensor y = conv.new_activations();
  if (y.numel() == 0) return y;
  Backend::ConvolutionScalars::with(conv.type, [&]<class T> {
    op::CanonForward<T> forward = conv.forward<T>(conv.x, y);
    forward.history = view<T>(history);
    backend.run(forward);
  });
  return y;
}

template <class Backend>
Tensor canon_forward(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, const OptionalTensor& history,
                     const OptionalTensor& offsets, bool residual, bool silu) {
  const Backend backend(x);
  const ConvolutionArguments given{.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu};
  given.check();
  const ScalarType type = Backend::ConvolutionScalars::for_input(x);
  if (is_channels_first(x, history, offsets)) return channels_first_forward(backend, given, type);
  Convolution conv{.given = given, .type = type, .offsets = offsets_of(offsets, x)};
  return convolve(backend, conv, take_history(conv, history));
}

template <class Backend>
CanonGradients canon_backward(const Tensor& dy, const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                              const OptionalTensor& history, const OptionalTensor& offsets, bool residual, bool silu) {
  const Backend backend(x);
  const ConvolutionArguments given{.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu};
  given.check();
  given.check_gradient(dy, given.channels());
  const ScalarType type = Backend::ConvolutionScalars::for_input(x);
  if (is_channels_first(x, history, offsets)) return channels_first_backward(backend, given, type, dy);

  Convolution conv{.given = given, .type = type, .offsets = offsets_of(offsets, x)};
  const Tensor earlier = take_history(conv, history);
  const Tensor dhistory = stable::new_zeros(earlier, earlier.sizes());
  const Tensor dy_rows = rows_as(dy, type);
  const Tensor dx = conv.new_activations();
  const WeightGradients sums = conv.new_gradients();
  Backend::ConvolutionScalars::with(type, [&]<class T> {
    op::CanonBackward<T> backward = conv.backward<T>(conv.x, dy_rows, dx, sums);
    backward.history = view<const T>(earlier);
    backward.dhistory = view<T>(dhistory);
    if (dx.numel() > 0) backend.run(backward);
  });
  return {dx, conv.weight_gradient(sums), sums.of_bias(given),
          history ? dense_as(dhistory, history->scalar_type()) : dhistory};
}

/// Moves a state of [batch, L, C] on by the tokens of x.
inline void shift_in(Tensor state, Tensor x) {
  const Index fresh = std::min(x.size(1), state.size(1));
  const Index kept = state.size(1) - fresh;
  Tensor front = stable::narrow(state, 1, 0, kept);
  Tensor back = stable::narrow(state, 1, kept, fresh);
  stable::copy_(front, stable::clone(stable::narrow(state, 1, fresh, kept)));
  stable::copy_(back, stable::narrow(x, 1, x.size(1) - fresh, fresh));
}

template <class Backend>
Tensor canon_update(const Tensor& x, Tensor state, const Tensor& weight, const OptionalTensor& bias, bool residual,
                    bool silu) {
  const Backend backend(x);
  const ConvolutionArguments given{.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu};
  given.check();
  check("the state", state, {x.size(0), any_size, given.channels()}, "[batch, earlier tokens, channels]", x);
  const Index kept = given.taps() - 1;
  require(state.size(1) >= kept, "the state holds ", state.size(1), " tokens, but ", given.taps(), " taps need ", kept);
  for (Index d = 0; d < 3; ++d)
    require(state.stride(d) != 0 || state.size(d) <= 1 || state.numel() == 0,
            "the state is expanded, so it cannot be written");

  const Convolution conv{
      .given = given, .type = Backend::ConvolutionScalars::for_input(x), .offsets = offsets_of(std::nullopt, x)};
  const bool is_a_history = state.size(1) == kept && state.is_contiguous() && state.scalar_type() == conv.type;
  if (is_a_history) {
    Tensor none_of_it = stable::narrow(state, 0, 0, 0);
    stable::zero_(none_of_it);  // Tells autograd that the state has changed, in case it has saved it.
    return convolve(backend, conv, state);
  }
  const Tensor y = convolve(backend, conv, copy_as(stable::narrow(state, 1, state.size(1) - kept, kept), conv.type));
  shift_in(state, x);
  return y;
}

}  // namespace canon_layers::detail
