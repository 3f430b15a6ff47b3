// What the emulator can count of the work that is queued.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace simt {

/// A request is one instruction of one warp. A sector is 32 aligned bytes of global memory.
struct Counts {
  std::int64_t global_bytes = 0;  ///< The distinct bytes of each request.
  std::int64_t wide_bytes = 0;    ///< Those of them that lanes moved 16 at a time.
  std::int64_t sector_bytes = 0;  ///< The whole sectors of each request.
  std::int64_t block_bytes =
      0;  ///< The sectors that each block read, and those it wrote. These must pass the L1 cache.
  std::int64_t launch_bytes = 0;   ///< The same for the whole launch. These must pass the L2 cache.
  std::int64_t shared_passes = 0;  ///< Over the 32 banks of shared memory.
  std::int64_t least_passes = 0;   ///< What the same requests would take with no conflicts.
  std::int64_t copy_waits = 0;     ///< The most times that one thread waited for asynchronous copies.

  Counts& operator+=(const Counts& more) {
    global_bytes += more.global_bytes;
    wide_bytes += more.wide_bytes;
    sector_bytes += more.sector_bytes;
    block_bytes += more.block_bytes;
    launch_bytes += more.launch_bytes;
    shared_passes += more.shared_passes;
    least_passes += more.least_passes;
    copy_waits = std::max(copy_waits, more.copy_waits);
    return *this;
  }
};

/// A kernel. A copy, a clearing or a call of a library counts as one with no blocks.
struct Launch {
  const char* name = "";
  unsigned blocks = 0, threads = 0;
  std::size_t shared_bytes = 0;
  Counts counts{};
};

enum class Recording : std::uint8_t {
  Launches,  ///< Kernels run as usual.
  Planned,   ///< Nothing runs, so any size is quick.
  Counted,   ///< Accesses are counted too. The kernels must have been compiled as for the target simt_counting.
};

/// Calls `work`, and returns what it queued.
std::vector<Launch> record(Recording recording, const std::function<void()>& work);

}  // namespace simt
