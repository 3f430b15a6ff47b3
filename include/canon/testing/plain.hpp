// The forward operations in double, written as their definitions read, for sequences that start afresh. Backward
// kernels are checked against finite differences of these.
#pragma once

#include <canon/core/hide_macros.inc>

#include <algorithm>
#include <canon/core/device.hpp>
#include <canon/ops/all.hpp>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

namespace canon::detail::plain {

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double dot(const double* a, const double* b, Index count) { return std::inner_product(a, a + count, b, 0.0); }
inline double entry_or(double absent, View<const double> view, Index r, Index c) { return view ? view(r, c) : absent; }

inline std::vector<double> softmax(std::vector<double> scores) {
  const double top = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - top);
  for (double& score : scores) score /= total;
  return scores;
}

/// Sets y(r, c) = f(r, c).
void assign(View<double> y, const auto& f) {
  for (Index r = 0; r < y.rows; ++r) {
    for (Index c = 0; c < y.cols; ++c) y(r, c) = f(r, c);
  }
}

/// Calls f(row, t) for token t of each sequence.
void for_tokens(const Sequences& sequences, Index rows, const auto& f) {
  for (Index i = 0; i < sequences.count(); ++i) {
    const Sequence sequence = sequences.at(i, rows);
    for (Index t = 0; t < sequence.length; ++t) f(sequence.first + t, t);
  }
}

inline void run(const op::CanonForward<double>& op) {
  for_tokens(op.sequences, op.x.rows, [&](Index row, Index t) {
    for (Index c = 0; c < op.x.cols; ++c) {
      double u = entry_or(0, op.bias, 0, c);
      for (Index lag = 0; lag < op.taps.rows && lag <= t; ++lag)
        u += op.taps(op.taps.rows - 1 - lag, c) * op.x(row - lag, c);
      op.y(row, c) = (op.residual ? op.x(row, c) : 0) + (op.silu ? u * sigmoid(u) : u);
    }
  });
}

inline void run(const op::ChannelsFirstForward<double>& op) {
  assign(op.y, [&](Index row, Index t) {
    const Index c = row % op.taps.rows;
    double u = entry_or(0, op.bias, 0, c);
    for (Index lag = 0; lag < op.taps.cols && lag <= t; ++lag)
      u += op.taps(c, op.taps.cols - 1 - lag) * op.x(row, t - lag);
    return (op.residual ? op.x(row, t) : 0) + (op.silu ? u * sigmoid(u) : u);
  });
}

/// It follows any history too.
inline void run(const op::DynamicTapsForward<double>& op) {
  const op::DynamicTaps<double>& in = op.in;
  const Index taps = in.taps.rows;
  for (Index i = 0; i < in.sequences.count(); ++i) {
    const Sequence sequence = in.sequences.at(i, in.x.rows);
    const View<double> history = slot_rows(op.history, sequence.slot, taps - 1);
    const auto input = [&](Index t, Index c) {
      return t >= 0 ? in.x(sequence.first + t, c) : entry_or(0, history, taps - 1 + t, c);
    };
    assign(op.y.row_range(sequence.first, sequence.length), [&](Index t, Index c) {
      const double* codes = in.codes.row(sequence.first + t);
      double y = in.residual ? input(t, c) : 0;
      for (Index j = 0; j < taps; ++j) {
        double tap = in.taps(j, c) + (in.basis ? 0 : codes[c / in.head_size() * taps + j]);
        for (Index r = 0; in.basis && r < in.codes.cols; ++r) tap += codes[r] * in.basis(r * taps + j, c);
        y += tap * input(t - (taps - 1) + j, c);
      }
      return y;
    });
    assign(history, [&](Index r, Index c) { return input(sequence.length - history.rows + r, c); });
  }
}

inline void run(const op::ShareTapsForward<double>& op) {
  assign(op.wide, [&](Index j, Index c) { return op.taps(j, c / (op.wide.cols / op.taps.cols)); });
}

