// Running a model on sequences that continue from call to call.
#pragma once

#include <algorithm>
#include <canon/core/mistakes.hpp>
#include <canon/model/model_ref.hpp>
#include <canon/model/slot_keeper.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace canon {

/// How many sequences a Session holds, how long they get, and where its memory comes from.
struct SessionOptions {
  Index batch = 1;        ///< The number of slots. Each holds the state of one sequence.
  Index capacity = 2048;  ///< The most tokens in a sequence, if the model has attention without a shorter window.
  Index max_chunk = 256;  ///< The workspace fits batch × max_chunk tokens. A longer call runs in pieces.
  /// Device memory for the slots in place of an allocation, of the size that Session::memory_needed gives.
  std::span<std::byte> state{};
  std::span<std::byte> workspace{};  ///< The same for the activations of a call.
  /// Snapshots carry it, and only a session with the same takes them. It tells apart models whose tensors look alike.
  std::uint64_t model_id = 0;
};

/// Token ids that the host cannot check. One outside the vocabulary has an embedding of zeros.
struct DeviceTokens {
  std::span<const Token> ids;  ///< In device memory.
};

/// Bytes of device memory.
struct SessionMemory {
  Index weights = 0;    ///< If none are bound. Sessions can share them.
  Index state = 0;      ///< For all the slots.
  Index workspace = 0;  ///< It holds nothing between calls, so sessions that take turns can share it.
};

namespace detail {

/// A Status* that `{}` cannot stand for, so that empty braces in its place mean Sequences{} with or without a status.
struct OptionalStatus {
  Status* pointer;
  OptionalStatus(Status* status) : pointer(status) {}
  operator Status*() const { return pointer; }
};

}  // namespace detail

/// Prompts, continuations and single tokens are all one call, and any way of cutting a sequence gives the same result
/// to rounding. A call allocates nothing. One that is refused leaves all state as it was, and reports to `status` if
/// there is one. It also resets, copies, reorders, saves and restores slots.
///
/// The model and weights must outlive the session, but all three may move. Sessions on different threads may share
/// them.
template <class T, class Device = Cpu>
class Session : public detail::SlotKeeper<T, Device> {
  using Base = detail::SlotKeeper<T, Device>;

 public:
  /// What any model converts to. It takes no part in deducing T and Device.
  using Ref = std::type_identity_t<ModelRef<T, Device>>;
  using Base::batch, Base::device, Base::position, Base::room, Base::snapshot_bytes_at, Base::synchronize;

  /// Takes all the memory that it will need. Every slot starts afresh.
  Session(Ref model, const Parameters<T, Device>& weights, const SessionOptions& options = {});
  Session(Ref, const Parameters<T, Device>&&, const SessionOptions& = {}) = delete;

  /// Takes no device memory. The workspace depends on the device's options, such as its threads.
  static SessionMemory memory_needed(Ref model, const Device& on, const SessionOptions& options = {}) {
    const Parameters<T, Device> absent(on, model.layout(), {.initialize = false, .memory = detail::nowhere(0)});
    return measure(model, absent, options);
  }

  /// `tokens` holds equally many for every slot, one slot after another. `logits` has a row for each token, or one
  /// for the last token of each sequence, or is left out.
  void forward(std::span<const Token> tokens, View<T> logits, detail::OptionalStatus status = nullptr) {
    forward(tokens, logits, even_batch(std::ssize(tokens), status), status);
  }

  /// A ragged batch: any sequences of any lengths, each continuing the slot that it names. If one is empty, there can
  /// be no logits for the last tokens alone. One with no_slot starts from nothing. If it has more than batch ×
  /// max_chunk tokens it can only be padding, whose outputs mean nothing.
  void forward(std::span<const Token> tokens, View<T> logits, const Sequences& sequences, Status* status = nullptr) {
    run_tokens(tokens, true, logits, sequences, status);
  }

  /// The same for tokens in device memory, which is what a captured CUDA graph needs.
  void forward(DeviceTokens tokens, View<T> logits, detail::OptionalStatus status = nullptr) {
    forward(tokens, logits, even_batch(std::ssize(tokens.ids), status), status);
  }
  /// A ragged batch of tokens in device memory.
  void forward(DeviceTokens tokens, View<T> logits, const Sequences& sequences, Status* status = nullptr) {
    run_tokens(tokens.ids, false, logits, sequences, status);
  }

