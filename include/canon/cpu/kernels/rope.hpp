#pragma once

#include <canon/cpu/kernels/launch.hpp>
#include <canon/cpu/simd/math.hpp>
#include <canon/ops/rope.hpp>

namespace canon::detail::inline CANON_ISA {

/// The cosine and sine of each pair's angle at one position after another, times the rotation's amplitude.
template <class T>
class Angles {
 public:
  Angles(Arena& arena, Index pairs)
      : pairs_(pairs), exact_(arena.matrix<double>(5, pairs)), rounded_(arena.matrix<T>(2, pairs)) {}

  void set_frequencies(const op::Rotation& rotation, bool inverse) {
    for (Index i = 0; i < pairs_; ++i) exact_(Frequency, i) = inverse ? -rotation.frequency(i) : rotation.frequency(i);
    amplitude_ = static_cast<T>(rotation.scaling.amplitude);
  }

  /// Steps of one token are a complex product in double, since sines and cosines cost more than the rotation.
  void move_to(Index position) {
    const bool is_step = position == position_ + 1 && position % 256 != 0;
    if (is_step && !std::exchange(has_steps_, true)) set(StepCos, StepSin, 1);
    is_step ? step() : set(Cos, Sin, position);
    position_ = position;
    for (const Row row : {Cos, Sin}) {
      for_packs<T>(pairs_, [to = rounded_.row(row), from = exact_.row(row), amplitude = amplitude_](
                               Index i, auto lanes) { store(to + i, load_as<T>(from + i, lanes) * amplitude, lanes); });
    }
  }

  const T* cos() const { return rounded_.row(Cos); }
  const T* sin() const { return rounded_.row(Sin); }

 private:
  enum Row : std::uint8_t { Cos, Sin, StepCos, StepSin, Frequency };

  void set(Row cos, Row sin, Index position) {
    for (Index i = 0; i < pairs_; ++i) {
      const double angle = static_cast<double>(position) * exact_(Frequency, i);
      const double cosine = std::cos(angle);
      exact_(sin, i) = std::sin(angle);
      exact_(cos, i) = cosine;
    }
  }
  void step() {
    for_packs<double>(pairs_, [exact = exact_](Index i, auto lanes) {
      const auto at = [&](Row row) { return load(exact.row(row) + i, lanes); };
      const Pack<double> cos = at(Cos) * at(StepCos) - at(Sin) * at(StepSin);
      store(exact.row(Sin) + i, at(Sin) * at(StepCos) + at(Cos) * at(StepSin), lanes);
      store(exact.row(Cos) + i, cos, lanes);
    });
  }

  Index pairs_;
  View<double> exact_;
  View<T> rounded_;
  T amplitude_ = 1;
  Index position_ = -2;
  bool has_steps_ = false;
};

template <class T>
void rotate_row(T* row, const op::Rotation& rotation, const T* cos, const T* sin) {
  const Index pairs = rotation.channels / 2;
  for (Index h = 0; h < rotation.heads; ++h) {
    T* head = row + h * rotation.head_dim;
    if (rotation.pairs == RopePairs::Halves) {
      for_packs<T>(pairs, [=](Index i, auto lanes) {
        const Pack<T> a = load(head + i, lanes);
        const Pack<T> b = load(head + pairs + i, lanes);
        store(head + i, a * load(cos + i, lanes) - b * load(sin + i, lanes), lanes);
        store(head + pairs + i, a * load(sin + i, lanes) + b * load(cos + i, lanes), lanes);
      });
      continue;
    }
    for (Index i = 0; i < pairs; ++i) {
      const T a = head[2 * i];
      const T b = head[2 * i + 1];
      head[2 * i] = a * cos[i] - b * sin[i];
      head[2 * i + 1] = a * sin[i] + b * cos[i];
    }
  }
}

template <class T>
void kernel(const Launch& launch, const op::Rotate<T>& op) {
  const Index parts = launch.parts_for(op.x.size());
  const auto rotate_part = [&](Index part, Angles<T>& angles) {
    const Range rows = part_of(op.x.rows, part, parts);
    angles.set_frequencies(op.rotation, op.inverse);
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const Sequence sequence = op.sequences.at(i, op.x.rows);
      for (Index r = std::max(rows.first, sequence.first); r < std::min(rows.end(), sequence.first + sequence.length);
           ++r) {
        angles.move_to(start_of(sequence, op.positions) + r - sequence.first);
        rotate_row(op.x.row(r), op.rotation, angles.cos(), angles.sin());
      }
    }
  };
  launch.for_each(parts, [&](Arena& arena) { return Angles<T>(arena, op.rotation.channels / 2); }, rotate_part);
}

inline void kernel(const Launch& launch, const op::Advance& op) {
  launch.once([&] {
    for (Index i = 0; i < op.sequences.count(); ++i) {
      const Sequence sequence = op.sequences.at(i, op.rows);
      if (sequence.slot != no_slot) op.positions(sequence.slot, 0) += sequence.length;
    }
  });
}

}  // namespace canon::detail::inline CANON_ISA
