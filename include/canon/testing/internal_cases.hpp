// The operations of detail::op as cases for Kernel.
#pragma once

#include <canon/testing/kernel.hpp>

namespace canon::detail::cases {

using namespace testing;

struct SoftplusCase {
  Index rows = 0, cols = 0;
  op::Softplus form{};
  double low = -5, high = 5;
  bool bias = true;

  Shapes shapes() const { return {{{rows, cols, low, high}, parameter(bias ? 1 : 0, cols)}, {rows, cols}}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::SoftplusForward<T>{o.in[0], o.in[1], o.y, form});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::SoftplusBackward<T>{o.in[0], o.in[1], o.dy, o.gradient[0], o.sum[1], form});
  }
};

struct ScaleHeadsCase {
  Index rows = 0, heads = 0, size = 0;
  op::Factor factor = op::Factor::Plain;

  Shapes shapes() const { return {{{rows, heads * size}, parameter(1, heads)}, {rows, heads * size}}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ScaleHeadsForward<T>{o.in[0], o.in[1], o.y, factor});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::ScaleHeadsBackward<T>{o.in[0], o.in[1], o.dy, o.gradient[0], o.sum[1], factor});
  }
};

struct EmbeddingCase {
  Index vocab = 0, cols = 0;
  std::vector<Token> tokens{};

  Shapes shapes() const {
    return {.inputs = {parameter(vocab, cols)}, .output = {std::ssize(tokens), cols}, .tokens = tokens};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::EmbeddingForward<T>{o.tokens, o.in[0], o.y});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::EmbeddingBackward<T>{o.tokens, o.dy, o.sum[0]});
  }
};

/// op::AttentionForward on caches that start full of random keys and values.
struct CachedAttentionCase {
  std::vector<Index> offsets{};
  Index heads = 0, kv_heads = 0, head_dim = 0;
  op::DistanceRule rule{};
  Index capacity = 0;
  std::vector<Index> positions{};  ///< One for each slot.
  std::vector<Index> slots{};

  /// The inputs are q, k, v and the two caches.
  Shapes shapes() const {
    const Operand q{offsets.back(), heads * head_dim, -3, 3};
    const Operand kv{q.rows, kv_heads * head_dim};
    const Operand cache{std::ssize(positions) * kv_heads * capacity, head_dim};
    return {.inputs = {q, kv, kv, cache, cache}, .output = q, .indices = positions};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::AttentionForward<T>{.in = {o.in[0], o.in[1], o.in[2], head_dim, rule, {offsets, slots}},
                                .y = o.y,
                                .key_cache = o.in[3],
                                .value_cache = o.in[4],
                                .positions = {o.indices, std::ssize(positions), 1}});
  }
};

struct SelectiveScanCase {
  std::vector<Index> offsets{};
  Index channels = 0, size = 0;
  double largest_step = 0.3;

  Shapes shapes() const {
    const Index rows = offsets.back();
    return {{{rows, channels},
             {rows, channels, 0.001, largest_step},
             {rows, size},
             {rows, size},
             parameter(size, channels, -2, 1)},
            {rows, channels},
            {op::first_checkpoint(std::ssize(offsets) - 1, rows) * size, channels}};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::SelectiveScanForward<T>{{o.in[0], o.in[1], o.in[2], o.in[3]}, o.in[4], o.y, {offsets}, {}, o.saved});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::SelectiveScanBackward<T>{{o.in[0], o.in[1], o.in[2], o.in[3]},
                                     o.in[4],
                                     o.dy,
                                     {offsets},
                                     o.saved,
                                     {o.gradient[0], o.gradient[1], o.gradient[2], o.gradient[3]},
                                     o.sum[4]});
  }
};

/// Its output is the gradient of the logits.
struct CrossEntropyCase {
  Index vocab = 0;
  std::vector<Token> targets{};
  double z_loss = 0;

  Shapes shapes() const {
    return {.inputs = {{std::ssize(targets), vocab, -8, 8}}, .output = {std::ssize(targets), vocab}, .tokens = targets};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::CrossEntropy<T>{o.in[0], o.tokens, 0.5, o.scalar, o.y, z_loss, o.scalar});
  }
};

/// The gradient's norm, then the update.
struct AdamWCase {
  Index size = 0;
  double clip = 1;

  Shapes shapes() const {
    return {.inputs = {{1, size}, {1, size}, {1, size, -0.01, 0.01}, {1, size, 1e-6, 1e-3}},
            .output = {1, size},
            .in_place = true};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::SumOfSquares<T>{o.in[1], o.scalar});
    run(op::AdamWStep<T>{o.y, o.in[1], o.in[2], o.in[3], o.scalar, clip, 0.1, 0.9, 0.95, 1e-3, 0.3, 3});
  }
};

