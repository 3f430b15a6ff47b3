// The subcommand hops.
#include <canon/io/json.hpp>
#include <canon/model/sampler.hpp>
#include <iomanip>
#include <iostream>

#include "hop_questions.hpp"
#include "model_subcommands.hpp"
#include "progress.hpp"
#include "text_codec.hpp"
#include "with_taps.hpp"

namespace canon::detail::command {
namespace {

constexpr std::size_t digits_of_year = 4;
/// More than the digits, since a token may have no text.
constexpr Index most_answer_tokens = 8;

struct HopQuestion {
  hops::Facts facts;
  std::string prompt;
  std::vector<Token> tokens;
};

/// The questions of one row of the table.
struct HopSet {
  hops::Shape shape;
  Index filler_tokens = 0;
  std::vector<HopQuestion> questions{};
};

/// What `read` makes of a file's text. Encoding it first refuses one that is not UTF-8, with the line.
auto from_text_file(const std::string& file, const TextCodec& codec, const auto& read) {
  const MappedFile mapped(file);
  codec.encode(mapped.bytes(), file, /*post_process=*/false);
  return read(mapped.bytes());
}

class HopQuestionMaker {
 public:
  HopQuestionMaker(const HopsArguments& arguments, const TextCodec& codec) : arguments_(&arguments), codec_(&codec) {
    if (arguments.names)
      names_ = from_text_file(*arguments.names, codec, [](std::string_view text) { return hops::Names(text); });
    if (arguments.filler) sentences_ = from_text_file(*arguments.filler, codec, hops::sentences_of);
  }

  /// The facts do not depend on the filler, so rows of the same hops ask the same questions.
  HopSet make_set(Index hop_count, Index filler_tokens) const {
    const Index chains_in_paper = hop_count == 1 ? 5 : 3;
    HopSet set{.shape = {.hops = hop_count,
                         .chains = arguments_->chains.value_or(chains_in_paper),
                         .asks_any_chain = arguments_->any_person},
               .filler_tokens = filler_tokens};
    const std::string filler_prefix = arguments_->filler.value_or("") + ": ";
    bool has_filler = false;
    for (Index number = 0; number < arguments_->questions; ++number) {
      Random random(static_cast<std::uint64_t>(arguments_->seed), join(hop_count, " hops, question ", number));
      const hops::Facts facts = with_prefix(arguments_->names.value_or("--hops") + ": ",
                                            [&] { return hops::draw_facts(set.shape, names_, random); });
      const std::vector<std::string> filler = with_prefix(filler_prefix, [&] {
        const auto count_tokens = [&](const std::string& sentence) { return std::ssize(encode(" " + sentence)); };
        return hops::draw_filler(sentences_, filler_tokens, count_tokens, random);
      });
      has_filler |= !filler.empty();
      const std::string prompt =
          hops::prompt_for(set.shape, hops::interleaved(facts.sentences, filler, random), facts.person);
      set.questions.push_back({.facts = facts, .prompt = prompt, .tokens = encode(prompt)});
    }
    require(has_filler || filler_tokens == 0, filler_prefix, "no sentence that was drawn has fewer than ",
            filler_tokens, " tokens; a sentence ends in . ! or ? or at an empty line");
    return set;
  }

 private:
  std::vector<Token> encode(const std::string& text) const {
    return codec_->encode(text, "a question", /*post_process=*/false);
  }

