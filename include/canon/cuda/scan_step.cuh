// The recurrence of ops/scan.hpp a token at a time, for decoding. The state is read once and written once.
//
// A block keeps a strip of one head's columns in registers. With S' the decayed state, one sum over its rows gives all
// that a token needs:
//
//   u = β (v - S'ᵀ k)        y = scale · (S'ᵀ q + (k · q) u)        S = S' + k uᵀ
#pragma once

#include <bit>
#include <canon/cuda/norm.cuh>
#include <canon/cuda/sequences.cuh>
#include <canon/ops/decoding.hpp>

namespace canon::detail::gpu {

CANON_KERNEL(scan_step);
CANON_KERNEL(scan_step_simple);

/// The tokens of the longest sequence.
inline Index longest_of(const Sequences& sequences, Index rows) {
  Index longest = 0;
  for (Index i = 0; i < sequences.count(); ++i) longest = std::max(longest, sequences.at(i, rows).length);
  return longest;
}

/// A thread holds `rows` × `cols` of the state. The threads that have the same rows are a band. With keys of 128
/// channels there are 16 bands, and a strip is 32 columns, or one line of the cache.
struct StepShape : Shape<128, 4> {
  static constexpr int rows = 8;
  static constexpr int cols = 4;
  static constexpr int least_bands = cols;  ///< A block then has a thread for each of its columns.
  static constexpr int most_bands = 64;     ///< A strip is then one sector wide.

  /// What the threads of a block pass each other.
  struct Shared {
    std::array<float, std::size_t{threads} * cols> by_key, by_query;  ///< Each band's share of S'ᵀ k and of S'ᵀ q.
    std::array<Floats<4>, most_bands> dots;                           ///< Its share of k · q, k · k and q · q.
    std::array<float, threads> updates;                               ///< u, for each column.
  };
};

/// The kernel, for a scan alone or for one that makes its inputs as op::DeltaScanForward does.
template <class T>
class ScanStep {
 public:
  static bool suits(const op::ScanForward<T>& scan, View<const T> q, View<const T> k) {
    return scan.form.key_dim % StepShape::rows == 0 && scan.form.key_dim / StepShape::rows <= StepShape::most_bands &&
           scan.form.value_dim % StepShape::cols == 0 && allow_vectors<StepShape::cols>(scan.state) &&
           allow_vectors<widest<T>>(q, k, scan.form.decay_per_channel ? scan.in.g : View<const T>{});
  }

  /// A scan alone leaves out all the other parts.
  static void run(const Launch& launch, const op::DeltaScanForward<T>& op) {
    const ScanStep step(op, upload(launch, op.scan.sequences, op.scan.y.rows));
    launch.tiles<StepShape>(scan_step, step.sequences_.count * op.scan.form.heads * step.strips_,
                            sizeof(StepShape::Shared), step);
  }

  __device__ __forceinline__ void operator()(int block) const {
    const op::ScanForm& form = op_.scan.form;
    const int heads = static_cast<int>(form.heads);
    const Sequence sequence = sequences_.at(block / strips_ / heads);
    const HeadStrip strip{.head = block / strips_ % heads, .first_column = block % strips_ * strip_width()};
    const int column = strip.first_column + first_in_strip();
    const bool is_kept = op_.scan.state && sequence.slot != no_slot && band() < bands_ && column < form.value_dim;
    const Index first_row = (sequence.slot * heads + strip.head) * form.key_dim + band() * StepShape::rows;

    Held state{};
#pragma unroll
    for (int i = 0; i < StepShape::rows; ++i) {
      if (is_kept) state[i] = load<StepShape::cols>(&op_.scan.state(first_row + i, column));
    }
#pragma unroll 1
    for (Index row = sequence.first; row < sequence.first + sequence.length; ++row) advance(state, strip, row);
#pragma unroll
    for (int i = 0; i < StepShape::rows; ++i) {
      if (is_kept) store<StepShape::cols>(&op_.scan.state(first_row + i, column), state[i]);
    }
  }

 private:
  using Columns = Floats<StepShape::cols>;
  using BandRows = Floats<StepShape::rows>;
  using Held = std::array<Columns, StepShape::rows>;

  struct HeadStrip {
    int head, first_column;
  };

  /// What a thread reads for one token. The last two are the head's weights, if the inputs are raw.
  struct TokenInputs {
    BandRows q, k;
    float v, g, beta, step_bias, log_rate;
  };

  /// An input, each of whose heads may serve several of the scan's.
  struct Input {
    View<const T> view;
    int size;
    unsigned sharing;

