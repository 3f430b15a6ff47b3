// The subcommand generate.
#include <canon/io/json.hpp>
#include <canon/io/token_ids.hpp>
#include <canon/model/sampler.hpp>
#include <iostream>

#include "text_codec.hpp"
#include "with_taps.hpp"

namespace canon::detail::command {
namespace {

/// The eos_token_id of a config, or else that of its text model.
std::optional<std::set<Index>> end_tokens_in(const Fields& config) {
  constexpr const char* key = "eos_token_id";
  if (!config.has(key)) return config.has("text_config") ? end_tokens_in(config.object("text_config")) : std::nullopt;
  if (!config.json()[key].is_array()) return std::set{config.integer(key, 0, -1)};
  const std::vector<Index> ids = config.integers(key, 0, max_dimension);
  return std::set(ids.begin(), ids.end());
}

/// A checkpoint's eos_token_id. As in transformers, that of generation_config.json comes before that of config.json.
std::set<Index> end_tokens_of(const fs::path& directory) {
  for (const fs::path& file : {directory / "generation_config.json", directory / "config.json"}) {
    const Json config = is_file(file) ? read_json(file) : Json::object();
    if (const auto ids = end_tokens_in(Fields(config, file.string() + ": "))) return *ids;
  }
  return {};
}

std::set<Index> stop_tokens(const GenerateArguments& arguments, Index vocab) {
  constexpr const char* no_end_tokens = "-1";
  std::set<Index> stops;
  if (std::ranges::count(arguments.stop, no_end_tokens) == 0) stops = end_tokens_of(arguments.directory);
  for (const std::string& ids : arguments.stop) {
    if (ids == no_end_tokens) continue;
    for (const Token id : parse_ids(ids, "--stop")) {
      require(id < vocab, "--stop ", id, " is outside the vocabulary of ", vocab);
      stops.insert(id);
    }
  }
  return stops;
}

}  // namespace

int generate(const GenerateArguments& arguments, const Program& program) {
  check_weights_flag(arguments.weights, arguments.machine.device);
  const playground::Machine machine = machine_for(arguments.machine, program);
  Sampler sampler({.temperature = arguments.temperature,
                   .top_k = arguments.top_k,
                   .top_p = arguments.top_p,
                   .seed = static_cast<std::uint64_t>(arguments.seed)});
  const std::unique_ptr<TextCodec> codec = arguments.prompt ? codec_for(arguments.directory, program) : nullptr;
  const std::vector<Token> prompt =
      codec ? codec->encode(arguments.prompt.value_or(""), "--prompt", !arguments.skips_post_processor)
            : parse_ids(arguments.tokens.value_or(""), "--tokens");
  require(!prompt.empty(), "there is nothing to continue: give --prompt or --tokens");
  const std::unique_ptr<playground::Learner> learner =
      learner_with_taps(arguments.directory, arguments.taps, machine, std::ssize(prompt) + arguments.count);
  if (codec) codec->check_model(learner->vocab(), prompt);
  if (arguments.weights) learner->hold_matrices_as(*arguments.weights);
  const std::set<Index> stops = stop_tokens(arguments, learner->vocab());
  Token token = 0;
  for (Index i = 0; i < arguments.count && (i == 0 || !stops.contains(token)) && std::cout; ++i) {
    token = sampler.draw(i == 0 ? learner->prompt(prompt) : learner->append(token));
    std::cout << (codec ? codec->append(token, stops.contains(token)) : join(i > 0 ? " " : "", token)) << std::flush;
  }
  std::cout << (codec ? codec->finish() : "") << '\n';
  return 0;
}

}  // namespace canon::detail::command
