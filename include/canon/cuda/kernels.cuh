// Every CUDA kernel. nvcc needs --extended-lambda and --expt-relaxed-constexpr, which the target canon::cuda sets.
#pragma once

#include <canon/cuda/activation.cuh>
#include <canon/cuda/adamw.cuh>
#include <canon/cuda/add.cuh>
#include <canon/cuda/attention.cuh>
#include <canon/cuda/blend.cuh>
#include <canon/cuda/canon.cuh>
#include <canon/cuda/canon_forms.cuh>
#include <canon/cuda/channels_first.cuh>
#include <canon/cuda/cross_entropy.cuh>
#include <canon/cuda/decoding.cuh>
#include <canon/cuda/embedding.cuh>
#include <canon/cuda/fusions.cuh>
#include <canon/cuda/gates.cuh>
#include <canon/cuda/linear.cuh>
#include <canon/cuda/memory.cuh>
#include <canon/cuda/norm.cuh>
#include <canon/cuda/rope.cuh>
#include <canon/cuda/routing.cuh>
#include <canon/cuda/scan.cuh>
#include <canon/cuda/selective_scan.cuh>
#include <canon/cuda/streams.cuh>

template <class Op>
void canon::detail::run_on_cuda(const Cuda& cuda, const Op& op, Arena& scratch) {
  if (!run_override(cuda, op, scratch)) gpu::kernel(gpu::Launch(cuda, scratch), op);
}
