// The gates: limits on counts that need no card. docs/cuda-kernels.md gives the reason for each.
#pragma once

#include "machine_code.hpp"
#include "workload.hpp"

namespace audit {

/// All launches of one name in a workload.
struct KernelRow {
  std::string name;
  unsigned blocks = 0, threads = 0;  ///< Of the smallest launch at full length.
  Index launches = 0;                ///< At full length.
  simt::Counts counts{};             ///< On the slice.
  const MachineCode* code = nullptr;
};

inline double ratio(Index part, Index whole) {
  return whole == 0 ? 1 : static_cast<double>(part) / static_cast<double>(whole);
}

struct Measured {
  std::vector<KernelRow> kernels;
  Index tokens = 0;  ///< Of the slice.
  Index least_bytes = 0;

  simt::Counts total() const {
    simt::Counts sum;
    for (const KernelRow& kernel : kernels) sum += kernel.counts;
    return sum;
  }
};

/// Collects a sentence for each limit that does not hold.
class Verdict {
 public:
  void at_least(const std::string& what, double value, double least) {
    if (!(value >= least)) failures.push_back(detail::join(what, ": ", value, " is less than ", least));
  }
  /// A limit of zero is none.
  void at_most(const std::string& what, double value, double most) {
    if (most != 0 && !(value <= most)) failures.push_back(detail::join(what, ": ", value, " is more than ", most));
  }
  void expect(bool holds, const std::string& otherwise) {
    if (!holds) failures.push_back(otherwise);
  }

  std::vector<std::string> failures;
};

inline void check_kernel(Verdict& verdict, const Gates& gates, const Measured& measured, const KernelRow& kernel) {
  const auto is_in = [&](const std::vector<std::string>& names) { return std::ranges::count(names, kernel.name) > 0; };
  verdict.expect(!kernel.name.ends_with("_simple"), kernel.name + " is a fallback");
  if (is_in(gates.state_passes)) {
    verdict.at_least("blocks of " + kernel.name, kernel.blocks, 128);
    verdict.at_least("serial steps of " + kernel.name, ratio(kernel.counts.copy_waits, 1), 1);
    verdict.at_most("serial steps of " + kernel.name, ratio(kernel.counts.copy_waits, 1), ratio(measured.tokens, 64));
  } else if (ratio(kernel.counts.block_bytes, measured.total().block_bytes) >= 0.05) {
    verdict.at_least("blocks of " + kernel.name, kernel.blocks, ratio(gates.fewest_blocks, 1));
  }
  if (kernel.code == nullptr) return;
  verdict.at_most("registers of " + kernel.name, kernel.code->registers, gates.most_registers);
  for (std::size_t i = 0; i < 3 && is_in(gates.on_tensor_cores); ++i)
    verdict.expect(kernel.code->fewest[i] > 0, detail::join(kernel.name, " has no ", counted_instructions[i]));
  // The emulator counts the source's accesses, so this shows that nvcc did not take them all apart.
  if (kernel.counts.wide_bytes > 0) {
    verdict.expect(kernel.code->fewest[2] + kernel.code->fewest[3] + kernel.code->fewest[4] > 0,
                   kernel.name + " has no 16-byte access in its machine code");
  }
}

inline std::vector<std::string> failed_gates(const Gates& gates, const Measured& measured) {
  Verdict verdict;
  const simt::Counts total = measured.total();
  verdict.expect(total.global_bytes > 0, "no access was counted");
  verdict.at_least("share of each sector used", ratio(total.global_bytes, total.sector_bytes), 0.9);
  verdict.at_least("share moved 16 bytes at a time", ratio(total.wide_bytes, total.global_bytes),
                   gates.least_wide_share);
  verdict.at_most("passes over the banks", ratio(total.shared_passes, total.least_passes), 1.1);
  const double least = ratio(measured.least_bytes, 1);
  verdict.at_most("blocks' traffic", ratio(total.block_bytes, 1) / least, gates.most_block_traffic);
  verdict.at_most("launches' traffic", ratio(total.launch_bytes, 1) / least, gates.most_launch_traffic);
  for (const KernelRow& kernel : measured.kernels) check_kernel(verdict, gates, measured, kernel);
  for (const auto* names : {&gates.on_tensor_cores, &gates.state_passes}) {
    for (const std::string& name : *names)
      verdict.expect(std::ranges::count(measured.kernels, name, &KernelRow::name) > 0, name + " did not run");
  }
  return verdict.failures;
}

}  // namespace audit