  /// The blocks alone, from the caller's activations to the caller's. `y` may be `x`.
  void forward(View<const T> x, View<T> y, detail::OptionalStatus status = nullptr) {
    forward(x, y, even_batch(x.rows, status), status);
  }

  /// The same for a ragged batch.
  void forward(View<const T> x, View<T> y, const Sequences& sequences, Status* status = nullptr);

  template <detail::WrongTokens Ids, class Third = Sequences>
  void forward(Ids&&, detail::Anything,  // Copy the ids into a std::vector<canon::Token>.
               const Third& = {}, Status* = nullptr) = delete;
  template <detail::NotAView<T> List, class Third = Sequences>
  void forward(std::span<const Token>, List&&,  // Give the logits as view_of(std::span(list), vocab).
               const Third& = {}, Status* = nullptr) = delete;

  /// The number of logits for each token. A Stack has none, and is refused.
  Index vocab() const { return model_.ends().vocab(); }

 private:
  using Checks = detail::Checks<Status*>;

  /// Consecutive rows of a call. Its first `finished` sequences end within it.
  struct Piece {
    Index first_row = 0, rows = 0, first_sequence = 0, finished = 0;
  };

  Session(Ref model, const Parameters<T, Device>& weights, const SessionOptions& options, SessionMemory bytes)
      : Base(
            "Session", weights.device(), model.layout(),
            {options.batch, options.capacity, detail::SnapshotLabel::of(model.layout(), dtype_of<T>, options.model_id)},
            detail::arena_on(options.state, Device::allocate, bytes.state, "the state")),
        model_(model), weights_(weights, "a set of weights"), max_rows_(options.batch * options.max_chunk),
        workspace_(detail::arena_on(options.workspace, Device::allocate, bytes.workspace, "the workspace")),
        supplied_state_(front_of(options.state, bytes.state)),
        supplied_workspace_(front_of(options.workspace, bytes.workspace)), even_offsets_(options.batch + 1),
        piece_offsets_(options.batch + 1), piece_slots_(options.batch) {}

  static View<std::byte> front_of(std::span<std::byte> memory, Index bytes) {
    return {memory.data(), 1, std::min(std::ssize(memory), bytes)};
  }

  static SessionMemory measure(Ref model, const Parameters<T, Device>& weights, const SessionOptions& options) {
    detail::check_same_parameters(model.layout(), weights.layout(), "weights");
    const detail::Arguments arguments("Session");
    for (const auto& [name, size] :
         {std::pair{"batch", options.batch}, {"capacity", options.capacity}, {"max_chunk", options.max_chunk}}) {
      arguments.expect(size >= 1 && size <= max_dimension, name, " is ", size, ", but must be from 1 to ",
                       max_dimension);
    }
    const Index rows = options.batch * options.max_chunk;
    arguments.expect(rows <= max_dimension, "batch × max_chunk is ", rows, ", but must be at most ", max_dimension);

    // A dry run of the largest call. State, inputs and outputs come from the same arena, so that none overlap.
    Arena arena = Arena::measuring();
    detail::Slots<T> slots(model.layout(), options.batch, options.capacity, arena);
    const Index state = arena.used();
    const View<T> logits = model.takes_tokens() ? arena.matrix<T>(rows, model.ends().vocab()) : View<T>{};
    const Index start = arena.used();
    const std::vector<Index> offsets = equal_offsets(options.batch, options.max_chunk);
    Context<T, Device> ctx{.weights = weights, .arena = arena, .sequences = {offsets}, .slots = &slots};
    ctx.tokens = arena.take<Token>(rows);
    const Tensor<T> hidden = model(ctx, logits ? model.ends().embed(ctx, rows) : ctx.tensor(rows, model.width()));
    ctx.tensor(options.batch, model.width());
    if (logits) model.ends().logits(ctx, hidden, {logits});
    return {Parameters<T, Device>::bytes(model.layout()), state, arena.peak() - start};
  }

