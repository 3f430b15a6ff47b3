// The lifetime of a slot's state.
#pragma once

#include "models.hpp"

namespace hazards {

/// Drives a session as an inference engine would, and keeps each slot's tokens beside it. Every logit must be that of
/// one pass over those tokens on the CPU.
template <class Device>
class Engine {
 public:
  static constexpr Index batch = 4;
  static constexpr Index capacity = 90;

  Engine(const Device& device, const DynamicModel& model)
      : model_(model), own_(device, model, {.batch = batch, .capacity = capacity, .max_chunk = 6}),
        reference_(lively_weights<float>(model.layout())), seen_(batch) {}

  /// One ragged call, with so many new tokens for each of these slots.
  void feed(const Indices& slots, const Indices& lengths) {
    Indices offsets{0};
    for (const Index length : lengths) offsets.push_back(offsets.back() + length);
    const std::vector<Token> tokens = random_tokens(offsets.back(), vocab, random_.bits());
    const detail::DeviceMatrix<float, Device> logits(own_.session.device(),
                                                     Matrix<float>(offsets.back(), vocab).view());
    own_.session.forward(tokens, logits.view(), {offsets, slots});
    const Matrix<double> actual = logits.download();
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] == no_slot || lengths[i] == 0) continue;
      std::vector<Token>& text = seen_[slots[i]];
      text.insert(text.end(), tokens.begin() + offsets[i], tokens.begin() + offsets[i + 1]);
      CAPTURE(slots[i], lengths[i], text.size());
      CHECK(own_.session.position(slots[i]) == std::ssize(text));
      CHECK(
          difference(actual.view().row_range(offsets[i], lengths[i]),
                     logits_of(model_, reference_, text).view().row_range(std::ssize(text) - lengths[i], lengths[i])) <
          tolerance);
    }
  }
  void decode() { feed({0, 1, 2, 3}, {1, 1, 1, 1}); }

  void reset(Index slot) {
    own_.session.reset(slot);
    seen_[slot].clear();
  }
  void copy(Index from, Index to) {
    own_.session.copy(from, to);
    seen_[to] = seen_[from];
  }
  void reorder(const Indices& sources) {
    own_.session.reorder(sources);
    const auto before = seen_;
    for (Index slot = 0; slot < batch; ++slot) seen_[slot] = before[sources[slot]];
  }
  void save(Index slot) { saved_ = {snapshot_of(own_.session, slot), seen_[slot]}; }
  void restore(Index slot) {
    own_.session.restore(slot, saved_.first);
    seen_[slot] = saved_.second;
  }

  /// Each operation, with windows that have wrapped and ones that have not.
  void follow_script() {
    feed({2, no_slot, 0, 1, 3}, {9, 2, 27, 0, 2});
    save(2);
    reorder({2, 0, 1, 0});  // A cycle of unequal lengths, and a repeat.
    decode();
    restore(1);
    copy(2, 3);
    reset(0);
    feed({3, 1, 0}, {1, 4, 2});
  }

  void wander(int steps) {
    for (int step = 0; step < steps; ++step) {
      CAPTURE(step);
      const Index slot = random_.below(batch);
      switch (random_.below(8)) {
        case 0: reset(slot); break;
        case 1: copy(slot, random_.below(batch)); break;
        case 2: save(slot); break;
        case 3: restore(slot); break;
        case 4: reorder({slot, random_.below(batch), random_.below(batch), random_.below(batch)}); break;
        default: feed_some();
      }
    }
    decode();
  }

 private:
  void feed_some() {
    Indices slots{0, 1, 2, 3, no_slot, no_slot};
    random_.shuffle(std::span(slots));
    slots.resize(1 + random_.below(6));
    Indices lengths;
    for (const Index slot : slots) {
      const Index wanted = random_.below(4) == 0 ? random_.below(36) : 1;
      lengths.push_back(slot == no_slot ? wanted : std::min(wanted, capacity - 1 - std::ssize(seen_[slot])));
    }
    feed(slots, lengths);
  }

  const DynamicModel& model_;
  Embedded<float, Device> own_;
  Parameters<float> reference_;
  std::vector<std::vector<Token>> seen_;
  std::pair<Bytes, std::vector<Token>> saved_;
  Random random_{7};
};

