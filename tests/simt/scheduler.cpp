// Fibers and their order. This file is built without sanitizers, and tells them only what CUDA guarantees: a switch
// of fibers orders nothing, and a barrier orders the threads that meet at it.
#include <algorithm>
#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <simt.hpp>
#include <vector>

#include "counting.hpp"
#include "sanitizers.hpp"

namespace simt {
namespace {

namespace context = boost::context::detail;

enum class Status : std::uint8_t { Ready, AtExchange, AtWarpBarrier, AtBlockBarrier, Done };

struct Fiber {
  void* stack = std::malloc(stack_bytes);
  void* race_context = __tsan_create_fiber != nullptr ? __tsan_create_fiber(0) : nullptr;
  context::fcontext_t resume = nullptr;
  unsigned index = 0;
  Status status = Status::Done;
  int line = 0;
  unsigned block_barriers = 0, warp_barriers = 0, exchanges = 0;
  std::array<Copy, 256> copies;  // A ring, since the sanitizers would see an allocation.
  std::size_t started_copies = 0, landed_copies = 0;
  unsigned copy_groups = 0;
};

/// Meetings alternate between two places, so a thread that runs ahead to the next one cannot disturb this one.
struct Warp {
  alignas(16) std::array<std::array<std::byte, warp_size * exchange_bytes>, 2> exchanged;
  std::array<char, 2> barrier;
  int arrived = 0;
};

/// Neighbouring blocks run on different crews, so that a race between them is one between different fibers.
struct Crew {
  std::vector<Fiber> fibers;
  std::array<Warp, 1024 / warp_size> warps;
  std::array<char, 2> barrier;
};

struct Machine {
  std::array<Crew, 2> crews;
  Order order = Order::Forward;
  std::mt19937 random;

  const std::function<void()>* kernel = nullptr;
  unsigned blocks = 0, block = 0;
  std::byte* shared = nullptr;
  std::size_t shared_bytes = 0;
  Crew* crew = nullptr;
  Fiber* current = nullptr;
  const char* failure = nullptr;
  char block_start = 0, grid_end = 0;

  context::fcontext_t host = nullptr;
  void* host_race_context = nullptr;
  const void* host_stack = nullptr;
  std::size_t host_stack_bytes = 0;
};

// Never destroyed, since its fibers never end.
Machine& machine = *new Machine;

constexpr unsigned without_ordering = 1;

void arrive(context::transfer_t from, void* fake_stack) {
  if_linked(__sanitizer_finish_switch_fiber, fake_stack, &machine.host_stack, &machine.host_stack_bytes);
  machine.host = from.fctx;
}

void pause(Status status) {
  machine.current->status = status;
  void* fake_stack = nullptr;
  if_linked(__sanitizer_start_switch_fiber, &fake_stack, machine.host_stack, machine.host_stack_bytes);
  if_linked(__tsan_switch_to_fiber, machine.host_race_context, without_ordering);
  const context::transfer_t from = context::jump_fcontext(machine.host, nullptr);
  arrive(from, fake_stack);
}

void serve(context::transfer_t from) {
  arrive(from, nullptr);
  for (;;) {
    if_linked(__tsan_acquire, &machine.block_start);
    (*machine.kernel)();
    if_linked(__tsan_release, &machine.grid_end);
    pause(Status::Done);
  }
}

void resume(Fiber& fiber) {
  machine.current = &fiber;
  current_stack = fiber.stack;
  void* fake_stack = nullptr;
  if_linked(__sanitizer_start_switch_fiber, &fake_stack, fiber.stack, stack_bytes);
  if_linked(__tsan_switch_to_fiber, fiber.race_context, without_ordering);
  fiber.resume = context::jump_fcontext(fiber.resume, nullptr).fctx;
  if_linked(__sanitizer_finish_switch_fiber, fake_stack, nullptr, nullptr);
  current_stack = nullptr;
}

void meet(Status status, char& place) {
  if_linked(__tsan_release, &place);
  pause(status);
  if_linked(__tsan_acquire, &place);
}

std::vector<unsigned> in_order(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0U);
  if (machine.order == Order::Reverse) std::ranges::reverse(order);
  if (machine.order == Order::Random) std::ranges::shuffle(order, machine.random);
  return order;
}

/// Where a group of fibers has stopped, which must be one place.
Status stop_of(const Fiber* first, unsigned count, const char* complaint) {
  for (unsigned i = 1; i < count && machine.failure == nullptr; ++i) {
    const bool same_line = first->status != Status::AtBlockBarrier || first[i].line == first->line;
    if (first[i].status != first->status || !same_line) machine.failure = complaint;
  }
  return machine.failure != nullptr ? Status::Done : first->status;
}

void run_warp(Fiber* first) {
  const std::vector<unsigned> lanes = in_order(warp_size);
  Status status = Status::Ready;
  while (status != Status::Done && status != Status::AtBlockBarrier) {
    for (const unsigned lane : lanes) {
      if (machine.failure == nullptr) resume(first[lane]);
    }
    status = stop_of(first, warp_size, "divergent barrier within a warp");
    count_warp_stop();
  }
}

void run_block(Crew& crew, unsigned threads) {
  machine.crew = &crew;
  if (crew.fibers.size() < threads) crew.fibers.resize(threads);
  for (unsigned i = 0; i < threads; ++i) {
    Fiber& fiber = crew.fibers[i];
    if (fiber.resume == nullptr || fiber.status != Status::Done) {  // New, or left behind by a failed launch.
      if_linked(__asan_unpoison_memory_region, fiber.stack, stack_bytes);
      fiber.resume = context::make_fcontext(static_cast<char*>(fiber.stack) + stack_bytes, stack_bytes, serve);
    }
    fiber.index = i;
    fiber.block_barriers = fiber.warp_barriers = fiber.exchanges = fiber.copy_groups = 0;
    fiber.started_copies = fiber.landed_copies = 0;
    crew.warps[i / warp_size].arrived = 0;
  }
  if_linked(__tsan_release, &machine.block_start);
  do {
    for (const unsigned warp : in_order(threads / warp_size)) run_warp(&crew.fibers[std::size_t{warp} * warp_size]);
  } while (stop_of(crew.fibers.data(), threads, "divergent barrier within a block") != Status::Done);
  count_block_end();
}

/// Not memcpy, which the sanitizers would see.
void copy_unseen(void* to, const void* from, std::size_t bytes) {
  std::size_t i = 0;
  for (; i + 4 <= bytes; i += 4)
    static_cast<volatile std::uint32_t*>(to)[i / 4] = static_cast<const std::uint32_t*>(from)[i / 4];
  for (; i < bytes; ++i) static_cast<volatile std::byte*>(to)[i] = static_cast<const std::byte*>(from)[i];
}

Warp& current_warp() { return machine.crew->warps[machine.current->index / warp_size]; }

}  // namespace

