// A CUDA stream as a device. Its kernels are in cuda/kernels.cuh.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <canon/core/device.hpp>
#include <canon/ops/overrides.hpp>
#include <memory>
#include <optional>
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

template <>
inline constexpr bool has_decoding_fusions<Cuda> = true;

}  // namespace detail

/// Queues all work on one stream of the current card, which must be current whenever this is used. download() and
/// synchronize() wait for the stream, and upload() may.
/// Copies share a cuBLAS handle, as do the devices that on() gives, so use them from one thread at a time.
class Cuda {
 public:
  /// No launch has more than `max_blocks` blocks. A kernel with more work loops over it, or is launched again.
  explicit Cuda(cudaStream_t stream = nullptr, Index max_blocks = Index{1} << 20) : max_blocks_(max_blocks) {
    require(max_blocks >= 1 && max_blocks < Index{1} << 31, "max_blocks is ", max_blocks,
            ", but must be from 1 to 2^31 - 1");
    const char* missing = unavailable();
    require(missing == nullptr, missing != nullptr ? missing : "");
    detail::check(cudaGetDevice(&card_), "find the current card");
    const int major = attribute(cudaDevAttrComputeCapabilityMajor);
    require(major >= 8, "this card has compute capability ", major, ".x, but the CUDA back end needs 8.0 or later");
    shared_limit_ = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    shared_ = std::make_shared<Shared>(stream);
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

  /// A device for `other`, with the same cuBLAS handle, which costs no allocation. Its work may overlap that of this
  /// device, because its products take cuBLAS's workspace from their scratch. So size that with a dry run on it.
  Cuda on(cudaStream_t other) const {
    Cuda changed = *this;
    changed.own_stream_ = other;
    return changed;
  }
  /// Moves this device and all its copies, such as those in weights and sessions, to the stream `next`. That waits for
  /// the work on the stream before, which must still exist, unless either is being captured. The host does not wait.
  void switch_to(cudaStream_t next) const {
    require(!own_stream_, "a Cuda that on() gave keeps its stream, so it cannot switch to another");
    if (next == stream()) return;
    check_card();
    // The default stream may not even be asked while another is being captured, so it is asked last.
    const auto captures = [&](cudaStream_t which) { return on(which).is_capturing(); };
    if (!captures(next != nullptr ? next : stream()) && !captures(next != nullptr ? stream() : next)) {
      detail::check(cudaEventRecord(shared_->switched.get(), stream()), "mark the end of a stream's work");
      detail::check(cudaStreamWaitEvent(next, shared_->switched.get(), 0), "make a stream wait for another");
    }
    shared_->stream = next;
  }

  /// The stream that all its work goes to.
  cudaStream_t stream() const { return own_stream_.value_or(shared_->stream); }
  /// The number of the card that was current when this was made.
  int card() const { return card_; }
  /// Whether the stream's work is going into a graph.
  bool is_capturing() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    detail::check(cudaStreamIsCapturing(stream(), &status), "ask whether the stream is being captured");
    return status != cudaStreamCaptureStatusNone;
  }
  /// A cuBLAS handle for your own products. It is set to the stream until a device that shares it is next used. On a
  /// device from on(), cuBLAS finds its own workspace, and may allocate for that.
  cublasHandle_t blas() const {
    return shared_->handle_for(stream(), own_stream_ ? nullptr : shared_->workspace.get());
  }
  /// The same, but cuBLAS never allocates: a device from on() takes 32 MiB for it from `scratch`. In a dry run this
  /// returns null.
  cublasHandle_t blas(Arena& scratch) const {
    void* workspace = shared_->workspace.get();
    if (own_stream_) {
      std::size_t room = Shared::workspace_bytes + Shared::workspace_alignment;
      workspace = scratch.take<std::byte>(static_cast<Index>(room));
      std::align(Shared::workspace_alignment, Shared::workspace_bytes, workspace, room);
    }
    return scratch.is_measuring() ? nullptr : shared_->handle_for(stream(), workspace);
  }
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
  void synchronize() const { detail::check(cudaStreamSynchronize(stream()), "finish its work"); }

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
    detail::check(is_dense(view) ? cudaMemsetAsync(view.data, 0, view.size() * sizeof(T), stream())
                                 : cudaMemset2DAsync(view.data, view.stride * sizeof(T), 0, view.cols * sizeof(T),
                                                     view.rows, stream()),
                  "clear memory");
  }

 private:
  /// What copies have in common.
  struct Shared {
    /// Given a workspace, cuBLAS allocates nothing, so a graph can capture it. NVIDIA advises this size.
    static constexpr std::size_t workspace_bytes = std::size_t{32} << 20;
    static constexpr std::size_t workspace_alignment = 256;

    cudaStream_t stream;
    Buffer workspace = allocate(workspace_bytes);  // Only work on `stream` may use it.
    std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> handle{nullptr, cublasDestroy};
    std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)> switched{nullptr, cudaEventDestroy};

    explicit Shared(cudaStream_t first) : stream(first) {
      cublasHandle_t created = nullptr;
      detail::check(cublasCreate(&created), "start");
      handle.reset(created);
      detail::check(cublasSetMathMode(created, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                    "keep its sums in fp32");
      cudaEvent_t event = nullptr;
      detail::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
      switched.reset(event);
    }

    /// Setting the stream resets the workspace, so it comes first.
    cublasHandle_t handle_for(cudaStream_t target, void* memory) const {
      detail::check(cublasSetStream(handle.get(), target), "take the stream");
      if (memory != nullptr)
        detail::check(cublasSetWorkspace(handle.get(), memory, workspace_bytes), "take its workspace");
      return handle.get();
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
                      ? cudaMemcpyAsync(to.data, from.data, to.size() * sizeof(T), kind, stream())
                      : cudaMemcpy2DAsync(to.data, to.stride * sizeof(T), from.data, from.stride * sizeof(T),
                                          to.cols * sizeof(T), to.rows, kind, stream()),
                  "copy memory");
  }

  std::optional<cudaStream_t> own_stream_;  // Set by on().
  Index max_blocks_;
  Index shared_limit_ = 0;
  std::shared_ptr<Shared> shared_;
  int card_ = 0;
  KernelOverrides<Cuda> kernels_;
};

}  // namespace canon