/// The same for the hashed memories, whose state is the latest tokens, inside each residual scheme.
template <class Device>
void check_memories_and_schemes(const Device& device, int steps) {
  for (const ResidualSpec::Kind scheme : other_schemes) {
    CAPTURE(static_cast<int>(scheme));
    const DynamicModel model(every_memory_spec(scheme));
    Engine engine(device, model);
    engine.follow_script();
    if (scheme == ResidualSpec::Kind::Mhc) engine.wander(steps);
  }
  const DynamicModel model(every_memory_spec());
  Embedded<float, Device> own(device, model, {.max_chunk = 1});
  const detail::DeviceMatrix<float, Device> x(device, random_rows(1, width).view());
  CHECK_REFUSED("memory needs tokens", own.session.forward(x.view(), x.view(), status));
}

/// The largest call that runs in one piece fits the workspace, whichever logits it asks for.
template <class Device>
void check_fullest_calls(const Device& device) {
  for (const ModelSpec& spec : {presets::san({.vocab = vocab, .width = width, .layers = 1}), every_memory_spec()}) {
    const DynamicModel model(spec);
    for (const Index chunk : {1, 5}) {
      Embedded<float, Device> own(device, model, {.batch = 2, .capacity = 15, .max_chunk = chunk});
      for (const Index rows : {2 * chunk, Index{2}}) {
        const detail::DeviceMatrix<float, Device> logits(device, Matrix<float>(rows, vocab).view());
        CHECK_NOTHROW(own.session.forward(random_tokens(2 * chunk, vocab), logits.view()));
      }
    }
  }
}

/// Ids that the host cannot check reach no memory outside the tables, and no other sequence.
template <class Device>
void check_unchecked_tokens(const Device& device) {
  const DynamicModel model(every_memory_spec());
  Embedded<float, Device> own(device, model, {.batch = 2, .max_chunk = 4});
  constexpr Token most = std::numeric_limits<Token>::max();
  const std::vector<Token> tokens{-1, most, -most - 1, vocab, 3, 1, 4, 1};
  Arena memory(Device::allocate);
  const View<Token> ids = memory.matrix<Token>(2, 4);
  device.upload(ids, view_of(std::span(tokens), 4));
  const detail::DeviceMatrix<float, Device> logits(device, Matrix<float>(8, vocab).view());
  own.session.forward(DeviceTokens{{ids.data, 8}}, logits.view());
  const Matrix<float> expected = logits_of(model, lively_weights<float>(model.layout()), std::span(tokens).last(4));
  CHECK(difference(logits.download().view().row_range(4, 4), expected.view()) < tolerance);
}

/// All 256 ways to reorder four slots move their state byte for byte, and a restored slot goes on bit for bit.
template <class T, class Device>
void check_moves_are_exact(const Device& device, const DynamicModel& model) {
  Embedded<T, Device> own(device, model, {.batch = 4, .capacity = 9, .max_chunk = 4});
  Session<T, Device>& session = own.session;
  session.forward(random_tokens(12, vocab), {}, {Indices{0, 1, 8, 8, 12}});
  std::array<Bytes, 4> before;
  for (Index slot = 0; slot < 4; ++slot) before[slot] = snapshot_of(session, slot);
  const auto next_logits = [&] {
    const detail::DeviceMatrix<T, Device> logits(device, Matrix<float>(1, vocab).view());
    session.forward(std::array<Token, 1>{3}, logits.view(), {.slots = Indices{1}});
    return logits.download();
  };
  const Matrix<double> expected = next_logits();

  for (Index code = 0; code < 256; ++code) {
    const Indices sources{code % 4, code / 4 % 4, code / 16 % 4, code / 64};
    CAPTURE(sources);
    for (Index slot = 0; slot < 4; ++slot) session.restore(slot, before[slot]);
    session.reorder(sources);
    for (Index slot = 0; slot < 4; ++slot) CHECK((snapshot_of(session, slot) == before[sources[slot]]));
  }
  session.restore(1, before[1]);
  CHECK(difference(next_logits().view(), expected.view()) == 0);
}

