#include <Eigen/Core>

#include "dlpack.hpp"
#include "models.hpp"

using namespace hazards;

namespace {

template <class T>
bool is(View<T> view, const void* data, Index rows, Index cols, Index stride) {
  return view.data == data && view.rows == rows && view.cols == cols && view.stride == stride;
}

using Sizes = std::vector<std::int64_t>;

struct Tensors {
  std::array<float, 64> memory{};
  DLTensor tensor{memory.data(), {kDLCPU, 0}, 0, {kDLFloat, 32, 1}, nullptr, nullptr, 0};

  template <class T = float>
  View<T> view(Sizes shape, Sizes strides = {}, Status* status = nullptr) {
    DLTensor shaped = tensor;
    shaped.ndim = static_cast<int>(shape.size());
    shaped.shape = shape.data();
    shaped.strides = strides.empty() ? nullptr : strides.data();
    return view_of<T>(shaped, Cpu{}, status);
  }
};

}  // namespace

TEST_CASE("a span is cut into rows") {
  std::array<float, 6> values{};
  CHECK(is(view_of(std::span(values), 3), values.data(), 2, 3, 3));
  static_assert(std::same_as<decltype(view_of(std::span<const float>(values), 3)), View<const float>>);
  CHECK_REFUSED("6 values do not make rows of 4", view_of(std::span(values), 4, status));
  CHECK_REFUSED("rows of 0", view_of(std::span(values), 0, status));
}

TEST_CASE("Eigen's matrices are viewed where they lie, if their rows are contiguous") {
  Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> by_rows(5, 7);
  Eigen::MatrixXf by_columns(7, 5);
  CHECK(is(view_of(by_rows), by_rows.data(), 5, 7, 7));
  CHECK(is(view_of(by_rows.block(1, 2, 3, 4)), &by_rows(1, 2), 3, 4, 7));
  CHECK(is(view_of(by_rows.col(2)), &by_rows(0, 2), 5, 1, 7));
  CHECK(is(view_of(by_columns.transpose()), by_columns.data(), 5, 7, 7));
  CHECK(is(view_of(by_columns.col(1).transpose()), &by_columns(0, 1), 1, 7, 7));
  static_assert(std::same_as<decltype(view_of(std::as_const(by_rows))), View<const float>>);
  CHECK_REFUSED("channels lie 7 apart; use a row-major matrix", view_of(by_columns, status));
  CHECK_REFUSED("channels lie 7 apart", view_of(by_columns.row(1), status));
}

TEST_CASE_METHOD(Tensors, "DLPack tensors are viewed where they lie") {
  CHECK(is(view({6}), memory.data(), 1, 6, 6));
  CHECK(is(view<const float>({2, 3, 4}), memory.data(), 6, 4, 4));
  CHECK(is(view({2, 3, 4}, {21, 7, 1}), memory.data(), 6, 4, 7));
  CHECK(is(view({3, 1, 4}, {9, 1000, 1}), memory.data(), 3, 4, 9));
  CHECK(is(view({3, 1}, {2, 5}), memory.data(), 3, 1, 2));
  CHECK(is(view({2, 0, 4}, {0, 0, 0}), memory.data(), 0, 4, 4));
  tensor.byte_offset = 8;
  tensor.dtype = {kDLBfloat, 16, 1};
  tensor.device.device_type = kDLCUDAHost;
  CHECK(is(view<const Bf16>({2, 4}), &memory[2], 2, 4, 4));
}

TEST_CASE_METHOD(Tensors, "a DLPack tensor of the wrong layout, type or device is refused") {
  CHECK_REFUSED("no dimensions", view({}, {}, status));
  CHECK_REFUSED("channels lie 3 apart", view({3, 4}, {1, 3}, status));
  CHECK_REFUSED("rows do not lie evenly apart", view({2, 3, 4}, {16, 4, 1}, status));
  CHECK_REFUSED("row stride 0", view({3, 4}, {0, 1}, status));
  CHECK_REFUSED("row stride -4", view({3, 4}, {-4, 1}, status));
  CHECK_REFUSED("dimension 0 of the tensor has size -1", view({-1, 4}, {}, status));
  CHECK_REFUSED("dimension 0 of the tensor has size", view({Index{1} << 40, Index{1} << 40, 4}, {}, status));
  CHECK_REFUSED("code 2 with 1 × 32 bits, expected code 2 with 1 × 64", view<double>({4}, {}, status));
  tensor.dtype = {kDLFloat, 16, 1};
  CHECK_REFUSED("expected code 4", view<Bf16>({4}, {}, status));
  tensor.dtype = {kDLInt, 32, 1};
  CHECK_REFUSED("type code 0", view({4}, {}, status));
  tensor.dtype = {kDLFloat, 32, 4};
  CHECK_REFUSED("with 4 × 32 bits", view({4}, {}, status));
  tensor.dtype.lanes = 1;
  tensor.byte_offset = 2;
  CHECK_REFUSED("not aligned", view({4}, {}, status));
  tensor.byte_offset = 0;
  tensor.data = nullptr;
  CHECK_REFUSED("null pointer", view({4}, {}, status));
  tensor.device.device_type = kDLCUDA;
  CHECK_REFUSED("device type 2, which the CPU cannot read", view({4}, {}, status));
}
