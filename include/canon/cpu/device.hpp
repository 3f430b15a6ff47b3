// The CPU as a device. Its kernels are in cpu/kernels.hpp.
#pragma once

#include <canon/core/device.hpp>
#include <canon/cpu/thread_pool.hpp>
#include <cstring>
#include <functional>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace canon {

/// Calls job(0) to job(count - 1), in any order and on any threads, and returns when all have.
using ParallelFor = std::function<void(Index count, const std::function<void(Index)>& job)>;

struct CpuOptions {
  Index threads = 1;
  /// The caller's own threads, asked for `threads` jobs at a time. Left out, the device starts a pool.
  ParallelFor parallel_for{};
  /// Mixed precision, for float. Products of more than 12 tokens with weight matrices, backward too, round both factors
  /// to bf16 and sum in float. Weights, activations and gradients are stored as they are without it.
  bool bf16_products = false;
};

namespace detail {
template <class Op>
void run_on_cpu(const Cpu& cpu, const Op& op, Arena& scratch);
inline void share_work(const Cpu& cpu, const std::function<void(Index)>& job);
}  // namespace detail

/// Runs operations, by default on the calling thread. Copies share their threads, and any thread may use one.
/// With the same number of threads, results repeat bit for bit.
class Cpu {
 public:
  Cpu() = default;
  explicit Cpu(const CpuOptions& options) : threads_(options.threads), bf16_products_(options.bf16_products) {
    require(threads_ >= 1 && threads_ <= 1024, "threads is ", threads_, ", but must be from 1 to 1024");
    if (threads_ == 1) return;
    if (options.parallel_for) {
      parallel_for_ = std::make_shared<const ParallelFor>(options.parallel_for);
    } else {
      pool_ = std::make_shared<detail::ThreadPool>(threads_);
    }
  }
  // Moving copies, so that a device which was moved from still works.
  Cpu(const Cpu&) = default;
  Cpu& operator=(const Cpu&) = default;

  /// Checks the operation, then runs it with scratch memory from `scratch`. Your own operation needs a member
  /// `void run_on(const Cpu&) const`.
  template <class Op>
  void run(const Op& op, Arena& scratch) const {
    if constexpr (requires { op.run_on(*this); }) {
      if (!scratch.is_measuring()) op.run_on(*this);
    } else {
      detail::run_on_cpu(*this, op, scratch);
    }
  }
  /// The same, allocating whatever scratch the operation needs. Canon's forward pass needs none.
  template <class Op>
  void run(const Op& op) const {
    Arena scratch(allocate);
    run(op, scratch);
  }

  Index threads() const { return threads_; }
  bool bf16_products() const { return bf16_products_; }
  /// Calls job(0) to job(threads() - 1) on the device's threads. The job must not throw.
  void on_each_thread(const std::function<void(Index)>& job) const {
    if (pool_) return pool_->assign(job);
    parallel_for_ ? (*parallel_for_)(threads_, job) : job(0);
  }

  static Buffer allocate(Index bytes) {
    if (bytes < 2 * huge_page) return aligned<Arena::alignment>(bytes);
    Buffer buffer = aligned<huge_page>(bytes);
#ifdef __linux__
    madvise(buffer.get(), bytes, MADV_HUGEPAGE);  // Only advice: a refusal costs speed and nothing else.
#endif
    return buffer;
  }

  template <class T>
  void copy(View<T> to, std::type_identity_t<View<const T>> from) const {
    detail::Arguments("copy").shape("the source", from, to.rows, to.cols);
    for (Index r = 0; r < to.rows && to.cols > 0; ++r) std::memcpy(to.row(r), from.row(r), to.cols * sizeof(T));
  }
  template <class T>
  void upload(View<T> to, std::type_identity_t<View<const T>> host) const {
    copy(to, host);
  }
  template <class T>
  void download(View<T> host, std::type_identity_t<View<const T>> from) const {
    copy(host, from);
  }
  template <class T>
  void zero(View<T> view) const {
    for (Index r = 0; r < view.rows && view.cols > 0; ++r) std::memset(view.row(r), 0, view.cols * sizeof(T));
  }

 private:
  friend void detail::share_work(const Cpu& cpu, const std::function<void(Index)>& job);

  static constexpr Index huge_page = Index{2} << 20;

  template <std::size_t Alignment>
  static Buffer aligned(Index bytes) {
    void* memory = ::operator new(bytes, std::align_val_t{Alignment}, std::nothrow);
    require(memory != nullptr, "cannot allocate ", bytes, " bytes");
    return {static_cast<std::byte*>(memory), [](std::byte* p) { ::operator delete(p, std::align_val_t{Alignment}); }};
  }

  Index threads_ = 1;
  bool bf16_products_ = false;
  // With more than one thread, it has one of these two.
  std::shared_ptr<detail::ThreadPool> pool_;
  std::shared_ptr<const ParallelFor> parallel_for_;
};

/// As on_each_thread, for calls that may all run on one thread if the others are slow to start.
inline void detail::share_work(const Cpu& cpu, const std::function<void(Index)>& job) {
  cpu.pool_ ? cpu.pool_->share(job) : cpu.on_each_thread(job);
}

}  // namespace canon
