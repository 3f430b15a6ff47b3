// GLA, Gated DeltaNet and Mamba-2: which kernels take a call.
#pragma once

#include <canon/cuda/scan/passes.cuh>
#include <canon/cuda/scan/simple.cuh>
#include <canon/cuda/scan_step.cuh>

namespace canon::detail::gpu {

/// Forward or backward. Both sets of kernels keep the same checkpoints, so each direction chooses for itself.
template <class T, template <class> class Op>
void scan_in_chunks(const Launch& launch, const Op<T>& op, const DeviceSequences& sequences) {
  const auto simple = [&] { scan_simply(launch, op, sequences); };
  if constexpr (sizeof(T) == 2) {
    const bool fast = scan::fits_tensor_cores(op.form, op.in) && (launch.is_measuring() || scan::is_aligned(op));
    launch.either(fast, [&] { scan::run_passes(launch, op, sequences); }, simple);
  } else {
    simple();
  }
}

template <class T>
void kernel(const Launch& launch, const op::ScanForward<T>& op) {
  if (!scanned_by_steps(launch, op)) scan_in_chunks(launch, op, upload(launch, op.sequences, op.y.rows));
}

template <class T>
void kernel(const Launch& launch, const op::ScanBackward<T>& op) {
  scan_in_chunks(launch, op, upload(launch, op.sequences, op.dy.rows));
}

}  // namespace canon::detail::gpu
