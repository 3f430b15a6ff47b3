// With -fsanitize=thread the compiler calls these before every load and store. They take the place of that sanitizer's
// library, so the counters see each access of a kernel with no help from its source.
#include "counting.hpp"

using simt::Direction;

namespace {

/// A struct is copied in pieces no larger than its alignment, which for those of the kernels is at most 8.
inline void count(const void* place, const char* address, std::size_t bytes, Direction direction) {
  if (simt::is_on_stack(address)) return;
  for (std::size_t i = 0; i < bytes; i += 8)
    simt::count_access(static_cast<const char*>(place) + i / 8, address + i, std::min<std::size_t>(8, bytes - i),
                       direction);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
#define HOOKS(prefix, bytes)                                                                                       \
  void prefix##read##bytes(char* address) { count(__builtin_return_address(0), address, bytes, Direction::Read); } \
  void prefix##write##bytes(char* address) { count(__builtin_return_address(0), address, bytes, Direction::Write); }

extern "C" {
HOOKS(__tsan_, 1)
HOOKS(__tsan_, 2)
HOOKS(__tsan_, 4)
HOOKS(__tsan_, 8)
HOOKS(__tsan_, 16)
HOOKS(__tsan_unaligned_, 2)
HOOKS(__tsan_unaligned_, 4)
HOOKS(__tsan_unaligned_, 8)

void __tsan_read_range(char* address, std::size_t bytes) {
  count(__builtin_return_address(0), address, bytes, Direction::Read);
}
void __tsan_write_range(char* address, std::size_t bytes) {
  count(__builtin_return_address(0), address, bytes, Direction::Write);
}

// What the host code beside the kernels needs. It runs on one thread.
void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit() {}
void __tsan_vptr_update(void** /*place*/, void* /*table*/) {}
char __tsan_atomic8_load(const char* value, int /*order*/) { return *value; }
long __tsan_atomic64_load(const long* value, int /*order*/) { return *value; }
int __tsan_atomic32_fetch_add(int* value, int more, int /*order*/) { return (*value += more) - more; }
}
// NOLINTEND(bugprone-reserved-identifier)
