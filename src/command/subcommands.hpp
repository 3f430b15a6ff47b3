// The playground's subcommands, apart from how their flags are parsed. Each returns an exit status.
#pragma once

#include <canon/core/scalar.hpp>
#include <canon/cpu/isa.hpp>
#include <canon/playground/command.hpp>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace canon::detail::playground {

struct Machine;
}  // namespace canon::detail::playground

namespace canon::detail::command {

class TextCodec;

/// What a program brings to the subcommands.
struct Program {
  const canon::playground::Models* models = nullptr;
  /// Sets the machine's `cuda`, or hands the command line over to a program that can. It comes before all else.
  std::function<void(playground::Machine&)> use_cuda{};
  /// Opens a directory's tokenizer.json. Without it, text is bytes.
  std::unique_ptr<TextCodec> (*open_tokenizer)(const std::string& directory) = nullptr;
};

struct MachineArguments {
  std::string device = "cpu";
  std::string dtype = "f32";
  Index threads = 1;
  Isa isa = Isa::Auto;
};

/// Numbers by their keys in an experiment file.
using Numbers = std::map<std::string, std::optional<double>>;

struct TrainArguments {
  std::string model, task, output;
  std::string settings = "{}", variant = "{}", training = "{}";
  std::optional<std::string> file, optimizer, decay;
  Numbers sizes, schedule;
  std::optional<double> rate;
  Index seed = 0;
  double checkpoint_seconds = 60;
  MachineArguments machine;
};

struct CompareArguments {
  std::string file, output;
  Index jobs = 0;
  bool estimate = false, noise_floor = false;
  double checkpoint_seconds = 60;
  MachineArguments machine;
};

struct GenerateArguments {
  std::string directory;
  std::optional<std::string> prompt, tokens;
  bool skips_post_processor = false;
  Index count = 200;
  double temperature = 0;
  Index top_k = 0;
  double top_p = 1;
  Index seed = 0;
  std::vector<std::string> stop;  ///< Each is a list of ids, or -1.
  std::optional<DType> weights;
  MachineArguments machine;
};

inline void check_weights_flag(std::optional<DType> weights, const std::string& device) {
  require(!weights || device == "cpu", "--weights is for the CPU; on CUDA, --dtype sets the type of the weights");
}

struct InspectArguments {
  std::string directory, output, settings = "{}";
  std::optional<std::string> task, file;
  Index context = 0;
  Index count = 128;
  bool json = false;
  MachineArguments machine;
};

struct DataArguments {
  std::string task, settings = "{}";
  Index count = 1;
  Index seed = 0;
};

struct GrammarArguments {
  std::optional<std::string> file, draw;
};

/// Makes the machine's learners run on a card. Only a program that links canon_playground_cuda has it.
void learn_on_cuda(playground::Machine& machine);

/// Runs the subcommands of a user's own playground, which is named as argv[0] is.
int run_playground(int argc, char** argv, const Program& program);

playground::Machine machine_for(const MachineArguments& arguments, const Program& program);

int train(const TrainArguments& arguments, const Program& program);
int compare(const CompareArguments& arguments, const Program& program);
int generate(const GenerateArguments& arguments, const Program& program);
int inspect(const InspectArguments& arguments, const Program& program);
int data(const DataArguments& arguments);
int grammar(const GrammarArguments& arguments);
int list_tasks();

}  // namespace canon::detail::command
