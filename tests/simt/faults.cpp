// Plants one fault in a small kernel, to show that the emulator catches it: `simt_faults FAULT ORDER`.
// With the fault "none", every kernel runs as it should be written.
#include <canon/cuda/fragments.cuh>
#include <canon/cuda/launch.cuh>
#include <cstdio>
#include <numeric>
#include <string_view>
#include <vector>

using namespace canon;
using namespace canon::detail::gpu;

namespace {

CANON_KERNEL(planted_fault);

std::string_view fault;
bool planted(std::string_view name) { return fault == name; }

/// Runs a block on the numbers 0 to 127, and compares what thread i returns with expected(i).
void check(const char* name, const auto& body, const auto& expected, Index shared_floats = block_size) {
  const Cuda gpu;
  Arena arena(Cuda::allocate);
  std::vector<float> host(block_size);
  std::iota(host.begin(), host.end(), 0.0F);
  const View<float> x = arena.matrix<float>(1, block_size);
  const View<float> y = arena.matrix<float>(1, block_size);
  gpu.upload(x, {host.data(), 1, block_size});
  Launch(gpu, arena).blocks(planted_fault, 1, shared_floats * detail::bytes_of<float>, [=](Index) {
    y.data[thread()] = body(x.data, Carver::shared().tile<float>(1, shared_floats).data, thread());
  });
  if (planted("host-reads-device")) host[0] = *static_cast<volatile float*>(y.data);
  gpu.download(View<float>{host.data(), 1, block_size}, y);
  for (int i = 0; i < block_size; ++i) require(host[i] == static_cast<float>(expected(i)), "wrong result in ", name);
}

float from_earlier_warp(const float* x, float* shared, int i) {
  shared[i] = x[i];
  if (!planted("missing-barrier")) __syncthreads();
  return shared[i % warp_size];
}

float two_sums(const float* x, float* shared, int i) {
  using Reduce = cub::BlockReduce<float, block_size>;
  const float first = Reduce(Collectives::get().floats).Sum(x[i]);
  if (!planted("storage-reused")) __syncthreads();
  const float second = Reduce(Collectives::get().floats).Sum(1);
  if (planted("sum-outside-thread-0")) return first + second;
  if (i == 0) shared[0] = first + second;
  __syncthreads();
  return shared[0];
}

float set_flag(const float* /*x*/, float* shared, int i) {
  if (i == 0 || planted("harmless-race")) shared[0] = 1;
  if (i < 64 || !planted("divergent-barrier")) __syncthreads();
  return shared[0];
}

float within_bounds(const float* x, float* shared, int i) {
  shared[planted("shared-out-of-bounds") ? i + 1 : i] = 0;
  const volatile float unused = x[planted("global-out-of-bounds") ? i + 1 : i];
  static_cast<void>(unused);
  if (planted("misaligned-store")) store<4>(shared + 1, {});
  return load<4>(x + (planted("misaligned-load") ? 1 : 0))[0] * 0;
}

/// The first warp copies the numbers in two groups, and each thread then reads one of the first half.
float copied_early(const float* x, float* shared, int i) {
  constexpr int half = block_size / 2;
  for (const int first : {0, half}) {
    if (i < half / 4) copy_async(&shared[first + 4 * i], &x[first + 4 * i]);
    if (!planted("missing-commit")) commit_copies();
  }
  if (planted("short-wait")) {
    wait_for_copies<2>();
  } else if (!planted("missing-wait")) {
    wait_for_copies<1>();
  }
  if (!planted("wait-without-barrier")) __syncthreads();
  const float value = shared[i % half];
  if (!planted("copy-over-reads")) __syncthreads();
  if (i < half / 4) copy_async(&shared[Index{4} * i], &x[Index{4} * i]);  // Even the same values spoil a read.
  commit_copies();
  __syncthreads();
  wait_for_copies();
  return value;
}

constexpr int factor_floats = Tile<Bf16, 16, 16>::bytes / sizeof(float);
int factor_at(int r, int c) { return (r * 3 + c * c) % 7; }

/// Each warp squares a matrix, and each lane returns its element from the lower left quarter.
float squared(const float* /*x*/, float* shared, int i) {
  const Tile<Bf16, 16, 16> tile{reinterpret_cast<Bf16*>(shared)};
  for (int at = i; at < 256; at += block_size)
    tile(at / 16, at % 16) = Bf16(static_cast<float>(factor_at(at / 16, at % 16)));
  __syncthreads();
  Fragment a = left_fragment(tile, 0, 0);
  if (planted("quarters-in-wrong-order")) std::swap(a[1], a[2]);
  const Fragment b =
      planted("factor-not-transposed") ? load_quarters<true, false>(tile, 0, 0) : right_fragment(tile, 0, 0);
  Floats<4> d{};
  multiply_add<Bf16>(d[0], d[1], d[2], d[3], a, b[0], b[1]);
  return d[planted("sums-read-wrongly") ? 1 : 2];
}

int square_at(int i) {
  int sum = 0;
  for (int k = 0; k < 16; ++k) sum += factor_at(i % warp_size / 4 + 8, k) * factor_at(k, i % 4 * 2);
  return sum;
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 3, "usage: simt_faults FAULT forward|reverse|random");
  fault = argv[1];
  const std::string_view order = argv[2];
  simt::set_order(order == "reverse"  ? simt::Order::Reverse
                  : order == "random" ? simt::Order::Random
                                      : simt::Order::Forward);
  check("from_earlier_warp", from_earlier_warp, [](int i) { return i % warp_size; });
  check("two_sums", two_sums, [](int) { return block_size * (block_size + 1) / 2; });
  check("set_flag", set_flag, [](int) { return 1; });
  check("within_bounds", within_bounds, [](int) { return 0; });
  check("copied_early", copied_early, [](int i) { return i % (block_size / 2); });
  check("squared", squared, square_at, factor_floats);
  std::puts("all correct");
} catch (const Error& error) {
  std::puts(error.what());
  return 1;
}
