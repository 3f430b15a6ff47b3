#include "flags.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <canon/io/spelling.hpp>
#include <canon/layers/sites.hpp>
#include <canon/playground/command.hpp>
#include <canon/version.hpp>
#include <filesystem>
#include <iostream>
#include <new>

#include "number_flags.hpp"
#include "playground/resource_limits.hpp"

namespace canon::detail::command {
namespace {

int report(const CLI::App& app, std::string message, int status) {
  std::replace_if(message.begin(), message.end(), [](unsigned char letter) { return letter < ' '; }, ' ');
  std::cerr << join(app.get_name(), ": ", message, "\n");
  return status;
}

int flushed(const CLI::App& app, int status) {
  return std::cout.flush() ? status : report(app, "cannot write to standard output", 1);
}

/// A file that is opened takes the lowest free number, and would get all that is printed to a closed stream. What fills
/// the gap is opened the wrong way round, so using the stream still fails.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) != -1) continue;
    require(open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) == stream,
            "a standard stream is closed, and /dev/null cannot take its place");
  }
}

void add_seed(CLI::App& command, auto& seed, const char* help = "The seed (0)") {
  command.add_option("--seed", seed, help)->check(CLI::Range(Index{0}, Index{1} << 48).description(""));
}

void add_output(CLI::App& command, std::string& output, double& checkpoint_seconds, const char* help) {
  command.add_option("--output", output, help);
  command.add_option("--checkpoint-seconds", checkpoint_seconds, "The time between checkpoints (60)")
      ->check(CLI::Range(0.0, 1e9).description(""));
}

void add_numbers(CLI::App& command, Numbers& numbers, const char* type,
                 std::initializer_list<std::pair<std::string, const char*>> keys) {
  for (const auto& [key, help] : keys) {
    std::string flag = "--" + key;
    std::ranges::replace(flag, '_', '-');
    command.add_option(flag, numbers[key], help)->type_name(type);
  }
}

/// A flag that may be given many times, with one value each time.
void add_repeated(CLI::App& command, const char* flag, std::vector<std::string>& values, const char* help) {
  command.add_option(flag, values, help)->allow_extra_args(false);
}

void add_data_files(CLI::App& command, DataFiles& data) {
  add_repeated(command, "--file", data.files, "The data of text and tokens: a file or a directory. It may be repeated");
  add_repeated(command, "--validation", data.validation, "Held-out data, in the same way (the end of the data)");
}

void add_fine_tuning(CLI::App& command, TrainArguments& arguments) {
  const auto as_sites = [](std::string& letters) -> std::string {
    const std::string given = letters;
    std::erase_if(letters, [](char letter) { return letter == ',' || letter == ' '; });
    // The paper writes b for a mixer's own convolution, so among capitals it cannot be taken for B.
    if (letters.find_first_not_of("abcdkvom") == std::string::npos) {
      for (char& letter : letters) letter = static_cast<char>(letter - 'a' + 'A');
    }
    const bool are_sites = !letters.empty() && parse_sites(letters).has_value();
    return are_sites ? "" : '"' + given + "\" must be some of the capitals ABCDKVOM, each at most once";
  };
  command.add_option("--add-canon", arguments.add_canon, "Give a checkpoint Canon at these sites, with taps of zero")
      ->transform(CLI::Validator(as_sites, ""))
      ->type_name("SITES");
  command.add_flag("--only-canon", arguments.only_canon, "Train only a checkpoint's Canon");
  add_repeated(command, "--only", arguments.only, "Train only the tensors whose names match, as in '*norm*'");
  add_taps(command, arguments.taps);
}

