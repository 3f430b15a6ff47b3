// Each of the emulator's counters, on kernels whose answers are known.
#include <simt_counts.hpp>

#include "known_kernels.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

std::byte* memory() {
  static const Buffer buffer = Cuda::allocate(1 << 16);
  return buffer.get();
}

simt::Counts counts_of(const std::function<void(const Cuda&)>& work) {
  const Cuda gpu;
  const std::vector<simt::Launch> launches = simt::record(simt::Recording::Counted, [&] { work(gpu); });
  REQUIRE(launches.size() == 1);
  return launches[0].counts;
}

simt::Counts counts_of(const known::GlobalAccess& access, int offset = 0) {
  return counts_of([&](const Cuda& gpu) { known::run(gpu, memory() + offset, access); });
}

using Pair = std::pair<std::int64_t, std::int64_t>;

}  // namespace

TEST_CASE("the counter of sectors") {
  const auto used_of_fetched = [](const known::GlobalAccess& access, int offset = 0) {
    const simt::Counts counts = counts_of(access, offset);
    return Pair{counts.global_bytes, counts.sector_bytes};
  };
  CHECK(used_of_fetched({.bytes = 4}) == Pair{128, 128});
  CHECK(used_of_fetched({.bytes = 4}, 4) == Pair{128, 160});
  CHECK(used_of_fetched({.bytes = 4, .step = 0}) == Pair{4, 32});
  CHECK(used_of_fetched({.bytes = 2, .step = 64}) == Pair{64, 1024});
  CHECK(used_of_fetched({.bytes = 16, .step = 32}) == Pair{512, 1024});
  CHECK(used_of_fetched({.bytes = 16, .threads = 64, .repeats = 3, .write = true}) == Pair{6144, 6144});
}

TEST_CASE("the counter of access widths") {
  CHECK(counts_of({.bytes = 2}).wide_bytes == 0);
  CHECK(counts_of({.bytes = 4, .step = 16}).wide_bytes == 0);
  CHECK(counts_of({.bytes = 16}).wide_bytes == 512);
  CHECK(counts_of({.bytes = 16, .write = true}).wide_bytes == 1024);
}

TEST_CASE("the counters of the bytes that pass each cache") {
  const auto by_block_and_launch = [](const known::GlobalAccess& access) {
    const simt::Counts counts = counts_of(access);
    return Pair{counts.block_bytes, counts.launch_bytes};
  };
  CHECK(by_block_and_launch({.repeats = 5}) == Pair{128, 128});
  CHECK(by_block_and_launch({.write = true}) == Pair{256, 256});
  CHECK(by_block_and_launch({.blocks = 3}) == Pair{384, 128});
  CHECK(by_block_and_launch({.blocks = 3, .block_step = 64}) == Pair{384, 256});
}

TEST_CASE("the counter of bank conflicts") {
  const auto passes_and_least = [](const std::function<void(const Cuda&)>& work) {
    const simt::Counts counts = counts_of(work);
    CHECK(counts.global_bytes == 0);
    return Pair{counts.shared_passes, counts.least_passes};
  };
  const auto reading = [&](int bytes, int step) {
    return passes_and_least([=](const Cuda& gpu) { known::read_shared(gpu, bytes, step); });
  };
  CHECK(reading(4, 4) == Pair{1, 1});
  CHECK(reading(4, 0) == Pair{1, 1});
  CHECK(reading(4, 8) == Pair{2, 1});
  CHECK(reading(4, 128) == Pair{32, 1});
  CHECK(reading(4, 132) == Pair{1, 1});
  CHECK(reading(8, 8) == Pair{2, 2});
  CHECK(reading(16, 16) == Pair{4, 4});
  CHECK(reading(16, 32) == Pair{8, 4});
  CHECK(passes_and_least([](const Cuda& gpu) { known::load_matrix_rows(gpu, 128); }) == Pair{32, 4});
  CHECK(passes_and_least([](const Cuda& gpu) { known::load_matrix_rows(gpu, 144); }) == Pair{4, 4});
}

TEST_CASE("the counter of waits for asynchronous copies") {
  for (const int group : {1, 2, 6}) {
    const simt::Counts counts = counts_of([=](const Cuda& gpu) { known::copy_in_groups(gpu, memory(), 6, group); });
    CHECK(counts.copy_waits == 6 / group);
    CHECK(Pair{counts.wide_bytes, counts.shared_passes} == Pair{3072, 24});
  }
}

TEST_CASE("the record of blocks and launches") {
  const Cuda gpu(nullptr, 4);
  const View<std::byte> first{memory(), 1, 1};
  gpu.upload(first, {std::array{std::byte{7}}.data(), 1, 1});
  const std::vector<simt::Launch> launches = simt::record(simt::Recording::Planned, [&] {
    known::run(gpu, memory(), {.blocks = 7, .threads = 64});
    gpu.zero(first);
  });
  std::string listed;
  for (const simt::Launch& launch : launches)
    listed += detail::join(launch.name, " ", launch.blocks, "x", launch.threads, ", ");
  CHECK(listed == "known_kernel 4x64, known_kernel 3x64, memset 0x0, ");
  std::byte value{};
  gpu.download(View<std::byte>{&value, 1, 1}, first);
  CHECK(value == std::byte{7});  // What is only planned does not run.
}
