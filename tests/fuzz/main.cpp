// libFuzzer's entry points, built once for each target. The first argument is the corpus, which gets the seeds.
#include CANON_FUZZ_HEADER
#include "mutator.hpp"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t capacity);

namespace {

fuzz::Target& target() {
  static fuzz::CANON_FUZZ_TARGET only;
  return only;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const bool has_corpus = *count > 1 && fs::is_directory((*arguments)[1]);
  for (int i = 0; const std::string& seed : target().seeds()) {
    fuzz::surely([&] { target().read(seed); });
    if (has_corpus) write_file(fs::path((*arguments)[1]) / canon::detail::join("seed-", i++), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  fuzz::accepts(target(), {data, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t capacity, unsigned seed) {
  static const fuzz::Mutator mutator(target().seeds());
  canon::Random random(seed);
  if (random.below(4) == 0) return LLVMFuzzerMutate(data, size, capacity);
  return mutator.change_value({data, size}, random).copy(data, capacity);
}