CLI::App* add_train(CLI::App& app, TrainArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("train", "Train a preset on a task, or resume that; or fine-tune a checkpoint");
  command.add_option("MODEL", arguments.model, "A preset's name, or a checkpoint's directory")->required();
  command.add_option(
      "--task", arguments.task,
      "A task's name, which gives the defaults; `tasks` lists them. A checkpoint takes text or tokens (text)");
  command.add_option("--settings", arguments.settings, "Changes to the task's settings, as JSON");
  add_data_files(command, arguments.data);
  add_fine_tuning(command, arguments);
  add_numbers(command, arguments.sizes, "INT",
              {{"width", "The model's width"},
               {"layers", "Its depth"},
               {"heads", "Its heads"},
               {"mlp_width", "Its hidden MLP channels"}});
  command.add_option("--variant", arguments.variant,
                     R"(Other changes to the model, as JSON: {"canon": {"sites": "AC"}})");
  add_numbers(command, arguments.schedule, "INT",
              {{"steps", "Steps"},
               {"batch", "Windows in a pass, for each rank"},
               {"accumulate", "Passes in a step"},
               {"context", "Tokens in a window"},
               {"warmup", "Steps of warm-up"},
               {"inspections", "Times to record what `inspect` measures, after step 0 (none)"}});
  add_numbers(command, arguments.schedule, "FLOAT",
              {{"z_loss", "The weight of the z-loss (0)"},
               {"adamw_rate", "With Muon, the peak rate of all that is not a block's matrix"}});
  command.add_option("--optimizer", arguments.optimizer, "adamw, or muon, whose rate --rate then is (adamw)");
  command.add_option("--decay", arguments.decay, "The schedule after the warm-up: cosine, linear or wsd");
  command.add_option("--training", arguments.training, R"(Other changes to the training, as JSON: {"clip": 0})");
  command.add_option("--from", arguments.from, "Start from the weights of this run or checkpoint")->type_name("DIR");
  command.add_option("--extend", arguments.extend, "Go on from this run, which had fewer steps and a stable rate")
      ->type_name("DIR");
  command.add_option("--rate", arguments.rate, "The peak learning rate");
  add_seed(command, arguments.seed);
  add_output(command, arguments.output, arguments.checkpoint_seconds,
             "The run's directory (runs/MODEL-TASK). For a checkpoint, a new directory, or a .safetensors file for the "
             "taps alone (in runs/)");
  add_machine(command, arguments.machine);
  return &command;
}

/// Refuses the flags that are for the other kind of MODEL.
int train_either_kind(const CLI::App& command, TrainArguments arguments, const Program& program) {
  const auto refuse = [&](std::initializer_list<const char*> flags, const char* reason) {
    for (const char* flag : flags) {
      if (command.count(flag) > 0) throw CLI::ValidationError(flag, arguments.model + reason);
    }
  };
  if (!names_checkpoint(arguments, program)) {
    std::error_code unreadable;
    const bool is_directory = std::filesystem::is_directory(arguments.model, unreadable);
    refuse(
        {"--add-canon", "--only-canon", "--only", "--taps"},
        is_directory ? " is a preset here; write ./ before it for the directory" : " is not a checkpoint's directory");
    if (!arguments.task) throw CLI::RequiredError("--task");
    return train(arguments, program);
  }
  refuse({"--width", "--layers", "--heads", "--mlp-width", "--variant"}, " is not a preset, so its shape is fixed");
  refuse({"--from", "--extend"}, " is not a preset, so training starts from its own weights");
  if (command.count("--threads") == 0) arguments.machine.threads = usable_cores(1);
  return fine_tune(arguments, program);
}

CLI::App* add_compare(CLI::App& app, CompareArguments& arguments) {
  CLI::App& command = *app.add_subcommand("compare", "Run an experiment's variants × rates × seeds, or resume that");
  command.add_option("FILE", arguments.file, "An experiment file")->required();
  add_output(command, arguments.output, arguments.checkpoint_seconds,
             "For the runs and reports (runs/ and FILE's name)");
  add_size(command, "--jobs", arguments.jobs, "Runs at a time in each process (as many as fill the cores)");
  command
      .add_option("--extend", arguments.extend, "Go on from this comparison, which had fewer steps and a stable rate")
      ->type_name("DIR");
  command.add_option("--from", arguments.from, "Start each run from the weights of its counterpart in this comparison")
      ->type_name("DIR");
  command.add_flag("--estimate", arguments.estimate, "Only check the file and estimate the time");
  command.add_flag("--noise-floor", arguments.noise_floor, "Repeat the first variant with other rounding errors");
  command.add_option("--axis", arguments.axis, "What the learning curves are plotted against (the file's, or steps)")
      ->check(CLI::IsMember({"steps", "tokens", "flops"}));
  add_machine(command, arguments.machine);
  return &command;
}

