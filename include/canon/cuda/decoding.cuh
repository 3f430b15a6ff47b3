// The fusions of ops/decoding.hpp. A call that does not suit a fused kernel runs as its parts.
#pragma once

#include <canon/cuda/activation.cuh>
#include <canon/cuda/add.cuh>
#include <canon/cuda/canon.cuh>
#include <canon/cuda/gates.cuh>
#include <canon/cuda/linear.cuh>
#include <canon/cuda/norm.cuh>
#include <canon/cuda/scan.cuh>
#include <canon/cuda/scan_step.cuh>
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

/// The output of a window's one token.
template <class T>
__device__ __forceinline__ Rows<T, 1> convolve_token(const op::CanonForward<T>& op, const Taps<T>& taps,
                                                     const Window<T, 1>& x) {
  if (!op.silu) return make_rows<T, 1>([&](int r, int i) { return taps.forward(x, r, i); });
  return make_rows<T, 1>(
      [&](int r, int i) { return silu(taps.forward(x, r, i)).value + (op.residual ? x[halo][i] : 0); });
}

/// y = second(first(x)), for sequences of one token or none. All of a thread's loads come before its first store.
template <class T>
void convolve_twice(const Launch& launch, const op::CanonPairForward<T>& op) {
  const auto body = [=] __device__(const TokenTile& tile, Index c) {
    const Place place = Place::of(tile.sequence, 0);
    const Taps<T> first(op.first, c);
    const Taps<T> second(op.second, c);
    const History<T, 1> history(op.second, tile);
    Window<T, 1> between;
    history.read(between, c);
    between[halo] = convolve_token(op.first, first, take_window<1>(op.first, tile, c))[0];
    history.write(between, place, c);
    store_rows(op.second.y, place, c, convolve_token(op.second, second, between));
  };
  for_forward_tiles<1>(launch, canon_pair_step, op.first, op.first.x.cols, body);
}

template <class T>
void kernel(const Launch& launch, const op::CanonPairForward<T>& op) {
  launch.either(
      suits_registers(op.first) && suits_registers(op.second) && is_decoding_step(op.first.sequences, op.first.x.rows),
      [&] { convolve_twice(launch, op); }, [&] { run_unfused(launch, op); });
}

/// y = silu(gate) ⊙ norm(x). A team takes one group of `size` channels of one token.
template <class T>
void normalize_and_gate(const Launch& launch, const op::NormGateForward<T>& op, int size) {
  using Block = Team<256>;
  using Inputs = Rows<T, 3>;  // x, the gate and the gain.
  const NormFormula norm(op.norm.norm, size);
  const Block team = Block::for_row<T>(size);
  const Index rows = op.norm.x.rows;
  const Index groups = op.norm.norm.groups;
  const auto body = [=] __device__(int block) {
    const NormItem<1> item(block * team.in_block() + team.index(), rows, groups, size);
    const auto read = [&](int c) {
      return Inputs{load_rows<1>(op.norm.x, item.place, item.column + c)[0],
                    load_rows<1>(op.gate.x, item.place, item.column + c)[0], load_packed(&op.norm.gain(0, c))};
    };
    const auto finish = [&](const Inputs& in, int c, const Floats<1>& squares) {
      store_rows(op.gate.y, item.place, item.column + c, make_rows<T, 1>([&](int, int i) {
                   return in[0][i] * norm.factor(squares[0]) * silu(in[1][i]).value * (in[2][i] + norm.offset);
                 }));
    };
    team.over_row<T, 1>(
        size, read, [](const Inputs& in, Floats<1>& squares) { add_squares(Rows<T, 1>{in[0]}, squares); }, finish);
  };
  launch.tiles<Shape<Block::threads, 4>>(norm_gate_forward, ceil_div(rows * groups, team.in_block()),
                                         Block::shared_bytes, body);
}

template <class T>
void kernel(const Launch& launch, const op::NormGateForward<T>& op) {
  const op::NormForward<T>& norm = op.norm;
  launch.either(
      op.gate.function == Activation::Silu && norm.gain && suits_teams(norm.x, norm.gain, op.gate.x, op.gate.y),
      [&] { normalize_and_gate(launch, op, static_cast<int>(norm.gain.cols)); }, [&] { run_unfused(launch, op); });
}

}  // namespace canon::detail::gpu
