// The recurrence of GLA, Gated DeltaNet and Mamba-2. Each head has a state S of key_dim × value_dim:
//
//   S' = diag(exp g_t) S        u_t = β_t (v_t - (delta_rule ? S'ᵀ k_t : 0))
//   S  = S' + k_t u_tᵀ          y_t = scale · Sᵀ q_t
#pragma once

#include <algorithm>
#include <array>
#include <canon/core/sequences.hpp>

namespace canon::op {

/// A forward scan saves its state once in this many tokens, and the backward scan recomputes the rest.
inline constexpr Index checkpoint_interval = 256;

/// The first checkpoint of sequence `i`, which starts at `first_row`. With i = count and first_row = rows, the total.
constexpr Index first_checkpoint(Index i, Index first_row) { return i + first_row / checkpoint_interval; }

/// Chunked works by matrix products and Recurrent token by token, with the same result to rounding. Fastest leaves the
/// choice to the back end.
enum class ScanMethod : std::uint8_t { Fastest, Chunked, Recurrent };

/// The recurrence of GLA, Gated DeltaNet and Mamba-2. Each head has a state S, and takes these steps for token t:
/// ```text
/// S' = diag(exp g_t) S        u_t = β_t (v_t - (delta_rule ? S'ᵀ k_t : 0))
/// S  = S' + k_t u_tᵀ          y_t = scale · Sᵀ q_t
/// ```
struct ScanForm {
  Index heads = 0;                 ///< How many states a sequence has.
  Index key_dim = 0;               ///< The rows of S, and a head's channels of q and k.
  Index value_dim = 0;             ///< The columns of S, and a head's channels of v and y.
  bool decay_per_channel = false;  ///< g has key_dim values for a head, not one.
  bool delta_rule = false;         ///< Needs one decay per head.
  double scale = 1;                ///< Multiplies y.

  /// The values of g for one head and token.
  constexpr Index decay_dim() const { return decay_per_channel ? key_dim : 1; }
  /// Rows of value_dim in one slot's state, or in one checkpoint.
  constexpr Index state_rows() const { return heads * key_dim; }
};

/// The inputs of a scan, or their gradients. Any of q, k, v and g may have fewer heads than the scan: each then
/// serves a run of neighbours.
template <class T>
struct ScanTensors {
  View<T> q{};     ///< [tokens, heads × key_dim]
  View<T> k{};     ///< [tokens, heads × key_dim]
  View<T> v{};     ///< [tokens, heads × value_dim]
  View<T> g{};     ///< Log-decays, never positive.
  View<T> beta{};  ///< [tokens, heads]. Left out, it is 1.
};

}  // namespace canon::op

namespace canon::detail {

/// Some rows of one head's inputs or gradients.
template <class T>
constexpr op::ScanTensors<T> scan_head(const op::ScanTensors<T>& all, const op::ScanForm& form, Index head, Index first,
                                       Index count) {
  const auto head_part = [&](View<T> view, Index size) {
    return head_of(view, {first, count}, head * (view.cols / size) / form.heads, size);
  };
  return {head_part(all.q, form.key_dim), head_part(all.k, form.key_dim), head_part(all.v, form.value_dim),
          head_part(all.g, form.decay_dim()), head_part(all.beta, 1)};
}

/// The checkpoint, of `rows` rows, that covers token `t` of sequence `i`.
template <class T>
constexpr View<T> checkpoint_of(View<T> checkpoints, Index rows, Index i, Sequence sequence, Index t) {
  return checkpoints.row_range((op::first_checkpoint(i, sequence.first) + t / op::checkpoint_interval) * rows, rows);
}
/// One head's part of it.
template <class T>
constexpr View<T> checkpoint_of(View<T> checkpoints, const op::ScanForm& form, Index i, Sequence sequence, Index head,
                                Index t) {
  return checkpoint_of(checkpoints, form.state_rows(), i, sequence, t).row_range(head * form.key_dim, form.key_dim);
}

template <class T>
void check_scan(const Arguments& arguments, const op::ScanTensors<const T>& in, const op::ScanForm& form,
                const Sequences& sequences) {
  arguments.expect(form.heads > 0 && form.key_dim > 0 && form.value_dim > 0, "heads and their sizes must be positive");
  arguments.expect(!form.delta_rule || !form.decay_per_channel, "the delta rule needs one decay per head");
  Index fewer = form.heads;
  const auto check_heads = [&](const char* name, View<const T> view, Index size) {
    arguments.shape(name, view, in.q.rows, view.cols);
    const Index heads = view.cols / size;
    arguments.expect(heads > 0 && view.cols % size == 0 && form.heads % heads == 0, name, " has ", view.cols,
                     " channels, which ", form.heads, " heads of ", size, " cannot share");
    if (heads == form.heads) return;
    arguments.expect(fewer == form.heads || fewer == heads, "shared inputs must have the same number of heads");
    fewer = heads;
  };
  check_heads("q", in.q, form.key_dim);
  check_heads("k", in.k, form.key_dim);
  check_heads("v", in.v, form.value_dim);
  check_heads("g", in.g, form.decay_dim());
  arguments.optional("beta", in.beta, in.q.rows, form.heads);
  check_offsets(arguments, sequences, in.q.rows);
}

}  // namespace canon::detail

