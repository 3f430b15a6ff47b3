// The fusions of ops/decoding.hpp. A dry run, and any call that does not suit a fused kernel, runs as its parts.
#pragma once

#include <canon/cuda/activation.cuh>
#include <canon/cuda/add.cuh>
#include <canon/cuda/canon.cuh>
#include <canon/cuda/gates.cuh>
#include <canon/cuda/linear.cuh>
#include <canon/cuda/norm.cuh>
#include <canon/cuda/scan.cuh>
#include <canon/ops/decoding.hpp>
#include <canon/ops/fusions.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(canon_pair_step);
CANON_KERNEL(norm_gate_forward);

template <class T>
void kernel(const Launch& launch, const op::LinearAddForward<T>& op) {
  op::LinearForward<T> onto_total = op.linear;
  onto_total.y = op.total;
  if (has_few_rows(launch, onto_total)) return FewRowsProduct<T>::run(launch, {&onto_total, 1}, true);
  if (onto_total.bias) return run_unfused(launch, op);
  multiply_by_blas(launch, onto_total, true);
}

template <class T>
void kernel(const Launch& launch, const op::ProjectionsForward<T>& op) {
  const bool are_few = std::ranges::all_of(op.products, [&](const auto& part) { return has_few_rows(launch, part); });
  are_few ? FewRowsProduct<T>::run(launch, op.products, false) : run_unfused(launch, op);
}

template <class T>
void kernel(const Launch& launch, const op::DeltaScanForward<T>& op) {
  const bool by_steps = prefers_steps(launch, op.scan) && ScanStep<T>::suits(op.scan, op.query.x, op.key.x);
  by_steps ? ScanStep<T>::run(launch, op) : run_unfused(launch, op);
}

/// 16 bytes of one convolution's channels for one token, with its taps and history in registers.
template <class T>
class ConvolutionStep {
 public:
  static constexpr int most_taps = 4;

  static bool suits(const op::CanonForward<T>& op) {
    return op.taps.rows <= most_taps && allow_vectors<widest<T>>(op.x, op.taps, op.y, op.history, op.bias);
  }

  __device__ __forceinline__ ConvolutionStep(const op::CanonForward<T>& op, Index slot, Index column)
      : op_(op), kept_(static_cast<int>(op.taps.rows) - 1),
        history_(slot_rows(op.history, slot, kept_).columns(column, widest<T>)) {
#pragma unroll
    for (int back = 0; back < most_taps; ++back) {
      if (back <= kept_) taps_[back] = load_packed(&op.taps(kept_ - back, column));
      if (back > 0 && back <= kept_ && history_) inputs_[back] = load_packed(history_.row(kept_ - back));
    }
    if (op.bias) bias_ = load_packed(&op.bias(0, column));
  }

  /// Takes the token, and returns its output.
  __device__ __forceinline__ Packed<T> operator()(const Packed<T>& x) {
    inputs_[0] = x;
    Floats<widest<T>> y = bias_.floats();
#pragma unroll
    for (int back = most_taps - 1; back >= 0; --back) {
      if (back > kept_) continue;
#pragma unroll
      for (int i = 0; i < widest<T>; ++i) y[i] += taps_[back][i] * inputs_[back][i];
    }
#pragma unroll
    for (int i = 0; i < widest<T>; ++i) {
      if (op_.silu) y[i] = activation(Activation::Silu, y[i]).value;
      if (op_.residual) y[i] += x[i];
    }
    return Packed<T>::of(y);
  }

  /// This is a step of its own so that no store holds back the loads of another convolution.
  __device__ __forceinline__ void keep_history() const {
#pragma unroll
    for (int back = 1; back < most_taps; ++back) {
      if (back <= kept_ && history_) store_packed(history_.row(kept_ - back), inputs_[back - 1]);
    }
  }

 private:
  const op::CanonForward<T>& op_;
  int kept_;
  View<T> history_;
  std::array<Packed<T>, most_taps> taps_, inputs_;  // By how many tokens back they lie.
  Packed<T> bias_;
};

