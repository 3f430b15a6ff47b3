// The public operations as cases for Kernel.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/testing/kernel.hpp>
#include <vector>

namespace canon::testing {

struct CanonCase {
  Index rows = 0, cols = 0, taps = 4;
  bool bias = false, residual = true, silu = false;
  std::vector<Index> offsets{};
  bool history = false;        ///< Whether each sequence continues a random history, which is the operands' `state`.
  std::vector<Index> slots{};  ///< As in Sequences.

  Shapes shapes() const {
    const Index slot_count = slots.empty() ? Sequences{offsets}.count() : std::ranges::max(slots) + 1;
    return {.inputs = {{rows, cols}, parameter(taps, cols), parameter(bias ? 1 : 0, cols)},
            .output = {rows, cols},
            .state = {history ? slot_count * (taps - 1) : 0, cols}};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::CanonForward<T>{o.in[0], o.in[1], o.y, o.state, o.in[2], residual, silu, {offsets, slots}});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::CanonBackward<T>{.x = o.in[0],
                             .taps = o.in[1],
                             .dy = o.dy,
                             .dx = o.gradient[0],
                             .dtaps = o.sum[1],
                             .history = o.state,
                             .bias = o.in[2],
                             .residual = residual,
                             .silu = silu,
                             .sequences = {offsets, slots},
                             .dbias = o.sum[2],
                             .dhistory = o.dstate});
  }
};

struct LinearCase {
  Index rows = 0, inputs = 0, outputs = 0;
  bool bias = false;
  std::vector<Index> groups{};  ///< As in op::Weight, if there are experts.

  Index experts() const { return groups.empty() ? 1 : std::ssize(groups) - 1; }
  Shapes shapes() const {
    return {{{rows, inputs}, parameter(experts() * outputs, inputs), parameter(bias ? 1 : 0, outputs)},
            {rows, outputs},
            {},
            false,
            {},
            groups};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::LinearForward<T>{o.in[0], {slices(o.in[1]), experts(), o.indices}, o.y, o.in[2]});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::LinearBackward<T>{
        o.in[0], {slices(o.in[1]), experts(), o.indices}, o.dy, o.gradient[0], o.sum[1], o.sum[2]});
  }
  template <class T>
  std::vector<AnyView> slices(View<T> weight) const {
    std::vector<AnyView> each(experts());
    for (Index e = 0; e < experts(); ++e) each[e] = weight.row_range(e * outputs, outputs);
    return each;
  }
};

struct NormCase {
  Index rows = 0, cols = 0;
  op::Norm norm{};
  bool gain = true;

  Shapes shapes() const { return {{{rows, cols}, parameter(gain ? 1 : 0, cols / norm.groups)}, {rows, cols}}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::NormForward<T>{o.in[0], o.in[1], o.y, norm});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::NormBackward<T>{o.in[0], o.in[1], o.dy, o.gradient[0], o.sum[1], norm});
  }
};

struct ActivationCase {
  Index rows = 0, cols = 0;
  Activation function = Activation::Silu;
  bool gated = true;
  double reach = 5;

  Shapes shapes() const { return {{{rows, cols, -reach, reach}, {gated ? rows : 0, cols}}, {rows, cols}}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ActivationForward<T>{o.in[0], o.in[1], o.y, function});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::ActivationBackward<T>{o.in[0], o.in[1], o.dy, o.gradient[0], o.gradient[1], function});
  }
};

struct AddCase {
  Index rows = 0, cols = 0;

  Shapes shapes() const { return {{{rows, cols}, {rows, cols}}, {rows, cols}}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::Add<T>{o.in[0], o.in[1], o.y});
  }
};

struct RotateCase {
  Index rows = 0, cols = 0;
  op::Rotation rotation{};
  std::vector<Index> offsets{};

  Shapes shapes() const { return {.inputs = {{rows, cols}}, .output = {rows, cols}, .in_place = true}; }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::Rotate<T>{o.y, rotation, {offsets}});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::Rotate<T>{o.gradient[0], rotation, {offsets}, {}, true});
  }
};

struct AttentionCase {
  std::vector<Index> offsets{};
  Index heads = 0, kv_heads = 0, head_dim = 0;
  op::DistanceRule rule{};

  Shapes shapes() const {
    const Operand q{offsets.back(), heads * head_dim, -3, 3};
    const Operand kv{q.rows, kv_heads * head_dim};
    return {{q, kv, kv}, q, {q.rows, heads}};
  }
  template <class T>
  op::AttentionInputs<T> inputs(const Operands<T>& o) const {
    return {o.in[0], o.in[1], o.in[2], head_dim, rule, {offsets}};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::AttentionForward<T>{inputs(o), o.y, o.saved});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::AttentionBackward<T>{inputs(o), o.y, o.saved, o.dy, o.gradient[0], o.gradient[1], o.gradient[2]});
  }
};

struct ScanCase {
  enum class Family : std::uint8_t { Gla, GatedDeltaNet, Mamba2 };

  Family family = Family::Gla;
  std::vector<Index> offsets{};
  Index heads = 0, key_dim = 0, value_dim = 0;
  Index groups = heads;  ///< How many heads the shared inputs have: k, v and g in GLA, and q and k in Mamba-2.
  op::ScanMethod method = op::ScanMethod::Fastest;
  double low_decay = -0.2, high_decay = -0.001;

  op::ScanForm form() const {
    return {heads, key_dim, value_dim, family == Family::Gla, family == Family::GatedDeltaNet, 0.7};
  }
  Shapes shapes() const {
    const Index rows = offsets.back();
    const Index value_heads = family == Family::Gla ? groups : heads;
    const double key = std::sqrt(2.5 / static_cast<double>(key_dim));  // Near unit length, as the delta rule needs.
    return {{{rows, (family == Family::Mamba2 ? groups : heads) * key_dim},
             {rows, groups * key_dim, -key, key},
             {rows, value_heads * value_dim},
             {rows, value_heads * form().decay_dim(), low_decay, high_decay},
             {family == Family::Gla ? 0 : rows, heads, 0.05, 0.95}},
            {rows, heads * value_dim},
            {op::first_checkpoint(std::ssize(offsets) - 1, rows) * form().state_rows(), value_dim}};
  }
  template <class T, class U>
  static op::ScanTensors<T> tensors(const std::array<View<U>, 5>& views) {
    return {views[0], views[1], views[2], views[3], views[4]};
  }
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ScanForward<T>{tensors<const T>(o.in), form(), o.y, {offsets}, {}, o.saved, method});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::ScanBackward<T>{tensors<const T>(o.in), form(), o.dy, {offsets}, o.saved, tensors<T>(o.gradient)});
  }
};

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
