// Running a model over a list of sequences, as many in one call as some limits allow.
#pragma once

#include <canon/model/session.hpp>
#include <canon/tasks/score.hpp>
#include <canon/train/head_loss.hpp>
#include <optional>
#include <vector>

namespace canon::detail::playground {

/// The most that one call of the model takes.
struct CallLimits {
  Index sequences = 1;
  Index tokens = 1;
  Index state_bytes = 0;  ///< Of all its sequences. One is allowed whatever its size.
};

/// How a list is cut into calls depends only on that list, the model and the limits, so results repeat bit for bit. It
/// takes its memory on first use. Logits are in host memory, and last until the next call.
template <Storage T, Backend Device>
class SequenceReader {
 public:
  /// `capacity` is the most tokens in a sequence. The model and the weights must outlive this.
  SequenceReader(ModelRef<T, Device> model, const Parameters<T, Device>& weights, Index capacity, CallLimits limits)
      : model_(model), weights_(&weights), capacity_(capacity), limits_(limits) {}

  /// Starts a sequence, and returns `rows` of logits: one for each token, or one for the last.
  View<const float> start(std::span<const Token> tokens, Index rows) {
    session().reset(0);
    return forward(tokens, {}, rows);
  }
  /// Adds a token to that sequence.
  View<const float> append(Token token) { return forward({&token, 1}, {}, 1); }

  // The next three are as in tasks::Predictor.

  std::vector<std::vector<tasks::Prediction>> predict_each(std::span<const tasks::Targets> sequences) {
    std::vector<std::span<const Token>> tokens;
    std::vector<std::vector<tasks::Prediction>> predictions;
    for (const tasks::Targets& sequence : sequences) {
      tokens.push_back(sequence.tokens);
      predictions.emplace_back(sequence.tokens.size());
    }
    read_in_parts(tokens, [&](const Part& part, View<const float> logits) {
      add_predictions(logits, part.first, tokens[part.index], sequences[part.index].mask, predictions[part.index]);
    });
    return predictions;
  }

  void read_each(std::span<const std::vector<Token>> sequences, const tasks::Predictor::SeeLogits& see) {
    const std::vector<std::span<const Token>> tokens(sequences.begin(), sequences.end());
    std::vector<float> whole;
    read_in_parts(tokens, [&](const Part& part, View<const float> logits) {
      whole.insert(whole.end(), logits.data, logits.data + logits.size());
      const Index rows = part.first + logits.rows;
      if (rows < std::ssize(tokens[part.index])) return;
      see(part.index, {whole.data(), rows, logits.cols});
      whole.clear();
    });
  }

  /// When a sequence ends, the next prompt takes its slot.
  void continue_each(std::span<const std::vector<Token>> prompts, const tasks::Predictor::ChooseNext& choose) {
    std::vector<Writer> writers(session().batch());
    for (Index started = 0;;) {
      Call call;
      for (Index slot = 0; slot < std::ssize(writers); ++slot) {
        Writer& writer = writers[slot];
        if (writer.next) {
          call.add({&*writer.next, 1}, slot);
        } else if (started < std::ssize(prompts)) {
          session().reset(slot);
          writer.index = started++;
          call.add(prompts[writer.index], slot);
        }
      }
      if (call.slots.empty()) return;
      const View<const float> logits = forward(call.tokens, call.sequences(), std::ssize(call.slots));
      for (Index row = 0; const Index slot : call.slots)
        writers[slot].next = choose(writers[slot].index, row_of(logits, row++));
    }
  }

 private:
  /// A ragged batch.
  struct Call {
    std::vector<Token> tokens;
    std::vector<Index> offsets{0};
    std::vector<Index> slots;

