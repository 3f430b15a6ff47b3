// The GPU is left to a second program, so that `canon` builds and starts quickly, and runs where CUDA is missing.
#include <unistd.h>

#include <canon/io/file.hpp>

#include "model_subcommands.hpp"

namespace canon::detail::command {
namespace {

[[noreturn]] void hand_over(char** command_line) {
  std::error_code unknown;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", unknown).replace_filename("canon-cuda");
  require(!unknown && is_file(program), "--device cuda: there is no CUDA back end in this build (", program.string(),
          "); building it needs the CUDA toolkit");
  execv(program.c_str(), command_line);
  fail(program.string(), ": cannot run it: ", std::generic_category().message(errno));
}

}  // namespace

void logits_on_cuda(const LogitsArguments& arguments) { hand_over(arguments.command_line); }
Figures time_on_cuda(const TimeArguments& arguments) { hand_over(arguments.command_line); }
void use_cuda(playground::Machine& /*machine*/, char** command_line) { hand_over(command_line); }

}  // namespace canon::detail::command
