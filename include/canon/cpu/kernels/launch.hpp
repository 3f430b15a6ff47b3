// How a CPU kernel gets its threads and scratch memory.
#pragma once

#include <atomic>
#include <canon/core/float_mode.hpp>
#include <canon/cpu/device.hpp>
#include <canon/cpu/simd/pack.hpp>
#include <functional>

namespace canon::detail::inline CANON_ISA {

/// `count` rows or columns from `first`.
struct Range {
  Index first = 0;
  Index count = 0;

  Index end() const { return first + count; }
};

/// Part `i` of `parts` near-equal parts of `total`, cut at multiples of `step`.
inline Range part_of(Index total, Index i, Index parts, Index step = 1) {
  const auto cut = [&](Index n) { return std::min(total, ceil_div(total, step) * n / parts * step); };
  return {cut(i), cut(i + 1) - cut(i)};
}

/// A kernel touches memory only inside these loops, so a measuring arena learns its scratch without running it.
/// Scratch must not shrink as the number of rows grows.
class Launch {
 public:
  Launch(const Cpu& cpu, Arena& arena) : cpu_(cpu), arena_(arena), mark_(arena.used()) {}
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch() { arena_.rewind(mark_); }

  /// For memory that lasts until the kernel returns.
  Arena& arena() const { return arena_; }

  const Cpu& cpu() const { return cpu_; }

  /// Into how many parts to cut a pass over this many elements.
  Index parts_for(Index elements) const { return elements < Index{1} << 15 ? 1 : cpu_.threads(); }

  /// Calls body(task) for each task. Tasks must be independent, since any thread may take any of them.
  void for_each(Index tasks, const auto& body) const {
    const auto call = [&](Index task, Index) { body(task); };
    spread(tasks, std::cref(call));
  }

  /// The same, calling body(task, scratch) with what make_scratch(arena) returns. Each thread has its own.
  void for_each(Index tasks, const auto& make_scratch, const auto& body) const {
    Arena measure = Arena::measuring();
    make_scratch(measure);
    const Index bytes = measure.used();
    const Index mark = arena_.used();
    auto* memory = arena_.take<std::byte>(bytes * cpu_.threads());
    const auto call = [&](Index task, Index thread) {
      Arena share({memory + thread * bytes, static_cast<std::size_t>(bytes)});
      auto scratch = make_scratch(share);
      body(task, scratch);
    };
    spread(tasks, std::cref(call));
    arena_.rewind(mark);
  }

  void once(const auto& body) const {
    for_each(1, [&](Index) { body(); });
  }

  /// Calls body(r) for each row of a view.
  template <class T>
  void for_rows(View<T> view, const auto& body) const {
    const Index parts = parts_for(view.size());
    for_each(parts, [&](Index i) {
      const Range rows = part_of(view.rows, i, parts);
      for (Index r = rows.first; r < rows.end(); ++r) body(r);
    });
  }

  /// Calls body(range) for parts of a view's columns, which is how sums over rows stay in one order.
  template <class T>
  void for_columns(View<T> view, const auto& body) const {
    const Index parts = parts_for(view.size());
    for_each(parts, [&](Index i) {
      const Range columns = part_of(view.cols, i, parts, Arena::alignment / bytes_of<T>);
      if (columns.count > 0) body(columns);
    });
  }

 private:
  [[gnu::noinline]] void spread(Index tasks, const std::function<void(Index, Index)>& call) const {
    if (arena_.is_measuring()) return;
    // Thread i starts with task i, so that consecutive kernels leave the same part of a tensor in the same cache.
    const Index threads = tasks > 1 ? cpu_.threads() : 1;
    std::atomic<Index> next = threads;
    const auto work = [&](Index thread) {
      const FloatMode mode(FloatMode::Subnormals::Flush);
      for (Index task = thread; task < tasks; task = next.fetch_add(1, std::memory_order_relaxed)) call(task, thread);
    };
    threads == 1 ? work(0) : share_work(cpu_, std::cref(work));
  }

  const Cpu& cpu_;
  Arena& arena_;
  Index mark_;
};

}  // namespace canon::detail::inline CANON_ISA