    Input(View<const T> all, Index head_size, Index heads)
        : view(all), size(static_cast<int>(head_size)), sharing(static_cast<unsigned>(heads * head_size / all.cols)) {}
    __device__ const T* at(Index row, int head) const {
      return view.row(row) + Index{static_cast<unsigned>(head) / sharing} * size;
    }
  };

  ScanStep(const op::DeltaScanForward<T>& op, const DeviceSequences& sequences)
      : op_(op), sequences_(sequences), q_(is_raw() ? op.query.x : op.scan.in.q, form().key_dim, form().heads),
        k_(is_raw() ? op.key.x : op.scan.in.k, form().key_dim, form().heads),
        v_(op.scan.in.v, form().value_dim, form().heads),
        g_(is_raw() ? op.step.x : op.scan.in.g, form().decay_dim(), form().heads),
        beta_(for_heads(is_raw() ? op.strength.x : op.scan.in.beta)), step_bias_(for_heads(op.step.bias)),
        log_rate_(for_heads(op.decay.parameter)), query_norm_(op.query.norm, form().key_dim),
        key_norm_(op.key.norm, form().key_dim), bands_(static_cast<int>(form().key_dim / StepShape::rows)),
        band_bits_(std::countr_zero(StepShape::threads /
                                    std::bit_ceil(static_cast<unsigned>(std::max(bands_, +StepShape::least_bands))))),
        strips_(static_cast<int>(ceil_div(form().value_dim, strip_width()))) {}

  /// An input with one value for each head. If it is absent, the kernel reads one element of k and ignores that.
  Input for_heads(View<const T> view) const {
    return {view ? view : View<const T>{.data = k_.view.data, .rows = 1, .cols = 1, .stride = 0}, 1, form().heads};
  }

  constexpr const op::ScanForm& form() const { return op_.scan.form; }
  /// Whether q, k, g and β are still to be made.
  constexpr bool is_raw() const { return static_cast<bool>(op_.step.x); }
  constexpr int strip_width() const { return StepShape::cols << band_bits_; }
  __device__ int band() const { return thread() >> band_bits_; }
  __device__ int first_in_strip() const { return thread() * StepShape::cols & (strip_width() - 1); }
  __device__ static StepShape::Shared& shared() { return *reinterpret_cast<StepShape::Shared*>(shared_memory()); }

  /// A thread with no rows reads the last band's, and nothing uses its results.
  __device__ __forceinline__ BandRows band_of(const Input& input, Index row, int head) const {
    return load<StepShape::rows>(input.at(row, head) + std::min(band(), bands_ - 1) * StepShape::rows);
  }

  /// No branch lies between these loads, so that their waits overlap.
  __device__ __forceinline__ TokenInputs read_token(Index row, int head, int column) const {
    return {.q = band_of(q_, row, head),
            .k = band_of(k_, row, head),
            .v = widen(v_.at(row, head)[std::min(column, v_.size - 1)]),
            .g = widen(*g_.at(row, head)),
            .beta = widen(*beta_.at(row, head)),
            .step_bias = widen(*step_bias_.at(0, head)),
            .log_rate = widen(*log_rate_.at(0, head))};
  }

  __device__ __forceinline__ BandRows decays(const TokenInputs& token, Index row, int head) const {
    if (form().decay_per_channel) {
      const BandRows g = band_of(g_, row, head);
      return make_floats<StepShape::rows>([&](int i) { return expf(g[i]); });
    }
    const float z = token.g + token.step_bias;
    const float all = expf(is_raw() ? -expf(token.log_rate) * (fmaxf(z, 0) + log1pf(expf(-fabsf(z)))) : token.g);
    return make_floats<StepShape::rows>([&](int) { return all; });
  }

  __device__ __forceinline__ void advance(Held& state, const HeadStrip& strip, Index row) const {
    const int column = strip.first_column + thread();
    const TokenInputs token = read_token(row, strip.head, column);
    decay_and_read(state, decays(token, row, strip.head), token.q, token.k);
    __syncthreads();
    if (thread() < strip_width()) {
      const float y = finish_column(token.v, is_raw() ? sigmoid(token.beta) : op_.scan.in.beta ? token.beta : 1);
      if (column < v_.size) put(op_.scan.y, row, Index{strip.head} * v_.size + column, y);
    }
    __syncthreads();
    const Columns u = load<StepShape::cols>(&shared().updates[first_in_strip()]);
#pragma unroll
    for (int i = 0; i < StepShape::rows; ++i) {
#pragma unroll
      for (int j = 0; j < StepShape::cols; ++j) state[i][j] += token.k[i] * u[j];
    }
  }

