#pragma once

#include <canon/cpu/kernels/attention_tile.hpp>
#include <canon/ops/attention.hpp>

namespace canon::detail::inline CANON_ISA {

/// Attention for one call, with an online softmax: a running maximum and total for each query.
template <class T, class Multiplier>
class AttentionPass {
 public:
  /// Shorter sequences go a query at a time, since most of a tile's lanes would be empty.
  static constexpr Index tiled_length = 4;

  AttentionPass(Arena& arena, const op::AttentionForward<T>& op)
      : op_(op), size_(op.in.head_dim), group_(op.in.heads() / op.in.kv_heads()),
        queries_(arena.matrix<T>(size_, query_block<T>)), sums_(arena.matrix<T>(size_, query_block<T>)),
        scores_(arena.matrix<T>(std::max(key_block, 4 * group_), query_block<T>)),
        top_(arena.take<T>(std::max(query_block<T>, group_))), total_(arena.take<T>(std::max(query_block<T>, group_))),
        k_(spread_matrix<T>(arena, op.y.rows, size_)), v_(spread_matrix<T>(arena, op.y.rows, size_)), multiply_(arena) {
  }

  /// `next_head` will probably follow on this thread.
  void run(Sequence sequence, Index head, Index next_head) {
    const Index kv_head = head / group_;
    KeyValues<T> keys{head_of(op_.in.k, sequence, kv_head, size_), head_of(op_.in.v, sequence, kv_head, size_),
                      op_.ring(op_.key_cache, sequence, kv_head), op_.ring(op_.value_cache, sequence, kv_head),
                      start_of(sequence, op_.positions)};
    if (sequence.length >= tiled_length) {
      keys.k = k_;
      keys.v = v_;
      for (Index t = 0; t < sequence.length; t += query_block<T>) {
        const HeadBlock now{.rows = queries_from<T>(sequence, t), .head = head};
        const HeadBlock next = block_after<T>(sequence, t, head, next_head, op_.in.heads());
        gather(k_, t, now.in(op_.in.k, size_, group_));
        gather(v_, t, now.in(op_.in.v, size_, group_));
        ahead_.expect({now.in(op_.y, size_), next.in(op_.in.q, size_), next.in(op_.in.k, size_, group_),
                       next.in(op_.in.v, size_, group_)});
        attend_block(now.rows, keys.start + t, head, keys);
      }
    } else if (head % group_ == 0) {
      for (Index t = 0; t < sequence.length; ++t) attend_row(sequence.first + t, keys.start + t, head, keys);
    }
  }

 private:
  /// A block of one head's queries. `rows` stands for them, and the first is at `position`.
  void attend_block(Sequence rows, Index position, Index head, const KeyValues<T>& keys) {
    const HeadRule<T> rule(op_.in, head);
    const View<T> queries = transposed_block(queries_, head_of(op_.in.q, rows, head, size_), rule.scale);
    const View<T> sums = sums_.columns(0, queries.cols);
    fill(sums, T{0});
    start_softmax(queries.cols);
    keys.for_tiles(position, rows.length, rule.span, [&](Index first, auto k, auto v, Index skipped) {
      const Index width = queries.cols - skipped;
      const View<T> scores = scores_.row_range(0, k.rows).columns(0, queries.cols);
      multiply_(scores.columns(skipped, width), k, queries.columns(skipped, width), Write::Overwrite, &ahead_);
      rule.apply(scores.columns(skipped, width), position + skipped - first);
      for (Index c = skipped; c < scores.cols; c += Pack<T>::size) update_softmax(scores, sums, c);
      multiply_(sums.columns(skipped, width), transposed(v), scores.columns(skipped, width), Write::Add, &ahead_);
    });
    for (Index c = 0; c < sums.cols; c += Pack<T>::size) {
      scale_column(sums, c, T{1} / load(total_ + c));
      store(top_ + c, load(top_ + c) + log(load(total_ + c)));
    }
    transpose_into(head_of(op_.y, rows, head, size_), View<const T>(sums.columns(0, rows.length)));
    for (Index t = 0; t < rows.length && op_.log_sum_exp; ++t) op_.log_sum_exp(rows.first + t, head) = top_[t];
  }

