// What an engine does with the state of its sequences: resetting, copying, reordering, saving and restoring it.
#pragma once

#include <algorithm>
#include <canon/core/slots.hpp>
#include <canon/core/snapshot.hpp>
#include <cstring>
#include <limits>
#include <span>
#include <utility>
#include <vector>

namespace canon::detail {

/// The base of Session and CanonSites. Each call covers a slot's whole state and allocates nothing. One that is refused
/// changes nothing, and reports to `status` if there is one.
template <class T, class Device>
class SlotKeeper {
 public:
  /// The number of slots.
  Index batch() const { return std::ssize(positions_); }
  /// Where the state lies, and where calls run.
  const Device& device() const { return device_; }

  /// Starts one slot afresh.
  void reset(Index slot, Status* status = nullptr) {
    if (!has_slot(checks(status), slot)) return;
    watch_for_capture();
    slots_.reset(device_, slot);
    positions_[slot] = 0;
  }
  /// Starts all the slots afresh.
  void reset() {
    for (Index slot = 0; slot < batch(); ++slot) reset(slot);
  }

  /// Gives slot `to` the state of slot `from`.
  void copy(Index from, Index to, Status* status = nullptr) {
    if (!has_slot(checks(status), from) || !has_slot(checks(status), to) || from == to) return;
    watch_for_capture();
    slots_.copy(device_, from, to, most_tokens(from));
    positions_[to] = positions_[from];
  }

  /// Gives every slot i the state that slot sources[i] had. Sources may repeat, as in beam search.
  void reorder(std::span<const Index> sources, Status* status = nullptr) {
    const Checks arguments = checks(status);
    arguments.expect(std::ssize(sources) == batch(), sources.size(), " sources named for ", batch(), " slots");
    for (const Index source : sources) has_slot(arguments, source);
    if (!arguments.passed()) return;
    watch_for_capture();

    // A slot takes its new state once no other waits for its old one. What then remains is cycles.
    std::ranges::fill(waiting_, 0);
    for (const Index source : sources) ++waiting_[source];
    for (Index first = 0; first < batch(); ++first) {
      for (Index slot = first; waiting_[slot] == 0; slot = sources[slot]) {
        copy(sources[slot], slot);
        waiting_[slot] = settled;
        --waiting_[sources[slot]];
      }
    }
    for (Index first = 0; first < batch(); ++first) {
      if (waiting_[first] != settled && sources[first] != first) rotate(sources, first);
    }
  }

  /// Writes a slot's state to host memory of any alignment, and returns the bytes written. It waits for the device.
  Index save(Index slot, std::span<std::byte> snapshot, Status* status = nullptr) {
    const Checks arguments = checks(status);
    refuse_capture(arguments, "a snapshot");
    if (!has_slot(arguments, slot)) return 0;
    if (captured_) synchronize();
    const Index bytes = snapshot_bytes_at(positions_[slot]);
    arguments.expect(std::ssize(snapshot) >= bytes, "the snapshot of slot ", slot, " takes ", bytes,
                     " bytes, but there is room for ", snapshot.size());
    if (!arguments.passed()) return 0;
    std::memcpy(snapshot.data(), &label_, sizeof label_);
    for_parts(slot, snapshot.data(),
              [&](View<std::byte> state, View<std::byte> host) { device_.download(host, state); });
    return bytes;
  }

  /// Gives a slot the state that save() wrote, for any slot, batch and capacity of the same model on either back end.
  /// Bytes after the snapshot's end are ignored.
  void restore(Index slot, std::span<const std::byte> snapshot, Status* status = nullptr) {
    const Checks arguments = checks(status);
    SnapshotLabel label;
    Index position = 0;
    arguments.expect(snapshot.size() >= sizeof label + sizeof position, snapshot.size(),
                     " bytes are too few for a snapshot");
    refuse_capture(arguments, "a snapshot");
    if (!has_slot(arguments, slot)) return;
    std::memcpy(&label, snapshot.data(), sizeof label);
    std::memcpy(&position, snapshot.data() + sizeof label, sizeof position);
    label_.check(arguments, label);
    arguments.expect(position >= 0 && position < Index{1} << 60, "the snapshot is damaged: its position is ", position);
    arguments.expect(position <= slots_.limit(), "the snapshot has ", position, " tokens, but the capacity is ",
                     slots_.limit());
    arguments.expect(std::ssize(snapshot) >= snapshot_bytes_at(position), "the snapshot is cut short: it has ",
                     snapshot.size(), " of its ", snapshot_bytes_at(position), " bytes");
    if (!arguments.passed()) return;
    positions_[slot] = position;
    for_parts(slot, snapshot.data(),
              [&](View<std::byte> state, View<const std::byte> host) { device_.upload(state, host); });
  }

