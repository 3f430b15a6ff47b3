// The kernels and fusions for decoding, each against its parts on the CPU in double.
#include <canon/testing/cases.hpp>
#include <list>

#include "device_test.hpp"

using namespace canon;
using namespace canon::testing;

namespace {

/// Random operands on one device. They are rounded to `Stored`, so that the CPU in double can have the same ones.
template <class T, class Device, class Stored = T>
class RandomOperands {
 public:
  using Scalar = T;

  /// With a `gap`, every matrix is strided and misaligned.
  RandomOperands(const Device& device, Index gap) : device_(device), gap_(gap) {}

  View<T> input(Index rows, Index cols, double low = -1, double high = 1) {
    return add(inputs_, rows, cols, low, high);
  }
  /// These two are compared afterwards.
  View<T> result(Index rows, Index cols) { return add(results_, rows, cols, -1, 1); }
  View<Accum<T>> state(Index rows, Index cols) { return add(states_, rows, cols, -1, 1); }

  template <class Op>
  void run(const Op& op) const {
    if constexpr (detail::Fusion<Op> && std::same_as<Device, Cpu>) {
      op.unfused([&](const auto& part) { device_.run(part); });
    } else {
      device_.run(op);
    }
  }

  std::vector<Matrix<double>> results() const {
    std::vector<Matrix<double>> all;
    for (const auto& matrix : results_) all.push_back(matrix.download());
    for (const auto& matrix : states_) all.push_back(matrix.download());
    return all;
  }

 private:
  template <class U>
  View<U> add(std::list<detail::DeviceMatrix<U, Device>>& owner, Index rows, Index cols, double low, double high) {
    if (rows == 0) return {};
    auto values = Matrix<float>::uniform(rows, cols, random_, low, high);
    values.apply([](double value) { return static_cast<float>(Stored(static_cast<float>(value))); });
    return owner.emplace_back(device_, values.view(), gap_).view();
  }

  Device device_;
  Index gap_;
  Random random_{1};
  std::list<detail::DeviceMatrix<T, Device>> inputs_, results_;
  std::list<detail::DeviceMatrix<Accum<T>, Device>> states_;
};

/// Returns the kernels that ran, but for those that bring tables of sequences and that copy.
template <class T>
std::vector<std::string> check_step_in(const auto& spec, int order, Index gap = 0) {
  CAPTURE(dtype_of<T>, order, gap);
  static const Cuda gpu(test_device().stream());  // With no cap on its blocks, so that launches can be counted.
  set_thread_order(order);
  RandomOperands<T, Cuda> card(gpu, gap);
  RandomOperands<double, Cpu, T> host(Cpu{}, 0);
  std::vector<std::string> kernels = kernels_run_by([&] { spec(card); });
  spec(host);
  const std::vector<Matrix<double>> actual = card.results();
  for (std::size_t i = 0; const Matrix<double>& expected : host.results()) {
    CAPTURE(i);
    CHECK(relative_difference(actual[i++].view(), expected.view()) <= DeviceKernel<T, Cuda, CanonCase>::tolerance);
  }
  std::erase_if(kernels, [](const std::string& name) { return name == "memcpy" || name == "sequence_table"; });
  return kernels;
}

/// In every type and order, `spec` must launch exactly these kernels.
void check_step(const auto& spec, const std::vector<std::string>& kernels) {
  for (const auto& launched :
       {check_step_in<Bf16>(spec, 0), check_step_in<F16>(spec, 1), check_step_in<float>(spec, 2)}) {
    if (is_emulated()) CHECK(launched == kernels);
  }
}

/// `spec` must be right without `kernel`.
void check_step_avoids(const auto& spec, const std::string& kernel, Index gap = 0) {
  CHECK(std::ranges::count(check_step_in<Bf16>(spec, 2, gap), kernel) == 0);
}

/// A product for each list of slices, which lie apart. One product may be added to its y.
struct StepProducts {
  Index rows, depth;
  std::vector<std::vector<Index>> slices;
  bool bias = false, adds = false;

