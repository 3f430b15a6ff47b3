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
  const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  const bool avx512_bf16 = avx512_vnni && __builtin_cpu_supports("avx512bf16");
  const bool avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & 1U << 4) != 0;
  constexpr unsigned amx_bits = 1U << 22 | 1U << 24 | 1U << 25;  // BF16, TILE and INT8
  const bool amx = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & amx_bits) == amx_bits;
  if (isa == Isa::Avx2) return avx2;
  if (isa == Isa::Avx2Vnni) return avx2 && avx_vnni;
  if (isa == Isa::Avx512) return avx512;
  if (isa == Isa::Avx512Vnni) return avx512_vnni;
  if (isa == Isa::Avx512Bf16) return avx512_bf16;
  if (isa == Isa::Amx) return avx512_bf16 && amx;
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long has_bf16 = 1UL << 14;  // HWCAP2_BF16, which older headers lack.
  const bool dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  if (isa == Isa::NeonDot) return dot;
  if (isa == Isa::NeonBf16) return dot && (getauxval(AT_HWCAP2) & has_bf16) != 0;
#endif
  return isa != Isa::Auto;
}

}  // namespace canon::detail
