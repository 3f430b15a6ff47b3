// Attention for any type, head size and alignment, with scores and sums in shared memory.
#pragma once

#include <canon/cuda/attention/scores.cuh>
#include <canon/cuda/attention/simple_tiles.cuh>

namespace canon::detail::gpu {

CANON_KERNEL(cache_append_simple);
CANON_KERNEL(attention_row_simple);
CANON_KERNEL(attention_forward_simple);
CANON_KERNEL(attention_means_simple);
CANON_KERNEL(attention_dq_simple);
CANON_KERNEL(attention_dkv_simple);

template <class T>
struct KeyValues {
  Stream<T> k, v;

  __device__ KeyValues(const op::AttentionForward<T>& op, const Sequence& sequence, Index head) {
    const Index kv_head = head / (op.in.heads() / op.in.kv_heads());
    const Index start = start_of(sequence, op.positions);
    k = {head_of(op.in.k, sequence, kv_head, op.in.head_dim), op.ring(op.key_cache, sequence, kv_head), start};
    v = {head_of(op.in.v, sequence, kv_head, op.in.head_dim), op.ring(op.value_cache, sequence, kv_head), start};
  }
};

/// A tile of one head's queries against all its keys, with an online softmax. A warp takes a query, a lane a key.
template <class T>
__device__ void attend_tile(const op::AttentionForward<T>& op, const AttentionTiles<T>& tiles, const TokenTile& tile,
                            Index head) {
  const HeadRule rule(op.in, head);
  const KeyValues<T> keys(op, tile.sequence, head);
  const Index position = keys.k.start + tile.first;
  const Index end = keys.k.start + tile.end;
  float* top = tiles.running.row(0);
  float* total = tiles.running.row(1);
  Stream<T>{head_of(op.in.q, tile.sequence, head, op.in.head_dim)}.load(tiles.q, tile.first, tile.end);
  block_for(2, tiles.size, [&](Index r, Index c) { tiles.running(r, c) = r == 0 ? no_score : 0; });
  clear(tiles.sums);
  for (Index first = rule.first_key(position); first < end; first += tiles.size) {
    keys.k.load(tiles.k, first, end);
    keys.v.load(tiles.v, first, end);
    multiply<false, true>(tiles.scores, tiles.q, tiles.k, false);
    for (Index r = warp(); r < tiles.size; r += block_warps) {
      const bool has_key = lane() < tiles.size;
      const float score = has_key ? rule.score(tiles.scores(r, lane()), position + r - first - lane()) : -INFINITY;
      const float before = top[r];
      const float best = fmaxf(before, warp_reduce(score, Larger{}));
      const float weight = expf(score - best);
      const float sum = warp_reduce(weight, Plus{});
      const float rescale = expf(before - best);
      if (has_key) put(tiles.weights, r, lane(), weight);
      for (Index c = lane(); c < tiles.sums.cols; c += warp_size) tiles.sums(r, c) *= rescale;
      __syncwarp();  // Every lane has read top[r].
      if (lane() != 0) continue;
      top[r] = best;
      total[r] = total[r] * rescale + sum;
    }
    __syncthreads();
    multiply<false, false>(tiles.sums, tiles.weights, tiles.v, true);
  }
  block_for(tile.end - tile.first, op.in.head_dim, [&](Index r, Index c) {
    const Index row = tile.sequence.first + tile.first + r;
    put(op.y, row, head * op.in.head_dim + c, tiles.sums(r, c) / total[r]);
    if (c == 0 && op.log_sum_exp) op.log_sum_exp(row, head) = top[r] + logf(total[r]);
  });
}

/// Decoding: one query of one head, with a thread for each key and then for each channel.
template <class T>
__device__ void attend_row(const op::AttentionForward<T>& op, const Sequence& sequence, Index row, Index head) {
  const Index size = op.in.head_dim;
  const HeadRule rule(op.in, head);
  const KeyValues<T> keys(op, sequence, head);
  const Index position = keys.k.start + row - sequence.first;
  Carver carver = Carver::shared();
  const View<float> weights = carver.tile<float>(1, block_size);
  const View<float> sums = carver.tile<float>(1, size);
  clear(sums);
  float top = no_score;
  float total = 0;
  for (Index first = rule.first_key(position); first <= position; first += block_size) {
    const Index count = position - first < block_size ? position - first + 1 : block_size;
    float score = -INFINITY;
    if (thread() < count) {
      const T* key = keys.k.at(first + thread());
      score = rule.score(sum_of(size, [&](Index c) { return get(op.in.q, row, head * size + c) * widen(key[c]); }),
                         position - first - thread());
    }
    const float best = fmaxf(top, block_reduce(score, Larger{}));
    const float rescale = expf(top - best);
    top = best;
    weights(0, thread()) = expf(score - best);
    total = total * rescale + block_reduce(weights(0, thread()), Plus{});
    block_for(1, size, [&](Index, Index c) {
      sums(0, c) =
          sums(0, c) * rescale + sum_of(count, [&](Index j) { return weights(0, j) * widen(keys.v.at(first + j)[c]); });
    });
  }
  for (Index c = thread(); c < size; c += block_size) put(op.y, row, head * size + c, sums(0, c) / total);
  if (thread() == 0 && op.log_sum_exp) op.log_sum_exp(row, head) = top + logf(total);
}

/// After the attention, because in a ring the new keys replace ones that this call's first queries needed.
template <class T>
void simple_append(const Launch& launch, const op::AttentionForward<T>& op, const DeviceSequences& sequences) {
  launch.elements(cache_append_simple, op.in.k.rows, op.in.k.cols, [=] __device__(Index row, Index c) {
    const Sequence sequence = sequences.of_row(row);
    const Index t = row - sequence.first;
    if (sequence.slot == no_slot || sequence.length - t > op.capacity()) return;
    const Index place = (start_of(sequence, op.positions) + t) % op.capacity();
    const Index size = op.in.head_dim;
    op.ring(op.key_cache, sequence, c / size)(place, c % size) = op.in.k(row, c);
    op.ring(op.value_cache, sequence, c / size)(place, c % size) = op.in.v(row, c);
  });
}

template <class T>
void simple_attention(const Launch& launch, const op::AttentionForward<T>& op, const DeviceSequences& sequences) {
  const Index heads = op.in.heads();
  const AttentionTiles<T> plan = AttentionTiles<T>::fitting(launch, op.in.head_dim, false);
  const Index size = plan.size;
  if (sequences.longest < 4) {
    launch.blocks(
        attention_row_simple, op.y.rows * heads, (block_size + round_up(op.in.head_dim, 8)) * bytes_of<float>,
        [=] __device__(Index block) { attend_row(op, sequences.of_row(block / heads), block / heads, block % heads); });
  } else {
    launch.blocks(attention_forward_simple, sequences.tiles(size) * heads, plan.bytes, [=] __device__(Index block) {
      const TokenTile tile = sequences.tile(block / heads, size);
      if (tile.first < tile.end)
        attend_tile(op, AttentionTiles<T>(Carver::shared(), size, op.in.head_dim, false), tile, block % heads);
    });
  }
  if (op.key_cache) simple_append(launch, op, sequences);
}

/// The tiles of one sequence in the backward pass.
template <class T>
struct AttentionBackwardTiles : AttentionTiles<T> {
  const op::AttentionBackward<T>& op;
  View<const float> means;  ///< dy·y for each token and head.
  Sequence sequence;

