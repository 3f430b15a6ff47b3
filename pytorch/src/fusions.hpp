// The operators for Canon fused with a neighbour. A tensor between the two parts is allocated, but a fused kernel never
// touches it.
#pragma once

#include <canon/ops/fusions.hpp>

#include "convolution.hpp"

namespace canon_layers::detail {

using FusionGradients = std::tuple<Tensor, Tensor, Tensor>;  ///< Of x, the weight and the bias.

/// One call of a fusion, with its arguments checked.
template <class Backend>
struct FusedCall {
  Backend backend;
  Convolution conv;

  FusedCall(const ConvolutionArguments& given, const OptionalTensor& offsets)
      : backend(given.x), conv(checked(given, offsets)) {
    conv.drop_empty_sequences();
  }

  /// Runs the operation that `make.template operator()<T>()` returns.
  void run(const auto& make) const {
    if (conv.x.numel() > 0)
      Backend::Scalars::with(conv.type, [&]<class T> { backend.run(make.template operator()<T>()); });
  }
  FusionGradients gradients(const Tensor& dx, const WeightGradients& sums) const {
    return {conv.result(dx), conv.weight_gradient(sums), sums.of_bias(conv.given)};
  }

 private:
  static Convolution checked(const ConvolutionArguments& given, const OptionalTensor& offsets) {
    given.check();
    return {.given = given, .type = Backend::Scalars::for_input(given.x), .offsets = offsets_of(offsets, given.x)};
  }
};

/// The norm before a convolution.
struct NormPart {
  Tensor x, gain, normed;
  op::Norm norm;

  NormPart(const Convolution& conv, const Tensor& given_gain, double eps)
      : x(conv.x), normed(conv.new_activations()), norm{.eps = eps} {
    check("gain", given_gain, {conv.given.channels()}, "[channels]", x);
    require(eps >= 0, "eps is ", eps, ", but must be zero or more");
    gain = dense_as(given_gain, conv.type);
  }