    void add(std::span<const Token> more, Index slot) {
      tokens.insert(tokens.end(), more.begin(), more.end());
      offsets.push_back(std::ssize(tokens));
      slots.push_back(slot);
    }
    Sequences sequences() const { return {.offsets = offsets, .slots = slots}; }
  };
  /// The tokens of the sequence numbered `index`, from `first` on.
  struct Part {
    Index index = 0;
    Index first = 0;
  };
  /// What a slot is generating. It is free if there is no next token.
  struct Writer {
    Index index = 0;
    std::optional<Token> next{};
  };

  Index vocab() const { return model_.ends().vocab(); }

  Session<T, Device>& session() {
    if (session_) return *session_;
    const SessionOptions one_slot{.capacity = capacity_, .max_chunk = 1};
    const Index slot_bytes = Session<T, Device>::memory_needed(model_, weights_->device(), one_slot).state;
    const Index slots = std::clamp<Index>(limits_.state_bytes / slot_bytes, 1, limits_.sequences);
    const Index chunk = std::min(capacity_, ceil_div(limits_.tokens, slots));
    return session_.emplace(model_, *weights_,
                            SessionOptions{.batch = slots, .capacity = capacity_, .max_chunk = chunk});
  }

  /// Reads the sequences end to end, and calls take(part, its logits) for what each call holds of each, in order.
  void read_in_parts(std::span<const std::span<const Token>> sequences, const auto& take) {
    // A sequence with no slot must fit the session's workspace.
    const Index most_rows = std::min({limits_.tokens, head_block_rows<Device>(vocab()), session().batch() * capacity_});
    for (Part next; next.index < std::ssize(sequences);) {
      Call call;
      std::vector<Part> parts;
      while (next.index < std::ssize(sequences) && std::ssize(parts) < session().batch() &&
             std::ssize(call.tokens) < most_rows) {
        const std::span<const Token> rest = sequences[next.index].subspan(next.first);
        const Index rows = std::min(std::ssize(rest), most_rows - std::ssize(call.tokens));
        const bool ends = rows == std::ssize(rest);
        call.add(rest.first(rows), slot_for(next, rows, ends));
        parts.push_back(next);
        next = ends ? Part{.index = next.index + 1} : Part{.index = next.index, .first = next.first + rows};
      }
      const View<const float> logits = forward(call.tokens, call.sequences(), std::ssize(call.tokens));
      for (std::size_t i = 0; i < parts.size(); ++i)
        take(parts[i], logits.row_range(call.offsets[i], call.offsets[i + 1] - call.offsets[i]));
    }
  }

  /// A sequence that lies wholly within one call needs no state, which saves clearing a slot. It takes one even so if
  /// it is too long, for the session to refuse it, or if it is the only one, for append() to continue it.
  Index slot_for(const Part& part, Index rows, bool ends) {
    if (part.first == 0 && ends && rows <= capacity_ && limits_.sequences > 1) return no_slot;
    const Index slot = part.index % session().batch();
    if (part.first == 0) session().reset(slot);
    return slot;
  }

  View<const float> forward(std::span<const Token> tokens, const Sequences& sequences, Index rows) {
    scratch_.reset();
    const View<T> logits = scratch_.template matrix<T>(rows, vocab());
    session().forward(tokens, logits, sequences);
    if constexpr (std::same_as<T, float>) {  // A large vocabulary's logits are worth one copy less.
      logits_.resize(logits.size());
      weights_->device().download(View<float>{logits_.data(), rows, vocab()}, logits);
    } else {
      std::vector<T> narrow(logits.size());
      weights_->device().download(View<T>{narrow.data(), rows, vocab()}, logits);
      logits_.assign(narrow.begin(), narrow.end());
    }
    return {logits_.data(), rows, vocab()};
  }

  ModelRef<T, Device> model_;
  const Parameters<T, Device>* weights_;
  Index capacity_;
  CallLimits limits_;
  std::optional<Session<T, Device>> session_;
  Arena scratch_{Device::allocate};
  std::vector<float> logits_;
};

}  // namespace canon::detail::playground
