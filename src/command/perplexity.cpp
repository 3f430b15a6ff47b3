// The subcommand perplexity.
#include <canon/io/json.hpp>
#include <iomanip>
#include <iostream>

#include "model_subcommands.hpp"
#include "playground/run.hpp"
#include "text_codec.hpp"

namespace canon::detail::command {

void perplexity(const PerplexityArguments& arguments, const Program& program) {
  check_weights_flag(arguments.weights, arguments.machine.device);
  const playground::Machine machine = machine_for(arguments.machine, program);
  const std::unique_ptr<TextCodec> codec = codec_for(arguments.directory, program);
  const std::vector<Token> tokens =
      codec->encode(MappedFile(arguments.file).bytes(), arguments.file, /*post_process=*/true);
  require(tokens.size() >= 2, arguments.file, ": a perplexity needs two tokens or more, but the text has ",
          tokens.size());
  const Index context = std::min(arguments.context, std::ssize(tokens));
  const std::unique_ptr<playground::Learner> learner = playground::open_learner(arguments.directory, machine, context);
  codec->check_model(learner->vocab(), tokens);
  if (arguments.weights) learner->hold_matrices_as(*arguments.weights);

  const std::vector<std::uint8_t> all(context, 1);
  std::vector<tasks::Targets> windows;
  for (Index start = 0; start + 1 < std::ssize(tokens); start += context) {
    const Index length = std::min(context, std::ssize(tokens) - start);
    windows.push_back({.tokens = std::span(tokens).subspan(start, length), .mask = std::span(all).first(length)});
  }
  double total = 0;
  Index scored = 0;
  for (const std::vector<tasks::Prediction>& window : learner->predict_each(windows)) {
    for (const tasks::Prediction& prediction : std::span(window).subspan(1)) total += prediction.loss;
    scored += std::ssize(window) - 1;
  }
  const double loss = total / static_cast<double>(scored);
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
