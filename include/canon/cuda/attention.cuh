// Chooses attention's kernels. Those in attention/ take 16-bit types with aligned heads of up to 128 channels, and the
// simple ones take the rest.
#pragma once

#include <canon/cuda/attention/backward.cuh>
#include <canon/cuda/attention/decoding.cuh>
#include <canon/cuda/attention/forward.cuh>
#include <canon/cuda/attention/simple.cuh>

namespace canon::detail::gpu {

/// Whether the fast kernels can take a call with these inputs and other views.
template <class T>
bool suits_fast_attention(const op::AttentionInputs<T>& in, const auto&... views) {
  constexpr int piece = widest<T>;
  return in.head_dim % piece == 0 && in.head_dim <= widest_head && allow_vectors<piece>(in.q, in.k, in.v, views...) &&
         ((views.rows < longest_distance) && ...) && built_for_tensor_cores();
}

template <int Channels, class T>
void fast_attention(const Launch& launch, const AttentionCall<op::AttentionForward<T>>& call, View<float> partials) {
  if (call.op.key_cache && call.sequences.longest <= most_decoded)
    return attend_by_splits<Channels>(launch, call, partials);
  attend_to_prompts<Channels>(launch, call);
  if (call.op.key_cache) append_to_caches(launch, call);
}

template <class T>
void kernel(const Launch& launch, const op::AttentionForward<T>& op) {
  const DeviceSequences sequences = upload(launch, op.in.sequences, op.y.rows);
  if constexpr (sizeof(T) == 2) {
    const AttentionCall call(op, sequences);
    const View<float> partials = room_for_partials(launch, call);  // A smaller call may need it, if this one does not.
    if (suits_fast_attention(op.in, op.y, op.key_cache, op.value_cache)) {
      return op.in.head_dim <= narrow_head ? fast_attention<narrow_head>(launch, call, partials)
                                           : fast_attention<widest_head>(launch, call, partials);
    }
  }
  simple_attention(launch, op, sequences);
}

template <class T>
void kernel(const Launch& launch, const op::AttentionBackward<T>& op) {
  const DeviceSequences sequences = upload(launch, op.in.sequences, op.y.rows);
  float* scratch = launch.arena().take<float>(2 * op.log_sum_exp.size());
  if constexpr (sizeof(T) == 2) {
    if (suits_fast_attention(op.in, op.y, op.dy, op.dq, op.dk, op.dv)) {
      const AttentionCall call(op, sequences);
      const View<float> terms{scratch, op.in.heads(), 2 * op.y.rows};
      return op.in.head_dim <= narrow_head ? differentiate_attention<narrow_head>(launch, call, terms)
                                           : differentiate_attention<widest_head>(launch, call, terms);
    }
  }
  simple_attention(launch, op, sequences, {scratch, op.y.rows, op.in.heads()});
}

}  // namespace canon::detail::gpu
