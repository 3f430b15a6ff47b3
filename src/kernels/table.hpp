// The kernels of one instruction set and one scalar, as a table of pointers.
#pragma once

#include <canon/cpu/device.hpp>

namespace canon::detail {

/// Takes an operation that has passed its checks.
template <class Op>
using KernelPointer = void (*)(const Cpu&, const Op&, Arena&);

/// A table for a set with a bf16 dot product has only the two products, since no other kernel would differ.
template <class T>
struct KernelTable {
  Isa isa = Isa::Auto;
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define CANON_MEMBER(Op) KernelPointer<op::Op<T>> Op = nullptr;
  CANON_FOR_EACH_OP(CANON_MEMBER)
  CANON_FOR_EACH_FUSION(CANON_MEMBER)
#undef CANON_MEMBER
  KernelPointer<op::Advance> Advance = nullptr;
  /// Does nothing but independent multiply-adds, for a few milliseconds. Returns how many FLOPs those were.
  double (*peak_loop)() = nullptr;
};

/// The peak_loop in float of the device's instruction set.
double run_peak_loop(const Cpu& cpu);

}  // namespace canon::detail
