// Every CPU kernel, for the instruction set that this file is compiled for.
#pragma once

#include <canon/cpu/kernels/activation.hpp>
#include <canon/cpu/kernels/adamw.hpp>
#include <canon/cpu/kernels/add.hpp>
#include <canon/cpu/kernels/attention.hpp>
#include <canon/cpu/kernels/blend.hpp>
#include <canon/cpu/kernels/canon.hpp>
#include <canon/cpu/kernels/canon_forms.hpp>
#include <canon/cpu/kernels/canon_sixteen.hpp>
#include <canon/cpu/kernels/channels_first.hpp>
#include <canon/cpu/kernels/cross_entropy.hpp>
#include <canon/cpu/kernels/embedding.hpp>
#include <canon/cpu/kernels/fusions.hpp>
#include <canon/cpu/kernels/gates.hpp>
#include <canon/cpu/kernels/linear.hpp>
#include <canon/cpu/kernels/memory.hpp>
#include <canon/cpu/kernels/norm.hpp>
#include <canon/cpu/kernels/rope.hpp>
#include <canon/cpu/kernels/routing.hpp>
#include <canon/cpu/kernels/scan.hpp>
#include <canon/cpu/kernels/selective_scan.hpp>
#include <canon/cpu/kernels/streams.hpp>

namespace canon::detail::inline CANON_ISA {

/// Runs the library's kernel on an operation that has passed its checks.
template <class Op>
void run_kernel(const Cpu& cpu, const Op& op, Arena& scratch) {
  const FloatMode mode;
  kernel(Launch(cpu, scratch), op);
}

}  // namespace canon::detail::inline CANON_ISA
