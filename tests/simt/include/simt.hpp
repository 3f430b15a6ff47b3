// Runs CUDA kernels on the CPU, a fiber for each thread. The other headers here stand in for NVIDIA's, on top of this.
// A stand-in promises no more than the real thing: what is undefined there is NaN here, or an error.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <simt_counts.hpp>

namespace simt {

/// In which order blocks, warps and lanes run. Each warp runs as far ahead as it may.
enum class Order : std::uint8_t { Forward, Reverse, Random };
void set_order(Order order);

/// Runs `kernel` in every thread. Returns null, or what went wrong.
const char* run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes, const std::function<void()>& kernel);

/// The runtime's side of a launch: its limits, its stream, and graph capture.
cudaError_t launch(const cudaLaunchConfig_t& config, const void* function, const char* name,
                   const std::function<void()>& kernel);

/// Runs `work` as the device, now or when a graph is replayed. Device memory is poisoned at all other times.
cudaError_t enqueue(cudaStream_t stream, const Launch& what, const std::function<const char*()>& work);

/// Notes that work on `stream` uses `memory`. False if work on another stream may still be using it.
bool claim(cudaStream_t stream, const void* memory);

/// True if these bytes are within one allocation of device memory.
bool is_device_memory(const void* start, std::size_t bytes);

/// From now on any address is both the host's and the card's. It is for tensors that another library allocates.
void share_all_memory();

// For device code.
unsigned thread_index();
unsigned block_index();
unsigned grid_size();
/// A heap block of exactly the size that the launch asked for, full of NaN when the block starts.
std::byte* shared_memory();
void sync_block(int line);
void sync_warp();
/// Fails the launch, and does not return.
[[noreturn]] void trap(const char* reason);

inline constexpr int warp_size = 32;
inline constexpr std::size_t exchange_bytes = 64;

/// Waits for the whole warp, and returns what each lane gave, exchange_bytes apart. It does not order memory.
const std::byte* exchange(const void* value, std::size_t bytes);

/// The same, but the last lane to arrive calls `combine` on all that was given, and may change it.
const std::byte* exchange(const void* value, std::size_t bytes, void (*combine)(std::byte* all));

/// An asynchronous copy that a thread has started and not yet waited for.
struct Copy {
  void* to;
  std::array<std::byte, 16> bytes;
  unsigned group;
};
void start_copy(void* to, const std::array<std::byte, 16>& bytes);
void commit_copies();
/// Takes this thread's oldest copy that is not in its latest `pending` groups, if there is one.
const Copy* next_due_copy(unsigned pending);

template <class T>
T from_lane(const std::byte* exchanged, int lane) {
  T value;
  std::memcpy(&value, exchanged + lane * exchange_bytes, sizeof value);
  return value;
}

inline int lane() { return static_cast<int>(thread_index()) % warp_size; }

/// All bits set, which is NaN in every floating-point type.
template <class T>
T undefined() {
  T value;
  std::memset(&value, 0xff, sizeof value);
  return value;
}

}  // namespace simt
