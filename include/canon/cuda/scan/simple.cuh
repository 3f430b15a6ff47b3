// The scans for any type, size and alignment: a block goes through a sequence in short chunks, without tensor cores.
#pragma once

#include <canon/cuda/scan/simple_chunk.cuh>
#include <canon/cuda/sequences.cuh>
#include <canon/ops/scan.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(scan_forward_simple);
CANON_KERNEL(scan_fold_heads_simple);
CANON_KERNEL(scan_backward_simple);

/// At most this many blocks run at once, which bounds the scratch that each has to itself.
inline constexpr Index scan_blocks = 1024;

/// Where a block keeps its tiles: in shared memory, or in scratch if the keys are too long for that.
struct TileMemory {
  Index bytes = 0;
  std::byte* scratch = nullptr;

  template <class Tiles>
  static TileMemory plan(const Launch& launch, const op::ScanForm& form, Index blocks) {
    Carver carver;
    const Tiles sizes(carver, form);
    if (launch.fits_in_shared(carver.used)) return {carver.used};
    return {carver.used, launch.arena().take<std::byte>(std::min(blocks, scan_blocks) * carver.used)};
  }

  Index shared_bytes() const { return scratch == nullptr ? bytes : 0; }
  __device__ Carver carver() const {
    return scratch == nullptr ? Carver::shared() : Carver{scratch + blockIdx.x * bytes};
  }
};

/// One head of one sequence, and a strip of its value channels.
struct Strip {
  Index index;  ///< Of the sequence.
  Sequence sequence;
  Index head, first, width;

  __device__ Strip(const DeviceSequences& sequences, const op::ScanForm& form, Index task, Index strip)
      : index(task / form.heads), sequence(sequences.at(index)), head(task % form.heads), first(strip * strip_width),
        width(form.value_dim - first < strip_width ? form.value_dim - first : strip_width) {}

  /// The chunk from token t.
  __device__ Sequence rows(Index t) const {
    return {sequence.first + t, sequence.length - t < chunk_length ? sequence.length - t : chunk_length};
  }

  template <class T>
  __device__ op::ScanTensors<T> of(const op::ScanTensors<T>& all, const op::ScanForm& form, Index t) const {
    op::ScanTensors<T> part = scan_head(all, form, head, rows(t).first, rows(t).length);
    part.v = part.v.columns(first, width);
    return part;
  }
  template <class T>
  __device__ View<T> of(const View<T>& y, const op::ScanForm& form, Index t) const {
    return head_of(y, rows(t), head, form.value_dim).columns(first, width);
  }
  template <class T>
  __device__ View<T> checkpoint(const View<T>& checkpoints, const op::ScanForm& form, Index t) const {
    return checkpoint_of(checkpoints, form, index, sequence, head, t).columns(first, width);
  }
};

template <class T>
void scan_simply(const Launch& launch, const op::ScanForward<T>& op, const DeviceSequences& sequences) {
  const Index strips = ceil_div(op.form.value_dim, strip_width);
  const Index blocks = sequences.count * op.form.heads * strips;
  const TileMemory memory = TileMemory::plan<Chunk>(launch, op.form, blocks);
  const auto body = [=] __device__(Index block) {
    const op::ScanForm& form = op.form;
    const Strip strip(sequences, form, block / strips, block % strips);
    const View<float> kept = slot_rows(op.state, strip.sequence.slot, form.state_rows())
                                 .row_range(strip.head * form.key_dim, form.key_dim)
                                 .columns(strip.first, strip.width);
    Carver carver = memory.carver();
    Chunk chunk(carver, form);
    chunk.width = strip.width;
    chunk.copy_state(chunk.state, kept);
    for (Index t = 0; t < strip.sequence.length; t += chunk_length) {
      if (t % op::checkpoint_interval == 0) chunk.copy_state(strip.checkpoint(op.checkpoints, form, t), chunk.state);
      chunk.load(strip.of(op.in, form, t));
      chunk.read(strip.of(op.y, form, t));
      chunk.advance();
    }
    chunk.copy_state(kept, chunk.state);
  };
  launch.blocks(scan_forward_simple, blocks, memory.shared_bytes(), body, scan_blocks);
}