  template <class Operands, class T = typename Operands::Scalar>
  void operator()(Operands& o) const {
    const View<T> x = o.input(rows, depth);
    const double weight = 2 / std::sqrt(static_cast<double>(depth));  // So that the bias and the total matter.
    std::list<std::vector<AnyView>> weights;
    std::vector<op::LinearForward<T>> products;
    for (const std::vector<Index>& sizes : slices) {
      std::vector<AnyView>& matrices = weights.emplace_back();
      for (const Index size : sizes) matrices.emplace_back(o.input(size, depth, -weight, weight));
      const Index outputs = op::Weight{.slices = matrices}.outputs();
      products.push_back({.x = x,
                          .weight = {.slices = matrices},
                          .y = o.result(rows, outputs),
                          .bias = o.input(bias ? 1 : 0, outputs)});
    }
    if (adds) {
      const View<T> total = std::exchange(products[0].y, o.input(rows, products[0].y.cols));
      return o.run(detail::op::LinearAddForward<T>{.linear = products[0], .total = total});
    }
    products.size() == 1 ? o.run(products[0]) : o.run(detail::op::ProjectionsForward<T>{.products = products});
  }
};

/// Sequences with their slots. Slot 1 is left alone.
struct StepBatch {
  std::vector<Index> offsets{0, 1};
  std::vector<Index> slots{0};

  static constexpr Index slot_count = 4;
  Index rows() const { return offsets.back(); }
  Sequences sequences() const { return {.offsets = offsets, .slots = slots}; }
};
StepBatch one_token_each() { return {.offsets = {0, 1, 1, 2, 3}, .slots = {3, 2, no_slot, 0}}; }
StepBatch few_tokens_each() { return {.offsets = {0, 3, 3, 5, 6}, .slots = {2, 3, no_slot, 0}}; }

struct StepScan {
  ScanCase heads;
  StepBatch batch{};
  bool fused = false;  // As Gated DeltaNet has it.

  template <class Operands, class T = typename Operands::Scalar>
  void operator()(Operands& o) const {
    ScanCase sized = heads;
    sized.offsets = batch.offsets;
    std::array<View<T>, 5> in;
    for (std::size_t i = 0; const Operand& input : sized.shapes().inputs)
      in[i++] = o.input(input.rows, input.cols, input.low, input.high);
    const op::ScanForm form = heads.form();
    const op::ScanForward<T> scan{.in = ScanCase::tensors<const T>(in),
                                  .form = form,
                                  .y = o.result(batch.rows(), form.heads * form.value_dim),
                                  .sequences = batch.sequences(),
                                  .state = o.state(StepBatch::slot_count * form.state_rows(), form.value_dim),
                                  .method = heads.method};
    if (!fused) return o.run(scan);
    const auto like = [&](View<T> view, double size = 1) { return o.input(view.rows, view.cols, -size, size); };
    const auto size = static_cast<double>(form.key_dim);
    const op::Norm unit{.eps = 0.1, .groups = form.heads, .scale = 1 / std::sqrt(size)};
    const View<T> step = like(in[3]);
    o.run(detail::op::DeltaScanForward<T>{
        .step = {.x = like(in[3], 2), .bias = o.input(1, form.heads), .y = step},
        .decay = {.x = step, .parameter = o.input(1, form.heads, -2, 0), .y = in[3], .factor = op::Factor::MinusExp},
        .strength = {.x = like(in[4], 3), .y = in[4], .function = Activation::Sigmoid},
        .query = {.x = like(in[0], 0.3), .y = in[0], .norm = unit},
        .key = {.x = like(in[1], 5), .y = in[1], .norm = unit},
        .scan = scan});
  }
};

struct StepCanonPair {
  CanonCase first, second;
  StepBatch batch{};

