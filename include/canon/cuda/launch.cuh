// How a kernel is queued. It has a name and a shape, and its body is a device lambda.
#pragma once

#include <algorithm>
#include <canon/cuda/block.cuh>
#include <canon/cuda/device.hpp>

/// Declares `name`, which Launch takes, and a __global__ function of that name, which is what a profiler shows.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CANON_KERNEL(name)                                                                                        \
  namespace entry {                                                                                               \
  template <class Work>                                                                                           \
  __global__ void __launch_bounds__(Work::threads, Work::blocks_per_sm) name(const __grid_constant__ Work work) { \
    work();                                                                                                       \
  }                                                                                                               \
  }                                                                                                               \
  inline constexpr struct name##_name {                                                                           \
    static constexpr const char* text = #name;                                                                    \
    template <class Work>                                                                                         \
    static void (*function())(Work) {                                                                             \
      return entry::name<Work>;                                                                                   \
    }                                                                                                             \
  } name
// NOLINTEND(bugprone-macro-parentheses)

namespace canon::detail::gpu {

/// The threads of a block, and how many blocks must fit on one multiprocessor. They share its 65,536 registers.
template <int Threads, int BlocksPerSm>
struct Shape {
  static constexpr int threads = Threads;
  static constexpr int blocks_per_sm = BlocksPerSm;
};

/// What a kernel is given: its body, and the loop around that.
template <class Name, class BlockShape = Shape<block_size, 1>>
struct Work : BlockShape {
  static constexpr const char* name = Name::text;
};

template <class Name, class BlockShape, class Body>
struct EachTile : Work<Name, BlockShape> {
  int first;
  Body body;

  __device__ __forceinline__ void operator()() const { body(first + static_cast<int>(blockIdx.x)); }
};

template <class Name, class Body>
struct EachBlock : Work<Name> {
  Index count;
  Body body;

  __device__ __forceinline__ void operator()() const {
    for (Index i = blockIdx.x; i < count; i += gridDim.x) {
      body(i);
      __syncthreads();
    }
  }
};

template <class Name, class Body>
struct EachWarp : Work<Name> {
  Index count;
  Body body;

  __device__ __forceinline__ void operator()() const {
    for (Index i = Index{blockIdx.x} * block_warps + warp(); i < count; i += Index{gridDim.x} * block_warps) body(i);
  }
};

template <class Name, class Body>
struct EachElement : Work<Name> {
  Index count, cols;
  Body body;

  __device__ __forceinline__ void operator()() const {
    for (Index i = Index{blockIdx.x} * block_size + thread(); i < count; i += Index{gridDim.x} * block_size)
      body(i / cols, i % cols);
  }
};

template <int V, class Body>
struct EachPiece {
  static constexpr int threads = 256;
  Index count, across;
  Body body;

  __device__ __forceinline__ void operator()(int block) const {
    const Index i = Index{block} * threads + thread();
    if (i < count) body(i / across, i % across * V);
  }
};

/// With a measuring arena, kernels take their scratch but nothing is queued. Scratch must not shrink as a call grows.
class Launch {
 public:
  Launch(const Cuda& cuda, Arena& arena) : cuda_(cuda), arena_(arena), mark_(arena.used()) {}
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch() { arena_.rewind(mark_); }

  const Cuda& cuda() const { return cuda_; }
  Arena& arena() const { return arena_; }
  bool is_measuring() const { return arena_.is_measuring(); }

  bool fits_in_shared(Index bytes) const { return bytes + bytes_of<Collectives> <= cuda_.shared_limit(); }

  /// Calls body(i) in every thread of block i, which has `shared_bytes` for a TileCursor. Where the device allows fewer
  /// blocks in a launch, it takes several, since a loop in the kernel would cost registers.
  template <class BlockShape, class Name, class Body>
  void tiles(Name /*name*/, Index count, Index shared_bytes, const Body& body) const {
    require(count < Index{1} << 31, Name::text, " cannot take ", count, " tiles");
    for (Index first = 0; first < count && !is_measuring(); first += cuda_.max_blocks())
      queue<Name>(count - first, shared_bytes, EachTile<Name, BlockShape, Body>{{}, static_cast<int>(first), body});
  }

  /// Calls body(i) in every thread of a block, which has `shared_bytes` for Carver::shared(). With `most_blocks`,
  /// blockIdx.x stays below that.
  template <class Name, class Body>
  void blocks(Name /*name*/, Index count, Index shared_bytes, const Body& body, Index most_blocks = 0) const {
    queue<Name>(std::min(count, or_default(most_blocks, count)), bytes_of<Collectives> + shared_bytes,
                EachBlock<Name, Body>{{}, count, body});
  }
  /// Calls body(i) in every lane of a warp.
  template <class Name, class Body>
  void warps(Name /*name*/, Index count, const Body& body) const {
    queue<Name>(ceil_div(count, block_warps), 0, EachWarp<Name, Body>{{}, count, body});
  }
  /// Calls body(r, c) in one thread each. Neighbouring threads have neighbouring columns.
  template <class Name, class Body>
  void elements(Name /*name*/, Index rows, Index cols, const Body& body) const {
    queue<Name>(ceil_div(rows * cols, block_size), 0, EachElement<Name, Body>{{}, rows * cols, cols, body});
  }

  /// Calls body(r, c) in one thread for each V neighbouring columns, with at most 64 registers.
  template <int V, class Name, class Body>
  void pieces(Name name, Index rows, Index cols, const Body& body) const {
    using Piecewise = EachPiece<V, Body>;
    const Index count = rows * (cols / V);
    tiles<Shape<Piecewise::threads, 4>>(name, ceil_div(count, Piecewise::threads), 0, Piecewise{count, cols / V, body});
  }

  /// Calls `fast` if it `can` run, and otherwise `simple`. A dry run does not know how the real views will be aligned,
  /// so there `simple` takes its scratch too.
  void either(bool can, const auto& fast, const auto& simple) const {
    const Index mark = arena_.used();
    if (can) fast();
    arena_.rewind(mark);
    if (!can || is_measuring()) simple();
  }

  template <class T>
  View<T> zeros(Index rows, Index cols) const {
    const View<T> view = arena_.matrix<T>(rows, cols);
    if (!is_measuring()) cuda_.zero(view);
    return view;
  }

 private:
  template <class Name, class Given>
  void queue(Index blocks, Index shared_bytes, const Given& work) const {
    if (blocks == 0 || is_measuring()) return;
    void (*const kernel)(Given) = Name::template function<Given>();
    // Always to the card's limit, so that threads cannot lower it for each other.
    if (shared_bytes > Index{48} << 10) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(cuda_.shared_limit())),
            "give a kernel its shared memory");
    }
    cudaLaunchConfig_t config{};
    config.gridDim = static_cast<unsigned>(std::min(blocks, cuda_.max_blocks()));
    config.blockDim = Given::threads;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = cuda_.stream();
    check(cudaLaunchKernelEx(&config, kernel, work), "launch a kernel");
  }

  const Cuda& cuda_;
  Arena& arena_;
  Index mark_;
};

}  // namespace canon::detail::gpu