/// Sums the heads that share an input into its gradient, and the channels too where `size` is 1.
template <class T>
void fold_heads(const Launch& launch, View<T> gradient, Index size, View<float> sums, Index heads) {
  if (!gradient) return;
  const Index sharing = heads / (gradient.cols / size);
  const Index channels = sums.cols / heads;
  launch.elements(scan_fold_heads_simple, gradient.rows, gradient.cols, [=] __device__(Index r, Index c) {
    const float* first = &sums(r, c / size * sharing * channels + c % size);
    put(gradient, r, c, sum_of(sharing * channels / size, [&](Index i) { return first[i * size]; }));
  });
}

/// From each checkpoint, last first, it recomputes the states between chunks and then goes back through them.
template <class T>
__device__ void scan_strip_backward(const op::ScanBackward<T>& op, ChunkBackward& chunk, const Strip& strip,
                                    const View<float>& states, const op::ScanTensors<float>& sums) {
  const op::ScanForm& form = op.form;
  op::ScanForm by_channel = form;
  by_channel.decay_per_channel = true;
  chunk.width = strip.width;
  chunk.copy_state(chunk.dstate, {});
  for (Index first = round_up(strip.sequence.length, op::checkpoint_interval); first > 0;) {
    first -= op::checkpoint_interval;
    const auto state_at = [&](Index t) {
      return states.row_range((t - first) / chunk_length * form.key_dim, form.key_dim);
    };
    chunk.copy_state(chunk.state, strip.checkpoint(op.checkpoints, form, first));
    Index t = first;
    for (; t + chunk_length < strip.sequence.length && t + chunk_length < first + op::checkpoint_interval;
         t += chunk_length) {
      chunk.copy_state(state_at(t), chunk.state);
      chunk.load(strip.of(op.in, form, t));
      chunk.advance();
    }
    for (; t >= first; t -= chunk_length) {
      chunk.load(strip.of(op.in, form, t));
      chunk.backward(strip.of(op.dy, form, t), strip.of(sums, by_channel, t));
      if (t > first) chunk.copy_state(chunk.state, state_at(t - chunk_length));
    }
  }
}

/// A block takes all strips of a head in turn, since they add to the same gradients.
template <class T>
void scan_simply(const Launch& launch, const op::ScanBackward<T>& op, const DeviceSequences& sequences) {
  const op::ScanForm form = op.form;
  const Index blocks = sequences.count * form.heads;
  const TileMemory memory = TileMemory::plan<ChunkBackward>(launch, form, blocks);
  const Index state_rows = op::checkpoint_interval / chunk_length * form.key_dim;
  const View<float> states = launch.arena().matrix<float>(std::min(blocks, scan_blocks) * state_rows, strip_width);
  const auto zeros = [&](Index size) { return launch.zeros<float>(op.dy.rows, form.heads * size); };
  const op::ScanTensors<float> sums{zeros(form.key_dim), zeros(form.key_dim), zeros(form.value_dim),
                                    zeros(form.key_dim), zeros(1)};
  const auto body = [=] __device__(Index block) {
    Carver carver = memory.carver();
    ChunkBackward chunk(carver, form);
    for (Index strip = 0; strip * strip_width < form.value_dim; ++strip) {
      scan_strip_backward(op, chunk, Strip(sequences, form, block, strip),
                          states.row_range(blockIdx.x * state_rows, state_rows), sums);
    }
  };
  launch.blocks(scan_backward_simple, blocks, memory.shared_bytes(), body, scan_blocks);
  fold_heads(launch, op.gradients.q, form.key_dim, sums.q, form.heads);
  fold_heads(launch, op.gradients.k, form.key_dim, sums.k, form.heads);
  fold_heads(launch, op.gradients.v, form.value_dim, sums.v, form.heads);
  fold_heads(launch, op.gradients.g, form.decay_dim(), sums.g, form.heads);
  fold_heads(launch, op.gradients.beta, 1, sums.beta, form.heads);
}

}  // namespace canon::detail::gpu
