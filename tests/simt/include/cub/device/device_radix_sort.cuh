#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace cub {

struct DeviceRadixSort {
  /// A stable sort by the given bits of the keys. With no storage, it only says how much it needs.
  static cudaError_t SortPairs(void* storage, std::size_t& bytes, const unsigned* keys, unsigned* sorted_keys,
                               const unsigned* values, unsigned* sorted_values, int count, int begin_bit, int end_bit,
                               cudaStream_t stream) {
    const std::size_t needed = 2 * sizeof(unsigned) * count + 255;
    if (storage == nullptr) {
      bytes = needed;
      return cudaSuccess;
    }
    if (bytes < needed || (count > 0 && (keys == sorted_keys || values == sorted_values))) return cudaErrorInvalidValue;
    return simt::enqueue(stream, {.name = "cub_sort"}, [=]() -> const char* {
      std::memset(storage, 0xff, needed);
      const auto digits = [&](int i) { return (keys[i] & ((1ULL << end_bit) - 1)) >> begin_bit; };
      std::vector<int> order(count);
      std::iota(order.begin(), order.end(), 0);
      // Not std::stable_sort, which clang 19 warns about in libstdc++ 12.
      std::sort(order.begin(), order.end(),
                [&](int a, int b) { return std::pair(digits(a), a) < std::pair(digits(b), b); });
      for (int i = 0; i < count; ++i) {
        sorted_keys[i] = keys[order[i]];
        sorted_values[i] = values[order[i]];
      }
      return nullptr;
    });
  }
};

}  // namespace cub
