// The threads that a Cpu owns.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <canon/core/error.hpp>
#include <canon/core/scalar.hpp>
#include <chrono>
#include <csignal>
#include <cstring>
#include <functional>
#include <thread>
#include <vector>

namespace canon::detail {

/// Kernels follow each other within microseconds, which is less than a sleeping thread takes to wake, so workers spin
/// for a while after each job. The caller of share() never waits for a worker that has not started: that one may have
/// no core to run on.
class ThreadPool {
 public:
  using Job = std::function<void(Index)>;

  /// The calling thread counts as one of `threads`.
  explicit ThreadPool(Index threads) : workers_(static_cast<std::size_t>(threads - 1)) {
    const int error = start_workers();
    if (error == 0) return;
    stop_workers();
    fail("cannot start thread ", started_ + 2, " of ", threads, ": ", std::strerror(error), "; ask for fewer threads");
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() {
    if (!is_forked()) stop_workers();
  }

  /// Calls job(0) to job(threads - 1) and waits for them. The caller makes each call that no worker has started by the
  /// time job(0) returns.
  void share(const Job& job) { run(job, Mail::Offered); }
  /// The same, but each worker makes its own call, unless the pool is busy or this process is a fork without workers.
  void assign(const Job& job) { run(job, is_forked() ? Mail::Offered : Mail::Assigned); }

 private:
  /// Where a worker's call stands. Only an offer can be taken back.
  enum class Mail : std::uint8_t { None, Offered, Assigned, Running, Stop };

  static constexpr std::size_t cache_line = 64;

  struct alignas(cache_line) Worker {
    std::atomic<Mail> mail = Mail::None;
    const Job* job = nullptr;
    ThreadPool* pool = nullptr;
    Index number = 0;
    pthread_t thread{};
  };

  /// Returns 0 or an errno. This uses pthreads because std::thread can report a failure only by throwing.
  int start_workers() {
    // Workers inherit this mask, which leaves the host's signals to its own threads. Faults and profilers still work.
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) sigdelset(&blocked, signal);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const auto begin = [](void* worker) -> void* {
      static_cast<Worker*>(worker)->pool->serve(*static_cast<Worker*>(worker));
      return nullptr;
    };
    int error = 0;
    for (Worker& worker : workers_) {
      worker.pool = this;
      worker.number = static_cast<Index>(started_) + 1;
      error = pthread_create(&worker.thread, nullptr, begin, &worker);
      if (error != 0) break;
      ++started_;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return error;
  }

  void stop_workers() {
    post(nullptr, Mail::Stop);
    for (std::size_t i = 0; i < started_; ++i) pthread_join(workers_[i].thread, nullptr);
  }

  bool is_forked() const { return getpid() != process_; }

  void post(const Job* job, Mail mail) {
    for (Worker& worker : workers_) {
      worker.job = job;
      worker.mail.store(mail, std::memory_order_release);
    }
    ++posts_;
    posts_.notify_all();
  }

  void run(const Job& job, Mail mail) {
    if (busy_.exchange(true, std::memory_order_acquire)) {
      for (Index number = 0; number <= std::ssize(workers_); ++number) job(number);
      return;
    }
    // Written only when it changes, since every spinning worker reads it.
    if (!shares_callers_core()) callers_core_.store(current_core(), std::memory_order_relaxed);
    post(&job, mail);
    job(0);
    for (Worker& worker : workers_) take(worker, Mail::Offered);
    for (const Worker& worker : workers_) {
      while (!spin_until([&] { return worker.mail.load(std::memory_order_acquire) == Mail::None; })) continue;
    }
    busy_.store(false, std::memory_order_release);
  }

  /// Makes a worker's call on this thread, if its mail is still `expected`.
  static void take(Worker& worker, Mail expected) {
    if (worker.mail.load(std::memory_order_relaxed) != expected) return;
    if (!worker.mail.compare_exchange_strong(expected, Mail::Running, std::memory_order_acquire)) return;
    (*worker.job)(worker.number);
    worker.mail.store(Mail::None, std::memory_order_release);
  }

  void serve(Worker& worker) {
    const auto has_mail = [&] {
      const Mail mail = worker.mail.load(std::memory_order_acquire);
      return mail != Mail::None && mail != Mail::Running;
    };
    while (worker.mail.load(std::memory_order_acquire) != Mail::Stop) {
      take(worker, Mail::Assigned);
      if (shares_callers_core()) {
        // Whatever it did here would delay the caller, and so would waking it for each kernel. The system may give it
        // another core after a nap.
        const unsigned seen = posts_;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (!has_mail()) posts_.wait(seen);
        continue;
      }
      take(worker, Mail::Offered);
      if (spin_until([&] { return has_mail() || shares_callers_core(); })) continue;
      const unsigned seen = posts_;
      if (!has_mail()) posts_.wait(seen);
    }
  }

  /// Gives up after half a millisecond. For most of that time, any other thread that wants the core gets it.
  static bool spin_until(const auto& done) {
    const auto start = std::chrono::steady_clock::now();
    while (!done()) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > std::chrono::microseconds(500)) return false;
      if (waited > std::chrono::microseconds(50)) std::this_thread::yield();
    }
    return true;
  }

  /// Negative where the system does not say.
  static int current_core() {
#ifdef __linux__
    return sched_getcpu();
#else
    return -1;
#endif
  }
  bool shares_callers_core() const {
    const int core = callers_core_.load(std::memory_order_relaxed);
    return core >= 0 && core == current_core();
  }

  std::vector<Worker> workers_;
  std::size_t started_ = 0;
  pid_t process_ = getpid();
  std::atomic<int> callers_core_ = -1;
  alignas(cache_line) std::atomic<bool> busy_ = false;
  std::atomic<unsigned> posts_ = 0;  // Sleeping workers wait for this to change.
};

}  // namespace canon::detail
