// The floating-point environment that the library computes in, whatever the host has set.
#pragma once

#include <cstdint>

namespace canon::detail {

/// While it lives, this thread rounds to nearest and traps nothing. Kernels rely on both: exp rounds by adding a large
/// number, and overflows by design. It uses the control register, since <cfenv> is slower than a small kernel.
class FloatMode {
 public:
  /// Decays produce subnormal numbers, and many processors are slow on them, so kernels treat them as zero.
  enum class Subnormals : std::uint8_t { Keep, Flush };

  explicit FloatMode(Subnormals subnormals = Subnormals::Keep) : hosts_(read()) {
    const Register ours = (hosts_ & ~controls) | standard | (subnormals == Subnormals::Flush ? flush : 0);
    differs_ = ours != hosts_;
    if (differs_) write(ours);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() {
    if (differs_) write(hosts_);
  }

 private:
  // `controls` are the bits for traps, rounding and subnormal numbers, and `standard` is their default.
#ifdef __SSE2__
  using Register = std::uint32_t;
  static constexpr Register controls = 0xffc0, standard = 0x1f80, flush = 0x8040;
  static Register read() {
    Register mode = 0;
    asm volatile("stmxcsr %0" : "=m"(mode));
    return mode;
  }
  static void write(Register mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Register = std::uint64_t;
  static constexpr Register controls = 0x1c09f00, standard = 0, flush = 0x1000000;
  static Register read() {
    Register mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Register mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Register = unsigned;
  static constexpr Register controls = 0, standard = 0, flush = 0;
  static Register read() { return 0; }
  static void write(Register /*mode*/) {}
#endif

  Register hosts_;
  bool differs_ = false;
};

}  // namespace canon::detail
