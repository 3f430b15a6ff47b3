// The `canon` command. It exits with 1 for bad input and 2 for bad flags, after one line on standard error.
#include <iostream>

#include "flags.hpp"
#include "hop_questions.hpp"
#include "model_subcommands.hpp"
#include "output_guard.hpp"
#include "text_subcommands.hpp"

namespace canon::detail::command {
namespace {

void add_model(CLI::App& command, ModelArguments& model) {
  command.add_option("MODEL", model.name, "A checkpoint directory, a config.json, or a preset's name")->required();
  add_size(command, "--vocab", model.vocab, "A preset's vocabulary (128)");
  add_size(command, "--width", model.width, "A preset's width (512)");
  add_size(command, "--layers", model.layers, "A preset's depth (4)");
  add_size(command, "--heads", model.heads, "A preset's heads (by its recipe)");
  add_size(command, "--mlp-width", model.mlp_width, "A preset's hidden MLP channels (by its recipe)");
}

void add_logits(CLI::App& app, LogitsArguments& arguments) {
  CLI::App& command = *app.add_subcommand("logits", "Run a checkpoint on some tokens");
  command.add_option("DIR", arguments.directory, "A checkpoint directory")->required();
  command.add_option("--input", arguments.input, "A safetensors file with input_ids [batch, tokens]")->required();
  command.add_option("--output", arguments.output, "The safetensors file to write")->required();
  add_size(command, "--chunk", arguments.chunk, "Feed this many tokens at a time");
  command.add_flag("--gradients", arguments.gradients, "Also write loss and grad.<name>");
  command.add_option("--dtype", arguments.dtype, "What to compute in (f32). f64 is for the CPU, and f16 for CUDA")
      ->check(CLI::IsMember({"f32", "f64", "bf16", "f16"}));
  add_taps(command, arguments.taps);
  add_weights(command, arguments.weights);
  command.add_option("--device", arguments.device, "Where to compute (cpu)")->check(CLI::IsMember({"cpu", "cuda"}));
  add_size(command, "--threads", arguments.threads, "Threads (1)");
  add_isa(command, arguments.isa);
  command.callback([&] {
    check_output_file(arguments.output,
                      {arguments.input, arguments.directory, arguments.taps.value_or(arguments.input)});
    logits(arguments);
  });
}

void add_info(CLI::App& app, InfoArguments& arguments) {
  CLI::App& command = *app.add_subcommand("info", "Show a model's C++ type, parameters, FLOPs and decoding state");
  add_model(command, arguments.model);
  add_size(command, "--tokens", arguments.tokens, "The sequence length for FLOPs and state (2048)");
  command.add_flag("--json", arguments.json, "Print JSON");
  command.callback([&] { info(arguments); });
}

void add_time(CLI::App& app, TimeArguments& arguments) {
  CLI::App& command = *app.add_subcommand("time", "Time a training step, a prompt and decoding");
  add_model(command, arguments.model);
  add_size(command, "--batch", arguments.batch, "Sequences (1)");
  add_size(command, "--tokens", arguments.tokens, "Tokens in each (512)");
  add_size(command, "--threads", arguments.threads, "Threads (1)");
  add_isa(command, arguments.isa);
  command.add_option("--dtype", arguments.dtype, "f32, or 16-bit weights; bf16 also trains in mixed precision (f32)")
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  add_weights(command, arguments.weights);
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
  command.callback([&] { time(arguments); });
}

void add_tokenize(CLI::App& app, TokenizeArguments& arguments) {
  CLI::App& command = *app.add_subcommand("tokenize", "Print the token ids of the text on standard input");
  command.add_option("DIR", arguments.directory, "A directory with a tokenizer.json, or that file")->required();
  command.add_flag("--decode", arguments.decode, "Read ids, and print their text");
  command.callback([&] { tokenize(arguments); });
}

void add_perplexity(CLI::App& app, PerplexityArguments& arguments, const Program& program) {
  CLI::App& command = *app.add_subcommand("perplexity", "Measure a model's loss on a text");
  command.add_option("DIR", arguments.directory, "A checkpoint's directory, or a run's")->required();
  command.add_option("--file", arguments.file, "The text, in UTF-8")->required();
  command.add_option("--context", arguments.context, "The tokens in each separate window (512)")
      ->check(CLI::Range(Index{2}, max_dimension).description(""));
  add_taps(command, arguments.taps);
  add_weights(command, arguments.weights);
  add_machine(command, arguments.machine);
  command.add_flag("--json", arguments.json, "Print JSON");
  command.callback([&] { perplexity(arguments, program); });
}

void add_hops(CLI::App& app, HopsArguments& arguments, const Program& program) {
  CLI::App& command = *app.add_subcommand("hops", "Ask a model for birth years that take one or more steps to find");
  const auto add_number = [&](const char* flag, auto& value, Index least, Index most, const char* help) {
    return command.add_option(flag, value, help)->check(CLI::Range(least, most).description(""));
  };
  command.add_option("DIR", arguments.directory, "A checkpoint's directory, or a run's")->required();
  command.add_option("--filler", arguments.filler, "A text in UTF-8, whose sentences go between the facts");
  for (CLI::Option* list : {add_number("--hops", arguments.hops, 1, 100, "The steps to a year, with commas (1,2)"),
                            add_number("--filler-tokens", arguments.filler_tokens, 0, max_dimension,
                                       "The lengths of filler, with commas (0, and with --filler also 512)")})
    list->delimiter(',')->allow_extra_args(false);
  add_number("--chains", arguments.chains, 1, hops::year_count, "The years in a question (5 for one hop, and else 3)");
  add_number("--questions", arguments.questions, 1, 100'000, "Questions for each number of hops and length (100)");
  command.add_flag("--any-person", arguments.any_person, "Ask about anyone of the last group, and not its first");
  command.add_option("--names", arguments.names, "A file with a name on each line, in place of the built-in ones");
  add_number("--seed", arguments.seed, 0, Index{1} << 48, "The seed (0)");
  command.add_flag("--prompts", arguments.prints_prompts, "Run no model, but print each prompt and answer as JSON");
  add_taps(command, arguments.taps);
  add_weights(command, arguments.weights);
  add_machine(command, arguments.machine);
  command.add_flag("--json", arguments.json, "Print JSON");
  command.callback([&] { evaluate_hops(arguments, program); });
}

int run_canon(int argc, char** argv) {
  CLI::App app("Canon layers and the sequence models that use them", "canon");
  const Program program{.use_cuda = [&](playground::Machine& machine) { use_cuda(machine, argv); },
                        .open_tokenizer = open_tokenizer};
  LogitsArguments scoring;
  scoring.command_line = argv;
  InfoArguments describing;
  TimeArguments timing;
  timing.command_line = argv;
  TokenizeArguments tokenizing;
  PerplexityArguments measuring;
  HopsArguments asking;
  bool variants_as_json = false;
  add_logits(app, scoring);
  add_info(app, describing);
  add_time(app, timing);
  add_tokenize(app, tokenizing);
  add_perplexity(app, measuring, program);
  add_hops(app, asking, program);
  app.add_subcommand("variants", "List the presets")
      ->callback([&] { variants(variants_as_json); })
      ->add_flag("--json", variants_as_json, "Print JSON");
  return run(app, argc, argv, program);
}

}  // namespace
}  // namespace canon::detail::command

int main(int argc, char** argv) try {
  return canon::detail::command::run_canon(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "canon: " << error.what() << '\n';
  return 1;
}
