// Gathers the lanes' accesses into requests, and counts what each would cost.
//
// Lanes run one after another, so a request is the n-th access that each made from one place in the code since the
// warp last stopped. Lanes that skip different turns of a loop are thus matched wrongly, which adds to the cost.
#include "counting.hpp"

#include <map>
#include <set>
#include <unordered_set>

namespace simt {
namespace {

constexpr std::uintptr_t sector = 32;
constexpr std::uintptr_t banks = 32;

/// The accesses of one instruction: for each lane, its addresses in order.
using Place = std::tuple<const void*, std::size_t, Direction, bool>;
using Addresses = std::array<std::vector<std::uintptr_t>, warp_size>;

struct Recorder {
  Recording recording;
  std::vector<Launch> launches{};
  std::map<Place, Addresses> pending{};
  std::unordered_set<std::uintptr_t> block_sectors{}, launch_sectors{};  ///< Twice the number, plus 1 if written.
  std::array<std::int64_t, 1024> copy_waits{};

  Counts& counts() { return launches.back().counts; }
};

Recorder* recorder = nullptr;

bool is_counting() { return recorder != nullptr && recorder->recording == Recording::Counted; }

/// `request` has an address for each lane, or zero.
void count_global(std::array<std::uintptr_t, warp_size> request, std::size_t bytes, Direction direction) {
  Counts& counts = recorder->counts();
  std::ranges::sort(request);
  std::uintptr_t done = 0;
  for (const std::uintptr_t address : request) {
    if (address == 0 || address + bytes <= done) continue;
    const std::uintptr_t start = std::max(address, done);
    const auto fresh = static_cast<std::int64_t>(address + bytes - start);
    counts.global_bytes += fresh;
    if (bytes == 16) counts.wide_bytes += fresh;
    for (auto i = std::max(start / sector, (done + sector - 1) / sector); i * sector < address + bytes; ++i) {
      counts.sector_bytes += sector;
      recorder->block_sectors.insert(2 * i + (direction == Direction::Write ? 1 : 0));
    }
    done = address + bytes;
  }
}

/// A pass serves 128 bytes: a whole warp of 4-byte accesses, half a warp of 8, or a quarter of 16. Within it, lanes
/// that want different words of one bank take turns.
void count_shared(const std::array<std::uintptr_t, warp_size>& request, std::size_t bytes) {
  const std::size_t together = 128 / std::clamp<std::size_t>(bytes, 4, 128);
  for (std::size_t first = 0; first < warp_size; first += together) {
    std::set<std::uintptr_t> words;
    for (std::size_t lane = first; lane < first + together; ++lane) {
      for (std::size_t i = 0; i < bytes && request[lane] != 0; i += 4) words.insert((request[lane] + i) / 4);
    }
    std::array<std::int64_t, banks> turns{};
    for (const std::uintptr_t word : words) ++turns[word % banks];
    recorder->counts().shared_passes += std::ranges::max(turns);
    recorder->counts().least_passes += words.empty() ? 0 : 1;
  }
}

}  // namespace

std::vector<Launch> record(Recording recording, const std::function<void()>& work) {
  Recorder fresh{.recording = recording};
  struct Scope {
    ~Scope() { recorder = nullptr; }
  } const scope;
  recorder = &fresh;
  work();
  return std::move(fresh.launches);
}

const char* run_recorded(const Launch& what, const std::function<const char*()>& work) {
  if (recorder == nullptr) return work();
  recorder->launches.push_back(what);
  if (recorder->recording == Recording::Planned) return nullptr;
  const char* failure = work();
  recorder->counts().launch_bytes = static_cast<std::int64_t>(recorder->launch_sectors.size() * sector);
  recorder->launch_sectors.clear();
  return failure;
}

void count_access(const void* place, const void* address, std::size_t bytes, Direction direction) {
  if (!is_counting() || !in_kernel()) return;
  const bool shared = is_shared_memory(address);
  if (address != nullptr && !shared && !is_device_memory(address, bytes)) return;
  recorder->pending[{place, bytes, direction, shared}][lane()].push_back(reinterpret_cast<std::uintptr_t>(address));
}

void count_copy_wait() {
  if (!is_counting()) return;
  recorder->counts().copy_waits = std::max(recorder->counts().copy_waits, ++recorder->copy_waits[thread_index()]);
}

void count_warp_stop() {
  if (!is_counting()) return;
  for (const auto& [place, lanes] : recorder->pending) {
    const auto& [instruction, bytes, direction, shared] = place;
    const std::size_t requests = std::ranges::max_element(lanes, {}, &Addresses::value_type::size)->size();
    for (std::size_t n = 0; n < requests; ++n) {
      std::array<std::uintptr_t, warp_size> request{};
      for (int lane = 0; lane < warp_size; ++lane) request[lane] = n < lanes[lane].size() ? lanes[lane][n] : 0;
      shared ? count_shared(request, bytes) : count_global(request, bytes, direction);
    }
  }
  recorder->pending.clear();
}

void count_block_end() {
  if (!is_counting()) return;
  recorder->counts().block_bytes += static_cast<std::int64_t>(recorder->block_sectors.size() * sector);
  recorder->launch_sectors.merge(recorder->block_sectors);
  recorder->block_sectors.clear();
  recorder->copy_waits.fill(0);
}

}  // namespace simt
