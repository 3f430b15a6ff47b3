// A block whose weights, state and workspace all lie in one region of the caller's, with a draft that is taken back.
#include <array>
#include <canon/canon.hpp>
#include <iostream>

using namespace canon;

namespace {

alignas(Arena::alignment) std::array<std::byte, 2 << 20> region;

}  // namespace

int main() try {
  constexpr Index width = 64;
  const Cpu cpu;
  const Stack<Block<GatedDeltaNet, SwiGlu, Canon<At::ACD>>> block({.width = width});
  SessionOptions options{.max_chunk = 16};
  const SessionMemory needed = Session<float>::memory_needed(block, cpu, options);
  std::cout << needed.weights << " bytes of weights, " << needed.state << " of state and " << needed.workspace
            << " of workspace\n";

  Arena memory(region);  // Any allocator that aligns to 64 bytes will do.
  const auto take = [&](Index bytes) { return std::span(memory.take<std::byte>(bytes), bytes); };
  const Parameters<float> weights(cpu, block.layout(), {.memory = take(needed.weights)});
  options.state = take(needed.state);
  options.workspace = take(needed.workspace);
  Session session(block, weights, options);
  const std::span<std::byte> snapshot = take(session.snapshot_bytes_at(4));

  // From here on nothing allocates.
  std::array<float, 4 * width> x{};
  std::array<float, 4 * width> drafted{};
  std::array<float, 4 * width> again{};
  Random random;
  for (float& value : x) value = static_cast<float>(random.normal());
  const View<const float> rows = view_of(std::span(x), width);
  session.forward(rows, view_of(std::span(drafted), width));  // a prompt
  session.save(0, snapshot);
  session.forward(rows, view_of(std::span(drafted), width));  // a draft
  session.restore(0, snapshot);
  session.forward(rows, view_of(std::span(again), width));
  require(again == drafted, "the restored slot went another way");
  std::cout << "the restored slot repeats the draft\n";
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