  __device__ __forceinline__ void decay_and_read(Held& state, const BandRows& decay, const BandRows& q,
                                                 const BandRows& k) const {
    Columns by_key{};
    Columns by_query{};
    Floats<4> dots{};
#pragma unroll
    for (int i = 0; i < StepShape::rows; ++i) {
#pragma unroll
      for (int j = 0; j < StepShape::cols; ++j) {
        state[i][j] *= decay[i];
        by_key[j] += state[i][j] * k[i];
        by_query[j] += state[i][j] * q[i];
      }
      dots = {dots[0] + k[i] * q[i], dots[1] + k[i] * k[i], dots[2] + q[i] * q[i], 0};
    }
    const int at = thread() * StepShape::cols;
    store<StepShape::cols>(&shared().by_key[at], by_key);
    store<StepShape::cols>(&shared().by_query[at], by_query);
    if (first_in_strip() == 0) store<4>(shared().dots[band()].data(), dots);
  }

  /// Adds up the bands for this thread's column, leaves its u and returns its y. The sums are linear in q and k, so
  /// their norms can come last.
  __device__ __forceinline__ float finish_column(float v, float beta) const {
    float by_key = 0;
    float by_query = 0;
    Floats<3> dots{};
#pragma unroll 4
    for (int i = 0; i < bands_; ++i) {
      const int at = i * strip_width() + thread();
      by_key += shared().by_key[at];
      by_query += shared().by_query[at];
      const Floats<4> more = load<4>(shared().dots[i].data());
      dots = {dots[0] + more[0], dots[1] + more[1], dots[2] + more[2]};
    }
    const float key_factor = is_raw() ? key_norm_.factor(dots[1]) : 1;
    const float u = key_factor * beta * (form().delta_rule ? v - key_factor * by_key : v);
    shared().updates[thread()] = u;
    const float query_factor = is_raw() ? query_norm_.factor(dots[2]) : 1;
    return static_cast<float>(form().scale) * query_factor * (by_query + dots[0] * u);
  }

  op::DeltaScanForward<T> op_;
  DeviceSequences sequences_;
  Input q_, k_, v_, g_, beta_, step_bias_, log_rate_;
  NormFormula query_norm_, key_norm_;
  int bands_;
  int band_bits_;  // The threads of a band are 2 to this power.
  int strips_;
};

/// A thread takes one column of one head's state, where it lies. Every sequence must have a slot.
template <class T>
void scan_by_simple_steps(const Launch& launch, const op::ScanForward<T>& op) {
  const DeviceSequences sequences = upload(launch, op.sequences, op.y.rows);
  launch.elements(
      scan_step_simple, sequences.count * op.form.heads, op.form.value_dim, [=] __device__(Index task, Index j) {
        const op::ScanForm& form = op.form;
        const Sequence sequence = sequences.at(task / form.heads);
        const Index head = task % form.heads;
        const auto in = scan_head(op.in, form, head, sequence.first, sequence.length);
        const View<float> state =
            slot_rows(op.state, sequence.slot, form.state_rows()).row_range(head * form.key_dim, form.key_dim);
        for (Index t = 0; t < sequence.length; ++t) {
          const float shared_decay = expf(get(in.g, t, 0));
          const float read =
              sum_of(form.delta_rule ? state.rows : 0, [&](Index i) { return state(i, j) * get(in.k, t, i); });
          const float u = get_or(1, in.beta, t, 0) * (get(in.v, t, j) - shared_decay * read);
          const float y = sum_of(state.rows, [&](Index i) {
            state(i, j) =
                state(i, j) * (form.decay_per_channel ? expf(get(in.g, t, i)) : shared_decay) + get(in.k, t, i) * u;
            return state(i, j) * get(in.q, t, i);
          });
          put(op.y, sequence.first + t, head * form.value_dim + j, y * static_cast<float>(form.scale));
        }
      });
}

/// A dry run never goes by steps, since chunks take more scratch.
template <class T>
bool prefers_steps(const Launch& launch, const op::ScanForward<T>& op) {
  constexpr Index most_tokens = 3;
  if (launch.is_measuring() || op.checkpoints) return false;
  return op.method == op::ScanMethod::Recurrent ||
         (op.method == op::ScanMethod::Fastest && longest_of(op.sequences, op.y.rows) <= most_tokens);
}

/// Runs the scan a token at a time. Returns false, with nothing done, if it should go by chunks.
template <class T>
bool scanned_by_steps(const Launch& launch, const op::ScanForward<T>& op) {
  if (!prefers_steps(launch, op)) return false;
  if (ScanStep<T>::suits(op, op.in.q, op.in.k)) {
    op::DeltaScanForward<T> alone{};
    alone.scan = op;
    ScanStep<T>::run(launch, alone);
    return true;
  }
  if (!op.state || std::ranges::count(op.sequences.slots, no_slot) > 0) return false;
  scan_by_simple_steps(launch, op);
  return true;
}

}  // namespace canon::detail::gpu
