// What the choice of products needs to know about the processor, beyond its instruction sets.
#pragma once

#include <atomic>
#include <canon/cpu/isa.hpp>

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace canon::detail {

/// Intel's vdpbf16ps is slower than the two multiply-adds in float that it stands for.
inline bool bf16_dot_is_slow() {
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("intel") != 0;
#else
  return false;
#endif
}

/// Asks Linux, once, to let this process use AMX. That makes every signal frame 8 KiB larger, so nothing asks before it
/// has a product for the tiles. Linux refuses if a virtual machine hides them, or if a signal stack is too small.
inline bool tiles_are_granted() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr long request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
  constexpr long tile_data = 18;
  enum class Answer : std::uint8_t { None, Yes, No };
  static constinit std::atomic<Answer> answer = Answer::None;  // Asking twice does no harm, so this needs no lock.
  if (answer == Answer::None)
    answer = syscall(SYS_arch_prctl, request_permission, tile_data) == 0 ? Answer::Yes : Answer::No;
  return answer == Answer::Yes;
#else
  return false;
#endif
}

/// False if the set's matrix unit or bf16 dot product cannot or should not be used here.
inline bool bf16_unit_suits(Isa isa) {
  return isa == Isa::Amx ? tiles_are_granted() : isa != Isa::Avx512Bf16 || !bf16_dot_is_slow();
}

}  // namespace canon::detail
