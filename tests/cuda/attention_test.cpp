// Attention's fast kernels. Their tiles have 16 to 128 queries and 16 to 64 keys.
#include <canon/testing/cases.hpp>
#include <canon/testing/internal_cases.hpp>
#include <numeric>

#include "device_test.hpp"
#include "graph.hpp"

using namespace canon;
using namespace canon::testing;
using canon::detail::cases::CachedAttentionCase;

namespace {

std::vector<Index> packed_offsets(const std::vector<Index>& lengths) {
  std::vector<Index> offsets{0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(offsets));
  return offsets;
}

const std::vector<std::string> training_kernels{"attention_forward", "attention_dq", "attention_dkv"};
const std::vector<std::string> prompt_kernels{"attention_forward", "cache_append"};
const std::vector<std::string> decoding_kernels{"attention_decode", "attention_merge"};

using EditOfInputs = std::function<void(View<double> q, View<double> k)>;

/// One sequence that is fed in pieces, through caches that start as NaN, beside one call on all of it in double.
template <class T>
class FedSequence {
 public:
  FedSequence(const AttentionCase& spec, Index capacity)
      : spec_(spec), keys_(gpu_, unwritten(spec.kv_heads * capacity, spec.head_dim).view()),
        values_(gpu_, unwritten(spec.kv_heads * capacity, spec.head_dim).view()) {
    set_position(0);
  }

  /// Changes the inputs, before any are fed.
  void edit(const EditOfInputs& f) { f(q_host_.view(), k_host_.view()); }

  /// Copies the next tokens to where step() reads them.
  void stage(Index count) {
    upload_rows(q_, q_host_, count);
    upload_rows(k_, k_host_, count);
    upload_rows(v_, v_host_, count);
  }
  /// Only queues work, so a graph can capture it.
  void step(Index count) {
    const auto rows = [&](const auto& matrix) { return matrix.view().row_range(0, count); };
    gpu_.run(op::AttentionForward<T>{.in = {rows(q_), rows(k_), rows(v_), spec_.head_dim, spec_.rule},
                                     .y = rows(y_),
                                     .log_sum_exp = rows(log_sums_),
                                     .key_cache = keys_.view(),
                                     .value_cache = values_.view(),
                                     .positions = position_on_device_},
             scratch_);
  }
  /// Keeps the results of a step, and moves on.
  void collect(Index count) {
    Cpu{}.copy(y_host_.view().row_range(position_, count), y_.download().view().row_range(0, count));
    Cpu{}.copy(log_sums_host_.view().row_range(position_, count), log_sums_.download().view().row_range(0, count));
    set_position(position_ + count);
  }

  void feed(Index count) {
    CAPTURE(position_, count);
    stage(count);
    check_reaches(count <= 16 ? decoding_kernels : prompt_kernels, [&] { step(count); });
    collect(count);
  }

  void check_all() {
    REQUIRE(position_ == rows_);
    Matrix<double> y(rows_, spec_.heads * spec_.head_dim);
    Matrix<double> log_sums(rows_, spec_.heads);
    Cpu{}.run(op::AttentionForward<double>{
        {q_host_.view(), k_host_.view(), v_host_.view(), spec_.head_dim, spec_.rule}, y.view(), log_sums.view()});
    // Row by row, since later rows are means of more values, and so are smaller.
    for (Index t = 0; t < rows_; ++t) {
      CAPTURE(t);
      REQUIRE(relative_difference(y_host_.view().row_range(t, 1), y.view().row_range(t, 1)) <=
              DeviceKernel<T, Cuda, AttentionCase>::tolerance);
    }
    CHECK(relative_difference(log_sums_host_.view(), log_sums.view()) <= 1e-5);
  }

 private:
  template <class U>
  using OnDevice = detail::DeviceMatrix<U, Cuda>;

  static Matrix<double> unwritten(Index rows, Index cols) { return {rows, cols, detail::hidden_nan<double>()}; }

  /// Multiples of 1/32, which both 16-bit types hold exactly.
  Matrix<double> drawn(Index heads, double reach) {
    auto matrix = Matrix<double>::uniform(rows_, heads * spec_.head_dim, random_, -reach, reach);
    matrix.apply([](double value) { return std::round(32 * value) / 32; });
    return matrix;
  }

  void upload_rows(const OnDevice<T>& to, Matrix<double>& from, Index count) {
    const OnDevice<T> rows(gpu_, from.view().row_range(position_, count));
    gpu_.copy(to.view().row_range(0, count), rows.view());
    gpu_.synchronize();
  }

  void set_position(Index position) {
    position_ = position;
    gpu_.upload(position_on_device_, {&position_, 1, 1});
  }

