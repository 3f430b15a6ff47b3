// How the rest of the emulator reports to the counters. Each call does nothing unless accesses are being counted.
#pragma once

#include <simt.hpp>

namespace simt {

enum class Direction : std::uint8_t { Read, Write };

/// Runs queued work, unless it is only being planned. Returns null, or what went wrong.
const char* run_recorded(const Launch& what, const std::function<const char*()>& work);

/// The current thread makes an access with the instruction at `place`. With a null address it sits that one out.
void count_access(const void* place, const void* address, std::size_t bytes, Direction direction);
void count_copy_wait();

/// All lanes of the current warp have stopped at one place, so their accesses since the last stop make whole requests.
void count_warp_stop();
void count_block_end();

// The scheduler's side.
inline constexpr std::size_t stack_bytes = std::size_t{256} << 10;
inline const void* current_stack = nullptr;  ///< Of the thread that is running. It stands for registers and arguments.
inline bool in_kernel() { return current_stack != nullptr; }
inline bool is_on_stack(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(current_stack) < stack_bytes;
}
bool is_shared_memory(const void* address);

}  // namespace simt
