// The CPU as a device. Its kernels are in cpu/kernels.hpp.
#pragma once

#include <canon/core/device.hpp>
#include <canon/cpu/isa.hpp>
#include <canon/cpu/thread_pool.hpp>
#include <canon/ops/overrides.hpp>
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

/// How a Cpu computes.
struct CpuOptions {
  Index threads = 1;  ///< From 1 to 1024. The calling thread counts as one.
  /// The caller's own threads, asked for `threads` jobs at a time. Left out, the device starts a pool.
  ParallelFor parallel_for{};
  /// Mixed precision, for float. Products of more than 12 tokens with weight matrices, backward too, round both factors
  /// to bf16 and sum in float. Weights, activations and gradients are stored as they are without it.
  bool bf16_products = false;
  /// One of available_isas(). With canon::compiled the default is the processor's best set. From the headers alone
  /// there is only the set that the compiler's flags chose.
  Isa isa = Isa::Auto;
  KernelOverrides<Cpu> kernels{};  ///< Your kernels, in place of some of the library's.
};

namespace detail {
template <class Op>
void run_on_cpu(const Cpu& cpu, const Op& op, Arena& scratch);
inline void share_work(const Cpu& cpu, const std::function<void(Index)>& job);
}  // namespace detail

/// Runs operations, by default on the calling thread. Copies share their threads, and any thread may use one.
/// With the same number of threads and the same instruction set, results repeat bit for bit.
class Cpu {
 public:
  /// Runs on the calling thread, with the best instruction set.
  Cpu() = default;
  /// Starts `threads - 1` threads, unless the options bring their own.
  explicit Cpu(const CpuOptions& options)
      : threads_(options.threads), bf16_products_(options.bf16_products), isa_(options.isa), kernels_(options.kernels) {
    require(threads_ >= 1 && threads_ <= 1024, "threads is ", threads_, ", but must be from 1 to 1024");
    detail::check_isa(isa_);
    if (threads_ == 1) return;
    ParallelFor share = options.parallel_for;
    if (!share) {
      pool_ = std::make_shared<detail::ThreadPool>(threads_);
      share = [pool = pool_.get()](Index, const std::function<void(Index)>& job) { pool->share(job); };
    }
    share_ = std::make_shared<const ParallelFor>(std::move(share));
  }
  // Moving copies, so that a device which was moved from still works.
  Cpu(const Cpu&) = default;
  Cpu& operator=(const Cpu&) = default;

  /// Checks the operation, then runs it with scratch memory from `scratch`. Your own operation needs a member
  /// `void run_on(const Cpu&) const`. If it needs scratch, give that a second parameter, `Arena&`. It is then also
  /// called in dry runs, where the arena is_measuring() and it must take its scratch but touch no memory.
  template <class Op>
  void run(const Op& op, Arena& scratch) const {
    if constexpr (detail::RunsItself<Op, Cpu>) {
      detail::run_itself(*this, op, scratch);
    } else {
      detail::run_on_cpu(*this, op, scratch);
    }
  }
  /// The same, allocating whatever scratch the operation needs. Canon's forward pass needs none in float or double.
  template <class Op>
  void run(const Op& op) const {
    Arena scratch(allocate);
    run(op, scratch);
  }

  Index threads() const { return threads_; }                        ///< As in CpuOptions.
  bool bf16_products() const { return bf16_products_; }             ///< As in CpuOptions.
  const KernelOverrides<Cpu>& kernels() const { return kernels_; }  ///< As in CpuOptions.
  /// The instruction set that the kernels use. It is never Isa::Auto.
  Isa isa() const { return isa_ != Isa::Auto ? isa_ : detail::isa_support().sets.back(); }
  /// A device with the same threads and options, but with these overrides in place of its own.
  Cpu with_kernels(const KernelOverrides<Cpu>& overrides) const {
    Cpu changed = *this;
    changed.kernels_ = overrides;
    return changed;
  }
  /// Calls job(0) to job(threads() - 1) on the device's threads. The job must not throw.
  void on_each_thread(const std::function<void(Index)>& job) const {
    pool_ ? pool_->assign(job) : detail::share_work(*this, job);
  }

  /// Uninitialised memory, aligned to Arena::alignment.
  static Buffer allocate(Index bytes) {
    if (bytes < 2 * huge_page) return aligned<Arena::alignment>(bytes);
    Buffer buffer = aligned<huge_page>(bytes);
#ifdef __linux__
    madvise(buffer.get(), bytes, MADV_HUGEPAGE);  // Only advice: a refusal costs speed and nothing else.
#endif
    return buffer;
  }

  /// Copies between views of the same shape that do not overlap.
  template <class T>
  void copy(View<T> to, std::type_identity_t<View<const T>> from) const {
    detail::Arguments("copy").shape("the source", from, to.rows, to.cols);
    for (Index r = 0; r < to.rows && to.cols > 0; ++r) std::memcpy(to.row(r), from.row(r), to.cols * sizeof(T));
  }
  /// The same as copy(), since the device's memory is the host's.
  template <class T>
  void upload(View<T> to, std::type_identity_t<View<const T>> host) const {
    copy(to, host);
  }
  /// The same as copy(), since the device's memory is the host's.
  template <class T>
  void download(View<T> host, std::type_identity_t<View<const T>> from) const {
    copy(host, from);
  }
  /// Sets every element to zero.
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
  Isa isa_ = Isa::Auto;
  KernelOverrides<Cpu> kernels_;
  std::shared_ptr<detail::ThreadPool> pool_;  // Null with one thread, or with the caller's own.
  // Kernels reach the pool only through this. Those of canon::compiled have a private copy of all inline code, and
  // the standard library's copy of notify_all there would not know of the sleeping workers.
  std::shared_ptr<const ParallelFor> share_;
};

/// As on_each_thread, for calls that may all run on one thread if the others are slow to start.
inline void detail::share_work(const Cpu& cpu, const std::function<void(Index)>& job) {
  cpu.share_ ? (*cpu.share_)(cpu.threads_, job) : job(0);
}

}  // namespace canon
