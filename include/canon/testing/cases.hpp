// The public operations as cases for Kernel.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/testing/kernel.hpp>
#include <vector>

namespace canon::testing {

/// op::CanonForward and op::CanonBackward.
struct CanonCase {
  Index rows = 0, cols = 0, taps = 4;                ///< The tokens, the channels and K.
  bool bias = false, residual = true, silu = false;  ///< Which terms the operation has.
  std::vector<Index> offsets{};                      ///< As in Sequences.
  bool history = false;        ///< Whether each sequence continues a random history, which is the operands' `state`.
  std::vector<Index> slots{};  ///< As in Sequences.

  /// The inputs are x, the taps and the bias.
  Shapes shapes() const {
    const Index slot_count = slots.empty() ? Sequences{offsets}.count() : std::ranges::max(slots) + 1;
    return {.inputs = {{rows, cols}, parameter(taps, cols), parameter(bias ? 1 : 0, cols)},
            .output = {rows, cols},
            .state = {history ? slot_count * (taps - 1) : 0, cols}};
  }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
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
  ///@}
};

/// op::ChannelsFirstForward and op::ChannelsFirstBackward.
struct ChannelsFirstCase {
  Index sequences = 1, channels = 0, tokens = 0, taps = 4;  ///< x is [sequences × channels, tokens].
  bool bias = false, residual = true, silu = false;         ///< Which terms the operation has.

  /// The inputs are x, the taps and the bias.
  Shapes shapes() const {
    const Operand x{.rows = sequences * channels, .cols = tokens};
    return {.inputs = {x, parameter(channels, taps), parameter(bias ? 1 : 0, channels)}, .output = x};
  }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ChannelsFirstForward<T>{
        .x = o.in[0], .taps = o.in[1], .y = o.y, .bias = o.in[2], .residual = residual, .silu = silu});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::ChannelsFirstBackward<T>{.x = o.in[0],
                                     .taps = o.in[1],
                                     .dy = o.dy,
                                     .dx = o.gradient[0],
                                     .dtaps = o.sum[1],
                                     .bias = o.in[2],
                                     .residual = residual,
                                     .silu = silu,
                                     .dbias = o.sum[2]});
  }
  ///@}
};

/// op::LinearForward and op::LinearBackward.
struct LinearCase {
  Index rows = 0, inputs = 0, outputs = 0;  ///< x is [rows, inputs], and y is [rows, outputs].
  bool bias = false;                        ///< Whether there is one.
  std::vector<Index> groups{};              ///< As in op::Weight, if there are experts.

  /// The number of matrices, which is 1 without groups.
  Index experts() const { return groups.empty() ? 1 : std::ssize(groups) - 1; }
  /// The inputs are x, the experts' matrices one below another, and the bias.
  Shapes shapes() const {
    return {{{rows, inputs}, parameter(experts() * outputs, inputs), parameter(bias ? 1 : 0, outputs)},
            {rows, outputs},
            {},
            false,
            {},
            groups};
  }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::LinearForward<T>{o.in[0], {slices(o.in[1]), experts(), o.indices}, o.y, o.in[2]});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::LinearBackward<T>{
        o.in[0], {slices(o.in[1]), experts(), o.indices}, o.dy, o.gradient[0], o.sum[1], o.sum[2]});
  }
  ///@}
  /// Cuts the second input into a matrix for each expert.
  template <class T>
  std::vector<AnyView> slices(View<T> weight) const {
    std::vector<AnyView> each(experts());
    for (Index e = 0; e < experts(); ++e) each[e] = weight.row_range(e * outputs, outputs);
    return each;
  }
};

/// op::NormForward and op::NormBackward.
struct NormCase {
  Index rows = 0, cols = 0;  ///< The shape of x.
  op::Norm norm{};           ///< Its groups must divide `cols`.
  bool gain = true;          ///< Whether there is one.

  /// The inputs are x and the gain.
  Shapes shapes() const { return {{{rows, cols}, parameter(gain ? 1 : 0, cols / norm.groups)}, {rows, cols}}; }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::NormForward<T>{o.in[0], o.in[1], o.y, norm});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::NormBackward<T>{o.in[0], o.in[1], o.dy, o.gradient[0], o.sum[1], norm});
  }
  ///@}
};

/// op::ActivationForward and op::ActivationBackward.
struct ActivationCase {
  Index rows = 0, cols = 0;                ///< The shape of x.
  Activation function = Activation::Silu;  ///< What x goes through.
  bool gated = true;                       ///< Whether a value multiplies the result.
  double reach = 5;                        ///< x is drawn between plus and minus this.

