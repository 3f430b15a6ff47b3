// The kernels of one instruction set and one scalar, as a table of pointers.
#pragma once

#include <canon/cpu/products.hpp>

namespace canon::detail {

/// Calls X with the name of each operation that the CPU also runs on 16-bit activations.
#define CANON_FOR_EACH_SIXTEEN_BIT_OP(X) \
  X(CanonForward) X(CanonBackward) X(ChannelsFirstForward) X(ChannelsFirstBackward)

/// The table of a set that has a parent holds only `products`, since no other kernel would differ.
template <class T>
struct KernelTable {
  Isa isa = Isa::Auto;
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define CANON_MEMBER(Op) KernelPointer<op::Op<T>> Op = nullptr;
  CANON_FOR_EACH_OP(CANON_MEMBER)
  CANON_FOR_EACH_FUSION(CANON_MEMBER)
#undef CANON_MEMBER
// These are null for double.
#define CANON_MEMBERS(Op)                         \
  KernelPointer<op::Op<Bf16>> Op##Bf16 = nullptr; \
  KernelPointer<op::Op<F16>> Op##F16 = nullptr;
  CANON_FOR_EACH_SIXTEEN_BIT_OP(CANON_MEMBERS)
#undef CANON_MEMBERS
  KernelPointer<op::Advance> Advance = nullptr;
  ProductKernels (*products)(bool use_unit) = nullptr;  ///< Null for double.
  /// Does nothing but independent multiply-adds, for a few milliseconds. Returns how many FLOPs those were.
  double (*peak_loop)() = nullptr;
};

/// The peak_loop in float of the device's instruction set.
double run_peak_loop(const Cpu& cpu);

}  // namespace canon::detail