  /// Checks all the supplied memory before any of it is written.
  static SessionMemory fitting(SessionMemory bytes, const Parameters<T, Device>& weights,
                               const SessionOptions& options) {
    const detail::Arguments arguments("Session");
    detail::check_memory(arguments, options.state, bytes.state, "the state");
    detail::check_memory(arguments, options.workspace, bytes.workspace, "the workspace");
    const detail::Named state{"the state", front_of(options.state, bytes.state)};
    const detail::Named workspace{"the workspace", front_of(options.workspace, bytes.workspace)};
    for (Index i = 0; i < std::ssize(weights.layout().params()); ++i) {
      for (const AnyView& slice : weights.slices(Param{i}))
        arguments.apart({state, workspace}, {{"the weights", slice}});
    }
    return bytes;
  }

  Checks checks_for_running(Status* status) const {
    const Checks arguments = this->checks(status);
    arguments.expect(model_.address() != nullptr, "the model", detail::links::outlived);
    arguments.expect(weights_.get() != nullptr, "a set of weights", detail::links::outlived);
    return arguments;
  }

  Sequences even_batch(Index rows, Status* status);

  void check_outside(const Checks& arguments, const char* name, detail::Extent view) const {
    arguments.apart(name, view, {{"the state", supplied_state_}, {"the workspace", supplied_workspace_}});
  }

  void check(const Checks& arguments, const Sequences& sequences, Index rows) const {
    detail::check_offsets(arguments, sequences, rows);
    detail::check_slots(arguments, sequences, batch());
    for (Index i = 0; i < sequences.count() && arguments.passed(); ++i) {
      const auto [first, length, slot] = sequences.at(i, rows);
      if (slot == no_slot) continue;
      arguments.expect(length <= room(slot), "the cache of slot ", slot, " is full: ", position(slot), " tokens and ",
                       length, " more exceed its capacity of ", position(slot) + room(slot));
    }
  }

  void check_logits(const Checks& arguments, View<T> logits, const Sequences& sequences, Index rows) const {
    const bool last_only = logits && logits.rows != rows;
    arguments.expect(!last_only || logits.rows == sequences.count(), "logits has ", logits.rows, " rows, expected ",
                     rows, " for every token or ", sequences.count(), " for the last of each sequence");
    arguments.optional("logits", logits, last_only ? sequences.count() : rows, vocab());
    check_outside(arguments, "logits", logits);
    for (Index i = 0; i < sequences.count() && last_only && arguments.passed(); ++i) {
      arguments.expect(sequences.at(i, rows).length > 0, "sequence ", i, " is empty, so it has no last logits");
    }
  }

  void run_tokens(std::span<const Token> tokens, bool on_host, View<T> logits, const Sequences& sequences,
                  Status* status);

  /// Cuts a call into pieces that fit the workspace, and moves the positions on after each. A sequence with no
  /// slot waits for the next piece rather than be cut, if it fits there.
  void for_pieces(const Sequences& sequences, Index rows, const auto& body) {
    this->watch_for_capture();
    for (Piece piece; piece.first_row < rows;
         piece = {piece.first_row + piece.rows, 0, piece.first_sequence + piece.finished}) {
      Index count = 0;
      for (; count < batch() && piece.rows < max_rows_ && piece.first_sequence + count < sequences.count(); ++count) {
        const Sequence sequence = sequences.at(piece.first_sequence + count, rows);
        const Index end = sequence.first + sequence.length - piece.first_row;
        if (sequence.slot == no_slot && end > max_rows_ && sequence.length <= max_rows_) break;
        piece_offsets_[count + 1] = piece.rows = std::min(end, max_rows_);
        piece_slots_[count] = sequence.slot;
        piece.finished += end <= max_rows_ ? 1 : 0;
      }
      if (piece.rows == 0) continue;
      workspace_.rewind(0);
      const Sequences in_piece{std::span(piece_offsets_).first(count + 1), std::span(piece_slots_).first(count)};
      Context<T, Device> ctx{.weights = *weights_, .arena = workspace_, .sequences = in_piece, .slots = &this->slots()};
      body(ctx, piece);
      ctx.run(detail::op::Advance{ctx.positions(), in_piece, piece.rows});
      for (Index i = 0; i < count; ++i) {
        if (in_piece.slots[i] != no_slot) this->advance(in_piece.slots[i], in_piece.at(i, piece.rows).length);
      }
    }
  }

