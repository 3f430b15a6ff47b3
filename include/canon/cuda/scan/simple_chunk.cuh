// One chunk of a scan, by one block, for one head and a strip of its value channels. The formulas are those of
// cpu/kernels/scan_chunk.hpp. Here each decay D[t, s] is the exponential of a difference of sums, which are kept in
// double.
#pragma once

#include <canon/cuda/block.cuh>
#include <canon/ops/scan.hpp>

namespace canon::detail::gpu {

inline constexpr Index chunk_length = 16;
inline constexpr Index strip_width = 32;
static_assert(op::checkpoint_interval % chunk_length == 0);

/// Every member function ends with a barrier.
struct Chunk {
  op::ScanForm form;
  Index length = 0;
  Index width = 0;         ///< Of this strip.
  View<double> log_decay;  ///< g_0 + ⋯ + g_t
  View<float> q, k, decayed_q, decayed_k, final_k;
  View<float> scores, key_scores, beta, errors, u, state;

  constexpr Chunk(Carver& carver, const op::ScanForm& scan)
      : form(scan), log_decay(carver.tile<double>(chunk_length, form.decay_dim())), q(by_key(carver)),
        k(by_key(carver)), decayed_q(by_key(carver)), decayed_k(by_key(carver)), final_k(by_key(carver)),
        scores(square(carver)), key_scores(square(carver)), beta(carver.tile<float>(chunk_length, 1)),
        errors(by_value(carver)), u(by_value(carver)), state(like_state(carver)) {}

  constexpr View<float> by_key(Carver& carver) const { return carver.tile<float>(chunk_length, form.key_dim, 1); }
  constexpr View<float> like_state(Carver& carver) const { return carver.tile<float>(form.key_dim, strip_width, 1); }
  static constexpr View<float> by_value(Carver& carver) { return carver.tile<float>(chunk_length, strip_width, 1); }
  static constexpr View<float> square(Carver& carver) { return carver.tile<float>(chunk_length, chunk_length, 1); }

  /// D[t, s] for key channel i. s is at most t, and -1 stands for the start of the chunk.
  __device__ float decay(Index t, Index s, Index i) const {
    const Index c = form.decay_per_channel ? i : 0;
    return expf(static_cast<float>(log_decay(t, c) - (s >= 0 ? log_decay(s, c) : 0)));
  }

  /// Copies a strip of a state. An absent source reads as zeros, and an absent destination takes nothing.
  __device__ void copy_state(const View<float>& to, const View<const float>& from) const {
    block_for(to ? form.key_dim : 0, width, [&](Index i, Index j) { to(i, j) = get_or(0, from, i, j); });
  }

  /// Takes the next tokens, whose values are those of this strip, and finds what they write.
  template <class T>
  __device__ void load(const op::ScanTensors<const T>& in) {
    length = in.q.rows;
    block_for(1, form.decay_dim(), [&](Index, Index c) {
      double total = 0;
      // Any stronger decay is zero in float too, and an infinite one would make the differences NaN.
      for (Index t = 0; t < length; ++t) log_decay(t, c) = total += get(in.g, t, c) < -200 ? -200 : get(in.g, t, c);
    });
    block_for(length, form.key_dim, [&](Index t, Index i) {
      q(t, i) = get(in.q, t, i) * static_cast<float>(form.scale);
      k(t, i) = get(in.k, t, i);
      decayed_q(t, i) = q(t, i) * decay(t, -1, i);
      decayed_k(t, i) = k(t, i) * decay(t, -1, i);
      final_k(t, i) = k(t, i) * decay(length - 1, t, i);
      if (i == 0) beta(t, 0) = get_or(1, in.beta, t, 0);
    });
    block_for(length, length, [&](Index t, Index s) {
      scores(t, s) = s <= t ? score(q, t, s) : 0;
      key_scores(t, s) = s < t && form.delta_rule ? score(k, t, s) : 0;
    });
    block_for(length, width, [&](Index t, Index j) {
      errors(t, j) = get(in.v, t, j) - (form.delta_rule ? from_state(decayed_k, t, j) : 0);
    });
    block_for(1, width, [&](Index, Index j) {
      for (Index t = 0; t < length; ++t) {
        errors(t, j) -= sum_of(form.delta_rule ? t : 0, [&](Index s) { return key_scores(t, s) * u(s, j); });
        u(t, j) = beta(t, 0) * errors(t, j);
      }
    });
  }

  template <class T>
  __device__ void read(const View<T>& y) const {
    block_for(length, width, [&](Index t, Index j) {
      put(y, t, j, from_state(decayed_q, t, j) + sum_of(t + 1, [&](Index s) { return scores(t, s) * u(s, j); }));
    });
  }

  __device__ void advance() const {
    block_for(form.key_dim, width, [&](Index i, Index j) {
      state(i, j) =
          state(i, j) * decay(length - 1, -1, i) + sum_of(length, [&](Index s) { return final_k(s, i) * u(s, j); });
    });
  }