  const HopsArguments* arguments_;
  const TextCodec* codec_;
  hops::Names names_;
  std::vector<std::string> sentences_;
};

std::vector<HopSet> make_hop_sets(const HopsArguments& arguments, const TextCodec& codec) {
  std::vector<Index> lengths = arguments.filler_tokens;
  if (lengths.empty()) lengths = arguments.filler ? std::vector<Index>{0, 512} : std::vector<Index>{0};
  require(arguments.filler || std::ranges::max(lengths) == 0, "--filler-tokens needs a text; give --filler FILE");
  const HopQuestionMaker maker(arguments, codec);
  std::vector<HopSet> sets;
  for (const Index hop_count : arguments.hops)
    for (const Index length : lengths) sets.push_back(maker.make_set(hop_count, length));
  return sets;
}

void print_prompts(const HopSet& set) {
  for (const HopQuestion& question : set.questions) {
    const nlohmann::ordered_json line{{"hops", set.shape.hops},
                                      {"filler_tokens", set.filler_tokens},
                                      {"prompt", question.prompt},
                                      {"answer", question.facts.answer}};
    // A model of bytes takes text that is not UTF-8, and JSON does not.
    std::cout << line.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
  }
}

/// The first four bytes of the greedy continuation.
std::string greedy_answer(playground::Learner& learner, TextCodec& codec, std::span<const Token> prompt) {
  std::string text;
  Token token = 0;
  for (Index i = 0; i < most_answer_tokens && text.size() < digits_of_year; ++i) {
    token = Sampler().draw(i == 0 ? learner.prompt(prompt) : learner.append(token));
    text += codec.append(token, /*is_stop=*/false);
  }
  return (text + codec.finish()).substr(0, digits_of_year);
}

nlohmann::ordered_json score_hops(const HopSet& set, const std::function<std::string(const HopQuestion&)>& answer_to) {
  Index correct = 0;
  Index stated = 0;
  Index tokens = 0;
  for (const HopQuestion& question : set.questions) {
    const std::string answer = answer_to(question);
    correct += answer == question.facts.answer ? 1 : 0;
    stated += std::ranges::count(question.facts.years, answer);
    tokens += std::ssize(question.tokens);
  }
  const auto mean = [&](Index total) { return static_cast<double>(total) / static_cast<double>(set.questions.size()); };
  const hops::Bounds bounds = hops::wilson_interval(correct, std::ssize(set.questions));
  return {{"hops", set.shape.hops},
          {"chains", set.shape.chains},
          {"filler_tokens", set.filler_tokens},
          {"prompt_tokens", mean(tokens)},
          {"questions", set.questions.size()},
          {"accuracy", mean(correct)},
          {"low", bounds.low},
          {"high", bounds.high},
          {"chance", 1.0 / static_cast<double>(set.shape.chains)},
          {"stated_year", mean(stated)}};
}

void print_hops_table(const nlohmann::ordered_json& rows) {
  const auto print_line = [](const std::vector<std::string>& cells) {
    constexpr std::array widths{4, 8, 8, 8, 10, 17, 8, 13};
    for (std::size_t i = 0; i < cells.size(); ++i) std::cout << std::right << std::setw(widths[i]) << cells[i];
    std::cout << '\n';
  };
  print_line({"hops", "chains", "filler", "tokens", "accuracy", "95% interval", "chance", "stated year"});
  for (const nlohmann::ordered_json& row : rows) {
    const auto percent = [&](const char* key) {
      const long tenths = std::lround(1000 * row[key].get<double>());
      return join(tenths / 10, ".", tenths % 10, "%");
    };
    print_line({row["hops"].dump(), row["chains"].dump(), row["filler_tokens"].dump(),
                join(std::lround(row["prompt_tokens"].get<double>())), percent("accuracy"),
                join(percent("low"), " to ", percent("high")), percent("chance"), percent("stated_year")});
  }
}

nlohmann::ordered_json score_hop_sets(const std::vector<HopSet>& sets, const HopsArguments& arguments,
                                      const playground::Machine& machine, TextCodec& codec) {
  Index longest = 0;
  Index total = 0;
  for (const HopSet& set : sets) {
    for (const HopQuestion& question : set.questions) {
      longest = std::max(longest, std::ssize(question.tokens));
      total += std::ssize(question.tokens);
    }
  }
  const std::unique_ptr<playground::Learner> learner =
      learner_with_taps(arguments.directory, arguments.taps, machine, longest + most_answer_tokens);
  for (const HopSet& set : sets)
    for (const HopQuestion& question : set.questions) codec.check_model(learner->vocab(), question.tokens);
  if (arguments.weights) learner->hold_matrices_as(*arguments.weights);

  ProgressBar bar(/*shown=*/true);
  Index done = 0;
  nlohmann::ordered_json rows;
  for (const HopSet& set : sets) {
    rows.push_back(score_hops(set, [&](const HopQuestion& question) {
      bar.update(static_cast<double>(done) / static_cast<double>(total),
                 join("row ", rows.size() + 1, " of ", sets.size()));
      done += std::ssize(question.tokens);
      return greedy_answer(*learner, codec, question.tokens);
    }));
  }
  return rows;
}

}  // namespace

void evaluate_hops(const HopsArguments& arguments, const Program& program) {
  check_weights_flag(arguments.weights, arguments.machine.device);
  const playground::Machine machine = machine_for(arguments.machine, program);
  require(is_folder(arguments.directory), arguments.directory, ": is not a directory");
  const std::unique_ptr<TextCodec> codec = codec_for(arguments.directory, program);
  const std::vector<HopSet> sets = make_hop_sets(arguments, *codec);
  if (arguments.prints_prompts) {
    std::ranges::for_each(sets, print_prompts);
  } else if (const nlohmann::ordered_json rows = score_hop_sets(sets, arguments, machine, *codec); arguments.json) {
    std::cout << rows.dump() << '\n';
  } else {
    print_hops_table(rows);
  }
}

}  // namespace canon::detail::command
