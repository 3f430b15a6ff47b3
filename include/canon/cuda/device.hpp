// A CUDA stream as a device. Its kernels are in cuda/kernels.cuh.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <canon/core/device.hpp>
#include <canon/ops/overrides.hpp>
#include <memory>
#include <type_traits>

namespace canon {

class Cuda;

namespace detail {

/// Raises a failed call's error, and clears it so that the caller's next check does not find it.
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());
  fail("CUDA cannot ", action, ": ", cudaGetErrorString(status));
}
inline void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS cannot ", action, ": ", cublasGetStatusString(status));
}

template <class Op>
void run_on_cuda(const Cuda& cuda, const Op& op, Arena& scratch);

}  // namespace detail

/// Queues all work on one stream of the current card, which must be current whenever this is used. download() and
/// synchronize() wait for the stream, and upload() may.
/// Copies share a cuBLAS handle and its workspace, so use them from one thread at a time.
class Cuda {
 public:
  /// No launch has more than `max_blocks` blocks; they loop over any further work.
  explicit Cuda(cudaStream_t stream = nullptr, Index max_blocks = Index{1} << 20)
      : stream_(stream), max_blocks_(max_blocks) {
    require(max_blocks >= 1 && max_blocks < Index{1} << 31, "max_blocks is ", max_blocks,
            ", but must be from 1 to 2^31 - 1");
    const char* missing = unavailable();
    require(missing == nullptr, missing != nullptr ? missing : "");
    detail::check(cudaGetDevice(&card_), "find the current card");
    const int major = attribute(cudaDevAttrComputeCapabilityMajor);
    require(major >= 8, "this card has compute capability ", major, ".x, but the CUDA back end needs 8.0 or later");
    shared_limit_ = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    blas_ = std::make_shared<const Blas>(stream);
  }
  // Moving copies, so that a device which was moved from still works.
  Cuda(const Cuda&) = default;
  Cuda& operator=(const Cuda&) = default;

