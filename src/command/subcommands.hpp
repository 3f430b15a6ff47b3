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
#include <vector>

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

/// Each is a file, or a directory of them.
struct DataFiles {
  std::vector<std::string> files, validation;
};

struct TrainArguments {
  std::string model, output, extend;
  std::string settings = "{}", variant = "{}", training = "{}";
  std::optional<std::string> task, optimizer, decay, from;
  DataFiles data;
  Numbers sizes, schedule;
  std::optional<double> rate;
  Index seed = 0;
  double checkpoint_seconds = 60;
  MachineArguments machine;

  // For a checkpoint alone.
  std::optional<std::string> add_canon, taps;
  bool only_canon = false;
  std::vector<std::string> only;  ///< Patterns for the names of tensors.
};

struct CompareArguments {
  std::string file, output, extend, from;
  std::optional<std::string> axis;
  Index jobs = 0;
  bool estimate = false, noise_floor = false;
  double checkpoint_seconds = 60;
  MachineArguments machine;
};

struct GenerateArguments {
  std::string directory;
  std::optional<std::string> prompt, tokens, taps;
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

/// A trained model, and the data to measure it on.
struct MeasuringArguments {
  std::string directory, settings = "{}";
  std::optional<std::string> task;
  DataFiles data;
  Index context = 0;
  bool json = false;
  MachineArguments machine;
};

struct InspectArguments : MeasuringArguments {
  std::string output;
  Index count = 128;
};

struct EvalArguments : MeasuringArguments {
  Index count = 0;
  std::optional<Index> seed;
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

/// Whether MODEL is for fine_tune, and not for train. With --task, a preset wins over a directory of the same name.
bool names_checkpoint(const TrainArguments& arguments, const Program& program);

int train(const TrainArguments& arguments, const Program& program);
int fine_tune(const TrainArguments& arguments, const Program& program);
int compare(const CompareArguments& arguments, const Program& program);
int generate(const GenerateArguments& arguments, const Program& program);
int inspect(const InspectArguments& arguments, const Program& program);
int evaluate(const EvalArguments& arguments, const Program& program);
int data(const DataArguments& arguments);
int grammar(const GrammarArguments& arguments);
int list_tasks();

}  // namespace canon::detail::command
