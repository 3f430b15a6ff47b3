// The subcommand perplexity.
#include <canon/io/json.hpp>
#include <iomanip>
#include <iostream>

#include "model_subcommands.hpp"
#include "text_codec.hpp"
#include "text_loss.hpp"
#include "with_taps.hpp"

namespace canon::detail::command {

void perplexity(const PerplexityArguments& arguments, const Program& program) {
  check_weights_flag(arguments.weights, arguments.machine.device);
  const playground::Machine machine = machine_for(arguments.machine, program);
  const std::unique_ptr<TextCodec> codec = codec_for(arguments.directory, program);
  const std::vector<Token> tokens =
      codec->encode(plain_text(MappedFile(arguments.file).bytes()), arguments.file, /*post_process=*/true);
  require(tokens.size() >= 2, arguments.file, ": a perplexity needs two tokens or more, but the text has ",
          tokens.size());
  const Index context = std::min(arguments.context, std::ssize(tokens));
  const std::unique_ptr<playground::Learner> learner =
      learner_with_taps(arguments.directory, arguments.taps, machine, context);
  codec->check_model(learner->vocab(), tokens);
  if (arguments.weights) learner->hold_matrices_as(*arguments.weights);

  const auto [scored, loss] = text_loss(*learner, tokens, context);
  require(is_finite(std::exp(loss)), arguments.directory, ": the model's perplexity on this text is not finite");

  const nlohmann::ordered_json figures{{"tokens", scored}, {"loss", loss}, {"perplexity", std::exp(loss)}};
  if (arguments.json) {
    std::cout << figures.dump() << '\n';
    return;
  }
  for (const auto& figure : figures.items())
    std::cout << std::left << std::setw(12) << figure.key() << figure.value().dump() << '\n';
}

}  // namespace canon::detail::command