/// The maps and both mixtures of a sublayer, with a given branch. The output is what is read, and then the new streams.
struct HyperConnectionCase {
  Index rows = 0, width = 0;
  op::StreamForm form{};
  double reach = 3;  ///< Of the bias.

  Shapes shapes() const {
    return {{{rows, form.streams * width},
             {rows, form.size()},
             parameter(1, 3),
             parameter(1, form.size(), -reach, reach),
             {rows, width}},
            {rows, (form.streams + 1) * width},
            {rows, 2 * form.size()}};
  }
  template <class T>
  op::StreamMapInputs<T> inputs(const Operands<T>& o) const {
    return {o.in[0], o.in[1], o.in[2], o.in[3], form};
  }
  template <class T>
  op::StreamMix<T> read(const Operands<T>& o) const {
    return {o.in[0], width, form.reading(o.saved)};
  }
  template <class T>
  op::StreamMix<T> write(const Operands<T>& o) const {
    return {o.in[0], width, form.mixing(o.saved), o.in[4], form.writing(o.saved)};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::StreamMapsForward<T>{inputs(o), o.saved.columns(0, form.size())});
    run(op::MixStreamsForward<T>{read(o), o.y.columns(0, width)});
    run(op::MixStreamsForward<T>{write(o), o.y.columns(width, o.in[0].cols)});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    const View<Accum<T>> dmaps = o.saved.columns(form.size(), form.size());
    run(op::MixStreamsBackward<T>{write(o), o.dy.columns(width, o.in[0].cols), o.gradient[0], form.mixing(dmaps),
                                  o.gradient[4], form.writing(dmaps)});
    run(op::MixStreamsBackward<T>{read(o), o.dy.columns(0, width), o.gradient[0], form.reading(dmaps), {}, {}, true});
    run(op::StreamMapsBackward<T>{inputs(o), dmaps, o.gradient[0], o.gradient[1], o.sum[2], o.sum[3]});
  }
};

struct UniformMixCase {
  Index rows = 0, width = 0, inputs = 1, outputs = 1;

  Shapes shapes() const { return {{{rows, inputs * width}}, {rows, outputs * width}}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::MixStreamsForward<T>{{.x = o.in[0], .width = width, .uniform = 0.3}, o.y});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::MixStreamsBackward<T>{{.x = o.in[0], .width = width, .uniform = 0.3}, o.dy, o.gradient[0]});
  }
};

struct MemoryGateCase {
  Index rows = 0, width = 0, streams = 1;
  double threshold = 0;  ///< If it is positive, there is a bias too.

  Shapes shapes() const {
    const Operand all{rows, streams * width, -2, 2};
    return {{all, all, {rows, width}, parameter(threshold > 0 ? 1 : 0, 1)}, all, {rows, streams}};
  }
  template <class T>
  op::MemoryGate<T> inputs(const Operands<T>& o) const {
    return {o.in[0], o.in[1], o.in[2], o.in[3], threshold};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::MemoryGateForward<T>{inputs(o), o.y, o.saved});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::MemoryGateBackward<T>{inputs(o), o.saved, o.dy, o.gradient[0], o.gradient[1], o.gradient[2], o.sum[3]});
  }
};

/// Writes all rows but the last, and clears that one.
struct ScatterCase {
  Index table_rows = 0, cols = 0;
  std::vector<Token> rows{};

  Shapes shapes() const {
    return {.inputs = {{table_rows, cols}, {std::ssize(rows) - 1, cols}},
            .output = {table_rows, cols},
            .in_place = true,
            .tokens = rows};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ScatterRows<T>{o.tokens, o.in[1].rows, o.in[1], o.y});
    run(op::ScatterRows<T>{o.tokens + o.in[1].rows, 1, {}, o.y});
  }
};

/// For float and double only, where the accumulator is the scalar.
struct BlendCase {
  Index size = 0;
  double keep = 0;

  Shapes shapes() const { return {.inputs = {{1, size}, {1, size}}, .output = {1, size}, .in_place = true}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::SumOfSquares<T>{o.in[0], o.scalar});
    run(op::SumOfSquares<T>{o.in[1], o.scalar, true});
    run(op::Blend<T>{o.y, keep, o.in[1], -70, o.scalar});
  }
};

}  // namespace canon::detail::cases
