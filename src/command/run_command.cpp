// canon_add_playground compiles this into each of its programs, since only some of them have CUDA.
#include <canon/playground/command.hpp>

#include "subcommands.hpp"

int canon::playground::run_command(int argc, char** argv, const Models& models) {
  detail::command::Program program{.models = &models};
#ifdef CANON_PLAYGROUND_CUDA
  program.use_cuda = detail::command::learn_on_cuda;
#endif
  return detail::command::run_playground(argc, argv, program);
}