  ModelRef<T, Device> model_;
  detail::links::Link<const Parameters<T, Device>> weights_;
  Index max_rows_;
  Arena workspace_;
  View<std::byte> supplied_state_, supplied_workspace_;
  std::vector<Index> even_offsets_, piece_offsets_, piece_slots_;
};

// These are not inline, so a file that links canon::compiled need not compile them.

template <class T, class Device>
Session<T, Device>::Session(Ref model, const Parameters<T, Device>& weights, const SessionOptions& options)
    : Session(model, weights, options, fitting(measure(model, weights, options), weights, options)) {}

template <class T, class Device>
void Session<T, Device>::forward(View<const T> x, View<T> y, const Sequences& sequences, Status* status) {
  const Checks arguments = checks_for_running(status);
  if (!arguments.passed()) return;
  arguments.expect(!model_.layout().has_tables(), "this model's memory needs tokens, not only activations");
  arguments.shape("x", x, x.rows, model_.width());
  arguments.shape("y", y, x.rows, x.cols);
  if (y.data != x.data || y.stride != x.stride) arguments.apart("y", y, {{"x", x}});
  check_outside(arguments, "x", x);
  check_outside(arguments, "y", y);
  check(arguments, sequences, x.rows);
  if (!arguments.passed()) return;
  for_pieces(sequences, x.rows, [&](Context<T, Device>& ctx, const Piece& piece) {
    const Tensor<T> stream = ctx.tensor(piece.rows, x.cols);
    device().copy(stream.view, x.row_range(piece.first_row, piece.rows));
    device().copy(y.row_range(piece.first_row, piece.rows), model_(ctx, stream).view);
  });
}

template <class T, class Device>
void Session<T, Device>::run_tokens(std::span<const Token> tokens, bool on_host, View<T> logits,
                                    const Sequences& sequences, Status* status) {
  const Checks arguments = checks_for_running(status);
  arguments.expect(model_.takes_tokens(), "a Stack takes activations, not tokens; use a LanguageModel");
  if (!arguments.passed()) return;
  const detail::TokenEnds& ends = model_.ends();
  const Index rows = std::ssize(tokens);
  for (Index i = 0; i < rows && on_host; ++i) {
    arguments.expect(tokens[i] >= 0 && tokens[i] < ends.vocab(), "token ", tokens[i], " at index ", i,
                     " is outside the vocabulary of ", ends.vocab());
  }
  if (on_host) this->refuse_capture(arguments, "tokens in host memory");
  check(arguments, sequences, rows);
  check_logits(arguments, logits, sequences, rows);
  if (!arguments.passed()) return;

  const bool last_only = logits && logits.rows != rows;
  for_pieces(sequences, rows, [&](Context<T, Device>& ctx, const Piece& piece) {
    const auto ids = tokens.subspan(piece.first_row, piece.rows);
    ctx.tokens = on_host ? ctx.upload(ids) : ids.data();
    const bool reads_last_row = (last_only || !logits) && ctx.sequences.count() == 1;
    const Tensor<T> hidden = model_.run_blocks(ctx, ends.embed(ctx, piece.rows),
                                               reads_last_row ? detail::ReadRows::Last : detail::ReadRows::All);
    if (logits && !last_only) ends.logits(ctx, hidden, {logits.row_range(piece.first_row, piece.rows)});
    if (!last_only || piece.finished == 0) return;
    const Tensor<T> last = ctx.tensor(piece.finished, hidden.cols());
    for (Index i = 0; i < piece.finished; ++i) {
      device().copy(last.view.row_range(i, 1), hidden.view.row_range(piece_offsets_[i + 1] - 1, 1));
    }
    ends.logits(ctx, last, {logits.row_range(piece.first_sequence, piece.finished)});
  });
}

template <class T, class Device>
Sequences Session<T, Device>::even_batch(Index rows, Status* status) {
  const Checks arguments = this->checks(status);
  if (!arguments.passed()) return {};
  arguments.expect(rows % batch() == 0, rows, " tokens do not divide among ", batch(), " sequences");
  for (Index i = 0; i <= batch(); ++i) even_offsets_[i] = i * (rows / batch());
  return {even_offsets_};
}

}  // namespace canon
