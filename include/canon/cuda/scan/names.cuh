// The kernels of the scans on tensor cores, as a profiler shows them. "delta" is for the delta rule, and "channel" for
// a decay for each channel.
#pragma once

#include <canon/cuda/launch.cuh>

namespace canon::detail::gpu {

// Both directions start with one of these, over all chunks at once.
CANON_KERNEL(scan_scores);
CANON_KERNEL(scan_delta_scores);
CANON_KERNEL(scan_channel_scores);

// Then they find the state that enters each chunk, which the forward one turns into outputs.
CANON_KERNEL(scan_states);
CANON_KERNEL(scan_delta_states);
CANON_KERNEL(scan_outputs);

// The backward one finds the gradients of the states, and with them those of the values.
CANON_KERNEL(scan_state_gradients);
CANON_KERNEL(scan_delta_state_gradients);

// It ends with the other gradients, and sums those that heads share.
CANON_KERNEL(scan_gradients);
CANON_KERNEL(scan_delta_gradients);
CANON_KERNEL(scan_channel_gradients);
CANON_KERNEL(scan_fold_heads);
CANON_KERNEL(scan_fold_decays);

}  // namespace canon::detail::gpu
