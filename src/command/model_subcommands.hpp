// The subcommands that only `canon` has, apart from how their flags are parsed.
#pragma once

#include <canon/core/scalar.hpp>
#include <optional>
#include <string>
#include <vector>

#include "subcommands.hpp"

namespace canon::detail::command {

/// A checkpoint directory, a config file, or a preset's name with its sizes.
struct ModelArguments {
  std::string name;
  std::optional<Index> vocab, width, layers, heads, mlp_width;
};

struct LogitsArguments {
  std::string directory, input, output;
  std::optional<std::string> taps;
  Index chunk = 0;
  bool gradients = false;
  std::string dtype = "f32";
  std::optional<DType> weights;
  std::string device = "cpu";
  Index threads = 1;
  Isa isa = Isa::Auto;
  char** command_line = nullptr;
};

struct InfoArguments {
  ModelArguments model;
  Index tokens = 2048;
  bool json = false;
};

struct TimeArguments {
  ModelArguments model;
  Index batch = 1;
  Index tokens = 512;
  Index threads = 1;
  Isa isa = Isa::Auto;
  Index warmup = 2;
  double seconds = 2;
  std::vector<std::string> only;
  std::string dtype = "f32";
  std::optional<DType> weights;
  std::string device = "cpu";
  bool recompute = false;
  bool json = false;
  char** command_line = nullptr;
};

struct PerplexityArguments {
  std::string directory, file;
  std::optional<std::string> taps;
  Index context = 512;
  std::optional<DType> weights;
  bool json = false;
  MachineArguments machine;
};

struct HopsArguments {
  std::string directory;
  std::optional<std::string> filler, names, taps;
  std::vector<Index> hops{1, 2};
  std::vector<Index> filler_tokens;
  std::optional<Index> chains;
  Index questions = 100;
  bool any_person = false;
  Index seed = 0;
  bool prints_prompts = false;
  std::optional<DType> weights;
  bool json = false;
  MachineArguments machine;
};

/// Named figures, in the order in which they are printed.
using Figures = std::vector<std::pair<std::string, double>>;

void logits(const LogitsArguments& arguments);
/// `canon-cuda` does these itself, and `canon` hands the command line over to it.
void logits_on_cuda(const LogitsArguments& arguments);
void use_cuda(playground::Machine& machine, char** command_line);
void time(const TimeArguments& arguments);
Figures time_on_cuda(const TimeArguments& arguments);
void info(const InfoArguments& arguments);
void perplexity(const PerplexityArguments& arguments, const Program& program);
void evaluate_hops(const HopsArguments& arguments, const Program& program);
void variants(bool json);

}  // namespace canon::detail::command
