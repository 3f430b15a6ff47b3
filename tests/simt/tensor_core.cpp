// mma.sync.aligned.m16n8k16, with the fragments of the PTX manual's "Matrix Fragments for mma.m16n8k16 with floating
// point type". It touches only registers, so it is built without sanitizers.
#include <simt_instructions.hpp>

namespace simt {
namespace {

template <class T>
void multiply(std::byte* lanes) {
  const auto registers = [&](int lane) { return reinterpret_cast<MmaRegisters*>(lanes + lane * exchange_bytes); };
  const auto element = [](const std::uint32_t* words, int i) {
    T value;
    value.bits = static_cast<std::uint16_t>(words[i / 2] >> (i % 2 * 16));
    return static_cast<float>(value);
  };
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < warp_size; ++lane) {
    const int group = lane / 4;
    const int pair = lane % 4 * 2;
    for (int i = 0; i < 8; ++i)
      a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = element(registers(lane)->a.data(), i);
    for (int i = 0; i < 4; ++i) b[pair + i % 2 + i / 2 * 8][group] = element(registers(lane)->b.data(), i);
  }
  for (int row = 0; row < 16; ++row) {
    float sums[8] = {};
    for (int k = 0; k < 16; ++k) {
      for (int col = 0; col < 8; ++col) sums[col] += a[row][k] * b[k][col];
    }
    for (int col = 0; col < 8; ++col) registers(row % 8 * 4 + col / 2)->d[row / 8 * 2 + col % 2] += sums[col];
  }
}

}  // namespace

[[gnu::flatten]] void multiply_bf16(std::byte* lanes) { multiply<canon::Bf16>(lanes); }
[[gnu::flatten]] void multiply_f16(std::byte* lanes) { multiply<canon::F16>(lanes); }

}  // namespace simt
