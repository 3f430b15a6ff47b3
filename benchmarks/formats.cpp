// One product in each format of weights, and the speed of reading memory, which bounds decoding.
#include <canon/core/narrow.hpp>
#include <canon/cpu/simd/pack.hpp>

#include "suites.hpp"

namespace bench {
namespace {

/// y = x·Wᵀ with W in some format.
class FormatProduct {
 public:
  FormatProduct(DType type, Index rows, Index inputs, Index outputs)
      : x_(Matrix<float>::uniform(rows, inputs, random_)), y_(rows, outputs),
        bytes_(Cpu::allocate(size_of(type, outputs * inputs))),
        weights_(detail::converted(Matrix<float>::uniform(outputs, inputs, random_).view(), type, bytes_.get(), inputs,
                                   "the weights")) {}

  void run(const Cpu& cpu) {
    cpu.run(op::LinearForward<float>{.x = x_.view(), .weight = {.slices = {&weights_, 1}}, .y = y_.view()}, scratch_);
  }

  /// Compares the last row with plain sums in double. Rounding to bf16 or to 8 bits moves a factor by up to 2^-8.
  void check() {
    const Index last = x_.view().rows - 1;
    Matrix<double> row(1, weights_.cols);
    Matrix<double> expected(1, weights_.rows);
    for (Index c = 0; c < weights_.rows; ++c) {
      detail::decode_into(row.view(), weights_, c);
      expected.view()(0, c) = inner_product(row.view(), x_.view().row_range(last, 1));
    }
    const double error = relative_difference(y_.view().row_range(last, 1), expected.view());
    require(error < 0x1p-7, "the product is off by ", error);
  }

 private:
  Random random_;
  Matrix<float> x_, y_;
  Buffer bytes_;
  AnyView weights_;
  Arena scratch_{Cpu::allocate};
};

void add_format(DType type, Index rows, Index inputs, Index outputs) {
  const std::string name = detail::join("product/", detail::format_of(type).name, "/", shape(rows, inputs, outputs));
  add_benchmark(name, 21, [=](benchmark::State& state) {
    const Cpu cpu({.bf16_products = type == DType::BF16});
    FormatProduct product(type, rows, inputs, outputs);
    product.run(cpu);
    product.check();
    const Cost cost = rows == 1 ? Cost{.tensor_bytes = size_of(type, inputs * outputs), .passes = 1}
                                : Cost{.flops = 2 * static_cast<double>(rows * inputs * outputs)};
    measure(state, [&] { product.run(cpu); }, cost);
  });
}

/// Each thread sums four long streams, which is the fastest way that we know to read.
void add_read(Index threads) {
  add_benchmark(detail::join("roof/read/threads:", threads), 15, [threads](benchmark::State& state) {
    constexpr Index bytes = Index{512} << 20;
    const Cpu cpu({.threads = threads});
    const Buffer memory = Cpu::allocate(bytes);
    std::memset(memory.get(), 0, bytes);
    const Index length = bytes / detail::bytes_of<float> / 4 / threads;
    const auto read = [&](Index thread) {
      const auto stream = [&](Index i) {
        return Eigen::Map<Eigen::ArrayXf>(reinterpret_cast<float*>(memory.get()) + (4 * thread + i) * length, length);
      };
      const volatile float total = (stream(0) + stream(1) + stream(2) + stream(3)).sum();
      static_cast<void>(total);
    };
    measure(state, [&] { cpu.on_each_thread(read); }, {.tensor_bytes = bytes, .passes = 1});
  });
}

}  // namespace

void add_formats() {
  for (const Index threads : {1, 2}) add_read(threads);
  for (const DType type : {DType::F32, DType::BF16, DType::F16, DType::Q8, DType::Q4}) {
    add_format(type, 1024, 512, 2752);
    add_format(type, 1, 2048, 49152);
  }
}

}  // namespace bench
