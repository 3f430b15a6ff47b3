// Runs that take a second or less, through the library and through the command.
#pragma once

#include "playground/run.hpp"
#include "support/files.hpp"

/// `training` is more keys, each after a comma.
inline canon::detail::playground::Experiment tiny(const std::string& training = "",
                                                  const std::string& variants = R"("llama-canon")",
                                                  const std::string& task = R"({"name": "depo-small", "N": 4})") {
  return canon::detail::playground::parse_experiment(
      canon::detail::join(R"({"model": {"width": 8, "layers": 1, "mlp_width": 8}, "seeds": 2, "task": )", task,
                          R"(, "rates": [0.01], "variants": [)", variants, R"(], "training": {"steps": 7,
      "batch": 2, "log_every": 2, "evaluations": 2, "validation_size": 2, "test_size": 2)",
                          training, "}}"));
}

inline canon::detail::playground::Run run_of(const canon::detail::playground::Experiment& experiment,
                                             double rate = 0.01) {
  return {.experiment = &experiment, .variant = experiment.variants.data(), .rate = rate, .seed = 0};
}

inline canon::detail::playground::RunOptions stopping_at(canon::Index step) {
  return {.keep_going = [step](canon::Index done, double) { return done < step; }};
}

/// A command line.
inline std::string training(const fs::path& output, const std::string& flags = "--batch 2 --steps 400") {
  return canon::detail::join(
      quote(CANON_COMMAND), " train llama-canon --task depo-small --width 8 --layers 1 --mlp-width 8",
      R"( --training '{"log_every": 1, "validation_size": 2, "test_size": 2}' --output )", quote(output), " ", flags);
}

/// Variables that keep MPI to this machine, as any user and with any number of cores. Open MPI never frees some of its
/// memory, so leaks are not looked for.
inline constexpr const char* mpi_on_this_machine =
    "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 "
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_hwloc_base_binding_policy=none "
    "OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo "
    "ASAN_OPTIONS=detect_leaks=0";
