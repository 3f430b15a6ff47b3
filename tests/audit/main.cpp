// gpu_audit [--listing FILE] [PART OF A NAME]: prints the counts of each workload, and fails if a gate does not hold.
// The listing is cuobjdump's. Without one, the gates on machine code are left out.
#include <cstdio>
#include <fstream>
#include <span>

#include "gates.hpp"

using namespace audit;

namespace {

using Listing = std::map<std::string, MachineCode>;

Measured measure(const Workload& workload, const Listing& listing) {
  Stage whole(full_tokens, simt::Recording::Planned);
  workload.run(whole);
  Stage slice(workload.slice, simt::Recording::Counted);
  workload.run(slice);

  Measured measured{.kernels = {}, .tokens = workload.slice, .least_bytes = slice.least_bytes};
  const auto find = [&](const char* name) { return std::ranges::find(measured.kernels, name, &KernelRow::name); };
  for (const simt::Launch& launch : whole.launches) {
    if (find(launch.name) == measured.kernels.end()) {
      require(listing.empty() || launch.blocks == 0 || listing.contains(launch.name), "the listing lacks ",
              launch.name);
      measured.kernels.push_back({.name = launch.name,
                                  .blocks = launch.blocks,
                                  .threads = launch.threads,
                                  .code = listing.contains(launch.name) ? &listing.at(launch.name) : nullptr});
    }
    KernelRow& kernel = *find(launch.name);
    kernel.blocks = std::min(kernel.blocks, launch.blocks);
    ++kernel.launches;
    require(std::ranges::count(slice.launches, kernel.name, &simt::Launch::name) > 0, workload.name,
            ": the slice does not run ", launch.name);
  }
  for (const simt::Launch& launch : slice.launches) {
    require(find(launch.name) != measured.kernels.end(), workload.name, ": only the slice runs ", launch.name);
    find(launch.name)->counts += launch.counts;
  }
  return measured;
}

void print_counts(const simt::Counts& counts, Index least_bytes) {
  std::printf(" %6.1f%% %6.1f%% %6.2f %7.3f %7.3f", 100 * ratio(counts.global_bytes, counts.sector_bytes),
              100 * ratio(counts.wide_bytes, counts.global_bytes), ratio(counts.shared_passes, counts.least_passes),
              ratio(counts.block_bytes, least_bytes), ratio(counts.launch_bytes, least_bytes));
}

void print(const std::string& name, const Measured& measured) {
  std::printf("%-56s", name.c_str());
  print_counts(measured.total(), measured.least_bytes);
  for (const KernelRow& kernel : measured.kernels) {
    std::printf("\n  %-32s %4td %8u %7u", kernel.name.c_str(), kernel.launches, kernel.blocks, kernel.threads);
    print_counts(kernel.counts, measured.least_bytes);
    std::printf(" %5td", Index{kernel.counts.copy_waits});
    if (kernel.code == nullptr) continue;
    std::printf(" %9d %6d", kernel.code->registers, kernel.code->instructions);
    for (const int count : kernel.code->fewest) std::printf(" %6d", count);
  }
  std::puts("");
}

}  // namespace

int main(int argc, char** argv) try {
  std::span<char*> arguments(argv + 1, argc - 1);
  Listing listing;
  if (arguments.size() >= 2 && std::string_view(arguments[0]) == "--listing") {
    std::ifstream file(arguments[1]);
    listing = read_machine_code(file);
    arguments = arguments.subspan(2);
  }
  require(arguments.size() <= 1, "usage: gpu_audit [--listing FILE] [PART OF A NAME]");
  Index chosen = 0;
  const auto choose = [&](const std::string& name) {
    const bool wanted = arguments.empty() || name.find(arguments[0]) != std::string::npos;
    chosen += wanted ? 1 : 0;
    return wanted;
  };

  Verdict verdict;
  std::puts(
      "operation and its kernels      launches   blocks threads  sector 16-byte  banks   block  launch waits registers "
      "  code"
      "   HMMA   LDSM LDGSTS LDG128 STG128");
  for (const Workload& workload : Added<Workload>::all()) {
    if (!choose(workload.name)) continue;
    const Measured measured = measure(workload, listing);
    print(workload.name, measured);
    for (const std::string& failure : failed_gates(workload.gates, measured))
      verdict.expect(false, workload.name + ": " + failure);
  }
  for (const LaunchCount& count : Added<LaunchCount>::all()) {
    if (!choose(count.name)) continue;
    const std::vector<simt::Launch> launches = count.launches();
    std::printf("\n%s: %zu launches\n ", count.name.c_str(), launches.size());
    for (const simt::Launch& launch : launches) std::printf(" %s", launch.name);
    std::puts("");
    verdict.at_most(count.name + ": launches", ratio(std::ssize(launches), 1), ratio(count.most, 1));
  }
  for (const auto& [name, code] : listing) verdict.expect(code.stack_bytes == 0, name + " uses local memory");
  require(chosen > 0, "no workload has that name");

  for (const std::string& failure : verdict.failures) std::printf("FAILED: %s\n", failure.c_str());
  if (!verdict.failures.empty()) return 1;
  std::puts(listing.empty() ? "\nThe gates on counts hold. No machine code was read." : "\nEvery gate holds.");
} catch (const std::exception& error) {
  std::printf("gpu_audit: %s\n", error.what());
  return 2;
}