/// y = second(first(x)), for sequences of one token or none. A thread takes 16 bytes of channels.
template <class T>
void kernel(const Launch& launch, const op::CanonPairForward<T>& op) {
  using Block = Shape<64, 8>;
  const View<const T> x = op.first.x;
  if (launch.is_measuring() || longest_of(op.first.sequences, x.rows) != 1 || !ConvolutionStep<T>::suits(op.first) ||
      !ConvolutionStep<T>::suits(op.second))
    return run_unfused(launch, op);
  const DeviceSequences sequences = upload(launch, op.first.sequences, x.rows);
  const int across = static_cast<int>(ceil_div(x.cols, Block::threads * widest<T>));
  launch.tiles<Block>(canon_pair_step, sequences.count * across, 0, [=] __device__(int block) {
    const Sequence sequence = sequences.at(block / across);
    const Index column = (Index{block % across} * Block::threads + thread()) * widest<T>;
    if (column >= x.cols || sequence.length == 0) return;
    ConvolutionStep<T> first(op.first, sequence.slot, column);
    ConvolutionStep<T> second(op.second, sequence.slot, column);
    store_packed(&op.second.y(sequence.first, column), second(first(load_packed(&x(sequence.first, column)))));
    first.keep_history();
    second.keep_history();
  });
}

/// A warp holds a group of the norm in registers, in this many pieces of 16 bytes for each lane.
inline constexpr int norm_gate_pieces = 2;

/// y = silu(gate) ⊙ scale · (gain + offset) ⊙ x / √(mean(x²) + eps), for `size` channels of a row, by one warp.
template <class T>
__device__ __forceinline__ void norm_and_gate(const op::NormGateForward<T>& op, Index row, Index first, int size) {
  constexpr int piece = widest<T>;
  std::array<Packed<T>, norm_gate_pieces> x, gate, gain;
#pragma unroll
  for (int p = 0; p < norm_gate_pieces; ++p) {
    const int c = (p * warp_size + lane()) * piece;
    if (c >= size) continue;
    x[p] = load_packed(&op.norm.x(row, first + c));
    gate[p] = load_packed(&op.gate.x(row, first + c));
    gain[p] = load_packed(&op.norm.gain(0, c));
  }
  float squares = 0;
#pragma unroll
  for (int i = 0; i < norm_gate_pieces * piece; ++i) squares += x[i / piece][i % piece] * x[i / piece][i % piece];
  const op::Norm& norm = op.norm.norm;
  const float factor = static_cast<float>(norm.scale) /
                       sqrtf(warp_reduce(squares, Plus{}) / static_cast<float>(size) + static_cast<float>(norm.eps));
#pragma unroll
  for (int p = 0; p < norm_gate_pieces; ++p) {
    const int c = (p * warp_size + lane()) * piece;
    if (c >= size) continue;
    Floats<piece> y;
#pragma unroll
    for (int i = 0; i < piece; ++i) {
      y[i] = activation(Activation::Silu, gate[p][i]).value * x[p][i] * factor *
             (gain[p][i] + static_cast<float>(norm.offset));
    }
    store<piece>(&op.gate.y(row, first + c), y);
  }
}

template <class T>
void kernel(const Launch& launch, const op::NormGateForward<T>& op) {
  using Block = Shape<256, 4>;
  constexpr int warps = Block::threads / warp_size;
  const op::NormForward<T>& norm = op.norm;
  const Index size = norm.x.cols / norm.norm.groups;
  if (launch.is_measuring() || op.gate.function != Activation::Silu || !norm.gain ||
      size > Index{norm_gate_pieces} * warp_size * widest<T> || norm.x.rows * norm.norm.groups >= Index{1} << 31 ||
      !allow_vectors<widest<T>>(norm.x, norm.gain, op.gate.x, op.gate.y))
    return run_unfused(launch, op);
  const auto groups = static_cast<unsigned>(norm.norm.groups);
  const auto count = static_cast<unsigned>(norm.x.rows) * groups;
  launch.tiles<Block>(norm_gate_forward, ceil_div(count, warps), 0, [=] __device__(int block) {
    const auto i = static_cast<unsigned>(block * warps + warp());
    if (i < count) norm_and_gate(op, i / groups, i % groups * size, static_cast<int>(size));
  });
}

}  // namespace canon::detail::gpu