 protected:
  struct Options {
    Index batch = 0;
    Index capacity = 0;
    SnapshotLabel label{};
  };

  /// `owner` names the class in errors.
  SlotKeeper(const char* owner, Device device, const Layout& layout, const Options& options, Arena memory)
      : owner_(owner), device_(std::move(device)), memory_(std::move(memory)),
        slots_(layout, options.batch, options.capacity, memory_), label_(options.label), positions_(options.batch),
        waiting_(options.batch) {
    reset();
  }

  /// The tokens that a slot has seen.
  Index position(Index slot = 0) const {
    has_slot(checks(nullptr), slot);
    return positions_[slot];
  }
  /// How many more tokens a slot can take.
  Index room(Index slot = 0) const { return slots_.limit() - position(slot); }

  /// The size of the snapshot of a slot that has seen so many tokens. Only caches make it grow.
  Index snapshot_bytes_at(Index tokens) const {
    Index bytes = bytes_of<SnapshotLabel>;
    for (const SlotBytes& part : slots_.parts()) bytes += part.used(0, std::max<Index>(tokens, 0)).size();
    return bytes;
  }

  /// Waits for the device and takes the positions from it. Capturing a CUDA graph and replaying it both leave the
  /// host's count behind or ahead.
  void synchronize() {
    checks(nullptr);
    device_.download(View<Index>{positions_.data(), batch(), 1}, slots_.positions());
  }

  /// Starts the checks of a call, with the first: that this object still has its state.
  Checks<Status*> checks(Status* status) const {
    const Checks arguments(owner_, status);
    arguments.expect(!slots_.parts().empty(), "this object has been moved from");
    return arguments;
  }
  Slots<T>& slots() { return slots_; }
  Arena& memory() { return memory_; }

  /// Records that the device has been told to move a slot on.
  void advance(Index slot, Index tokens) { positions_[slot] += tokens; }

  /// Once a graph holds a call, slots can move on unseen, so the host's count no longer bounds a cache.
  void watch_for_capture() { captured_ = captured_ || is_capturing(); }

  /// A graph would keep a pointer into the host's memory, or else the capture would fail.
  void refuse_capture(const Checks<Status*>& arguments, const char* what) const {
    arguments.expect(!is_capturing(), "a graph is being captured, and cannot hold ", what);
  }

 private:
  static constexpr Index settled = -1;

  bool is_capturing() const {
    if constexpr (requires { device_.is_capturing(); }) return device_.is_capturing();
    return false;
  }

  /// False too if an earlier check failed.
  bool has_slot(const Checks<Status*>& arguments, Index slot) const {
    arguments.expect(slot >= 0 && slot < batch(), "slot ", slot, " is not one of the ", batch(), " slots");
    return arguments.passed();
  }

  Index most_tokens(Index slot) const { return captured_ ? std::numeric_limits<Index>::max() : positions_[slot]; }

  void rotate(std::span<const Index> sources, Index first) {
    const Index first_position = positions_[first];
    Index tokens = 0;
    for (Index slot = first; waiting_[slot] != settled; slot = sources[slot]) {
      waiting_[slot] = settled;
      tokens = std::max(tokens, most_tokens(slot));
      positions_[slot] = sources[slot] == first ? first_position : positions_[sources[slot]];
    }
    slots_.rotate(device_, sources, first, tokens);
  }

  /// Calls body(on the device, in the snapshot) for each part of a slot.
  template <class Byte>
  void for_parts(Index slot, Byte* snapshot, const auto& body) const {
    Byte* next = snapshot + sizeof label_;
    for (const SlotBytes& part : slots_.parts()) {
      const View<std::byte> state = part.used(slot, positions_[slot]);
      body(state, View<Byte>{next, state.rows, state.cols});
      next += state.size();
    }
  }

  const char* owner_;
  Device device_;
  Arena memory_;
  Slots<T> slots_;
  SnapshotLabel label_;
  std::vector<Index> positions_;  // The host's copy, so that checks never wait for the device.
  std::vector<Index> waiting_;    // In reorder(), how many slots still need each one's old state.
  bool captured_ = false;
};

}  // namespace canon::detail