inline void run(const op::Add<double>& op) {
  assign(op.y, [&](Index r, Index c) { return op.a(r, c) + entry_or(0, op.b, r, c); });
}

inline void run(const op::LinearForward<double>& op) {
  assign(op.y, [&](Index r, Index c) {
    Index expert = 0;
    while (op.weight.groups != nullptr && expert < op.weight.experts && r >= op.weight.groups[expert + 1]) ++expert;
    if (expert == op.weight.experts) return 0.0;
    const AnyView* slice = op.weight.of_expert(expert).data();
    Index row = c;
    while (row >= slice->rows) row -= (slice++)->rows;
    return entry_or(0, op.bias, 0, c) + dot(op.x.row(r), slice->as<double>().row(row), op.x.cols);
  });
}

inline void run(const op::NormForward<double>& op) {
  const Index size = op.x.cols / op.norm.groups;
  for (Index r = 0; r < op.x.rows; ++r) {
    for (Index first = 0; first < op.x.cols; first += size) {
      const double* x = &op.x(r, first);
      const double rms = std::sqrt(dot(x, x, size) / static_cast<double>(size) + op.norm.eps);
      for (Index c = 0; c < size; ++c)
        op.y(r, first + c) = op.norm.scale * (entry_or(1, op.gain, 0, c) + op.norm.offset) * x[c] / rms;
    }
  }
}

inline double activation(Activation function, double x) {
  switch (function) {
    case Activation::Silu: return x * sigmoid(x);
    case Activation::Gelu: return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case Activation::SquaredRelu: return x > 0 ? x * x : 0;
    case Activation::Relu: return x > 0 ? x : 0;
    case Activation::GeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::Identity: return x;
    case Activation::Sigmoid: break;
  }
  return sigmoid(x);
}

inline void run(const op::ActivationForward<double>& op) {
  assign(op.y, [&](Index r, Index c) { return activation(op.function, op.x(r, c)) * entry_or(1, op.value, r, c); });
}

inline void run(const op::SoftplusForward<double>& op) {
  assign(op.y, [&](Index r, Index c) {
    const double z = op.form.inner * op.x(r, c) + entry_or(0, op.bias, 0, c);
    return op.form.outer * std::clamp(std::log1p(std::exp(z)), op.form.low, op.form.high);
  });
}

inline void run(const op::ScaleHeadsForward<double>& op) {
  assign(op.y, [&](Index r, Index c) {
    const double p = op.parameter(0, c / (op.x.cols / op.parameter.cols));
    return op.x(r, c) * (op.factor == op::Factor::Plain      ? p
                         : op.factor == op::Factor::MinusExp ? -std::exp(p)
                                                             : sigmoid(p));
  });
}

inline void run(const op::EmbeddingForward<double>& op) {
  assign(op.y, [&](Index r, Index c) { return op.table.as<double>()(op.tokens[r], c); });
}

inline void run(const op::Rotate<double>& op) {
  const op::Rotation& rotation = op.rotation;
  const bool halves = rotation.pairs == RopePairs::Halves;
  for_tokens(op.sequences, op.x.rows, [&](Index row, Index t) {
    for (Index i = 0; i < rotation.channels / 2; ++i) {
      const double angle = static_cast<double>(t) * rotation.frequency(i);
      const double cos = rotation.scaling.amplitude * std::cos(angle);
      const double sin = rotation.scaling.amplitude * std::sin(angle);
      for (Index h = 0; h < rotation.heads; ++h) {
        double& a = op.x(row, h * rotation.head_dim + (halves ? i : 2 * i));
        double& b = (&a)[halves ? rotation.channels / 2 : 1];
        std::tie(a, b) = std::pair{a * cos - b * sin, a * sin + b * cos};
      }
    }
  });
}