/// Refused calls, raised or returned, leave every byte of the state alone, and the session goes on.
template <class Device>
void check_refusals(const Device& device) {
  Embedded<float, Device> own(device, every_mixer(), {.batch = 2, .capacity = 6, .max_chunk = 2});
  Session<float, Device>& session = own.session;
  const std::vector<Token> tokens = random_tokens(6, vocab);
  const auto part = [&](Index first, Index count) { return std::span(tokens).subspan(first, count); };
  const Indices first_slot{0};
  session.forward(part(0, 5), {}, {.slots = first_slot});
  const Bytes full = snapshot_of(session, 0);
  const Bytes fresh = snapshot_of(session, 1);
  const detail::DeviceMatrix<float, Device> rows(device, random_rows(4, width).view());
  const View<float> x = rows.view();

  CHECK_REFUSED("the cache of slot 0 is full",
                session.forward(part(0, 3), {}, {Indices{0, 1, 3}, Indices{1, 0}}, status));
  CHECK_REFUSED("offsets fall from 3 to 2", session.forward(part(0, 2), {}, {Indices{0, 3, 2}}, status));
  CHECK_REFUSED("slot 1 is named twice", session.forward(part(0, 2), {}, {Indices{0, 1, 2}, Indices{1, 1}}, status));
  CHECK_REFUSED("1 slots named for 2", session.forward(part(0, 2), {}, {Indices{0, 1, 2}, first_slot}, status));
  CHECK_REFUSED("slot 9 is not one", session.forward(part(0, 1), {}, {.slots = Indices{9}}, status));
  CHECK_REFUSED("token 11 at index 1", session.forward(std::vector<Token>{1, 11}, {}, status));
  CHECK_REFUSED("3 tokens do not divide", session.forward(part(0, 3), {}, status));
  CHECK_REFUSED("logits is [2, 16], expected [2, 11]", session.forward(part(0, 2), x.row_range(0, 2), status));
  CHECK_REFUSED("y overlaps x", session.forward(x.row_range(0, 2), x.row_range(1, 2), status));
  CHECK_REFUSED("x has row stride 0", session.forward({x.data, 2, width, 0}, x.row_range(2, 2), status));
  const View<float> inside{reinterpret_cast<float*>(own.workspace.span().data()), 2, width};
  CHECK_REFUSED("y overlaps the workspace", session.forward(x.row_range(0, 2), inside, status));
  CHECK_REFUSED("slot -1 is not one of the 2", session.reset(no_slot, status));
  CHECK_REFUSED("slot 2 is not one of the 2", session.copy(2, 0, status));
  CHECK_REFUSED("slot 2 is not one of the 2", session.reorder(Indices{1, 2}, status));
  CHECK_REFUSED("1 sources named for 2 slots", session.reorder(Indices{1}, status));
  Bytes small(full.size() - 1);
  CHECK_REFUSED("but there is room for", session.save(0, small, status));
  CHECK((small == Bytes(small.size())));
  CHECK_REFUSED("cut short", session.restore(1, std::span(full).first(small.size()), status));
  CHECK_REFUSED("too few for a snapshot", session.restore(1, {}, status));
  CHECK_REFUSED("not a snapshot", session.restore(1, small, status));

  Status failed;
  session.reset(5, &failed);
  session.reset(0, &failed);
  session.forward(part(0, 2), {}, &failed);
  CHECK(std::string(failed.message()) == "Session: slot 5 is not one of the 2 slots");

  CHECK((snapshot_of(session, 0) == full));
  CHECK((snapshot_of(session, 1) == fresh));
  const detail::DeviceMatrix<float, Device> logits(device, Matrix<float>(1, vocab).view());
  session.forward(part(5, 1), logits.view(), {.slots = first_slot});
  const Matrix<float> expected = logits_of(every_mixer(), lively_weights<float>(every_mixer().layout()), tokens);
  CHECK(difference(logits.download().view(), expected.view().row_range(5, 1)) < tolerance);
}

/// NaN in filler rows, or in a slot before its reset, leaves no trace in any output or state.
template <class Device>
void check_nan_stays_out(const Device& device) {
  const auto run = [&](float filler) {
    Embedded<float, Device> own(device, every_mixer(), {.batch = 4, .capacity = 8, .max_chunk = 4});
    const detail::DeviceMatrix<float, Device> old(device, Matrix<float>(7, width, filler).view());
    own.session.forward(old.view(), old.view(), {.slots = Indices{1}});
    own.session.reset(1);

    Matrix<float> host = random_rows(12, width);
    for (const Index row : {0, 1, 7, 8, 9, 10}) std::fill_n(host.view().row(row), width, filler);
    const detail::DeviceMatrix<float, Device> x(device, host.view());
    own.session.forward(x.view(), x.view(), {Indices{0, 2, 7, 11, 12}, Indices{no_slot, 1, no_slot, 0}});
    return std::tuple{x.download(), snapshot_of(own.session, 0), snapshot_of(own.session, 1),
                      snapshot_of(own.session, 3)};
  };
  const auto clean = run(0.5F);
  const auto dirty = run(nan_value);
  for (const auto& [first, count] : {std::pair<Index, Index>{2, 5}, {11, 1}}) {
    CHECK(difference(std::get<0>(dirty).view().row_range(first, count),
                     std::get<0>(clean).view().row_range(first, count)) == 0);
  }
  CHECK((std::get<1>(dirty) == std::get<1>(clean)));
  CHECK((std::get<2>(dirty) == std::get<2>(clean)));
  CHECK((std::get<3>(dirty) == std::get<3>(clean)));
}

}  // namespace hazards
