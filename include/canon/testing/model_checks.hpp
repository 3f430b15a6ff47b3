// Properties that every model must have. Each check raises an Error that says what failed, so any test framework can
// run them.
#pragma once

#include <canon/core/hide_macros.inc>

#include <algorithm>
#include <array>
#include <canon/canon.hpp>
#include <canon/testing/matrix.hpp>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

namespace canon::testing {

/// Each tensor whose name ends so is set to that value. An ending that no tensor has is refused, since the check would
/// pass without its stress. Those of strong_decay are let through, because each mixer has only some of them.
using Overrides = std::vector<std::pair<std::string, double>>;

/// Sets the log-decay of the library's linear mixers near `log_decay` at every token.
inline Overrides strong_decay(double log_decay) {
  return {{"gk_proj.1.bias", 16 * log_decay}, {"A_log", std::log(-log_decay / 2)}, {"dt_bias", 2}, {"dt_proj.bias", 2}};
}

}  // namespace canon::testing

namespace canon::detail {

inline bool has_tensor_ending(const Layout& layout, const std::string& ending) {
  return std::ranges::any_of(layout.params(), [&](const ParamEntry& entry) {
    return std::ranges::any_of(entry.slices, [&](const Slice& slice) { return slice.name.ends_with(ending); });
  });
}

inline void check_overrides(const Layout& layout, const testing::Overrides& overrides) {
  const testing::Overrides decays = testing::strong_decay(-1);
  for (const auto& [ending, value] : overrides) {
    const bool is_decay = std::ranges::count(decays, ending, &testing::Overrides::value_type::first) > 0;
    require(is_decay || has_tensor_ending(layout, ending), "the override ", ending, " matches no tensor of the model");
  }
}

}  // namespace canon::detail

namespace canon::testing {

/// A copy on the host.
template <class T>
Matrix<Accum<std::remove_const_t<T>>> downloaded(const Backend auto& device, View<T> view) {
  std::vector<std::remove_const_t<T>> values(view.size());
  const View<std::remove_const_t<T>> host{values.data(), view.rows, view.cols};
  device.download(host, view);
  return Matrix<Accum<std::remove_const_t<T>>>(host);
}

/// Weights with no special values: gains are not 1, biases are not 0, and no branch is too faint to matter.
template <class T, class Device = Cpu>
Parameters<T, Device> lively_weights(const Layout& layout, const Overrides& overrides = {}, const Device& device = {}) {
  detail::check_overrides(layout, overrides);
  Parameters<T, Device> weights(device, layout);
  for (const ParamEntry& entry : layout.params()) {
    for (const Slice& slice : entry.slices) {
      Random random(1, slice.name);
      const double spread = entry.role == Role::Matrix ? 1 / std::sqrt(static_cast<double>(entry.depth)) : 0.5;
      const View<T> tensor = weights.writable(slice.name);
      auto values = downloaded(device, tensor);
      values.apply([&](double value) {
        return static_cast<float>(value) + static_cast<float>(random.uniform(-spread, spread));
      });
      for (const auto& change : overrides) {
        if (slice.name.ends_with(change.first)) values.apply([&](double) { return static_cast<float>(change.second); });
      }
      const std::vector<T> rounded(values.view().data, values.view().data + tensor.size());
      device.upload(tensor, {rounded.data(), tensor.rows, tensor.cols});
    }
  }
  return weights;
}

/// `count` ids below `vocab`, drawn uniformly.
inline std::vector<Token> random_tokens(Index count, Index vocab, std::uint64_t seed = 0) {
  Random random(seed, "tokens");
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random.below(vocab));
  return tokens;
}

/// The logits of one sequence, fed in pieces of the given lengths, which are repeated as needed.
template <class T, class Device>
Matrix<Accum<T>> logits_of(std::type_identity_t<ModelRef<T, Device>> model, const Parameters<T, Device>& weights,
                           std::span<const Token> tokens, const std::vector<Index>& pieces = {max_dimension}) {
  const Index length = std::ssize(tokens);
  Session session(model, weights, {.capacity = length, .max_chunk = length});
  Arena memory(Device::allocate);
  const View<T> logits = memory.matrix<T>(length, session.vocab());
  for (Index first = 0, i = 0; first < length; ++i) {
    const Index count = std::min(pieces[i % std::ssize(pieces)], length - first);
    session.forward(tokens.subspan(first, count), logits.row_range(first, count));
    first += count;
  }
  return downloaded(weights.device(), logits);
}

