// Device memory: owned buffers, and the stack that activations and scratch come from.
#pragma once

#include <algorithm>
#include <canon/core/view.hpp>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace canon {

/// Memory that a device allocated.
using Buffer = std::unique_ptr<std::byte, void (*)(std::byte*)>;

namespace detail {

/// Addresses that lead nowhere, for dry runs. Regions 0 and 1 do not overlap.
inline std::span<std::byte> nowhere(int region) {
  const std::size_t size = std::size_t{1} << (60 + region);
  return {reinterpret_cast<std::byte*>(size), size};  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace detail

/// A stack allocator. It grows as needed, or stays within memory that the caller supplies.
class Arena {
 public:
  /// The type of a back end's `allocate`.
  using Allocate = Buffer (*)(Index bytes);
  static constexpr Index alignment = 64;  ///< In bytes, of everything that is taken.

  /// Grows through `allocate`, which is a device's. After a reset it holds its peak so far in one piece.
  explicit Arena(Allocate allocate, Index bytes = 0) : allocate_(allocate) { reserve(bytes); }

  /// Never allocates: running out is an error. `memory` must be aligned to Arena::alignment.
  explicit Arena(std::span<std::byte> memory) : base_(memory.data()), capacity_(std::ssize(memory)) {
    require(reinterpret_cast<std::uintptr_t>(base_) % alignment == 0, "supplied memory must be aligned to ", alignment,
            " bytes");
  }

  /// The source is left empty. If it could grow, it still can.
  Arena(Arena&& source) noexcept { *this = std::move(source); }
  Arena& operator=(Arena&& source) noexcept {
    if (this == &source) return *this;
    allocate_ = source.allocate_;
    owned_ = std::move(source.owned_);
    overflow_ = std::exchange(source.overflow_, std::vector<Overflow>{});
    base_ = std::exchange(source.base_, nullptr);
    capacity_ = std::exchange(source.capacity_, 0);
    used_ = std::exchange(source.used_, 0);
    peak_ = std::exchange(source.peak_, 0);
    measuring_ = source.measuring_;
    return *this;
  }

  /// Only counts. Its addresses lead nowhere, and kernels that are given it take their scratch but do no work.
  static Arena measuring() {
    Arena arena(detail::nowhere(1));
    arena.measuring_ = true;
    return arena;
  }

  /// `count` uninitialised elements, valid until the arena is rewound past them.
  template <class T>
  T* take(Index count) {
    return static_cast<T*>(take_bytes(count * detail::bytes_of<T>));
  }
  /// The same, as rows with no gaps between them.
  template <class T>
  View<T> matrix(Index rows, Index cols) {
    return {take<T>(rows * cols), rows, cols};
  }

  /// The bytes now taken, padding included. It serves as a mark for rewind().
  Index used() const { return used_; }
  /// The most that used() has ever been.
  Index peak() const { return peak_; }
  /// True if it came from measuring(), so its memory must not be touched.
  bool is_measuring() const { return measuring_; }

  /// Releases everything taken since used() was `mark`.
  void rewind(Index mark) {
    while (!overflow_.empty() && overflow_.back().offset >= mark) overflow_.pop_back();
    used_ = mark;
  }
  /// Releases everything. An arena that can grow then has room for its peak in one piece.
  void reset() {
    rewind(0);
    if (allocate_ != nullptr) reserve(peak_);
  }

 private:
  struct Overflow {
    Index offset;
    Buffer buffer;
  };

  void reserve(Index bytes) {
    if (bytes <= capacity_) return;
    capacity_ = 0;
    owned_.reset();
    owned_ = allocate_(bytes);
    base_ = owned_.get();
    capacity_ = bytes;
  }

  [[gnu::noinline]] void* take_bytes(Index bytes) {
    const Index end = used_ + detail::round_up(std::max<Index>(bytes, 1), alignment);
    std::byte* start = nullptr;
    if (end <= capacity_) {
      start = base_ + used_;
    } else {
      require(allocate_ != nullptr, "the supplied memory has ", capacity_, " bytes, but at least ", end, " are needed");
      overflow_.push_back({used_, allocate_(end - used_)});
      start = overflow_.back().buffer.get();
    }
    used_ = end;
    peak_ = std::max(peak_, end);
    return start;
  }

  Allocate allocate_ = nullptr;
  Buffer owned_{nullptr, nullptr};
  std::vector<Overflow> overflow_;
  std::byte* base_ = nullptr;
  Index capacity_ = 0;
  Index used_ = 0;
  Index peak_ = 0;
  bool measuring_ = false;
};

namespace detail {

/// Checks the memory that the caller supplied for a purpose, if there is any.
void check_memory(const auto& arguments, std::span<std::byte> memory, Index bytes, const char* purpose) {
  if (memory.empty()) return;
  arguments.expect(std::ssize(memory) >= bytes, "the memory supplied for ", purpose, " has ", memory.size(),
                   " bytes, but ", bytes, " are needed");
  arguments.expect(reinterpret_cast<std::uintptr_t>(memory.data()) % Arena::alignment == 0, "the memory supplied for ",
                   purpose, " must be aligned to ", Arena::alignment, " bytes");
}

/// An arena on the caller's memory if there is any, and otherwise on `bytes` of the device's.
inline Arena arena_on(std::span<std::byte> memory, Arena::Allocate allocate, Index bytes, const char* purpose) {
  check_memory(Arguments("Arena"), memory, bytes, purpose);
  return memory.empty() ? Arena(allocate, bytes) : Arena(memory);
}

}  // namespace detail
}  // namespace canon
