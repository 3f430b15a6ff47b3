// The CPU back end from the headers alone. It has one instruction set, which the compiler's flags choose. A kernel is
// compiled only for the operations and scalars that a file runs.
#pragma once

#include <canon/cpu/kernels/all.hpp>
#include <canon/cpu/kernels/product_kernels.hpp>
#include <canon/cpu/processor.hpp>

template <class>
[[gnu::noinline]] canon::detail::ProductKernels canon::detail::product_kernels(const Cpu& /*cpu*/) {
  return compiled_products(bf16_unit_suits(compiled_isa));
}

template <class>
[[gnu::noinline]] canon::detail::IsaSupport canon::detail::isa_support() {
  return {.sets = {&compiled_isa, 1}, .remedy = "; to choose at run time, link the CMake target canon::compiled"};
}

template <class Op>
[[gnu::noinline]] void canon::detail::run_on_cpu(const Cpu& cpu, const Op& op, Arena& scratch) {
  if (!run_override(cpu, op, scratch)) run_kernel(cpu, op, scratch);
}