  void start_softmax(Index count) {
    std::fill_n(top_, count, std::numeric_limits<T>::lowest());
    std::fill_n(total_, count, T{0});
  }

  static void scale_column(const View<T> view, Index c, Pack<T> factor) {
    for (Index r = 0; r < view.rows; ++r) store(&view(r, c), load(&view(r, c)) * factor);
  }

  /// Turns a pack of columns of scores into weights, and rescales what came before to their new maximum.
  void update_softmax(const View<T> scores, View<T> sums, Index c) {
    const Pack<T> before = load(top_ + c);
    Pack<T> top = before;
    for (Index key = 0; key < scores.rows; ++key) top = max(top, load(&scores(key, c)));
    const Pack<T> rescale = exp(before - top);
    Pack<T> total = load(total_ + c) * rescale;
    for (Index key = 0; key < scores.rows; ++key) {
      const Pack<T> weight = exp(load(&scores(key, c)) - top);
      store(&scores(key, c), weight);
      total = total + weight;
    }
    store(top_ + c, top);
    store(total_ + c, total);
    scale_column(sums, c, rescale);
  }

  /// One token for all the heads that share these keys, which are then read once. Here the rows of scores are heads.
  void attend_row(Index row, Index position, Index first_head, const KeyValues<T>& keys) {
    const View<const T> q{&op_.in.q(row, first_head * size_), group_, size_};
    const View<T> y{&op_.y(row, first_head * size_), group_, size_};
    constexpr Index block = 4 * query_block<T>;
    fill(y, T{0});
    start_softmax(group_);
    const Index widest = op_.in.rule.span(first_head + group_ - 1);
    keys.for_blocks(position - widest + 1, position + 1, block, [&](Index first, auto k, auto v) {
      const View<T> scores{scores_.data, group_, k.rows, block};
      multiply_dots(scores, q, k, Write::Overwrite, bytes_between(k.data, v.data));  // Fetches the values too.
      for (Index h = 0; h < group_; ++h) {
        const HeadRule<T> rule(op_.in, first_head + h);
        T* head_scores = scores.row(h);
        for_packs<T>(k.rows, [&](Index key, auto) {
          const Pack<T> behind = Pack<T>::ramp(static_cast<T>(first + key - position));
          store(head_scores + key, mul_add(load(head_scores + key), Pack<T>(rule.scale), behind * rule.slope));
        });
        const Index hidden = std::clamp<Index>(position - rule.span + 1 - first, 0, k.rows);
        std::fill_n(head_scores, hidden, -hidden_infinity<T>());
        const T top = std::max(top_[h], row_max(head_scores, k.rows));
        const T rescale = std::exp(top_[h] - top);
        total_[h] = total_[h] * rescale + exp_row(head_scores, head_scores, top, k.rows);
        top_[h] = top;
        set_scaled(y.row(h), rescale, y.row(h), size_);
      }
      multiply(y, scores, v, Write::Add);
    });
    for (Index h = 0; h < group_; ++h) {
      set_scaled(y.row(h), 1 / total_[h], y.row(h), size_);
      if (op_.log_sum_exp) op_.log_sum_exp(row, first_head + h) = top_[h] + std::log(total_[h]);
    }
  }

