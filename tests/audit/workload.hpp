// What the audit measures: operations at the shapes of the 1.3B models, each with the limits that it is held to.
#pragma once

#include <canon/cuda.cuh>
#include <functional>
#include <simt_counts.hpp>
#include <string>
#include <vector>

namespace audit {

using namespace canon;

inline constexpr Index full_tokens = 4096;
inline constexpr Index width = 2048;
inline constexpr Index hidden = 5472;
inline constexpr Index heads = 16;
inline constexpr Index head_dim = 128;

/// Two for each multiprocessor of an H100.
inline constexpr Index least_blocks = 264;

/// One run of a workload. It gives operands, and keeps what was launched.
class Stage {
 public:
  Stage(Index token_count, simt::Recording recording) : tokens(token_count), recording_(recording) {}

  /// Zeros.
  template <class T = Bf16>
  View<T> matrix(Index rows, Index cols) {
    const View<T> view = memory_.matrix<T>(rows, cols);
    if (recording_ == simt::Recording::Counted) gpu_.zero(view);
    return view;
  }
  /// Values in device memory, one to a row.
  template <class T>
  View<T> column(const std::vector<T>& values) {
    const View<T> view = memory_.matrix<T>(std::ssize(values), 1);
    gpu_.upload(view, {values.data(), view.rows, 1});
    return view;
  }
  /// A matrix that the operation cannot avoid reading or writing `passes` times.
  template <class T = Bf16>
  View<T> operand(Index rows, Index cols, Index passes = 1) {
    least_bytes += passes * rows * cols * detail::bytes_of<T>;
    return matrix<T>(rows, cols);
  }

  template <class Op>
  void run(const Op& op) {
    for (const simt::Launch& launch : simt::record(recording_, [&] { gpu_.run(op, memory_); }))
      launches.push_back(launch);
  }

  Index tokens;
  Index least_bytes = 0;
  std::vector<simt::Launch> launches;

 private:
  simt::Recording recording_;
  Cuda gpu_;
  Arena memory_{Cuda::allocate};
};

/// The limits that differ among operations. Zero sets none.
struct Gates {
  int most_registers = 0;
  double most_block_traffic = 0;               ///< Counts::block_bytes over the least bytes.
  double most_launch_traffic = 0;              ///< Counts::launch_bytes over them.
  std::vector<std::string> on_tensor_cores{};  ///< These kernels must run, and have HMMA, LDSM and LDGSTS.
  std::vector<std::string> state_passes{};     ///< These must run, with 128 blocks and a wait for every 64 tokens.
  double least_wide_share = 0.9;               ///< Of the global bytes, moved by 16-byte accesses.
  Index fewest_blocks = least_blocks;          ///< A step of a scan is a state pass with no waits, and needs only 128.
};

/// It is run twice: planned at full length for its blocks, and counted on `slice` tokens for the rest.
struct Workload {
  std::string name;
  Gates gates;
  Index slice = 512;
  std::function<void(Stage&)> run;
};

/// The launches of something larger than an operation.
struct LaunchCount {
  std::string name;
  Index most = 0;
  std::function<std::vector<simt::Launch>()> launches;
};

/// A file adds its list to the audit by defining one of these.
template <class Entry>
struct Added {
  Added(std::initializer_list<Entry> entries) { all().insert(all().end(), entries); }

  static std::vector<Entry>& all() {
    static std::vector<Entry> entries;
    return entries;
  }
};

}  // namespace audit
