// Sums across blocks, and sorting. None uses atomics, so every result repeats bit for bit.
#pragma once

#include <bit>
#include <canon/cuda/launch.cuh>
#include <cub/device/device_radix_sort.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(column_sums);
CANON_KERNEL(column_totals);
CANON_KERNEL(scalar_total);
CANON_KERNEL(sort_keys);

/// sums[c] += Σ_r term(r, c), unless `sums` is absent.
template <class Term>
void add_column_sums(const Launch& launch, Index rows, View<float> sums, Term term) {
  if (!sums) return;
  const Index parts = std::min<Index>(ceil_div(rows, 32), 512);
  const View<float> partial = launch.arena().matrix<float>(parts, sums.cols);
  launch.elements(column_sums, parts, sums.cols, [=] __device__(Index part, Index c) {
    float total = 0;
    for (Index r = part; r < rows; r += parts) total += term(r, c);
    partial(part, c) = total;
  });
  launch.elements(column_totals, 1, sums.cols, [=] __device__(Index, Index c) {
    sums(0, c) += sum_of(parts, [&](Index part) { return partial(part, c); });
  });
}

struct EntryOf {
  View<const float> terms;
  __device__ float operator()(Index r, Index c) const { return terms(r, c); }
};

inline void add_column_sums(const Launch& launch, View<const float> terms, View<float> sums) {
  add_column_sums(launch, terms.rows, sums, EntryOf{terms});
}

/// Each block sums every `blocks`-th run of terms, in double.
template <class Name, class Term>
void sum_by_blocks(const Launch& launch, Name name, Index count, Index blocks, double* sums, bool add, Term term) {
  launch.blocks(name, blocks, 0, [=] __device__(Index block) {
    double total = 0;
#pragma unroll 4
    for (Index i = block * block_size + thread(); i < count; i += blocks * block_size) total += term(i);
    total = cub::BlockReduce<double, block_size>(Collectives::get().doubles).Sum(total);
    if (thread() == 0) sums[block] = add ? sums[block] + total : total;
  });
}

struct ElementOf {
  const double* values;
  __device__ double operator()(Index i) const { return values[i]; }
};

/// Sets or adds to *sum the total of term(0) to term(count - 1).
template <class Name, class Term>
void sum_terms(const Launch& launch, Name name, Index count, double* sum, bool add, Term term) {
  const Index blocks = std::min<Index>(ceil_div(count, Index{16} * block_size), 1024);
  auto* partial = launch.arena().take<double>(blocks);
  sum_by_blocks(launch, name, count, blocks, partial, false, term);
  sum_by_blocks(launch, scalar_total, blocks, 1, sum, add, ElementOf{partial});
}

/// Items in order of their keys, and in their own order where keys are equal.
struct Sorted {
  const unsigned* keys;
  const unsigned* items;
  Index count;

  /// How many keys are below `key`.
  __device__ Index rank(Index key) const {
    Index low = 0;
    for (Index high = count; low < high;) {
      const Index middle = (low + high) / 2;
      keys[middle] < key ? low = middle + 1 : high = middle;
    }
    return low;
  }
};

/// Sorts items 0 to count - 1 by key(item), which is at most `largest`.
template <class Key>
Sorted sort_by(const Launch& launch, Index count, Index largest, Key key) {
  require(count < Index{1} << 31, "cannot sort ", count, " items");
  const View<unsigned> lists = launch.arena().matrix<unsigned>(4, round_up(count, 64));
  launch.elements(sort_keys, 1, count, [=] __device__(Index, Index i) {
    lists(0, i) = static_cast<unsigned>(key(i));
    lists(1, i) = static_cast<unsigned>(i);
  });
  const auto bits = static_cast<int>(std::bit_width(static_cast<unsigned>(largest)));
  std::size_t bytes = 0;
  for (const bool sizing : {true, false}) {
    void* storage = sizing ? nullptr : launch.arena().take<std::byte>(static_cast<Index>(bytes));
    if (!sizing && launch.is_measuring()) break;
    check(cub::DeviceRadixSort::SortPairs(storage, bytes, lists.row(0), lists.row(2), lists.row(1), lists.row(3),
                                          static_cast<int>(count), 0, bits, launch.cuda().stream()),
          "sort");
  }
  return {lists.row(2), lists.row(3), count};
}

}  // namespace canon::detail::gpu