  __device__ AttentionBackwardTiles(const op::AttentionBackward<T>& given, View<const float> dots,
                                    Sequence given_sequence, Index tokens)
      : AttentionTiles<T>(Carver::shared(), tokens, given.in.head_dim, true), op(given), means(dots),
        sequence(given_sequence) {}

  __device__ void load(const View<T>& tile, const View<const T>& from, Index head, Index first) const {
    Stream<T>{head_of(from, sequence, head, op.in.head_dim)}.load(tile, first, sequence.length);
  }

  /// From loaded queries and keys to their weights, and the gradient of their dot products.
  __device__ void differentiate(Index head, Index first_query, Index first_key) const {
    const HeadRule rule(op.in, head);
    multiply<false, true>(this->scores, this->q, this->k, false);
    multiply<false, true>(this->dweights, this->dy, this->v, false);
    block_for(this->size, this->size, [&](Index r, Index c) {
      const Index row = sequence.first + first_query + r;
      const bool real = first_query + r < sequence.length;
      const float weight =
          real ? expf(rule.score(this->scores(r, c), first_query + r - first_key - c) - op.log_sum_exp(row, head)) : 0;
      put(this->weights, r, c, weight);
      put(this->dscores, r, c, real ? weight * (this->dweights(r, c) - means(row, head)) * rule.scale : 0);
    });
  }

