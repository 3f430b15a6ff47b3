// The instruction sets that the CPU kernels are built for.
#pragma once

#include <algorithm>
#include <array>
#include <canon/core/error.hpp>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace canon {

/// An instruction set for the CPU kernels. Each set gives the same results to rounding, but not the same bits.
enum class Isa : std::uint8_t {
  Auto,        ///< The best one that this program can run on this processor.
  Baseline,    ///< What every processor of its kind has. On x86-64 that is SSE2.
  Avx2,        ///< AVX2 with FMA, F16C, BMI and BMI2.
  Avx512,      ///< AVX-512 F, DQ, BW and VL.
  Avx512Bf16,  ///< Avx512Vnni, with a bf16 dot product for CpuOptions::bf16_products.
  Neon,        ///< What every 64-bit Arm processor has.
  NeonBf16,    ///< NeonDot, with a bf16 dot product for CpuOptions::bf16_products.
  Avx2Vnni,    ///< Avx2, with a dot product of bytes for Q8 and Q4 weights.
  Avx512Vnni,  ///< Avx512, with a dot product of bytes for Q8 and Q4 weights.
  Amx,         ///< Avx512Bf16, with Intel's matrix unit for bf16 and bytes.
  NeonDot,     ///< Neon, with a dot product of bytes for Q8 and Q4 weights.
};

namespace detail {

/// In the order of Isa.
inline constexpr std::array isa_names{"auto",     "baseline", "avx2",       "avx512", "avx512bf16", "neon",
                                      "neonbf16", "avx2vnni", "avx512vnni", "amx",    "neondot"};

/// The set that `isa` adds products to, and takes its other kernels from. A set with its own vectors gives Isa::Auto.
constexpr Isa parent_of(Isa isa) {
  switch (isa) {
    case Isa::Avx2Vnni: return Isa::Avx2;
    case Isa::Avx512Vnni: return Isa::Avx512;
    case Isa::Avx512Bf16: return Isa::Avx512Vnni;
    case Isa::Amx: return Isa::Avx512Bf16;
    case Isa::NeonDot: return Isa::Neon;
    case Isa::NeonBf16: return Isa::NeonDot;
    default: return Isa::Auto;
  }
}

/// What this program can run on this processor.
struct IsaSupport {
  std::span<const Isa> sets;  ///< The best is last.
  const char* remedy;         ///< How to get another, as the end of a message.
};

/// Defined beside the kernels: in cpu/kernels.hpp, or else in canon::compiled. A template may be left undefined here.
template <class = void>
IsaSupport isa_support();

}  // namespace detail

/// The set's name in lower case, as `--isa` takes it.
inline std::string to_string(Isa isa) { return detail::isa_names.at(static_cast<std::size_t>(isa)); }

/// The sets that CpuOptions::isa may name in this program on this processor, from the oldest to the best.
inline std::vector<Isa> available_isas() {
  const std::span<const Isa> sets = detail::isa_support().sets;
  return {sets.begin(), sets.end()};
}

namespace detail {

/// Refuses a set that this program cannot run here.
inline void check_isa(Isa isa) {
  if (isa == Isa::Auto) return;
  const IsaSupport support = isa_support();
  if (std::find(support.sets.begin(), support.sets.end(), isa) != support.sets.end()) return;
  std::string names;
  for (const Isa set : support.sets) names += join(names.empty() ? "" : ", ", to_string(set));
  fail("there are no ", to_string(isa), " kernels to run here, only ", names, support.remedy);
}

}  // namespace detail
}  // namespace canon