inline void run(const op::AttentionForward<double>& op) {
  const auto& in = op.in;
  const Index size = in.head_dim;
  for_tokens(in.sequences, in.q.rows, [&](Index row, Index t) {
    for (Index h = 0; h < in.heads(); ++h) {
      const Index kv = h / (in.heads() / in.kv_heads()) * size;
      const double slope =
          in.rule.alibi ? std::pow(2, -8.0 * static_cast<double>(h + 1) / static_cast<double>(in.heads())) : 0;
      std::vector<double> scores;
      for (Index back = 0; back <= t; ++back) {
        if ((in.rule.window > 0 && back >= in.rule.window) || (h < in.rule.masked_heads && back > h)) break;
        scores.push_back(dot(&in.q(row, h * size), &in.k(row - back, kv), size) / std::sqrt(static_cast<double>(size)) -
                         slope * static_cast<double>(back));
      }
      std::fill_n(&op.y(row, h * size), size, 0.0);
      for (Index back = 0; const double weight : softmax(scores)) {
        for (Index c = 0; c < size; ++c) op.y(row, h * size + c) += weight * in.v(row - back, kv + c);
        ++back;
      }
    }
  });
}

inline void run(const op::ScanForward<double>& op) {
  const op::ScanForm& form = op.form;
  const Index n = form.key_dim;
  std::vector<double> state(form.value_dim * n);  // Transposed, a column of S to a row.
  std::vector<double> decay(n);
  for (Index h = 0; h < form.heads; ++h) {
    for_tokens(op.sequences, op.y.rows, [&](Index row, Index t) {
      const auto of_head = [&](View<const double> view, Index size) {
        return &view(row, h / (form.heads / (view.cols / size)) * size);
      };
      if (t == 0) std::fill(state.begin(), state.end(), 0.0);
      for (Index i = 0; i < n; ++i)
        decay[i] = std::exp(of_head(op.in.g, form.decay_dim())[form.decay_per_channel ? i : 0]);
      const double* k = of_head(op.in.k, n);
      for (Index j = 0; j < form.value_dim; ++j) {
        double* column = &state[j * n];
        for (Index i = 0; i < n; ++i) column[i] *= decay[i];
        const double u = entry_or(1, op.in.beta, row, h) *
                         (of_head(op.in.v, form.value_dim)[j] - (form.delta_rule ? dot(column, k, n) : 0));
        for (Index i = 0; i < n; ++i) column[i] += k[i] * u;
        op.y(row, h * form.value_dim + j) = form.scale * dot(column, of_head(op.in.q, n), n);
      }
    });
  }
}

inline void run(const op::SelectiveScanForward<double>& op) {
  std::vector<double> state(op.a_log.rows);
  for (Index c = 0; c < op.y.cols; ++c) {
    for_tokens(op.sequences, op.y.rows, [&](Index row, Index t) {
      const double step = op.in.step(row, c);
      for (Index i = 0; i < op.a_log.rows; ++i) {
        state[i] = (t == 0 ? 0 : std::exp(-std::exp(op.a_log(i, c)) * step) * state[i]) +
                   step * op.in.b(row, i) * op.in.x(row, c);
      }
      op.y(row, c) = dot(state.data(), op.in.c.row(row), op.a_log.rows);
    });
  }
}

inline void run(const op::CrossEntropy<double>& op) {
  for (Index r = 0; r < op.logits.rows; ++r) {
    const Token target = op.targets[r];
    const std::vector<double> p = softmax({op.logits.row(r), op.logits.row(r) + op.logits.cols});
    const double z = op.logits(r, 0) - std::log(p[0]);
    if (target != no_target) *op.loss -= op.weight * std::log(p[target]);
    if (target != no_target && op.z_loss != 0) *op.auxiliary += op.weight * op.z_loss * z * z;
    assign(op.dlogits.row_range(r, 1), [&](Index, Index c) {
      return target == no_target ? 0 : op.weight * (p[c] - (c == target ? 1 : 0) + 2 * op.z_loss * z * p[c]);
    });
  }
}

inline void run(const op::SumOfSquares<double>& op) {
  *op.sum = (op.add ? *op.sum : 0) + dot(op.x.data, op.x.data, op.x.cols);
}

