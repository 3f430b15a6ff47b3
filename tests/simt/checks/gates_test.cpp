// Each of the audit's gates can fail, and it reads cuobjdump's listing rightly.
#include "audit/gates.hpp"

#include <sstream>

#include "support/test.hpp"

using namespace audit;

TEST_CASE("each gate fails just past its limit") {
  const Gates gates{.most_registers = 64,
                    .most_block_traffic = 1.05,
                    .most_launch_traffic = 1.35,
                    .on_tensor_cores = {"outputs"},
                    .state_passes = {"states"}};
  const auto failures = [&](const auto& spoil) {
    MachineCode code{.registers = 64, .fewest = {1, 1, 1, 1, 0}};
    const simt::Counts counts{.global_bytes = 900,
                              .wide_bytes = 810,
                              .sector_bytes = 1000,
                              .block_bytes = 1050,
                              .launch_bytes = 1350,
                              .shared_passes = 110,
                              .least_passes = 100};
    Measured measured{.kernels = {{.name = "outputs", .blocks = 264, .counts = counts, .code = &code},
                                  {.name = "states", .blocks = 128, .counts = {.copy_waits = 8}}},
                      .tokens = 512,
                      .least_bytes = 1000};
    spoil(measured.kernels[0], measured.kernels[1], code);
    std::string all;
    for (const std::string& failure : failed_gates(gates, measured)) all += failure.substr(0, failure.find(':')) + ";";
    return all;
  };
  CHECK(failures([](auto&, auto&, auto&) {}).empty());
  CHECK(failures([](auto& kernel, auto&, auto&) { ++kernel.counts.sector_bytes; }) == "share of each sector used;");
  CHECK(failures([](auto& kernel, auto&, auto&) { --kernel.counts.wide_bytes; }) == "share moved 16 bytes at a time;");
  CHECK(failures([](auto& kernel, auto&, auto&) { ++kernel.counts.shared_passes; }) == "passes over the banks;");
  CHECK(failures([](auto& kernel, auto&, auto&) { ++kernel.counts.block_bytes; }) == "blocks' traffic;");
  CHECK(failures([](auto& kernel, auto&, auto&) { ++kernel.counts.launch_bytes; }) == "launches' traffic;");
  CHECK(failures([](auto& kernel, auto&, auto&) { --kernel.blocks; }) == "blocks of outputs;");
  CHECK(failures([](auto&, auto& pass, auto&) { --pass.blocks; }) == "blocks of states;");
  CHECK(failures([](auto&, auto& pass, auto&) { ++pass.counts.copy_waits; }) == "serial steps of states;");
  CHECK(failures([](auto&, auto&, auto& code) { ++code.registers; }) == "registers of outputs;");
  CHECK(failures([](auto&, auto&, auto& code) { code.fewest[1] = 0; }) == "outputs has no LDSM;");
  CHECK(failures([](auto&, auto&, auto& code) { code.fewest = {1, 1}; }) ==
        "outputs has no LDGSTS;outputs has no 16-byte access in its machine code;");
  CHECK(failures([](auto& kernel, auto&, auto&) { kernel.name += "_simple"; }) ==
        "outputs_simple is a fallback;outputs did not run;");
}

TEST_CASE("a kernel's machine code is the worst of its forms") {
  std::istringstream listing(R"(
 Function _ZN5canon6detail3gpu5entry4demoIfEEvT_:
  REG:40 STACK:0 SHARED:0 LOCAL:0
 Function _ZN3cub5otherEv:
  REG:200 STACK:64 SHARED:0 LOCAL:0
 Function _ZN5canon6detail3gpu5entry4demoIiEEvT_:
  REG:32 STACK:8 SHARED:0 LOCAL:0
		Function : _ZN5canon6detail3gpu5entry4demoIfEEvT_
        /*0000*/   LDG.E.128 R4, [R2.64] ;
        /*0010*/   HMMA.16816.F32 R8, R4, R6, R8 ;
        /*0020*/   HMMA.16816.F32 R8, R4, R6, R8 ;
		..........
		Function : _ZN5canon6detail3gpu5entry4demoIiEEvT_
        /*0000*/   HMMA.16816.F32 R8, R4, R6, R8 ;
		..........
)");
  const auto kernels = read_machine_code(listing);
  REQUIRE(kernels.size() == 1);
  const MachineCode& code = kernels.at("demo");
  CHECK(std::array{code.registers, code.stack_bytes, code.instructions} == std::array{40, 8, 3});
  CHECK(code.fewest == std::array{1, 0, 0, 0, 0});
}