  /// Why there is no GPU to use, or null if there is one.
  static const char* unavailable() {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess && count > 0) return nullptr;
    static_cast<void>(cudaGetLastError());
    if (status == cudaErrorInsufficientDriver)
      return "there is no NVIDIA driver, or it is too old for this CUDA runtime";
    return status == cudaSuccess || status == cudaErrorNoDevice ? "there is no CUDA card" : cudaGetErrorString(status);
  }

  /// Checks the operation and queues it. `scratch` must not be reused by another stream until that work is done.
  /// Your own operation needs a member `void run_on(const Cuda&) const`, which may take scratch as in Cpu::run.
  template <class Op>
  void run(const Op& op, Arena& scratch) const {
    if (!scratch.is_measuring()) check_card();
    if constexpr (detail::RunsItself<Op, Cuda>) {
      detail::run_itself(*this, op, scratch);
    } else {
      detail::run_on_cuda(*this, op, scratch);
    }
  }
  /// The same, allocating whatever scratch it needs, which waits for the device. Canon's forward pass needs none
  /// unless the sequences are ragged.
  template <class Op>
  void run(const Op& op) const {
    Arena scratch(allocate);
    run(op, scratch);
  }

  /// A device on the same stream and cuBLAS handle, with these overrides in place of its own.
  Cuda with_kernels(const KernelOverrides<Cuda>& overrides) const {
    Cuda changed = *this;
    changed.kernels_ = overrides;
    return changed;
  }
  /// What with_kernels gave it.
  const KernelOverrides<Cuda>& kernels() const { return kernels_; }

  /// The stream that all its work goes to.
  cudaStream_t stream() const { return stream_; }
  /// The number of the card that was current when this was made.
  int card() const { return card_; }
  /// Whether the stream's work is going into a graph.
  bool is_capturing() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    detail::check(cudaStreamIsCapturing(stream_, &status), "ask whether the stream is being captured");
    return status != cudaStreamCaptureStatusNone;
  }
  /// A cuBLAS handle that is set to the stream, for your own products.
  cublasHandle_t blas() const { return blas_->handle.get(); }
  /// The most blocks in one launch.
  Index max_blocks() const { return max_blocks_; }
  /// The most shared memory that a block may have, in bytes.
  Index shared_limit() const { return shared_limit_; }

  /// Uninitialised memory on the current card.
  static Buffer allocate(Index bytes) {
    void* memory = nullptr;
    detail::check(cudaMalloc(&memory, bytes), detail::join("allocate ", bytes, " bytes").c_str());
    // A failure to free comes from earlier work, which reports it, and a destructor has no way to.
    return {static_cast<std::byte*>(memory), [](std::byte* p) { static_cast<void>(cudaFree(p)); }};
  }

  /// Waits for all the work on the stream.
  void synchronize() const { detail::check(cudaStreamSynchronize(stream_), "finish its work"); }

  /// Queues a copy between views of the same shape in device memory.
  template <class T>
  void copy(View<T> to, std::type_identity_t<View<const T>> from) const {
    transfer(to, from, cudaMemcpyDeviceToDevice);
  }
  /// Pageable host memory may be reused as soon as this returns, and to allow that the driver may wait for the stream.
  /// Pinned memory is read later, with no wait.
  template <class T>
  void upload(View<T> to, std::type_identity_t<View<const T>> host) const {
    transfer(to, host, cudaMemcpyHostToDevice);
  }
  /// Copies to the host, and waits for the stream.
  template <class T>
  void download(View<T> host, std::type_identity_t<View<const T>> from) const {
    transfer(host, from, cudaMemcpyDeviceToHost);
    synchronize();
  }
  /// Queues the clearing of every element.
  template <class T>
  void zero(View<T> view) const {
    if (view.size() == 0) return;
    check_card();
    if (is_far_apart(view)) {
      for (Index r = 0; r < view.rows; ++r) zero(view.row_range(r, 1));
      return;
    }
    detail::check(is_dense(view) ? cudaMemsetAsync(view.data, 0, view.size() * sizeof(T), stream_)
                                 : cudaMemset2DAsync(view.data, view.stride * sizeof(T), 0, view.cols * sizeof(T),
                                                     view.rows, stream_),
                  "clear memory");
  }

 private:
  struct Blas {
    /// With a workspace of its own, cuBLAS allocates nothing, so a graph can capture it. NVIDIA advises this size.
    static constexpr Index workspace_bytes = Index{32} << 20;
    Buffer workspace = allocate(workspace_bytes);
    std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> handle{nullptr, cublasDestroy};

    explicit Blas(cudaStream_t stream) {
      cublasHandle_t created = nullptr;
      detail::check(cublasCreate(&created), "start");
      handle.reset(created);
      detail::check(cublasSetStream(created, stream),
                    "take the stream");  // This resets the workspace, so it comes first.
      detail::check(cublasSetWorkspace(created, workspace.get(), workspace_bytes), "take its workspace");
      detail::check(cublasSetMathMode(created, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                    "keep its sums in fp32");
    }
  };

  /// Memory is allocated on the thread's current card, and a new thread starts on card 0.
  void check_card() const {
    int current = 0;
    detail::check(cudaGetDevice(&current), "find the current card");
    require(current == card_, "this Cuda is for card ", card_, ", but the thread's current card is ", current,
            "; call cudaSetDevice first");
  }

  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    detail::check(cudaDeviceGetAttribute(&value, which, card_), "read the card's properties");
    return value;
  }

  static bool is_dense(const auto& view) { return view.rows == 1 || view.stride == view.cols; }
  /// The runtime's two-dimensional copies take a pitch of less than 2 GiB.
  template <class T>
  static bool is_far_apart(View<T> view) {
    return view.rows > 1 && view.stride * detail::bytes_of<T> >= Index{1} << 31;
  }

  template <class T>
  void transfer(View<T> to, View<const T> from, cudaMemcpyKind kind) const {
    detail::Arguments("copy").shape("the source", from, to.rows, to.cols);
    if (to.size() == 0) return;
    check_card();
    if (is_far_apart(to) || is_far_apart(from)) {
      for (Index r = 0; r < to.rows; ++r) transfer(to.row_range(r, 1), from.row_range(r, 1), kind);
      return;
    }
    detail::check(is_dense(to) && is_dense(from)
                      ? cudaMemcpyAsync(to.data, from.data, to.size() * sizeof(T), kind, stream_)
                      : cudaMemcpy2DAsync(to.data, to.stride * sizeof(T), from.data, from.stride * sizeof(T),
                                          to.cols * sizeof(T), to.rows, kind, stream_),
                  "copy memory");
  }

  cudaStream_t stream_;
  Index max_blocks_;
  Index shared_limit_ = 0;
  std::shared_ptr<const Blas> blas_;
  int card_ = 0;
  KernelOverrides<Cuda> kernels_;
};

}  // namespace canon