inline void run(const op::Blend<double>& op) {
  const double divisor = op.squared_norm != nullptr ? std::sqrt(*op.squared_norm) + 1e-7 : 1;
  assign(op.y, [&](Index, Index c) { return op.keep * op.y(0, c) + op.share * op.x(0, c) / divisor; });
}

inline void run(const op::ScatterRows<double>& op) {
  for (Index t = 0; t < op.count; ++t)
    assign(op.table.row_range(op.rows[t], 1), [&](Index, Index c) { return entry_or(0, op.x, t, c); });
}

inline void run(const op::MixStreamsForward<double>& op) {
  const auto& [x, width, weights, extra, extra_weights, uniform] = op.in;
  for (Index r = 0; r < x.rows; ++r) {
    for (Index column = 0; column < op.y.cols; ++column) {
      const Index i = column / width, c = column % width, n = x.cols / width;
      op.y(r, column) = extra ? extra_weights(r, i) * extra(r, c) : 0;
      for (Index j = 0; j < n; ++j) op.y(r, column) += entry_or(uniform, weights, r, i * n + j) * x(r, j * width + c);
    }
  }
}

inline void run(const op::StreamMapsForward<double>& op) {
  const op::StreamMapInputs<double>& in = op.in;
  const Index n = in.form.streams;
  assign(op.maps, [&](Index r, Index i) {
    const double rms =
        std::sqrt(dot(in.x.row(r), in.x.row(r), in.x.cols) / static_cast<double>(in.x.cols) + in.form.eps);
    const double z = in.scales(0, std::min<Index>(i / n, 2)) * in.projected(r, i) / rms + in.bias(0, i);
    return !in.form.constrained || i >= 2 * n ? z : i < n ? sigmoid(z) : 2 * sigmoid(z);
  });
  for (Index r = 0; r < op.maps.rows && in.form.constrained; ++r) {
    const View<double> m{&op.maps(r, 2 * n), n, n};
    const double top = *std::max_element(m.data, m.data + m.size());
    assign(m, [&](Index i, Index j) { return std::exp(m(i, j) - top); });
    for (int round = 0; round < 20; ++round) {
      for (const bool by_columns : {true, false}) {
        std::vector<double> sums(n);
        for (Index k = 0; k < m.size(); ++k) sums[by_columns ? k % n : k / n] += m.data[k];
        assign(m, [&](Index i, Index j) { return m(i, j) / std::max(sums[by_columns ? j : i], 1e-12); });
      }
    }
  }
}

inline void run(const op::MemoryGateForward<double>& op) {
  const op::MemoryGate<double>& in = op.in;
  const Index width = in.value.cols;
  assign(op.y, [&](Index r, Index c) {
    const Index first = c / width * width;
    const double s = dot(&in.query(r, first), &in.key(r, first), width) / std::sqrt(static_cast<double>(width));
    return std::max(0.0, (sigmoid(s + entry_or(0, in.bias, 0, 0)) - in.threshold) / (1 - in.threshold)) *
           in.value(r, c % width);
  });
}

inline void run(const op::AdamWStep<double>& op) {
  const double clip = op.clip > 0 ? std::min(1.0, op.clip / std::sqrt(*op.squared_norm)) : 1;
  const double mean_bias = 1 - std::pow(op.beta1, op.step);
  const double variance_bias = 1 - std::pow(op.beta2, op.step);
  assign(op.weights, [&](Index, Index c) {
    const double g = clip * op.gradient(0, c);
    const double m = op.mean(0, c) = op.beta1 * op.mean(0, c) + (1 - op.beta1) * g;
    const double v = op.variance(0, c) = op.beta2 * op.variance(0, c) + (1 - op.beta2) * g * g;
    return (1 - op.rate * op.weight_decay) * op.weights(0, c) -
           op.rate * (m / mean_bias) / (std::sqrt(v / variance_bias) + op.eps);
  });
}

template <detail::Fusion Op>
void run(const Op& fusion) {
  fusion.unfused([](const auto& part) { run(part); });
}

}  // namespace canon::detail::plain

#include <canon/core/restore_macros.inc>
