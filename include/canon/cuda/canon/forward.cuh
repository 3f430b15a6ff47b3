// Canon's forward pass. A thread takes 16 bytes of channels through a few tokens, and has all its loads in flight at
// once. The threads below it in the block take the next tokens, so the three rows that they share come from L1.
#pragma once

#include <bit>
#include <canon/cuda/canon/taps.cuh>

namespace canon::detail::gpu {

/// The tokens of a thread's tile: as many as fit in 128 registers, and fewer for a fusion. Each kernel also has a form
/// for a step of decoding, where a tile is one token.
inline constexpr int forward_tokens = 8;
inline constexpr int fused_tokens = 4;

inline bool is_decoding_step(const Sequences& sequences, Index rows) {
  for (Index i = 0; i < sequences.count(); ++i) {
    if (sequences.at(i, rows).length > 1) return false;
  }
  return true;
}

/// The inputs of a thread's tokens, after the `halo` before them.
template <class T, int Tokens>
using Window = Rows<T, halo + Tokens>;

/// A sequence's history. Only the threads of its first tile read it, so they can also replace it.
template <class T, int Tokens>
class History {
 public:
  __device__ History(const op::CanonForward<T>& op, const TokenTile& tile)
      : rows_(tile.first == 0 ? slot_rows(op.history, tile.sequence.slot, op.taps.rows - 1) : View<T>{}) {}

  __device__ explicit operator bool() const { return static_cast<bool>(rows_); }

  /// Puts it at the start of the sequence's first window.
  __device__ __forceinline__ void read(Window<T, Tokens>& window, Index c) const {
#pragma unroll
    for (int lag = 1; lag <= halo; ++lag) {
      if (lag <= rows_.rows) window[halo - lag] = load_packed(&rows_(rows_.rows - lag, c));
    }
  }

  /// Takes the sequence's last inputs from a window at `place`, which must reach to its end.
  template <std::size_t N>
  __device__ __forceinline__ void write(const std::array<Packed<T>, N>& window, const Place& place, Index c) const {
    const int count = static_cast<int>(rows_.rows);
#pragma unroll
    for (int r = 0; r < static_cast<int>(N); ++r) {
      const int lag = place.after + halo - r;
      if (lag >= 1 && lag <= count) store_packed(&rows_(count - lag, c), window[r]);
    }
  }

 private:
  View<T> rows_;
};

/// The window of a tile from channel c. If the tile is its sequence's first, this moves the history on too.
template <int Tokens, class T>
__device__ __forceinline__ Window<T, Tokens> take_window(const op::CanonForward<T>& op, const TokenTile& tile,
                                                         Index c) {
  const Place place = Place::of(tile.sequence, tile.first);
  Window<T, Tokens> window = load_rows<halo + Tokens>(op.x, place.moved(-halo), c);
  if (const History<T, Tokens> history(op, tile); history) {
    history.read(window, c);
    if (Tokens == 1 || place.after <= Tokens) {
      history.write(window, place, c);
    } else {
      const Place end = Place::of(tile.sequence, tile.sequence.length);
      history.write(load_rows<halo>(op.x, end.moved(-halo), c), end, c);
    }
  }
  return window;
}

/// The outputs of a tile from channel c, for a convolution with no activation.
template <int Tokens, class T>
__device__ __forceinline__ Rows<T, Tokens> convolve(const op::CanonForward<T>& op, const TokenTile& tile, Index c) {
  const Taps<T> taps(op, c);
  const Window<T, Tokens> x = take_window<Tokens>(op, tile, c);
  return make_rows<T, Tokens>([&](int r, int i) { return taps.forward(x, r, i); });
}

/// Calls body(tile, c) in one thread for each tile of tokens and each 16 bytes of `cols` channels.
template <int Tokens, class T, class Name, class Body>
void for_forward_tiles(const Launch& launch, Name name, const op::CanonForward<T>& op, Index cols, const Body& body) {
  constexpr int threads = 256;
  const DeviceSequences sequences = upload(launch, op.sequences, op.x.rows);
  const Index tiles = sequences.tiles(Tokens);
  // 128 bytes by 32 tiles. With fewer tiles, as in decoding, a block is wider.
  const int down = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<Index>(tiles, 32))));
  const int across = threads / down;
  const int blocks_across = static_cast<int>(ceil_div(cols, Index{across} * widest<T>));
  launch.tiles<Shape<threads, 2>>(name, ceil_div(tiles, down) * blocks_across, 0, [=] __device__(int block) {
    const Index index = Index{block / blocks_across} * down + thread() / across;
    const Index c = (Index{block % blocks_across} * across + (thread() & (across - 1))) * widest<T>;
    if (index >= tiles || c >= cols) return;
    const TokenTile tile = sequences.tile(index, Tokens);
    if (tile.first < tile.end) body(tile, c);
  });
}

}  // namespace canon::detail::gpu