/// The checks on one language model, in double.
class ModelChecks {
 public:
  /// Long enough for several chunks of a scan and tiles of attention.
  static constexpr Index length = 70;

  /// Makes lively_weights for the model, which must take tokens and outlive this object.
  explicit ModelChecks(ModelRef<double> model, const Overrides& overrides = {})
      : model_(model), weights_(lively_weights<double>(model.layout(), overrides)), vocab_(model.ends().vocab()),
        tokens_(random_tokens(length, vocab_)), whole_(logits_of(model_, weights_, tokens_)) {}

  /// Every check but single_precision().
  void all() {
    causality();
    splits();
    packing();
    slots();
    gradients();
  }

  /// Changing a token leaves the outputs before it exactly as they were.
  void causality() const {
    for (const Index changed : {Index{4}, length / 2}) {
      std::vector<Token> tokens = tokens_;
      tokens[changed] = static_cast<Token>((tokens[changed] + 1) % vocab_);
      const Matrix<double> logits = logits_of(model_, weights_, tokens);
      require(difference(logits.view().row_range(0, changed), rows(0, changed)) == 0, "causality: token ", changed,
              " changes earlier outputs");
      require(difference(logits.view().row_range(changed, 1), rows(changed, 1)) > 0, "causality: token ", changed,
              " changes nothing");
    }
  }

  /// Any way of cutting a sequence equals one pass, and so does the pass that training takes.
  void splits() {
    for (const std::vector<Index>& pieces : {std::vector<Index>{1}, {2, 0, 3}, {1, 37, 5}, {33}}) {
      expect_rows("splits", logits_of(model_, weights_, tokens_, pieces).view(), 0);
    }
    double expected = 0;
    for (Index t = 0; t + 1 < length; ++t) {
      double total = 0;
      for (Index v = 0; v < vocab_; ++v) total += std::exp(whole_.view()(t, v));
      expected += (std::log(total) - whole_.view()(t, tokens_[t + 1])) / (length - 1);
    }
    Batch batch;
    batch.add(tokens_);
    const double loss = Backprop(model_, weights_).evaluate(batch).cross_entropy;
    require(std::abs(loss - expected) <= tolerance, "splits: the loss is ", loss, ", but the session's logits give ",
            expected);
  }

  /// Sequences in one call, fresh or continued, with padding among them, equal separate ones.
  void packing() const {
    Session session(model_, weights_, {.batch = 3, .capacity = length, .max_chunk = 16});
    session.forward(part(0, 9), {}, {.slots = std::array<Index, 1>{2}});
    const std::array<Index, 5> offsets{0, 40, 43, 44, 64};
    const std::array<Index, 4> starts{9, 20, 0, 0};
    std::vector<Token> packed;
    for (std::size_t i = 0; i < starts.size(); ++i)
      std::ranges::copy(part(starts[i], offsets[i + 1] - offsets[i]), std::back_inserter(packed));
    Matrix<double> logits(offsets.back(), vocab_);
    session.forward(packed, logits.view(), {offsets, std::array<Index, 4>{2, no_slot, 1, 0}});
    for (const std::size_t i : {0, 2, 3})
      expect_rows("packing", logits.view().row_range(offsets[i], offsets[i + 1] - offsets[i]), starts[i]);

    const std::array<Token, 3> next{tokens_[20], tokens_[1], tokens_[49]};
    session.forward(next, logits.view().row_range(0, 3));
    for (Index slot = 0; slot < 3; ++slot)
      expect_rows("packing", logits.view().row_range(slot, 1), session.position(slot) - 1);
  }

