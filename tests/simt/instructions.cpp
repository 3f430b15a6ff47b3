// The instructions that touch memory. The sanitizers see each access as that of the thread which makes it.
#include <simt_instructions.hpp>

#include "counting.hpp"

namespace simt {
namespace {

using Piece = std::array<std::byte, 16>;

void require_aligned(const void* address, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0) trap("misaligned address");
}

void require_shared(const void* piece) {
  require_aligned(piece, sizeof(Piece));
  if (!is_shared_memory(piece)) trap("the address is not in this block's shared memory");
}

}  // namespace

void load_wide(void* bits, const void* from, std::size_t bytes) {
  require_aligned(from, bytes);
  count_access(__builtin_return_address(0), from, bytes, Direction::Read);
  std::memcpy(bits, from, bytes);
}

void store_wide(void* to, const void* bits, std::size_t bytes) {
  require_aligned(to, bytes);
  count_access(__builtin_return_address(0), to, bytes, Direction::Write);
  std::memcpy(to, bits, bytes);
}

std::array<std::uint32_t, 4> load_matrices(const void* row, bool transpose) {
  require_shared(row);
  count_access(__builtin_return_address(0), row, sizeof(Piece), Direction::Read);
  Piece values;
  std::memcpy(&values, row, sizeof values);
  const std::byte* rows = exchange(&values, sizeof values);
  const auto element = [&](int matrix, int r, int c) -> std::uint32_t {
    return reinterpret_cast<const std::uint16_t*>(rows + (matrix * 8 + (transpose ? c : r)) *
                                                             exchange_bytes)[transpose ? r : c];
  };
  const int r = lane() / 4;
  const int c = lane() % 4 * 2;
  std::array<std::uint32_t, 4> words{};
  for (int matrix = 0; matrix < 4; ++matrix) words[matrix] = element(matrix, r, c) | element(matrix, r, c + 1) << 16;
  return words;
}

/// The bytes may arrive at once or only at the wait, so in between the destination holds NaN.
void copy_async(void* to, const void* from, bool present) {
  require_shared(to);
  Piece values{};
  if (present) {
    require_aligned(from, sizeof values);
    if (!is_device_memory(from, sizeof values)) trap("an asynchronous copy reads outside global memory");
    std::memcpy(&values, from, sizeof values);
  }
  count_access(__builtin_return_address(0), present ? from : nullptr, sizeof values, Direction::Read);
  count_access(__builtin_return_address(0), to, sizeof values, Direction::Write);
  std::memset(to, 0xff, sizeof values);
  start_copy(to, values);
}

void wait_for_copies(unsigned pending) {
  bool waited = false;
  for (; const Copy* copy = next_due_copy(pending); waited = true) std::memcpy(copy->to, &copy->bytes, sizeof(Piece));
  if (waited) count_copy_wait();
}

}  // namespace simt