CLI::App* add_generate(CLI::App& app, GenerateArguments& arguments) {
  CLI::App& command = *app.add_subcommand("generate", "Continue a prompt");
  command.add_option("DIR", arguments.directory, "A run's directory, or a checkpoint's")->required();
  CLI::Option* text =
      command.add_option("--prompt", arguments.prompt, "Text, for DIR's tokenizer.json or a model of bytes");
  command.add_flag("--no-post-process", arguments.skips_post_processor, "Add no start token to the text")->needs(text);
  command.add_option("--tokens", arguments.tokens, R"(Token ids, as in "0 5 2")")->excludes(text);
  add_size(command, "--count", arguments.count, "The most tokens to add (200)");
  command.add_option("--temperature", arguments.temperature, "Zero takes the likeliest token (0)");
  add_size(command, "--top-k", arguments.top_k, "Draw from this many of the likeliest tokens (all)");
  command.add_option("--top-p", arguments.top_p, "Draw from the likeliest tokens that have this much probability (1)");
  command
      .add_option("--stop", arguments.stop,
                  R"(Ids that end the output, as in "2 7", beside the checkpoint's eos_token_id. -1 ignores those)")
      ->allow_extra_args(false)
      ->type_name("IDS");
  add_taps(command, arguments.taps);
  add_weights(command, arguments.weights);
  add_seed(command, arguments.seed);
  add_machine(command, arguments.machine);
  return &command;
}

void add_model_and_task(CLI::App& command, MeasuringArguments& arguments) {
  command.add_option("DIR", arguments.directory, "A run's directory, or a checkpoint's")->required();
  command.add_option("--task", arguments.task, "A task's name (the run's own)");
  command.add_option("--settings", arguments.settings, "Changes to the task's settings, as JSON");
  add_data_files(command, arguments.data);
}

CLI::App* add_eval(CLI::App& app, EvalArguments& arguments) {
  CLI::App& command = *app.add_subcommand("eval", "Score a trained model on a task's test data, of any size");
  add_model_and_task(command, arguments);
  add_size(command, "--context", arguments.context, "Tokens in a window (the run's or the task's, raised to fit)");
  add_size(command, "--count", arguments.count, "Test windows or instances (the run's test_size, or the task's)");
  add_seed(command, arguments.seed, "The seed of the data (the run's, or 0)");
  command.add_flag("--json", arguments.json, "Print JSON");
  add_machine(command, arguments.machine);
  return &command;
}

CLI::App* add_inspect(CLI::App& app, InspectArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("inspect", "Measure a model's loss, gates, ranks, gradients and taps, layer by layer");
  add_model_and_task(command, arguments);
  add_size(command, "--context", arguments.context, "Tokens in a window (the run's, or the task's)");
  add_size(command, "--count", arguments.count, "Validation windows (128)");
  command.add_option("--output", arguments.output, "The page of charts to write (DIR/inspection.html)");
  command.add_flag("--json", arguments.json, "Print JSON Lines, and write a page only with --output");
  add_machine(command, arguments.machine);
  return &command;
}

CLI::App* add_data(CLI::App& app, DataArguments& arguments) {
  CLI::App& command = *app.add_subcommand("data", "Print instances of a task as JSON Lines");
  command.add_option("TASK", arguments.task, "A task's name")->required();
  command.add_option("--settings", arguments.settings, "Changes to its settings, and the split, as JSON");
  command.add_option("--count", arguments.count, "How many (1)")
      ->check(CLI::Range(Index{0}, Index{1} << 48).description(""));
  add_seed(command, arguments.seed);
  return &command;
}

CLI::App* add_grammar(CLI::App& app, GrammarArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("grammar", "Parse lines of terminals, with the exact next-token distribution");
  CLI::Option* file = command.add_option("FILE", arguments.file, "A grammar file (Lano's default grammar)");
  command.add_option("--draw", arguments.draw, R"(Print a new grammar instead, from JSON: {"depth": 4, "seed": 1})")
      ->excludes(file);
  return &command;
}

/// Names the flag or subcommand that is nearest to the first one that is not known.
std::string suggest(CLI::App& app) {
  const std::vector<std::string> extras = app.remaining(true);
  if (extras.empty()) return "";
  std::vector<std::string> names;
  if (app.get_subcommands().empty()) {
    for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  } else if (extras[0].starts_with("-")) {
    for (const CLI::Option* option : app.get_subcommands()[0]->get_options()) names.push_back(option->get_name());
  }
  return suggestion(extras[0], names);
}