  const Cuda& gpu_ = test_device();
  AttentionCase spec_;
  Index rows_ = spec_.offsets.back();
  Index position_ = 0;
  Random random_;
  Matrix<double> q_host_ = drawn(spec_.heads, 3), k_host_ = drawn(spec_.kv_heads, 1),
                 v_host_ = drawn(spec_.kv_heads, 1);
  Matrix<double> y_host_ = unwritten(rows_, spec_.heads* spec_.head_dim),
                 log_sums_host_ = unwritten(rows_, spec_.heads);
  OnDevice<T> q_{gpu_, q_host_.view()}, k_{gpu_, k_host_.view()}, v_{gpu_, v_host_.view()}, y_{gpu_, y_host_.view()};
  OnDevice<float> log_sums_{gpu_, log_sums_host_.view()};
  OnDevice<T> keys_, values_;
  Arena memory_{Cuda::allocate}, scratch_{Cuda::allocate, Index{1} << 20};
  View<Index> position_on_device_ = memory_.matrix<Index>(1, 1);
};

/// In both 16-bit types and all three orders.
void check_in_pieces(const std::vector<Index>& pieces, AttentionCase spec, Index capacity,
                     const EditOfInputs& edit = {}) {
  spec.offsets = {0, packed_offsets(pieces).back()};
  const auto feed_all = [&](auto&& sequence, int order) {
    CAPTURE(order);
    set_thread_order(order);
    if (edit) sequence.edit(edit);
    for (const Index count : pieces) sequence.feed(count);
    sequence.check_all();
  };
  feed_all(FedSequence<Bf16>(spec, capacity), 0);
  if (!repeats_cases()) return;
  feed_all(FedSequence<F16>(spec, capacity), 1);
  feed_all(FedSequence<Bf16>(spec, capacity), 2);
}

}  // namespace

TEST_CASE("fast attention: ragged lengths around each tile's edge") {
  if (no_card()) return;
  const std::vector<Index> offsets = packed_offsets({1, 15, 16, 17, 0, 31, 32, 33, 63, 64, 65, 127, 128, 129});
  for (const Index size : {64, 128}) {
    CAPTURE(size);
    check_fast(AttentionCase{.offsets = offsets, .heads = 1, .kv_heads = 1, .head_dim = size}, training_kernels);
  }
}

TEST_CASE("fast attention: grouped heads that are filled up with zeros") {
  if (no_card()) return;
  check_fast(AttentionCase{.offsets = {0, 35, 70}, .heads = 6, .kv_heads = 2, .head_dim = 8}, training_kernels);
  check_fast(AttentionCase{.offsets = {0, 70}, .heads = 2, .kv_heads = 1, .head_dim = 80}, training_kernels);
}

TEST_CASE("fast attention: windows, ALiBi and masked heads") {
  if (no_card()) return;
  const auto check_rule = [](Index length, Index heads, Index size, op::DistanceRule rule) {
    CAPTURE(size, rule.window, rule.alibi, rule.masked_heads);
    check_fast(AttentionCase{.offsets = {0, length}, .heads = heads, .kv_heads = 1, .head_dim = size, .rule = rule},
               training_kernels);
  };
  // The longest window leaves some tiles with no mask.
  for (const Index window : {2, 33, 130}) check_rule(200, 1, window == 33 ? 128 : 64, {.window = window});
  check_rule(135, 3, 64, {.alibi = true, .masked_heads = 2});
  check_rule(70, 2, 128, {.window = 64, .alibi = true, .masked_heads = 1});
}

TEST_CASE("fast attention: a prompt in pieces matches one call") {
  if (no_card()) return;
  check_in_pieces({17, 47, 1, 65, 16, 3, 30}, {.heads = 2, .kv_heads = 1, .head_dim = 64}, 190);
  check_in_pieces({63, 130, 2}, {.heads = 1, .kv_heads = 1, .head_dim = 128, .rule = {.alibi = true}}, 195);
}

TEST_CASE("fast attention: a ring wraps within and between pieces") {
  if (no_card()) return;
  const op::DistanceRule rule{.window = 70, .alibi = true, .masked_heads = 1};
  for (const Index capacity : {70, 75}) {
    CAPTURE(capacity);
    check_in_pieces({40, 29, 1, 1, 7, 20, 90, 1, 16, 17}, {.heads = 2, .kv_heads = 1, .head_dim = 24, .rule = rule},
                    capacity);
  }
}