  const op::AttentionForward<T>& op_;
  Index size_, group_;
  View<T> queries_, sums_, scores_;
  T* top_;
  T* total_;
  View<T> k_, v_;
  Multiplier multiply_;
  Lookahead ahead_;
};

template <class Multiplier, class T>
void attention(const Launch& launch, const op::AttentionForward<T>& op) {
  const op::AttentionInputs<T>& in = op.in;
  launch.for_each(
      in.sequences.count() * in.heads(), [&](Arena& arena) { return AttentionPass<T, Multiplier>(arena, op); },
      [&](Index task, AttentionPass<T, Multiplier>& pass) {
        const Index head = task % in.heads();
        pass.run(in.sequences.at(task / in.heads(), in.q.rows), head, head + launch.cpu().threads());
      });
  if (!op.key_cache) return;
  // Only now, because in a ring the new keys replace ones that this call's first queries needed.
  launch.once([&] {
    for (Index i = 0; i < in.sequences.count(); ++i) {
      const Sequence sequence = in.sequences.at(i, in.q.rows);
      const Index start = start_of(sequence, op.positions);
      for (Index h = 0; h < in.kv_heads() && sequence.slot != no_slot; ++h) {
        for (const auto& [cache, fresh] : {std::pair{op.key_cache, in.k}, std::pair{op.value_cache, in.v}}) {
          const View<T> ring = op.ring(cache, sequence, h);
          for (Index t = std::max<Index>(sequence.length - ring.rows, 0); t < sequence.length; ++t) {
            std::copy_n(&fresh(sequence.first + t, h * in.head_dim), in.head_dim, ring.row((start + t) % ring.rows));
          }
        }
      }
    }
  });
}

/// Recomputes each tile's weights from the saved log-sum-exp.
template <class T, class Multiplier>
class AttentionBackwardPass {
 public:
  AttentionBackwardPass(Arena& arena, const op::AttentionBackward<T>& op)
      : op_(op), size_(op.in.head_dim), queries_(arena.matrix<T>(size_, query_block<T>)),
        dy_(arena.matrix<T>(size_, query_block<T>)), dq_(arena.matrix<T>(size_, query_block<T>)),
        q_rows_(arena.matrix<T>(query_block<T>, size_)), dy_rows_(arena.matrix<T>(query_block<T>, size_)),
        weights_(arena.matrix<T>(key_block, query_block<T>)), dscores_(arena.matrix<T>(key_block, query_block<T>)),
        log_sum_(arena.take<T>(query_block<T>)), mean_(arena.take<T>(query_block<T>)), multiply_(arena) {
    for (View<T>* view : {&k_, &v_, &dk_, &dv_}) *view = spread_matrix<T>(arena, op.y.rows, size_);
  }

  /// `next_kv_head` will probably follow on this thread.
  void run(Sequence sequence, Index kv_head, Index next_kv_head) {
    const KeyValues<T> keys{.k = k_, .v = v_};
    const View<T> dk = dk_.row_range(0, sequence.length);
    const View<T> dv = dv_.row_range(0, sequence.length);
    fill(dk, T{0});
    fill(dv, T{0});
    const Index group = op_.in.heads() / op_.in.kv_heads();
    const Index first_head = kv_head * group;
    const Index last_head = first_head + group - 1;
    for (Index head = first_head; head <= last_head; ++head) {
      for (Index t = 0; t < sequence.length; t += query_block<T>) {
        const HeadBlock now{.rows = queries_from<T>(sequence, t), .head = head};
        const HeadBlock next =
            block_after<T>(sequence, t, head, head < last_head ? head + 1 : next_kv_head * group, op_.in.heads());
        if (head == first_head) {
          gather(k_, t, now.in(op_.in.k, size_, group));
          gather(v_, t, now.in(op_.in.v, size_, group));
        }
        ahead_.expect({now.in(op_.dq, size_), next.in(op_.in.q, size_), next.in(op_.dy, size_), next.in(op_.y, size_)});
        if (next.head % group == 0)
          ahead_.expect_also({next.in(op_.in.k, size_, group), next.in(op_.in.v, size_, group)});
        if (head == last_head) ahead_.expect_also({now.in(op_.dk, size_, group), now.in(op_.dv, size_, group)});
        block(now.rows, t, head, keys, dk, dv);
      }
    }
    assign(head_of(op_.dk, sequence, kv_head, size_), dk);
    assign(head_of(op_.dv, sequence, kv_head, size_), dv);
  }