 private:
  __device__ float from_state(const View<float>& rows, Index t, Index j) const {
    return sum_of(form.key_dim, [&](Index i) { return rows(t, i) * state(i, j); });
  }
  __device__ float score(const View<float>& rows, Index t, Index s) const {
    if (form.decay_per_channel)
      return sum_of(form.key_dim, [&](Index i) { return rows(t, i) * k(s, i) * decay(t, s, i); });
    return sum_of(form.key_dim, [&](Index i) { return rows(t, i) * k(s, i); }) * decay(t, s, 0);
  }
};

struct ChunkBackward : Chunk {
  View<float> dy, du, dread;  // dread is the gradient of what the keys read, under the delta rule.
  View<float> dscores, dkey_scores, dlog, advance_terms, dstate;

  constexpr ChunkBackward(Carver& carver, const op::ScanForm& scan)
      : Chunk(carver, scan), dy(by_value(carver)), du(by_value(carver)), dread(by_value(carver)),
        dscores(square(carver)), dkey_scores(square(carver)), dlog(by_key(carver)), advance_terms(by_key(carver)),
        dstate(like_state(carver)) {}

  /// After load. Adds this strip's share to `sums`, whose g has a column for each key channel, and turns dstate from
  /// the gradient of the state after the chunk into that of the state before it.
  template <class T>
  __device__ void backward(const View<const T>& incoming, const op::ScanTensors<float>& sums) const {
    block_for(length, width, [&](Index t, Index j) { dy(t, j) = get(incoming, t, j); });
    through_writes(sums);
    through_keys(sums);
    block_for(1, form.key_dim, [&](Index, Index i) {
      const float carried = decay(length - 1, -1, i) * across(dstate, i, state, i);
      for (Index t = 0; t < length; ++t) {
        sums.g(t, i) += carried + sum_of(length, [&](Index r) { return r < t ? advance_terms(r, i) : dlog(r, i); });
      }
    });
    block_for(form.key_dim, width, [&](Index i, Index j) {
      dstate(i, j) = dstate(i, j) * decay(length - 1, -1, i) + sum_of(length, [&](Index t) {
                       return decayed_q(t, i) * dy(t, j) + decayed_k(t, i) * dread(t, j);
                     });
    });
  }

 private:
  __device__ float across(const View<float>& a, Index r, const View<float>& b, Index s) const {
    return sum_of(width, [&](Index j) { return a(r, j) * b(s, j); });
  }

  __device__ void through_writes(const op::ScanTensors<float>& sums) const {
    block_for(length, width, [&](Index s, Index j) {
      du(s, j) = sum_of(form.key_dim, [&](Index i) { return final_k(s, i) * dstate(i, j); }) +
                 sum_of(length - s, [&](Index later) { return scores(s + later, s) * dy(s + later, j); });
    });
    block_for(1, width, [&](Index, Index j) {
      for (Index t = length - 1; t >= 0; --t) {
        for (Index r = t + 1; r < length && form.delta_rule; ++r) du(t, j) += key_scores(r, t) * dread(r, j);
        sums.v(t, j) = beta(t, 0) * du(t, j);
        dread(t, j) = form.delta_rule ? -sums.v(t, j) : 0;
      }
    });
    block_for(length, length, [&](Index t, Index s) {
      dscores(t, s) = across(dy, t, u, s);
      dkey_scores(t, s) = across(dread, t, u, s);
      if (s == 0) sums.beta(t, 0) += across(du, t, errors, t);
    });
  }

  __device__ void through_keys(const op::ScanTensors<float>& sums) const {
    block_for(length, form.key_dim, [&](Index t, Index i) {
      float as_query = decay(t, -1, i) * across(dy, t, state, i);
      float as_reader = decay(t, -1, i) * across(dread, t, state, i);
      for (Index s = 0; s < t; ++s) {
        const float key = k(s, i) * decay(t, s, i);
        as_query += dscores(t, s) * key;
        as_reader += dkey_scores(t, s) * key;
      }
      float as_key = 0;
      for (Index r = t + 1; r < length; ++r)
        as_key += (dscores(r, t) * q(r, i) + dkey_scores(r, t) * k(r, i)) * decay(r, t, i);
      const float as_final = across(u, t, dstate, i);
      sums.q(t, i) += static_cast<float>(form.scale) * (as_query + dscores(t, t) * k(t, i));
      sums.k(t, i) += as_reader + as_key + as_final * decay(length - 1, t, i) + dscores(t, t) * q(t, i);
      dlog(t, i) = q(t, i) * as_query + k(t, i) * (as_reader - as_key);
      advance_terms(t, i) = as_final * final_k(t, i);
    });
  }
};

}  // namespace canon::detail::gpu
