// Kernels whose counts can be worked out by hand. They are compiled as the audit's are.
#pragma once

#include <canon/cuda/device.hpp>

namespace known {

/// Each thread reads `bytes` (2, 4 or 16) at thread · `step` + block · `block_step` bytes into `memory`, and with
/// `write` puts them back.
struct GlobalAccess {
  int bytes = 4, step = bytes;
  int blocks = 1, threads = 32, block_step = 0;
  int repeats = 1;
  bool write = false;
};
void run(const canon::Cuda& gpu, std::byte* memory, const GlobalAccess& access);

/// The lanes of one warp each read `bytes` (4, 8 or 16) of shared memory, `step` bytes apart.
void read_shared(const canon::Cuda& gpu, int bytes, int step);
/// One ldmatrix, on rows that are `step` bytes apart.
void load_matrix_rows(const canon::Cuda& gpu, int step);
/// One warp copies 512 bytes `count` times, and waits after each `group` of them.
void copy_in_groups(const canon::Cuda& gpu, const std::byte* memory, int count, int group);

}  // namespace known