  /// A copied slot continues as the original would, and a reset forgets even NaN.
  void slots() {
    Session session(model_, weights_, {.batch = 2, .capacity = length});
    const std::array<Index, 1> first{0};
    const std::array<Index, 1> second{1};
    session.forward(part(0, 11), {}, {.slots = first});
    session.copy(0, 1);
    const View<double> embedding = weights_.writable("model.embed_tokens.weight");
    const Matrix<double> sound(embedding);
    std::fill_n(embedding.data, embedding.size(), detail::hidden_nan());
    session.forward(part(20, 7), {}, {.slots = first});
    weights_.device().copy(embedding, sound.view());
    Matrix<double> logits(6, vocab_);
    session.forward(part(11, 6), logits.view(), {.slots = second});
    expect_rows("a copied slot", logits.view(), 11);
    session.reset(0);
    session.forward(part(0, 6), logits.view(), {.slots = first});
    expect_rows("a reset slot", logits.view(), 0);
  }

  /// Each tensor's gradient matches a central difference along a random direction, on sequences of unequal lengths.
  void gradients() {
    constexpr double step = 1e-6;
    const Batch batch = packed_batch();
    Backprop backprop(model_, weights_);
    Gradients exact(weights_);
    Gradients none(weights_, [](const ParamEntry&) { return false; });
    backprop.backward(batch, exact);
    for (const ParamEntry& entry : weights_.layout().params()) {
      for (const Slice& slice : entry.slices) {
        const View<double> gradient = exact[slice.name];
        require(entry.frozen != static_cast<bool>(gradient), "gradients: ", slice.name,
                " should have one unless it is frozen");
        if (entry.frozen) continue;
        Random random(2, slice.name);
        const View<double> values = weights_.writable(slice.name);
        const Matrix<double> start(values);
        const auto direction = Matrix<double>::uniform(values.rows, values.cols, random);
        const auto loss_at = [&](double distance) {
          add_scaled(values, distance, direction.view());
          const double loss = backprop.backward(batch, none).total();
          weights_.device().copy(values, start.view());
          return loss;
        };
        // Of fourth order, because a norm whose input is near zero bends sharply.
        const double numeric =
            (8 * (loss_at(step) - loss_at(-step)) - (loss_at(2 * step) - loss_at(-2 * step))) / (12 * step);
        const double analytic = inner_product(gradient, direction.view());
        require(std::abs(analytic - numeric) <= 1e-6 * std::sqrt(inner_product(gradient, gradient)) + 5e-9,
                "gradients: ", slice.name, " gives ", analytic, ", but finite differences give ", numeric);
      }
    }
  }

  /// In float, the logits and gradients stay finite and near those in double. `overrides` are this object's.
  void single_precision(ModelRef<float> model, const Overrides& overrides = {}) const {
    const auto weights = lively_weights<float>(model.layout(), overrides);
    for (const Index piece : {Index{1}, length}) {
      const double error = difference(logits_of(model, weights, tokens_, {piece}).view(), whole_.view());
      require(error <= 5e-4, "single precision: in pieces of ", piece, ", the logits are off by ", error);
    }
    Gradients narrow(weights);
    Gradients exact(weights_);
    Backprop(model, weights).backward(packed_batch(), narrow);
    Backprop(model_, weights_).backward(packed_batch(), exact);
    for (Index i = 0; const ParamEntry& entry : model.layout().params()) {
      const Param param{i++};
      // A gradient that is zero in exact arithmetic has no relative error to speak of.
      require(
          relative_difference(narrow[param], exact[param]) <= 1e-3 || difference(narrow[param], exact[param]) <= 1e-7,
          "single precision: the gradient of ", entry.slices[0].name, " is off by ",
          relative_difference(narrow[param], exact[param]));
    }
  }

 private:
  static constexpr double tolerance = 1e-10;

  std::span<const Token> part(Index first, Index count) const { return std::span(tokens_).subspan(first, count); }
  View<const double> rows(Index first, Index count) const { return whole_.view().row_range(first, count); }

  void expect_rows(const char* check, View<const double> logits, Index first) const {
    const double error = difference(logits, rows(first, logits.rows));
    require(error <= tolerance, check, ": the logits from token ", first, " on are off by ", error);
  }

  Batch packed_batch() const {
    Batch batch;
    batch.add(part(0, 3));
    batch.add(part(3, 38));
    batch.add(part(41, 6), std::array<std::uint8_t, 6>{0, 1, 0, 1, 1, 0});
    return batch;
  }

  ModelRef<double> model_;
  Parameters<double> weights_;
  Index vocab_;
  std::vector<Token> tokens_;
  Matrix<double> whole_;
};

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