namespace canon::op {

/// Runs the recurrence of ScanForm. No output may overlap another argument. On CUDA in F16, the state must stay within
/// that type's range, since it is rounded to be multiplied.
template <class T>
struct ScanForward {
  ScanTensors<const T> in{};     ///< A row for each token.
  ScanForm form{};               ///< The sizes, and which recurrence it is.
  View<T> y{};                   ///< [tokens, heads × value_dim]
  Sequences sequences{};         ///< Each continues the state of its slot.
  View<Accum<T>> state{};        ///< [slots × state_rows, value_dim]. Read, then updated. Left out, it is zeros.
  View<Accum<T>> checkpoints{};  ///< [checkpoints × state_rows, value_dim], for the backward pass; optional.
  ScanMethod method = ScanMethod::Fastest;  ///< Changes only the speed and the rounding.

  /// Refuses shapes that do not fit, and outputs that overlap inputs. Running it does this too.
  void check() const {
    const detail::Arguments arguments("ScanForward");
    detail::check_scan(arguments, in, form, sequences);
    arguments.shape("y", y, in.q.rows, form.heads * form.value_dim);
    detail::check_state(arguments, "state", state, form.state_rows(), form.value_dim, sequences);
    arguments.optional("checkpoints", checkpoints, first_checkpoint(sequences.count(), y.rows) * form.state_rows(),
                       form.value_dim);
    const auto& [q, k, v, g, beta] = std::array<detail::Extent, 5>{in.q, in.k, in.v, in.g, in.beta};
    arguments.apart({{"y", y}, {"state", state}, {"checkpoints", checkpoints}},
                    {{"q", q}, {"k", k}, {"v", v}, {"g", g}, {"beta", beta}});
  }
};

/// The gradients of ScanForward with respect to its inputs. There is none for the state.
template <class T>
struct ScanBackward {
  ScanTensors<const T> in{};           ///< As in the forward call.
  ScanForm form{};                     ///< As in the forward call.
  View<const T> dy{};                  ///< [tokens, heads × value_dim]
  Sequences sequences{};               ///< As in the forward call.
  View<const Accum<T>> checkpoints{};  ///< What the forward call wrote. They are required here.
  ScanTensors<T> gradients{};          ///< Overwritten.

  /// Refuses shapes that do not fit, and outputs that overlap inputs. Running it does this too.
  void check() const {
    const detail::Arguments arguments("ScanBackward");
    detail::check_scan(arguments, in, form, sequences);
    arguments.shape("dy", dy, in.q.rows, form.heads * form.value_dim);
    arguments.shape("checkpoints", checkpoints, first_checkpoint(sequences.count(), dy.rows) * form.state_rows(),
                    form.value_dim);
    arguments.shape("dq", gradients.q, dy.rows, in.q.cols);
    arguments.shape("dk", gradients.k, dy.rows, in.k.cols);
    arguments.shape("dv", gradients.v, dy.rows, in.v.cols);
    arguments.shape("dg", gradients.g, dy.rows, in.g.cols);
    arguments.shape("dbeta", gradients.beta, in.beta.rows, in.beta.cols);
    const auto& [q, k, v, g, beta] = std::array<detail::Extent, 5>{in.q, in.k, in.v, in.g, in.beta};
    const auto& [dq, dk, dv, dg, dbeta] =
        std::array<detail::Extent, 5>{gradients.q, gradients.k, gradients.v, gradients.g, gradients.beta};
    arguments.apart({{"dq", dq}, {"dk", dk}, {"dv", dv}, {"dg", dg}, {"dbeta", dbeta}},
                    {{"q", q}, {"k", k}, {"v", v}, {"g", g}, {"beta", beta}, {"dy", dy}, {"checkpoints", checkpoints}});
  }
};

}  // namespace canon::op
