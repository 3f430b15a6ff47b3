// All that a layer can reach during one call. It is the same for training, prompts and decoding.
#pragma once

#include <canon/core/parameters.hpp>
#include <canon/core/sequences.hpp>
#include <canon/core/slots.hpp>
#include <canon/layers/observer.hpp>
#include <canon/layers/tape.hpp>
#include <span>

namespace canon {

/// All that a layer can reach during one call. It is the same for training, prompts and decoding.
template <class T, class Device>
struct Context {
  const Parameters<T, Device>& weights;  ///< Their device runs the call.
  Arena& arena;                          ///< The source of activations and scratch.
  Sequences sequences{};                 ///< How the rows divide into sequences, and the slot of each.
  detail::Slots<T>* slots = nullptr;     // Null when every sequence starts afresh.
  Tape<T, Device>* tape = nullptr;       ///< Null when no backward pass follows.
  const Token* tokens = nullptr;         ///< One for each row, in device memory. Null for a Stack.
  double* auxiliary_loss = nullptr;      ///< In device memory; layers add to it. Null unless training.
  double auxiliary_weight = 1;           ///< Multiplies what they add, and its gradient.
  bool recompute = false;                ///< As in BackpropOptions.
  detail::Observer<T>* observer = nullptr;
  Tensor<T> mixer_input{};  ///< What the latest mixer was given, for the Canon sites inside it and after it.

  /// True if a backward pass follows.
  bool training() const { return tape != nullptr; }

  /// Runs an operation on the weights' device, with scratch from the arena.
  template <class Op>
  void run(const Op& op) const {
    weights.device().run(op, arena);
  }

  /// Uninitialised activations.
  [[gnu::noinline]] Tensor<T> tensor(Index rows, Index cols) const {
    const View<T> values = arena.matrix<T>(rows, cols);
    return training() ? tape->track(values) : Tensor<T>{values};
  }

  /// Memory for what only the backward pass needs. Absent unless training.
  template <class U>
  View<U> saved(Index rows, Index cols) const {
    return training() ? arena.matrix<U>(rows, cols) : View<U>{};
  }

  /// When training, keeps `step` to be called with the tape in the backward pass.
  template <class Step>
  void record(const Step& step) const {
    if (training()) tape->record(step);
  }

  /// A copy of a host list in device memory, which lasts until the arena is rewound.
  template <class U>
  const U* upload(std::span<const U> host) const {
    return detail::uploaded(weights.device(), arena, host);
  }

  /// A state for all slots, or an absent view when every sequence starts afresh.
  View<T> state(State handle) const { return slots != nullptr ? slots->template view<T>(handle) : View<T>{}; }
  /// The same for a handle from Scope::recurrent_state.
  View<Accum<T>> recurrent_state(State handle) const {
    return slots != nullptr ? slots->template view<Accum<T>>(handle) : View<Accum<T>>{};
  }
  /// [slots, 1]: the tokens that came before this call.
  View<Index> positions() const { return slots != nullptr ? slots->positions() : View<Index>{}; }
};

}  // namespace canon
