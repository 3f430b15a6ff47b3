// The `canon` command. It exits with 1 for bad input and 2 for bad flags, after one line on standard error.
#include <iostream>

#include "command/flags.hpp"
#include "command/output_guard.hpp"
#include "commands.hpp"

namespace {

using canon::detail::command::add_size;

void add_model(CLI::App& command, cli::ModelArguments& model) {
  command.add_option("MODEL", model.name, "A checkpoint directory, a config.json, or a preset's name")->required();
  add_size(command, "--vocab", model.vocab, "A preset's vocabulary (128)");
  add_size(command, "--width", model.width, "A preset's width (512)");
  add_size(command, "--layers", model.layers, "A preset's depth (4)");
  add_size(command, "--heads", model.heads, "A preset's heads (by its recipe)");
  add_size(command, "--mlp-width", model.mlp_width, "A preset's hidden MLP channels (by its recipe)");
}

void add_logits(CLI::App& app, cli::LogitsArguments& arguments) {
  CLI::App& command = *app.add_subcommand("logits", "Run a checkpoint on some tokens");
  command.add_option("DIR", arguments.directory, "A checkpoint directory")->required();
  command.add_option("--input", arguments.input, "A safetensors file with input_ids [batch, tokens]")->required();
  command.add_option("--output", arguments.output, "The safetensors file to write")->required();
  add_size(command, "--chunk", arguments.chunk, "Feed this many tokens at a time");
  command.add_flag("--gradients", arguments.gradients, "Also write loss and grad.<name>");
  command.add_option("--dtype", arguments.dtype, "What to compute in (f32). f64 is for the CPU, and f16 for CUDA")
      ->check(CLI::IsMember({"f32", "f64", "bf16", "f16"}));
  command.add_option("--device", arguments.device, "Where to compute (cpu)")->check(CLI::IsMember({"cpu", "cuda"}));
  add_size(command, "--threads", arguments.threads, "Threads (1)");
  command.callback([&] {
    canon::detail::command::check_output_file(arguments.output, {arguments.input, arguments.directory});
    cli::logits(arguments);
  });
}

void add_info(CLI::App& app, cli::InfoArguments& arguments) {
  CLI::App& command = *app.add_subcommand("info", "Show a model's C++ type, parameters, FLOPs and decoding state");
  add_model(command, arguments.model);
  add_size(command, "--tokens", arguments.tokens, "The sequence length for FLOPs and state (2048)");
  command.add_flag("--json", arguments.json, "Print JSON");
  command.callback([&] { cli::info(arguments); });
}

void add_time(CLI::App& app, cli::TimeArguments& arguments) {
  CLI::App& command = *app.add_subcommand("time", "Time a training step, a prompt and decoding");
  add_model(command, arguments.model);
  add_size(command, "--batch", arguments.batch, "Sequences (1)");
  add_size(command, "--tokens", arguments.tokens, "Tokens in each (512)");
  add_size(command, "--threads", arguments.threads, "Threads (1)");
  command.add_option("--dtype", arguments.dtype, "f32, or 16-bit weights; bf16 also trains in mixed precision (f32)")
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  command.add_option("--device", arguments.device, "Where to compute (cpu)")->check(CLI::IsMember({"cpu", "cuda"}));
  command.add_option("--only", arguments.only, "What to time, with commas (all three)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"train", "prefill", "decode"}));
  add_size(command, "--warmup", arguments.warmup, "Training steps before the timed ones (2)");
  command.add_option("--seconds", arguments.seconds, "How long to repeat a step or a prompt, at least three times (2)")
      ->check(CLI::Range(0.0, 3600.0).description(""));
  command.add_flag("--recompute", arguments.recompute, "Train with less memory, by running each sublayer twice");
  command.add_flag("--json", arguments.json, "Print JSON");
  command.callback([&] { cli::time(arguments); });
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Canon layers and the sequence models that use them", "canon");
  cli::LogitsArguments logits;
  logits.command_line = argv;
  cli::InfoArguments info;
  cli::TimeArguments time;
  time.command_line = argv;
  bool variants_as_json = false;
  add_logits(app, logits);
  add_info(app, info);
  add_time(app, time);
  app.add_subcommand("variants", "List the presets")
      ->callback([&] { cli::variants(variants_as_json); })
      ->add_flag("--json", variants_as_json, "Print JSON");
  return canon::detail::command::run(app, argc, argv,
                                     {.use_cuda = [&](auto& machine) { cli::learn_on_cuda(machine, argv); }});
} catch (const std::exception& error) {
  std::cerr << "canon: " << error.what() << '\n';
  return 1;
}
