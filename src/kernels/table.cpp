// One table of CPU kernels. cmake/Kernels.cmake compiles this file for each instruction set and scalar, with the
// table's name in CANON_TABLE, and then hides every symbol but that one.
#include "table.hpp"

#include <canon/cpu/kernels/product_kernels.hpp>
#ifndef CANON_TABLE_HAS_ONLY_PRODUCTS
#include <canon/cpu/kernels/all.hpp>
#endif

namespace canon::detail {
namespace {

using Scalar = CANON_TABLE_SCALAR;

[[maybe_unused]] double peak_loop() {
  using Floats = Pack<float>;
  constexpr int chains = vector_registers / 4 + 8;  // At least latency times issue width on current cores.
  constexpr int rounds = 1 << 20;
  // Volatile hides the value from the optimiser. With AVX-512, g++ 12 can lose the store to a float that goes through
  // benchmark::DoNotOptimize, and the loop then runs on whatever the stack held.
  const volatile float hidden_start = 0.5F;
  const float start = hidden_start;
  const Floats factor(start);
  std::array<Floats, chains> sums;
  CANON_UNROLL
  for (int i = 0; i < chains; ++i) sums[i] = start + static_cast<float>(i);
  for (int round = 0; round < rounds; ++round) {
    CANON_UNROLL
    for (int i = 0; i < chains; ++i) sums[i] = mul_add(factor, factor, sums[i]);
  }
  float total = 0;
  CANON_UNROLL
  for (int i = 0; i < chains; ++i) total += sum(sums[i]);
  // No step rounds, so any other total means that the compiler has made some other loop.
  constexpr double expected = Floats::size * chains * (0.5 * chains + 0.25 * rounds);
  require(total == expected, "the loop that finds the peak gave ", static_cast<double>(total), ", not ", expected);
  return 2.0 * chains * rounds * Floats::size;
}

template <class T>
constexpr KernelTable<T> filled_table() {
  KernelTable<T> table{.isa = compiled_isa};
  if constexpr (std::same_as<T, float>) table.products = &compiled_products<>;
#ifndef CANON_TABLE_HAS_ONLY_PRODUCTS
#define CANON_FILL(Op) table.Op = &run_kernel<op::Op<T>>;
  CANON_FOR_EACH_OP(CANON_FILL)
  CANON_FOR_EACH_FUSION(CANON_FILL)
#define CANON_FILL_SIXTEEN_BITS(Op)           \
  table.Op##Bf16 = &run_kernel<op::Op<Bf16>>; \
  table.Op##F16 = &run_kernel<op::Op<F16>>;
  if constexpr (std::same_as<T, float>) {
    CANON_FOR_EACH_SIXTEEN_BIT_OP(CANON_FILL_SIXTEEN_BITS)
  }
  table.Advance = &run_kernel<op::Advance>;
  table.peak_loop = &peak_loop;
#endif
  return table;
}

}  // namespace

// A constant, so that no instruction of this set runs until the dispatcher has asked the processor.
extern "C" constinit const KernelTable<Scalar> CANON_TABLE = filled_table<Scalar>();

}  // namespace canon::detail