  template <class Operands, class T = typename Operands::Scalar>
  void operator()(Operands& o) const {
    const Index cols = first.cols;
    const auto convolution = [&](const CanonCase& form, View<T> x, View<T> y) {
      return op::CanonForward<T>{.x = x,
                                 .taps = o.input(form.taps, cols),
                                 .y = y,
                                 .history = o.result(form.history ? StepBatch::slot_count * (form.taps - 1) : 0, cols),
                                 .bias = o.input(form.bias ? 1 : 0, cols),
                                 .residual = form.residual,
                                 .silu = form.silu,
                                 .sequences = batch.sequences()};
    };
    const View<T> x = o.input(batch.rows(), cols);
    const View<T> between = o.input(batch.rows(), cols);
    o.run(detail::op::CanonPairForward<T>{.first = convolution(first, x, between),
                                          .second = convolution(second, between, o.result(batch.rows(), cols))});
  }
};

struct StepNormGate {
  Index rows, size;
  op::Norm norm;

  template <class Operands, class T = typename Operands::Scalar>
  void operator()(Operands& o) const {
    const Index cols = size * norm.groups;
    const View<T> normed = o.input(rows, cols);
    o.run(detail::op::NormGateForward<T>{
        .norm = {.x = o.input(rows, cols), .gain = o.input(1, size), .y = normed, .norm = norm},
        .gate = {.x = o.input(rows, cols, -3, 3), .value = normed, .y = o.result(rows, cols)}});
  }
};

}  // namespace

TEST_CASE("a product of few rows is one launch, with its bias and its sum") {
  if (no_card()) return;
  const std::vector<std::string> one{"product_of_few_rows"};
  // Each size of team, with depths that end within a step, and outputs that end within a team and within a block.
  check_step(StepProducts{.rows = 1, .depth = 8, .slices = {{1}}}, one);
  check_step(StepProducts{.rows = 4, .depth = 16, .slices = {{33}}, .bias = true}, one);
  check_step(StepProducts{.rows = 2, .depth = 264, .slices = {{17, 3}}, .bias = true, .adds = true}, one);
  check_step(StepProducts{.rows = 3, .depth = 1024, .slices = {{9}}, .adds = true}, one);
  check_step(StepProducts{.rows = 1, .depth = 2048, .slices = {{8}}}, one);
  check_step(StepProducts{.rows = 4, .depth = 5128, .slices = {{6}}, .bias = true, .adds = true}, one);
}

TEST_CASE("products of few rows that share their input share a launch") {
  if (no_card()) return;
  check_step(StepProducts{.rows = 2, .depth = 520, .slices = {{8, 8, 17}, {2, 2}, {5}}, .bias = true},
             {"product_of_few_rows"});
  check_step(StepProducts{.rows = 1, .depth = 8, .slices = {{1, 2, 3, 4, 5}, {40, 1, 1, 2}}},
             {"product_of_few_rows", "product_of_few_rows"});
}

TEST_CASE("other products go to cuBLAS, which also takes the sum") {
  if (no_card()) return;
  check_step(StepProducts{.rows = 5, .depth = 16, .slices = {{7}}, .adds = true}, {"cublas_product"});
  check_step(StepProducts{.rows = 1, .depth = 6, .slices = {{7}, {3}}}, {"cublas_product", "cublas_product"});
  check_step_avoids(StepProducts{.rows = 5, .depth = 16, .slices = {{7, 1}}, .bias = true, .adds = true},
                    "product_of_few_rows");
  check_step_avoids(StepProducts{.rows = 2, .depth = 16, .slices = {{7}}, .adds = true}, "product_of_few_rows", 1);
}