  template <class T>
  op::NormForward<T> forward() const {
    return {.x = view<const T>(x), .gain = view<const T>(gain), .y = view<T>(normed), .norm = norm};
  }
};

template <class Backend>
Tensor norm_canon_forward(const Tensor& x, const Tensor& gain, const Tensor& weight, const OptionalTensor& bias,
                          const OptionalTensor& offsets, bool residual, bool silu, double eps) {
  const FusedCall<Backend> call({.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu}, offsets);
  const Convolution& conv = call.conv;
  const NormPart norm(conv, gain, eps);
  const Tensor y = conv.new_activations();
  call.run([&]<class T> {
    return op::NormCanonForward<T>{.norm = norm.forward<T>(), .canon = conv.forward<T>(norm.normed, y)};
  });
  return conv.result(y);
}

/// Returns the gradients of x, the gain, the weight and the bias.
template <class Backend>
std::tuple<Tensor, Tensor, Tensor, Tensor> norm_canon_backward(const Tensor& dy, const Tensor& x, const Tensor& gain,
                                                               const Tensor& weight, const OptionalTensor& bias,
                                                               const OptionalTensor& offsets, bool residual, bool silu,
                                                               double eps) {
  const FusedCall<Backend> call({.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu}, offsets);
  const Convolution& conv = call.conv;
  conv.given.check_gradient(dy, conv.given.channels());
  const NormPart norm(conv, gain, eps);
  const Tensor dy_rows = rows_as(dy, conv.type);
  const Tensor dnormed = conv.new_activations();
  const Tensor dx = conv.new_activations();
  const Tensor dgain = stable::new_zeros(x, gain.sizes(), sum_type(conv.type));
  const WeightGradients sums = conv.new_gradients();
  call.run([&]<class T> {
    const op::NormForward<T> again = norm.forward<T>();
    return op::NormCanonBackward<T>{.again = again,
                                    .canon = conv.backward<T>(norm.normed, dy_rows, dnormed, sums),
                                    .norm = {.x = again.x,
                                             .gain = again.gain,
                                             .dy = view<const T>(dnormed),
                                             .dx = view<T>(dx),
                                             .dgain = view<canon::Accum<T>>(dgain),
                                             .norm = again.norm}};
  });
  const auto [of_x, of_weight, of_bias] = call.gradients(dx, sums);
  return {of_x, dense_as(dgain, gain.scalar_type()), of_weight, of_bias};
}

/// The rotation of queries and keys that lie side by side at the start of each row.
inline op::QkRotation checked_rotation(Index channels, Index query_heads, Index key_heads, Index head_dim,
                                       Index rope_dim, double theta, bool interleaved) {
  require(head_dim >= 1 && query_heads >= 0 && key_heads >= 0 && query_heads <= channels / head_dim &&
              key_heads <= channels / head_dim - query_heads,
          query_heads, " query heads and ", key_heads, " key heads of ", head_dim, " do not fit in ", channels,
          " channels");
  require(rope_dim >= 2 && rope_dim <= head_dim && rope_dim % 2 == 0, "rope_dim is ", rope_dim,
          ", but must be even, and from 2 to head_dim");
  require(theta > 0, "theta is ", theta, ", but must be positive");
  return {.query = {.heads = query_heads,
                    .head_dim = head_dim,
                    .channels = rope_dim,
                    .theta = theta,
                    .pairs = interleaved ? canon::RopePairs::Adjacent : canon::RopePairs::Halves},
          .first_key_head = query_heads,
          .key_heads = key_heads};
}

template <class Backend>
Tensor canon_rotate_forward(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                            const OptionalTensor& offsets, bool residual, bool silu, std::int64_t query_heads,
                            std::int64_t key_heads, std::int64_t head_dim, std::int64_t rope_dim, double theta,
                            bool interleaved) {
  const FusedCall<Backend> call({.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu}, offsets);
  const Convolution& conv = call.conv;
  const op::QkRotation rotation =
      checked_rotation(conv.given.channels(), query_heads, key_heads, head_dim, rope_dim, theta, interleaved);
  const Tensor y = conv.new_activations();
  call.run(
      [&]<class T> { return op::CanonRotateForward<T>{.canon = conv.forward<T>(conv.x, y), .rotation = rotation}; });
  return conv.result(y);
}

template <class Backend>
FusionGradients canon_rotate_backward(const Tensor& dy, const Tensor& x, const Tensor& weight,
                                      const OptionalTensor& bias, const OptionalTensor& offsets, bool residual,
                                      bool silu, std::int64_t query_heads, std::int64_t key_heads,
                                      std::int64_t head_dim, std::int64_t rope_dim, double theta, bool interleaved) {
  const FusedCall<Backend> call({.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu}, offsets);
  const Convolution& conv = call.conv;
  conv.given.check_gradient(dy, conv.given.channels());
  const op::QkRotation rotation =
      checked_rotation(conv.given.channels(), query_heads, key_heads, head_dim, rope_dim, theta, interleaved);
  const Tensor overwritten = copy_as(dy, conv.type);
  const Tensor dx = conv.new_activations();
  const WeightGradients sums = conv.new_gradients();
  call.run([&]<class T> {
    return op::CanonRotateBackward<T>{
        .dy = view<T>(overwritten), .rotation = rotation, .canon = conv.backward<T>(conv.x, overwritten, dx, sums)};
  });
  return call.gradients(dx, sums);
}

/// The gates are the first half of the channels, and the values the second.
inline Index gated_channels(const ConvolutionArguments& given) {
  require(given.channels() % 2 == 0, "x has ", given.channels(), " channels, which are not gates and as many values");
  return given.channels() / 2;
}

template <class Backend>
Tensor canon_gate_forward(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                          const OptionalTensor& offsets, bool residual, bool silu) {
  const FusedCall<Backend> call({.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu}, offsets);
  const Convolution& conv = call.conv;
  const Index width = gated_channels(conv.given);
  const Tensor mixed = conv.new_activations();
  const Tensor y = allocate(x, {x.size(0), x.size(1), width}, conv.type);
  call.run([&]<class T> {
    const View<const T> both = view<const T>(mixed);
    return op::CanonGateForward<T>{
        .canon = conv.forward<T>(conv.x, mixed),
        .gate = {.x = both.columns(0, width), .value = both.columns(width, width), .y = view<T>(y)}};
  });
  return conv.result(y);
}

template <class Backend>
FusionGradients canon_gate_backward(const Tensor& dy, const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                                    const OptionalTensor& offsets, bool residual, bool silu) {
  const FusedCall<Backend> call({.x = x, .weight = weight, .bias = bias, .residual = residual, .silu = silu}, offsets);
  const Convolution& conv = call.conv;
  const Index width = gated_channels(conv.given);
  conv.given.check_gradient(dy, width);
  const Tensor dy_rows = rows_as(dy, conv.type);
  const Tensor mixed = conv.new_activations();
  const Tensor dmixed = conv.new_activations();
  const Tensor dx = conv.new_activations();
  const WeightGradients sums = conv.new_gradients();
  call.run([&]<class T> {
    const View<const T> both = view<const T>(mixed);
    const View<T> dboth = view<T>(dmixed);
    return op::CanonGateBackward<T>{.again = conv.forward<T>(conv.x, mixed),
                                    .gate = {.x = both.columns(0, width),
                                             .value = both.columns(width, width),
                                             .dy = view<const T>(dy_rows),
                                             .dx = dboth.columns(0, width),
                                             .dvalue = dboth.columns(width, width)},
                                    .canon = conv.backward<T>(conv.x, dmixed, dx, sums)};
  });
  return call.gradients(dx, sums);
}

}  // namespace canon_layers::detail