  __device__ void write(const View<T>& to, const View<float>& from, const TokenTile& tile, Index head) const {
    write_tile(head_of(to, sequence, head, op.in.head_dim).row_range(tile.first, tile.end - tile.first), from);
  }
};

/// One kernel for the queries and one for the keys and values, so that no two blocks add to one gradient.
/// `means` is scratch of [tokens, heads].
template <class T>
void simple_attention(const Launch& launch, const op::AttentionBackward<T>& op, const DeviceSequences& sequences,
                      View<float> means) {
  const Index heads = op.in.heads();
  const Index kv_heads = op.in.kv_heads();
  const Index group = heads / kv_heads;
  const AttentionTiles<T> plan = AttentionTiles<T>::fitting(launch, op.in.head_dim, true);
  const Index size = plan.size;

  launch.warps(attention_means_simple, means.size(), [=] __device__(Index i) {
    const Index first = i % heads * op.in.head_dim;
    const float mean = warp_sum(
        op.in.head_dim, [&](Index c) { return get(op.dy, i / heads, first + c) * get(op.y, i / heads, first + c); });
    if (lane() == 0) means.data[i] = mean;
  });

  launch.blocks(attention_dq_simple, sequences.tiles(size) * heads, plan.bytes, [=] __device__(Index block) {
    const TokenTile queries = sequences.tile(block / heads, size);
    const Index head = block % heads;
    if (queries.first >= queries.end) return;
    const AttentionBackwardTiles<T> tiles(op, means, queries.sequence, size);
    tiles.load(tiles.q, op.in.q, head, queries.first);
    tiles.load(tiles.dy, op.dy, head, queries.first);
    clear(tiles.sums);
    for (Index first = HeadRule(op.in, head).first_key(queries.first); first < queries.end; first += size) {
      tiles.load(tiles.k, op.in.k, head / group, first);
      tiles.load(tiles.v, op.in.v, head / group, first);
      tiles.differentiate(head, queries.first, first);
      multiply<false, false>(tiles.sums, tiles.dscores, tiles.k, true);
    }
    tiles.write(op.dq, tiles.sums, queries, head);
  });

  launch.blocks(attention_dkv_simple, sequences.tiles(size) * kv_heads, plan.bytes, [=] __device__(Index block) {
    const TokenTile keys = sequences.tile(block / kv_heads, size);
    const Index kv_head = block % kv_heads;
    if (keys.first >= keys.end) return;
    const AttentionBackwardTiles<T> tiles(op, means, keys.sequence, size);
    tiles.load(tiles.k, op.in.k, kv_head, keys.first);
    tiles.load(tiles.v, op.in.v, kv_head, keys.first);
    clear(tiles.sums);
    clear(tiles.more_sums);
    for (Index head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      for (Index first = keys.first; first < keys.sequence.length && first - keys.end < op.in.rule.span(head);
           first += size) {
        tiles.load(tiles.q, op.in.q, head, first);
        tiles.load(tiles.dy, op.dy, head, first);
        tiles.differentiate(head, first, keys.first);
        multiply<true, false>(tiles.sums, tiles.dscores, tiles.q, true);
        multiply<true, false>(tiles.more_sums, tiles.weights, tiles.dy, true);
      }
    }
    tiles.write(op.dk, tiles.sums, keys, kv_head);
    tiles.write(op.dv, tiles.more_sums, keys, kv_head);
  });
}

}  // namespace canon::detail::gpu