int parse_and_run(CLI::App& app, int argc, char** argv, const Program& program) {
  int status = 0;
  TrainArguments training;
  CompareArguments comparing;
  GenerateArguments generating;
  EvalArguments evaluating;
  InspectArguments inspecting;
  DataArguments drawing;
  GrammarArguments parsing;
  CLI::App* train_command = add_train(app, training);
  train_command->callback([&] { status = train_either_kind(*train_command, training, program); });
  add_compare(app, comparing)->callback([&] { status = compare(comparing, program); });
  add_generate(app, generating)->callback([&] { status = generate(generating, program); });
  add_eval(app, evaluating)->callback([&] { status = evaluate(evaluating, program); });
  add_inspect(app, inspecting)->callback([&] { status = inspect(inspecting, program); });
  app.add_subcommand("tasks", "List the tasks and their settings")->callback([&] { status = list_tasks(); });
  add_data(app, drawing)->callback([&] { status = data(drawing); });
  add_grammar(app, parsing)->callback([&] { status = grammar(parsing); });
  app.require_subcommand(0, 1);
  app.set_version_flag("--version",
                       join("canon ", CANON_VERSION_MAJOR, ".", CANON_VERSION_MINOR, ".", CANON_VERSION_PATCH));
  read_numbers_plainly(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ExtrasError& error) {
    return report(app, error.what() + suggest(app), 2);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? flushed(app, app.exit(error)) : report(app, error.what(), 2);
  }
  if (app.get_subcommands().empty())
    return report(app, "a subcommand is required; `" + app.get_name() + " --help` lists them", 2);
  return flushed(app, status);
}

}  // namespace

void add_isa(CLI::App& command, Isa& isa) {
  const auto choose = [&isa](const std::string& name) {
    isa = static_cast<Isa>(std::ranges::find(isa_names, name) - isa_names.begin());
    check_isa(isa);
  };
  const auto plain = [](std::string name) {
    std::erase(name, '-');
    return name;
  };
  const std::vector<std::string> names(isa_names.begin(), isa_names.end());
  command.add_option_function<std::string>("--isa", choose, "The CPU's instruction set (auto, the best that it has)")
      ->transform(CLI::IsMember(names, CLI::ignore_case, CLI::ignore_underscore, plain));
}

void add_machine(CLI::App& command, MachineArguments& machine) {
  command.add_option("--device", machine.device, "Where to compute (cpu)")->check(CLI::IsMember({"cpu", "cuda"}));
  command.add_option("--dtype", machine.dtype, "f32, or bf16 for mixed precision (f32)")
      ->check(CLI::IsMember({"f32", "bf16"}));
  add_size(command, "--threads", machine.threads, "Threads for each model (1)");
  add_isa(command, machine.isa);
}

void add_taps(CLI::App& command, std::optional<std::string>& file) {
  command.add_option("--taps", file, "Apply a file of taps that was trained on this checkpoint")->type_name("FILE");
}

void add_weights(CLI::App& command, std::optional<DType>& type) {
  std::vector<std::string> names;
  for (const WeightFormat& format : weight_formats) {
    if (&format != &format_of(DType::F64)) names.emplace_back(format.name);
  }
  const auto choose = [&type](const std::string& name) { type = find_format(&WeightFormat::name, name); };
  const auto without_suffix = [](const std::string& name) {  // GGUF's names are Q8_0 and Q4_0.
    return name.ends_with("_0") ? name.substr(0, name.size() - 2) : name;
  };
  command.add_option_function<std::string>("--weights", choose, "Hold the matrices in this format, on the CPU")
      ->transform(CLI::IsMember(names, CLI::ignore_case, without_suffix));
}

int run(CLI::App& app, int argc, char** argv, const Program& program) {
  try {
    occupy_closed_streams();
    return parse_and_run(app, argc, argv, program);
  } catch (const std::bad_alloc&) {
    return report(app, "out of memory", 1);
  } catch (const std::exception& error) {
    return report(app, error.what(), 1);
  }
}

int run_playground(int argc, char** argv, const Program& program) {
  const std::string path = argc > 0 ? argv[0] : "playground";
  CLI::App app("canon's playground, with more block types", path.substr(path.rfind('/') + 1));
  return run(app, argc, argv, program);
}

}  // namespace canon::detail::command