 private:
  void block(Sequence rows, Index position, Index head, const KeyValues<T>& keys, View<T> dk, View<T> dv) {
    const HeadRule<T> rule(op_.in, head);
    const View<T> q_rows = q_rows_.row_range(0, rows.length);
    const View<T> dy_rows = dy_rows_.row_range(0, rows.length);
    assign(q_rows, head_of(op_.in.q, rows, head, size_));
    assign(dy_rows, head_of(op_.dy, rows, head, size_));
    const View<T> queries = transposed_block<T>(queries_, q_rows, rule.scale);
    const View<T> dy = transposed_block<T>(dy_, dy_rows, 1);
    const View<T> dq = dq_.columns(0, queries.cols);
    fill(dq, T{0});
    for (Index t = 0; t < queries.cols; ++t) {
      log_sum_[t] = t < rows.length ? op_.log_sum_exp(rows.first + t, head) : 0;
      mean_[t] = t < rows.length ? dot(dy_rows.row(t), &op_.y(rows.first + t, head * size_), size_) : 0;
    }
    keys.for_tiles(position, rows.length, rule.span, [&](Index first, auto k, auto v, Index skipped) {
      const Index width = queries.cols - skipped;
      const Index count = rows.length - skipped;
      const View<T> weights = weights_.row_range(0, k.rows).columns(0, width);
      const View<T> dscores = dscores_.row_range(0, k.rows).columns(0, width);
      multiply_(weights, k, queries.columns(skipped, width), Write::Overwrite, &ahead_);
      rule.apply(weights, position + skipped - first);
      multiply_(dscores, v, dy.columns(skipped, width), Write::Overwrite, &ahead_);
      through_softmax(weights, dscores, skipped, rule.scale);
      multiply_(dv.row_range(first, k.rows), weights.columns(0, count), dy_rows.row_range(skipped, count), Write::Add,
                &ahead_);
      multiply_(dk.row_range(first, k.rows), dscores.columns(0, count), q_rows.row_range(skipped, count), Write::Add,
                &ahead_);
      multiply_(dq.columns(skipped, width), transposed(k), dscores, Write::Add, &ahead_);
    });
    transpose_into(head_of(op_.dq, rows, head, size_), View<const T>(dq.columns(0, rows.length)));
  }

  /// Turns scores into weights, and the gradient of the weights into that of q·k.
  void through_softmax(const View<T> weights, const View<T> dscores, Index first_query, T scale) const {
    for (Index c = 0; c < weights.cols; c += Pack<T>::size) {
      const Pack<T> log_sum = load(log_sum_ + first_query + c);
      const Pack<T> mean = load(mean_ + first_query + c);
      for (Index key = 0; key < weights.rows; ++key) {
        const Pack<T> weight = exp(load(&weights(key, c)) - log_sum);
        store(&weights(key, c), weight);
        store(&dscores(key, c), weight * (load(&dscores(key, c)) - mean) * scale);
      }
    }
  }

  const op::AttentionBackward<T>& op_;
  Index size_;
  View<T> queries_, dy_, dq_;  // transposed
  View<T> q_rows_, dy_rows_;
  View<T> weights_, dscores_;
  T* log_sum_;
  T* mean_;
  View<T> k_, v_, dk_, dv_;
  Multiplier multiply_;
  Lookahead ahead_;
};

template <class Multiplier, class T>
void attention(const Launch& launch, const op::AttentionBackward<T>& op) {
  const Index heads = op.in.kv_heads();
  launch.for_each(
      op.in.sequences.count() * heads, [&](Arena& arena) { return AttentionBackwardPass<T, Multiplier>(arena, op); },
      [&](Index task, AttentionBackwardPass<T, Multiplier>& pass) {
        pass.run(op.in.sequences.at(task / heads, op.dy.rows), task % heads, task % heads + launch.cpu().threads());
      });
}

/// Runs attention on the matrix unit if the device has one and wants bf16 products, and otherwise in T.
template <class T, template <class> class Op>
void run_attention(const Launch& launch, const Op<T>& op, KernelPointer<Op<float>> ProductKernels::* member) {
  if constexpr (std::same_as<T, float>) {
    const Cpu& cpu = launch.cpu();
    const auto on_tiles = cpu.bf16_products() && op.y.rows > few_rows ? product_kernels(cpu).*member : nullptr;
    if (on_tiles != nullptr) return on_tiles(cpu, op, launch.arena());
  }
  attention<ExactMultiplier<T>>(launch, op);
}

template <class T>
void kernel(const Launch& launch, const op::AttentionForward<T>& op) {
  run_attention(launch, op, &ProductKernels::attention_forward);
}

template <class T>
void kernel(const Launch& launch, const op::AttentionBackward<T>& op) {
  run_attention(launch, op, &ProductKernels::attention_backward);
}

}  // namespace canon::detail::inline CANON_ISA