TEST_CASE("a step of a scan is one launch in every family") {
  if (no_card()) return;
  using enum ScanCase::Family;
  const std::vector<std::string> one{"scan_step"};
  for (const ScanCase::Family family : {Gla, GatedDeltaNet, Mamba2}) {
    CAPTURE(family);
    const Index groups = family == GatedDeltaNet ? 4 : 2;
    check_step(StepScan{.heads = {.family = family, .heads = 1, .key_dim = 128, .value_dim = 256}}, one);
    // Neither size fills its bands or its strips.
    check_step(StepScan{.heads = {.family = family, .heads = 4, .key_dim = 40, .value_dim = 68, .groups = groups},
                        .batch = few_tokens_each()},
               one);
    check_step(StepScan{.heads = {.family = family,
                                  .heads = 2,
                                  .key_dim = 8,
                                  .value_dim = 132,
                                  .method = op::ScanMethod::Recurrent,
                                  .low_decay = -90},
                        .batch = {.offsets = {0, 9}}},
               one);
  }
  check_step(StepScan{.heads = {.family = GatedDeltaNet, .heads = 1, .key_dim = 512, .value_dim = 12}}, one);
  for (const StepBatch& batch : {StepBatch{.offsets = {0, 2}}, few_tokens_each()}) {
    check_step_avoids(StepScan{.heads = {.heads = 2, .key_dim = 12, .value_dim = 8}, .batch = batch}, "scan_step");
    check_step_avoids(StepScan{.heads = {.heads = 2, .key_dim = 8, .value_dim = 8}, .batch = batch}, "scan_step", 1);
  }
}

TEST_CASE("Gated DeltaNet's step takes in its gates and its norms") {
  if (no_card()) return;
  const auto delta = [](Index heads, Index key_dim, Index value_dim, const StepBatch& batch) {
    return StepScan{.heads = {.family = ScanCase::Family::GatedDeltaNet,
                              .heads = heads,
                              .key_dim = key_dim,
                              .value_dim = value_dim},
                    .batch = batch,
                    .fused = true};
  };
  check_step(delta(2, 128, 256, {}), {"scan_step"});
  check_step(delta(3, 64, 64, few_tokens_each()), {"scan_step"});
  check_step_avoids(delta(2, 8, 8, {.offsets = {0, 4}}), "scan_step");
  check_step_avoids(delta(2, 4, 8, {}), "scan_step");
}

TEST_CASE("a short convolution and Canon-B are one launch for a token") {
  if (no_card()) return;
  const CanonCase conv{.cols = 520, .residual = false, .silu = true, .history = true};
  const CanonCase canon_b{.history = true};
  const std::vector<std::string> one{"canon_pair_step"};
  check_step(StepCanonPair{.first = conv, .second = canon_b}, one);
  check_step(StepCanonPair{.first = conv, .second = canon_b, .batch = one_token_each()}, one);
  check_step(StepCanonPair{.first = {.cols = 8, .taps = 2, .bias = true, .history = true},
                           .second = {.taps = 3, .bias = true, .residual = false, .silu = true, .history = true},
                           .batch = one_token_each()},
             one);
  check_step(StepCanonPair{.first = {.cols = 8, .taps = 1}, .second = {}}, one);
  check_step_avoids(StepCanonPair{.first = conv, .second = canon_b, .batch = few_tokens_each()}, one[0]);
  check_step_avoids(StepCanonPair{.first = conv, .second = {.taps = 5, .history = true}}, one[0]);
  check_step_avoids(StepCanonPair{.first = conv, .second = canon_b}, one[0], 1);
}

TEST_CASE("a norm of heads and its gate are one launch") {
  if (no_card()) return;
  const std::vector<std::string> one{"norm_gate_forward"};
  check_step(StepNormGate{.rows = 1, .size = 256, .norm = {.groups = 3}}, one);
  check_step(StepNormGate{.rows = 5, .size = 136, .norm = {.eps = 0.2, .groups = 2, .scale = 0.7, .offset = 1}}, one);
  check_step(StepNormGate{.rows = 2, .size = 2056, .norm = {}}, one);
  check_step_avoids(StepNormGate{.rows = 2, .size = 12, .norm = {.groups = 2}}, one[0]);
  check_step_avoids(StepNormGate{.rows = 2, .size = 16, .norm = {}}, one[0], 1);
}