  /// The inputs are x and the value.
  Shapes shapes() const { return {{{rows, cols, -reach, reach}, {gated ? rows : 0, cols}}, {rows, cols}}; }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ActivationForward<T>{o.in[0], o.in[1], o.y, function});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::ActivationBackward<T>{o.in[0], o.in[1], o.dy, o.gradient[0], o.gradient[1], function});
  }
  ///@}
};

/// op::Add, which has no backward pass.
struct AddCase {
  Index rows = 0, cols = 0;  ///< The shape of both inputs.

  /// The inputs are a and b.
  Shapes shapes() const { return {{{rows, cols}, {rows, cols}}, {rows, cols}}; }
  /// Passes the operation to `run`.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::Add<T>{o.in[0], o.in[1], o.y});
  }
};

/// op::Rotate, whose backward pass is its inverse.
struct RotateCase {
  Index rows = 0, cols = 0;      ///< The shape of x.
  op::Rotation rotation{};       ///< Its heads must fit in `cols`.
  std::vector<Index> offsets{};  ///< As in Sequences.

  /// The one input is x, which is rotated in place.
  Shapes shapes() const { return {.inputs = {{rows, cols}}, .output = {rows, cols}, .in_place = true}; }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::Rotate<T>{o.y, rotation, {offsets}});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::Rotate<T>{o.gradient[0], rotation, {offsets}, {}, true});
  }
  ///@}
};

/// op::AttentionForward and op::AttentionBackward, with no cache.
struct AttentionCase {
  std::vector<Index> offsets{};                 ///< As in Sequences, but required: the last is the number of rows.
  Index heads = 0, kv_heads = 0, head_dim = 0;  ///< As in op::AttentionInputs.
  op::DistanceRule rule{};                      ///< By default, plain causal attention.

  /// The inputs are q, k and v, and the log-sum-exp is saved.
  Shapes shapes() const {
    const Operand q{offsets.back(), heads * head_dim, -3, 3};
    const Operand kv{q.rows, kv_heads * head_dim};
    return {{q, kv, kv}, q, {q.rows, heads}};
  }
  /// What both passes read.
  template <class T>
  op::AttentionInputs<T> inputs(const Operands<T>& o) const {
    return {o.in[0], o.in[1], o.in[2], head_dim, rule, {offsets}};
  }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::AttentionForward<T>{inputs(o), o.y, o.saved});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::AttentionBackward<T>{inputs(o), o.y, o.saved, o.dy, o.gradient[0], o.gradient[1], o.gradient[2]});
  }
  ///@}
};

/// op::ScanForward and op::ScanBackward, from a state of zeros.
struct ScanCase {
  /// Gla has a decay for each channel. GatedDeltaNet and Mamba2 have one for each head, and β.
  enum class Family : std::uint8_t { Gla, GatedDeltaNet, Mamba2 };

  Family family = Family::Gla;                  ///< Whose recurrence it is.
  std::vector<Index> offsets{};                 ///< As in Sequences, but required: the last is the number of rows.
  Index heads = 0, key_dim = 0, value_dim = 0;  ///< As in op::ScanForm.
  Index groups = heads;  ///< How many heads the shared inputs have: k, v and g in GLA, and q and k in Mamba-2.
  op::ScanMethod method = op::ScanMethod::Fastest;  ///< Of the forward pass.
  double low_decay = -0.2, high_decay = -0.001;     ///< The range that the log-decays are drawn from.

  /// The family's, with a scale of 0.7.
  op::ScanForm form() const {
    return {heads, key_dim, value_dim, family == Family::Gla, family == Family::GatedDeltaNet, 0.7};
  }
  /// The inputs are q, k, v, g and β, and the checkpoints are saved.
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
  /// Names the five inputs, or their gradients.
  template <class T, class U>
  static op::ScanTensors<T> tensors(const std::array<View<U>, 5>& views) {
    return {views[0], views[1], views[2], views[3], views[4]};
  }
  ///@{
  /// Passes `run` the operation of that pass, on the operands.
  template <class T>
  void forward(const auto& run, const Operands<T>& o) const {
    run(op::ScanForward<T>{tensors<const T>(o.in), form(), o.y, {offsets}, {}, o.saved, method});
  }
  template <class T>
  void backward(const auto& run, const Operands<T>& o) const {
    run(op::ScanBackward<T>{tensors<const T>(o.in), form(), o.dy, {offsets}, o.saved, tensors<T>(o.gradient)});
  }
  ///@}
};

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
