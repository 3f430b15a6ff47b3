// Weights in 8 and 4 bits, and the instruction sets that multiply them.
#include <canon/canon.hpp>
#include <canon/io.hpp>

#include "support/test.hpp"

using namespace canon;

TEST_CASE("api: matrices in blocks") {
  CHECK(size_of(DType::Q8, 64) == 68);
  CHECK(size_of(DType::Q4, 64) == 36);
  const LoadOptions options{.matrices = DType::Q8};
  const DynamicModel model({.vocab = 5, .width = 32, .block = {BlockSpec{}}});
  const Parameters<float> narrow = with_matrices_as(*options.matrices, Parameters<float>(Cpu{}, model.layout()));
  for (Index i = 0; const ParamEntry& entry : model.layout().params())
    CHECK(narrow.slices(Param{i++})[0].type == (entry.is_matrix() ? DType::Q8 : DType::F32));
}

TEST_CASE("api: the sets with integer products") {
  std::string names;
  for (const Isa isa : {Isa::Avx2Vnni, Isa::Avx512Vnni, Isa::Amx, Isa::NeonDot}) names += to_string(isa) + " ";
  CHECK(names == "avx2vnni avx512vnni amx neondot ");
}
