// The part of the CUDA runtime that the library and its tests call, behind NVIDIA's own declarations.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <simt.hpp>
#include <utility>
#include <vector>

#include "counting.hpp"
#include "sanitizers.hpp"

struct CUstream_st {};
struct CUevent_st {
  cudaStream_t stream = nullptr;
};
struct CUgraph_st {
  std::vector<std::pair<simt::Launch, std::function<const char*()>>> work;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

constexpr int cards = 2;  // They share their memory.
constexpr int default_shared_bytes = 48 << 10;
constexpr int most_shared_bytes = 99 << 10;  // The least that any supported card has.

/// Larger allocations are neither filled nor poisoned, which would take too long at every launch.
constexpr std::size_t watched_bytes = std::size_t{16} << 20;

std::map<const char*, std::size_t> allocations;
std::map<const void*, int> shared_limits;
std::map<const void*, cudaStream_t> claims;
int current_card = 0;
const char* last_failure = "";
cudaStream_t capturing = nullptr;
cudaGraph_t captured = nullptr;
bool capture_broken = false;
bool shares_all_memory = false;

/// What may not happen during a capture also spoils it.
cudaError_t unless_capturing() {
  if (captured == nullptr) return cudaSuccess;
  capture_broken = true;
  return cudaErrorStreamCaptureUnsupported;
}

void mark_allocations(void (*mark)(const volatile void*, std::size_t)) {
  if (mark == nullptr) return;
  for (const auto& [start, bytes] : allocations) {
    if (bytes <= watched_bytes) mark(start, bytes);
  }
}

bool has_rows(const void* start, std::size_t pitch, std::size_t width, std::size_t height, bool on_device) {
  return pitch >= width &&
         (shares_all_memory || simt::is_device_memory(start, (height - 1) * pitch + width) == on_device);
}

}  // namespace

namespace simt {

void share_all_memory() { shares_all_memory = true; }

bool is_device_memory(const void* start, std::size_t bytes) {
  if (shares_all_memory) return true;
  auto found = allocations.upper_bound(static_cast<const char*>(start));
  if (found == allocations.begin()) return false;
  --found;
  return reinterpret_cast<std::uintptr_t>(start) + bytes <=
         reinterpret_cast<std::uintptr_t>(found->first) + found->second;
}

bool claim(cudaStream_t stream, const void* memory) {
  return captured != nullptr || claims.try_emplace(memory, stream).first->second == stream;
}

cudaError_t enqueue(cudaStream_t stream, const Launch& what, const std::function<const char*()>& work) {
  if (captured != nullptr && stream != capturing) return unless_capturing();
  if (captured != nullptr) {
    captured->work.emplace_back(what, work);
    return cudaSuccess;
  }
  mark_allocations(__asan_unpoison_memory_region);
  const char* failure = run_recorded(what, work);
  mark_allocations(__asan_poison_memory_region);
  if (failure == nullptr) return cudaSuccess;
  last_failure = failure;
  return cudaErrorLaunchFailure;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* function, const char* name,
                   const std::function<void()>& kernel) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (grid.x == 0 || grid.x >= 1U << 31 || block.x == 0 || block.x > 1024) return cudaErrorInvalidConfiguration;
  if (grid.y * grid.z * block.y * block.z != 1 || config.numAttrs != 0) return cudaErrorNotSupported;
  const std::size_t shared = config.dynamicSmemBytes;
  if (std::cmp_greater(shared, shared_limits.contains(function) ? shared_limits[function] : default_shared_bytes))
    return cudaErrorInvalidValue;
  return enqueue(config.stream, {.name = name, .blocks = grid.x, .threads = block.x, .shared_bytes = shared},
                 [=] { return run_grid(grid.x, block.x, shared, kernel); });
}

}  // namespace simt

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorLaunchFailure) return last_failure;
  if (error == cudaErrorStreamCaptureUnsupported) return "not permitted during a capture";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = cards;
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) {
  *device = current_card;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= cards) return cudaErrorInvalidDevice;
  current_card = device;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  if (attribute != cudaDevAttrComputeCapabilityMajor && attribute != cudaDevAttrMaxSharedMemoryPerBlockOptin)
    return cudaErrorNotSupported;
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? 8 : most_shared_bytes;
  return cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > most_shared_bytes)
    return cudaErrorInvalidValue;
  shared_limits[function] = value;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = nullptr;
  if (captured != nullptr || bytes == 0) return unless_capturing();
  if (bytes > std::size_t{1} << 35 || posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  if (bytes <= watched_bytes) std::memset(*memory, 0xff, bytes);
  allocations[static_cast<char*>(*memory)] = bytes;
  mark_allocations(__asan_poison_memory_region);
  return cudaSuccess;
}
cudaError_t cudaFree(void* memory) {
  if (memory != nullptr && allocations.erase(static_cast<char*>(memory)) == 0) return cudaErrorInvalidValue;
  std::free(memory);
  claims.clear();  // Freeing waits for the whole device.
  return unless_capturing();
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (!has_rows(to, to_pitch, width, height, kind != cudaMemcpyDeviceToHost) ||
      !has_rows(from, from_pitch, width, height, kind != cudaMemcpyHostToDevice) ||
      (height > 1 && std::max(to_pitch, from_pitch) >= 1U << 31)) {
    return cudaErrorInvalidValue;
  }
  // With pageable memory, a copy to or from the host may wait for the device.
  if (kind != cudaMemcpyDeviceToDevice && captured != nullptr) return unless_capturing();
  return simt::enqueue(stream, {.name = "memcpy"}, [=]() -> const char* {
    for (std::size_t r = 0; r < height; ++r)
      std::memcpy(static_cast<char*>(to) + r * to_pitch, static_cast<const char*>(from) + r * from_pitch, width);
    return nullptr;
  });
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream) {
  if (!has_rows(to, pitch, width, height, true)) return cudaErrorInvalidValue;
  return simt::enqueue(stream, {.name = "memset"}, [=]() -> const char* {
    for (std::size_t r = 0; r < height; ++r) std::memset(static_cast<char*>(to) + r * pitch, value, width);
    return nullptr;
  });
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemset2DAsync(to, bytes, value, bytes, 1, stream);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  *stream = new CUstream_st;
  return cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  std::erase_if(claims, [&](const auto& claim) { return claim.second == stream; });
  return unless_capturing();
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  for (auto& [memory, user] : claims) user = user == event->stream ? stream : user;
  return unless_capturing();
}

// The emulator has no time of its own, so every interval is a millisecond.
cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = nullptr;
  return cudaSuccess;
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event != nullptr) event->stream = stream;
  return unless_capturing();
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t /*start*/, cudaEvent_t /*stop*/) {
  *milliseconds = 1;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream == nullptr || captured != nullptr) return cudaErrorStreamCaptureUnsupported;
  capturing = stream;
  captured = new CUgraph_st;
  capture_broken = false;
  return cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  if (captured != nullptr && stream == nullptr) return cudaErrorStreamCaptureImplicit;
  *status = captured != nullptr && stream == capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t /*stream*/, cudaGraph_t* graph) {
  *graph = std::exchange(captured, nullptr);
  if (!capture_broken) return cudaSuccess;
  delete std::exchange(*graph, nullptr);
  return cudaErrorStreamCaptureInvalidated;
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const auto& [what, work] : executable->work) {
    if (const cudaError_t status = simt::enqueue(stream, what, work); status != cudaSuccess) return status;
  }
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
