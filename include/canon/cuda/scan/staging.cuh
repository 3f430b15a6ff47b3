// How the scans lay out shared memory, and move tiles and whole structs in and out of it.
#pragma once

#include <canon/cuda/tiles.cuh>

namespace canon::detail::gpu::scan {

/// The memory of a Tile, as a member of the struct that lays out a kernel's shared memory.
template <class T, int Rows, int Cols>
struct alignas(16) TileSpace {
  using Whole = Tile<T, Rows, Cols>;

  std::array<T, Whole::bytes / sizeof(T)> elements;

  __device__ Whole tile() { return {elements.data()}; }
  /// Run `i` of the runs of `Count` rows.
  template <int Count = 16>
  __device__ auto rows(int i) {
    return tile().template part<Count, Cols>(i * Count, 0);
  }
  /// The same for columns.
  template <int Count>
  __device__ auto columns(int j) {
    return tile().template part<Rows, Count>(0, j * Count);
  }
  __device__ auto square(int i, int j) { return tile().template part<16, 16>(i * 16, j * 16); }
};

template <class Layout>
__device__ __forceinline__ Layout& shared_as() {
  return *reinterpret_cast<Layout*>(shared_memory());
}

/// What lies below and to the right of (row, col) in a view that is present. Beyond its edge, that is nothing.
template <class T>
__device__ __forceinline__ View<T> from_corner(const View<T>& view, int row, int col) {
  return {.data = view.row(row) + col, .rows = view.rows - row, .cols = view.cols - col, .stride = view.stride};
}

/// to = factor · from, for 16 bytes.
template <class T>
__device__ __forceinline__ void store_scaled(T* to, const T* from, float factor) {
  Floats<widest<T>> values = load<widest<T>>(from);
#pragma unroll
  for (float& value : values) value *= factor;
  store<widest<T>>(to, values);
}

/// Calls f(offset) for each 16 of `bytes`, shared among a block's threads.
template <int Threads, class F>
__device__ __forceinline__ void for_byte_pieces(int bytes, F f) {
#pragma unroll
  for (int start = 0; start < bytes; start += 16 * Threads) {
    if (start + 16 * thread() < bytes) f(start + 16 * thread());
  }
}
/// Starts to copy a whole struct to shared memory.
template <int Threads, class Record>
__device__ __forceinline__ void start_record(Record& to, const Record& from) {
  for_byte_pieces<Threads>(sizeof(Record), [&](int at) {
    copy_async(reinterpret_cast<std::byte*>(&to) + at, reinterpret_cast<const std::byte*>(&from) + at);
  });
}
/// Writes whole structs to global memory.
template <int Threads, class Record>
__device__ __forceinline__ void write_records(Record* to, const Record* from, int count = 1) {
  for_byte_pieces<Threads>(count * static_cast<int>(sizeof(Record)), [&](int at) {
    store_packed(reinterpret_cast<float*>(to) + at / 4, load_packed(reinterpret_cast<const float*>(from) + at / 4));
  });
}

}  // namespace canon::detail::gpu::scan
