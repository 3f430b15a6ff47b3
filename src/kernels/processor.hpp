// Which instruction sets the processor at hand can run.
#pragma once

#include <canon/cpu/isa.hpp>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace canon::detail {

/// The features are those that cmake/Kernels.cmake turns on for each set.
inline bool processor_has(Isa isa) {
#ifdef __x86_64__
  __builtin_cpu_init();  // A static initialiser may get here before the runtime has done this.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c =
      __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;  // Older clangs cannot name it.
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (isa == Isa::Avx2) return avx2;
  if (isa == Isa::Avx512) return avx512;
  if (isa == Isa::Avx512Bf16) return avx512 && __builtin_cpu_supports("avx512bf16");
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long has_bf16 = 1UL << 14;  // HWCAP2_BF16, which older headers lack.
  if (isa == Isa::NeonBf16) return (getauxval(AT_HWCAP2) & has_bf16) != 0;
#endif
  return isa != Isa::Auto;
}

}  // namespace canon::detail
