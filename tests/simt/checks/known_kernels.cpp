#include "known_kernels.hpp"

#include <canon/cuda/launch.cuh>

namespace canon::detail::gpu {
CANON_KERNEL(known_kernel);
}

namespace known {

using namespace canon;
using namespace canon::detail::gpu;

namespace {

template <int Threads = warp_size>
void queue(const Cuda& gpu, int blocks, const auto& body) {
  Arena none(Cuda::allocate);
  Launch(gpu, none).tiles<Shape<Threads, 1>>(known_kernel, blocks, 8192, body);
}

/// A plain access, which only the compiler's instrumentation can see.
template <class T>
void touch(std::byte* address, bool write) {
  const T value = *reinterpret_cast<volatile T*>(address);
  if (write) *reinterpret_cast<volatile T*>(address) = value;
}

void touch(std::byte* address, int bytes, bool write) {
  if (bytes == 2) touch<std::uint16_t>(address, write);
  if (bytes == 4) touch<std::uint32_t>(address, write);
  if (bytes == 8) touch<std::uint64_t>(address, write);
  if (bytes != 16) return;
  const auto words = load_words<4>(address);
  if (write) store_words(address, words);
}

}  // namespace

void run(const Cuda& gpu, std::byte* memory, const GlobalAccess& access) {
  const auto body = [=](int block) {
    for (int i = 0; i < access.repeats; ++i)
      touch(&memory[thread() * access.step + block * access.block_step], access.bytes, access.write);
  };
  access.threads == warp_size ? queue(gpu, access.blocks, body) : queue<2 * warp_size>(gpu, access.blocks, body);
}

void read_shared(const Cuda& gpu, int bytes, int step) {
  queue(gpu, 1, [=](int) { touch(shared_memory() + Index{lane()} * step, bytes, false); });
}

void load_matrix_rows(const Cuda& gpu, int step) {
  queue(gpu, 1, [=](int) { load_matrices<false>(shared_memory() + Index{lane()} * step); });
}

void copy_in_groups(const Cuda& gpu, const std::byte* memory, int count, int group) {
  queue(gpu, 1, [=](int) {
    for (int i = 0; i < count; ++i) {
      const int offset = i * 512 + lane() * 16;
      copy_async(shared_memory() + offset, memory + offset);
      commit_copies();
      if ((i + 1) % group == 0) wait_for_copies();
    }
  });
}

}  // namespace known