TEST_CASE("fast attention: scores that keep rising, or fall far, stay within fp16") {
  if (no_card()) return;
  // With the first channel, each key's score is about 1/6 above the last one's, or in the second head below it.
  const auto ramp = [](View<double> q, View<double> k) {
    for (Index t = 0; t < q.rows; ++t) {
      k(t, 0) = static_cast<double>(t) / 4;
      q(t, 0) = 2;
      q(t, 8) = -2;
    }
  };
  check_in_pieces({250, 1, 4}, {.heads = 2, .kv_heads = 1, .head_dim = 8}, 256, ramp);
}

TEST_CASE("fast attention: ragged batches keep to their slots") {
  if (no_card()) return;
  CachedAttentionCase spec{.heads = 4, .kv_heads = 2, .head_dim = 16, .rule = {.window = 40}, .capacity = 40};
  spec.positions = {39, 5, 7, 0, (Index{1} << 40) + 3};
  spec.slots = {4, no_slot, 2, 0, 3};
  spec.offsets = packed_offsets({45, 18, 0, 1, 17});
  check_fast(spec, prompt_kernels);
  spec.offsets = packed_offsets({9, 2, 0, 16, 1});
  check_fast(spec, decoding_kernels);
}

TEST_CASE("fast attention: decoding around the edges of splits and tiles") {
  if (no_card()) return;
  // Three splits make twelve warps, which get from no keys up to a full tile each.
  const std::vector<Index> positions{0, 1, 11, 12, 23, 24, 179, 180, 190, 191};
  for (const Index size : {64, 128}) {
    CAPTURE(size);
    check_fast(CachedAttentionCase{.offsets = equal_offsets(std::ssize(positions), 1),
                                   .heads = 1,
                                   .kv_heads = 1,
                                   .head_dim = size,
                                   .capacity = 192,
                                   .positions = positions},
               decoding_kernels);
  }
  // So many sequences have few splits, and so several tiles in a warp.
  std::vector<Index> slots(160, no_slot);
  std::iota(slots.begin(), slots.begin() + 4, 0);
  std::vector<Index> lengths(slots.size());
  std::fill_n(lengths.begin(), 4, 1);
  check_fast(CachedAttentionCase{.offsets = packed_offsets(lengths),
                                 .heads = 2,
                                 .kv_heads = 1,
                                 .head_dim = 128,
                                 .capacity = 400,
                                 .positions = {127, 128, 256, 399},
                                 .slots = slots},
             decoding_kernels);
  // More splits than the merge loads at once, and more heads in a group than a tile has queries.
  check_fast(CachedAttentionCase{.offsets = {0, 1},
                                 .heads = 17,
                                 .kv_heads = 1,
                                 .head_dim = 8,
                                 .rule = {.alibi = true, .masked_heads = 3},
                                 .capacity = 600,
                                 .positions = {590}},
             decoding_kernels);
}

TEST_CASE("fast attention: a graph of one step is replayed at any position") {
  if (no_card()) return;
  set_thread_order(2);
  const Index length = 75;
  FedSequence<Bf16> sequence(
      {.offsets = {0, length}, .heads = 2, .kv_heads = 1, .head_dim = 64, .rule = {.window = 66}}, 66);
  const Graph graph(test_device(), [&] { sequence.step(1); });
  for (Index t = 0; t < length; ++t) {
    sequence.stage(1);
    graph.replay();
    sequence.collect(1);
  }
  sequence.check_all();
}

TEST_CASE("fast attention: the scratch of the largest call covers decoding, wherever that call's operands lie") {
  if (no_card()) return;
  const Index slots = 3;
  const Index capacity = 1000;
  Arena nowhere = Arena::measuring();
  const auto scratch_of = [&](Index sequences, Index length, Index misalignment) {
    const auto matrix = [&](Index rows, Index cols) {
      return nowhere.matrix<Bf16>(rows, cols + misalignment).columns(misalignment, cols);
    };
    const Index rows = sequences * length;
    const std::vector<Index> offsets = equal_offsets(sequences, length);
    Arena scratch = Arena::measuring();
    test_device().run(
        op::AttentionForward<Bf16>{.in = {matrix(rows, 512), matrix(rows, 128), matrix(rows, 128), 64, {}, {offsets}},
                                   .y = matrix(rows, 512),
                                   .key_cache = matrix(slots * 2 * capacity, 64),
                                   .value_cache = matrix(slots * 2 * capacity, 64),
                                   .positions = nowhere.matrix<Index>(slots, 1)},
        scratch);
    return scratch.peak();
  };
  for (const Index largest : {1, 16, 256}) {
    for (const Index sequences : {Index{1}, slots}) {
      CAPTURE(largest, sequences);
      CHECK(scratch_of(sequences, std::min<Index>(largest, 16), 0) <= scratch_of(slots, largest, 1));
    }
  }
}