void set_order(Order order) { machine.order = order; }

const char* run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes, const std::function<void()>& kernel) {
  if (threads % warp_size != 0) return "only whole warps are supported";
  machine.kernel = &kernel;
  machine.blocks = blocks;
  machine.shared_bytes = shared_bytes;
  machine.failure = nullptr;
  machine.host_race_context = __tsan_get_current_fiber != nullptr ? __tsan_get_current_fiber() : nullptr;
  // Freed only at the end, since the host is not ordered after a block until then.
  std::vector<std::unique_ptr<void, void (*)(void*)>> shared;
  for (const unsigned block : in_order(blocks)) {
    void* memory = nullptr;
    if (shared_bytes > 0 && posix_memalign(&memory, 128, shared_bytes) != 0) return "out of memory";
    shared.emplace_back(memory, std::free);
    machine.shared = static_cast<std::byte*>(memory);
    std::fill_n(machine.shared, shared_bytes, std::byte{0xff});
    machine.block = block;
    run_block(machine.crews[shared.size() % 2], threads);
    if (machine.failure != nullptr) break;
  }
  if_linked(__tsan_acquire, &machine.grid_end);
  return machine.failure;
}

bool is_shared_memory(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(machine.shared) <
         machine.shared_bytes;
}

unsigned thread_index() { return machine.current->index; }
unsigned block_index() { return machine.block; }
unsigned grid_size() { return machine.blocks; }
std::byte* shared_memory() { return machine.shared; }

void sync_block(int line) {
  machine.current->line = line;
  meet(Status::AtBlockBarrier, machine.crew->barrier[machine.current->block_barriers++ % 2]);
}

void sync_warp() { meet(Status::AtWarpBarrier, current_warp().barrier[machine.current->warp_barriers++ % 2]); }

const std::byte* exchange(const void* value, std::size_t bytes, void (*combine)(std::byte* all)) {
  Warp& warp = current_warp();
  std::byte* all = warp.exchanged[machine.current->exchanges++ % 2].data();
  copy_unseen(all + lane() * exchange_bytes, value, bytes);
  if (++warp.arrived % warp_size == 0 && combine != nullptr) combine(all);
  pause(Status::AtExchange);
  return all;
}
const std::byte* exchange(const void* value, std::size_t bytes) { return exchange(value, bytes, nullptr); }

void start_copy(void* to, const std::array<std::byte, 16>& bytes) {
  Fiber& fiber = *machine.current;
  if (fiber.started_copies - fiber.landed_copies == fiber.copies.size()) trap("too many copies are under way");
  Copy& copy = fiber.copies[fiber.started_copies++ % fiber.copies.size()];
  copy.to = to;
  copy.group = fiber.copy_groups;
  copy_unseen(&copy.bytes, &bytes, sizeof bytes);
}

void commit_copies() { ++machine.current->copy_groups; }

const Copy* next_due_copy(unsigned pending) {
  Fiber& fiber = *machine.current;
  const Copy& oldest = fiber.copies[fiber.landed_copies % fiber.copies.size()];
  if (fiber.landed_copies == fiber.started_copies || oldest.group + pending >= fiber.copy_groups) return nullptr;
  ++fiber.landed_copies;
  return &oldest;
}

void trap(const char* reason) {
  machine.failure = reason;
  for (;;) pause(Status::Ready);
}

}  // namespace simt
